"""Naming the calls that ``--impact`` reorders, in a form that needs no PyTorch."""

from typing import NamedTuple


class ReorderTarget(NamedTuple):
    """The calls of one finding."""

    path: str
    line: int
    column: int
    op: str
