"""Finding the operation that makes a function's result wrong.

Only ``api``, ``diagnosis`` and what they import need JAX. The records and their report do not.
"""
