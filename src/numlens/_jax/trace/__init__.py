"""Tracing a Python function, and reading its jaxpr into a graph."""
