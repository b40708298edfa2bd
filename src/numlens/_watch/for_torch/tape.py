"""The latest operations of a PyTorch program, with their tensors, kept so that they can be rerun.

Tensors are views of memory that is written in place. So a recorded tensor is a ``View`` of a
``Memory`` as one operation left it, and is still there only if nothing has written to it since.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch

from numlens._torch.operators import CallOrigin, Operator, is_plain

_MOST_RECORDS = 1000
_MOST_BYTES = 64 << 20  # Of results. More would slow the program, by keeping its memory from reuse.
_MOST_ANCESTORS = 100  # The operations behind a NaN that are kept with it.
_UNWRITTEN = 0


class Memory:
    """A storage, and the number of the operation that last wrote to it."""

    __slots__ = ("__weakref__", "storage", "writer")

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage, self.writer = storage, _UNWRITTEN


class View(NamedTuple):
    """A tensor as the operation with the number ``writer`` left it."""

    memory: Memory
    writer: int
    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int

    @property
    def is_current(self) -> bool:
        return self.memory.writer == self.writer

    def of(self, flat: torch.Tensor) -> torch.Tensor:
        """This view of a tensor that has one element for each of the storage's."""
        return flat.as_strided(self.shape, self.stride, self.offset)


class Record(NamedTuple):
    """One call, with a ``View`` for each tensor. ``results`` ends with those that it changed."""

    number: int
    operator: Operator
    args: tuple[object, ...]
    kwargs: dict[str, object]
    results: tuple[View | None, ...]
    origin: CallOrigin
    backward: bool

    def argument(self, name: str) -> object:
        """An argument by its name, or None."""
        position = self.operator.positions.get(name, len(self.args))
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name, self.operator.defaults.get(name))

    def operands(self) -> list[View]:
        return list(_views_in((*self.args, *self.kwargs.values())))


Records = dict[int, Record]
"""Records by their numbers."""


def _views_in(values: Iterable[object]) -> Iterator[View]:
    for value in values:
        if isinstance(value, View):
            yield value
        elif isinstance(value, list):
            yield from _views_in(value)


class OperationTape:
    """Keeps a bounded number of ``records``, and of bytes."""

    def __init__(self) -> None:
        self.records: Records = {}
        self.count = 0
        self._memories: WeakValueDictionary[int, Memory] = WeakValueDictionary()  # By storage's id.
        self._sizes: deque[int] = deque()
        self._bytes = 0

    def view(self, tensor: torch.Tensor, writer: int | None = None) -> View | None:
        """A tensor as it is now, which ``writer`` has just made it. None unless it is plain."""
        if not is_plain(tensor):
            return None
        storage = tensor.untyped_storage()
        if (memory := self._memories.get(id(storage))) is None:
            memory = self._memories[id(storage)] = Memory(storage)
        if writer is not None:
            memory.writer = writer
        offset = int(tensor.storage_offset())
        return View(memory, memory.writer, tensor.dtype, tensor.shape, tensor.stride(), offset)

    def frozen(self, value: object) -> object:
        """An argument, with views in place of its tensors."""
        if isinstance(value, torch.Tensor):
            return self.view(value) or NotImplemented
        return list(map(self.frozen, value)) if type(value) is list else value

    def overwritten(self, tensors: Iterable[torch.Tensor]) -> None:
        """Note that something which has no record has written to these."""
        number = self.next_number()
        for tensor in tensors:
            self.view(tensor, number)

    def next_number(self) -> int:
        self.count += 1
        return self.count

    def add(self, record: Record, size: int) -> None:
        """Keep a record whose new tensors take ``size`` bytes, and forget the oldest."""
        self.records[record.number] = record
        self._sizes.append(size)
        self._bytes += size
        while len(self._sizes) > _MOST_RECORDS or self._bytes > _MOST_BYTES:
            del self.records[next(iter(self.records))]
            self._bytes -= self._sizes.popleft()

    def ancestry(self, last: Record) -> Records:
        """A record, and the nearest of those that led to it."""
        found, pending = {last.number: last}, [last]
        for record in pending:
            for view in record.operands():
                is_new = view.writer in self.records and view.writer not in found
                if is_new and len(found) < _MOST_ANCESTORS:
                    found[view.writer] = self.records[view.writer]
                    pending.append(found[view.writer])
        return found
