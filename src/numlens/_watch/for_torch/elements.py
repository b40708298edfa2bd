"""One element of a recorded tensor, and the elements that it was computed from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

import torch

from numlens._watch.for_torch.labels import first_of, number_at
from numlens._watch.for_torch.rerun import Rerun
from numlens._watch.for_torch.tape import Record, Records, View

_CASTS = ("_to_copy", "copy_")


class Slice:
    """Some records, with their tensors as they were and as float64 computes them."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.actual, self.wide = Rerun(records, wide=False), Rerun(records, wide=True)


@dataclass(frozen=True, eq=False)
class Element:
    """``got`` is what the program computed, and ``want`` what float64 does. Either may be None."""

    slice: Slice
    view: View
    index: tuple[int, ...]

    @cached_property
    def got(self) -> float | None:
        return self._number(self.slice.actual)

    @cached_property
    def want(self) -> float | None:
        return self._number(self.slice.wide)

    def _number(self, rerun: Rerun) -> float | None:
        tensor = rerun.tensor(self.view)
        return None if tensor is None else number_at(tensor, self.index)

    @property
    def error(self) -> float:
        """The relative error, at most 1."""
        got, want = self.got, self.want
        if got is None or want is None or got == want or not isfinite(want):
            return 0.0
        return min(abs(got - want) / abs(want), 1.0) if want and isfinite(got) else 1.0

    @property
    def record(self) -> Record | None:
        """The operation that wrote it."""
        return self.slice.records.get(self.view.writer)

    @property
    def operator(self) -> str:
        """That operation's name, the same for its in-place and its ``foreach`` form."""
        return self.record.operator.kernel.removeprefix("_foreach_") if self.record else ""

    @cached_property
    def operands(self) -> list[Element | float]:
        """Those of an elementwise operation, with its plain numbers. Any other has none."""
        record = self.record
        if record is None or not _is_elementwise(record) or (place := self._place(record)) is None:
            return []
        number, index = place
        values = [value[number] if isinstance(value, list) else value for value in record.args]
        values = values[1:2] if record.operator.name == "copy_" else values
        return [
            Element(self.slice, value, _broadcast(index, value.shape))
            if isinstance(value, View)
            else value
            for value in values
            if isinstance(value, (View, int, float)) and not isinstance(value, bool)
        ]

    def sources(self) -> list[Element]:
        """The float elements that it comes from: of each large operand, the least accurate."""
        if self.operands or self.record is None:
            found = [operand for operand in self.operands if isinstance(operand, Element)]
        else:
            found = list(filter(None, map(self._least_accurate, self.record.operands())))
        return [element for element in found if element.view.dtype.is_floating_point]

    def _least_accurate(self, view: View) -> Element | None:
        got, want = self.slice.actual.tensor(view), self.slice.wide.tensor(view)
        if got is None or want is None or not got.numel() or not view.dtype.is_floating_point:
            return None
        gaps = (got - want).abs().nan_to_num(0)
        return Element(self.slice, view, first_of(gaps == gaps.max()))

    def _place(self, record: Record) -> tuple[int, tuple[int, ...]] | None:
        """Which of the writer's results holds this element, and at which index."""
        steps = zip(self.index, self.view.stride, strict=True)
        offset = self.view.offset + sum(position * stride for position, stride in steps)
        for number, view in enumerate(record.results):
            if (
                view
                and view.memory is self.view.memory
                and (found := _index_at(view, offset)) is not None
            ):
                return number, found
        return None

    def behind(self, follows: Callable[[Element], bool]) -> Iterator[Element]:
        """This element, its first source that ``follows`` accepts, that one's, and so on."""
        element: Element | None = self
        while element is not None:
            yield element
            element = next(filter(follows, element.sources()), None)


def _is_elementwise(record: Record) -> bool:
    operator = record.operator
    is_foreach = operator.name.startswith("_foreach_") and "norm" not in operator.name
    return "pointwise" in operator.tags or is_foreach or operator.name in _CASTS


def _index_at(view: View, offset: int) -> tuple[int, ...] | None:
    """The index of the element at an offset in the storage, if the view has one there."""
    rest, index = offset - view.offset, [0] * len(view.shape)
    for axis in sorted(range(len(index)), key=lambda axis: -view.stride[axis]):
        if view.shape[axis] > 1 and view.stride[axis]:
            index[axis], rest = divmod(rest, view.stride[axis])
    inside = all(0 <= position < size for position, size in zip(index, view.shape, strict=True))
    return tuple(index) if inside and not rest else None


def _broadcast(index: tuple[int, ...], shape: torch.Size) -> tuple[int, ...]:
    """The index, in an operand of this shape, that is broadcast to ``index``."""
    own = index[len(index) - len(shape) :]
    return tuple(min(position, size - 1) for position, size in zip(own, shape, strict=True))
