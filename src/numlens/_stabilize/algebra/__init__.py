"""Expressions over arrays, and the algebra that the rules share."""
