"""The form in which numlens holds a program, whatever traced or printed it. It needs only NumPy.

``graph`` has the data, ``control`` views of loops, choices and calls, ``walk`` ways to visit and
compare graphs, ``rewrite`` ways to change them, and ``interpreter`` the way to run them.
"""

from numlens._ir.control import Call, Cond, Scan, While, control_of
from numlens._ir.graph import TREE, Atom, Constant, Graph, Operation, Shape, Type, Value
from numlens._ir.origin import Origin, Span
from numlens._ir.walk import all_operations, fingerprint, frozen, subgraphs

__all__ = [
    "TREE",
    "Atom",
    "Call",
    "Cond",
    "Constant",
    "Graph",
    "Operation",
    "Origin",
    "Scan",
    "Shape",
    "Span",
    "Type",
    "Value",
    "While",
    "all_operations",
    "control_of",
    "fingerprint",
    "frozen",
    "subgraphs",
]
