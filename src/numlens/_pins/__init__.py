"""Pinning each source of variation from outside a program, for ``run``, ``replay`` and ``compare``.

Importing this package imports neither NumPy nor PyTorch. Each is pinned at its own import.
"""
