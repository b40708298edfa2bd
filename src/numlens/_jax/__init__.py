"""Readers, which turn a function, a live jaxpr or printed text into a graph."""
