"""The form in which numlens holds a JAX program, whatever version traced or printed it."""

from numlens._ir.graph import Atom, Constant, Graph, Operation, Type, Value
from numlens._ir.origin import Origin, Span
from numlens._ir.walk import all_operations, fingerprint, frozen, subgraphs

__all__ = [
    "Atom",
    "Constant",
    "Graph",
    "Operation",
    "Origin",
    "Span",
    "Type",
    "Value",
    "all_operations",
    "fingerprint",
    "frozen",
    "subgraphs",
]
