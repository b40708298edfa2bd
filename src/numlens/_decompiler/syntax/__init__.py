"""Checked constructors for Python expressions. No other code turns data into source."""

from numlens._decompiler.syntax.build import (
    assignment,
    attribute,
    binary,
    call,
    index,
    method,
    named,
    unary,
)
from numlens._decompiler.syntax.code import (
    ARGUMENT,
    PRIMARY,
    RESERVED,
    TUPLE,
    Code,
    Need,
    Slot,
    dotted,
    identifier,
    resolve,
)
from numlens._decompiler.syntax.literals import NoLiteral, as_array, bare, expression, items, scalar

__all__ = [
    "ARGUMENT",
    "PRIMARY",
    "RESERVED",
    "TUPLE",
    "Code",
    "Need",
    "NoLiteral",
    "Slot",
    "as_array",
    "assignment",
    "attribute",
    "bare",
    "binary",
    "call",
    "dotted",
    "expression",
    "identifier",
    "index",
    "items",
    "method",
    "named",
    "resolve",
    "scalar",
    "unary",
]
