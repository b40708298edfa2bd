"""Watching a JAX program: ``tape`` records its calls, and ``inquiry`` explains a bad result."""
