"""Rewriting a JAX function or script so that it is right where it goes wrong."""
