"""Rewriting a graph into one plain, canonical form with the same results, bit for bit."""

from numlens._decompile.simplify.simplifier import Simplifier

__all__ = ["Simplifier"]
