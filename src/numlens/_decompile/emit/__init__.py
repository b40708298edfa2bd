"""Writing a graph as a Python module."""
