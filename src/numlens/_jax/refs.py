"""How an operation indexes a Ref, as plain data."""

from typing import NamedTuple


class AxisIndex(NamedTuple):
    """The index along one axis: a slice if it has a ``size``, else integers.

    A ``start`` of None is traced, and is the operation's next index operand.
    """

    start: int | None
    size: int | None = None
    stride: int = 1
