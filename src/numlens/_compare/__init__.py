"""``compare``: recording runs step by step, lining two up, and finding where they part.

Importing this package does not import PyTorch, since a script may set the environment first.
"""
