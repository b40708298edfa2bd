"""Giving back the structure that tracing unrolled: loops, tree maps and whole pytrees.

``expand`` makes a private copy of a graph, and ``search`` finds the repeats in it. ``roller`` then
goes through the operations in order, and makes a loop or a map of each repeat. Their operands and
results are Python containers, which are values of the type ``TREE``. ``store`` knows which
container holds which array, and ``packing`` writes the code that fills a new one.
"""

from numlens._decompile.rolling.main_function import rolled

__all__ = ["rolled"]
