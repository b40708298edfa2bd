"""Rewriting a graph into one plain, canonical form with the same results, bit for bit."""

from numlens._decompiler.simplify.dead_code import live_operations
from numlens._decompiler.simplify.sweep import Simplifier

__all__ = ["Simplifier", "live_operations"]
