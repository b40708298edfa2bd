"""Following each NaN and infinity from the operation that made it.

Arithmetic itself carries such a number exactly as far as it matters, and ``where`` or an index
drops it. So all that has to be added is a label that says where it was born. Labels belong to the
elements of a storage, so views and writes in place need nothing more.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf, isfinite, isnan
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from numlens._torch.operators import CallOrigin, is_plain
from numlens._torch.unobserved import COLLECTIVES
from numlens._watch.for_torch.tape import OperationTape, Record, Records


class Birth(Enum):
    """How a NaN or an infinity came to be."""

    COMPUTED = auto()
    WRITTEN = auto()
    """The program gave it as a number, as for a mask."""
    OUTSIDE = auto()
    """It came with data from NumPy, a file or another process."""
    UNINITIALISED = auto()
    RECEIVED = auto()
    """It came from another rank."""
    UPDATE = auto()
    """An optimizer's update, which ran unobserved, made it of finite gradients."""
    UNSEEN = auto()
    """An operation was given it, and no watched one had made it."""
    IN_GRAPH = auto()
    """The same, once a CUDA graph has run."""


@dataclass(eq=False)
class Label:
    """The first element at which an operation gave a NaN or an infinity.

    If it made a NaN of an infinity, ``before`` is the label of that. ``records`` holds the
    operation and some that led to it.
    """

    source: Birth
    value: float
    element: tuple[int, ...]
    origin: CallOrigin | None
    record: Record | None = None
    result: int = 0
    before: Label | None = None
    records: Records = field(default_factory=dict)
    storage: int = 0
    """The id of the storage in which it was first seen."""

    @property
    def is_mask(self) -> bool:
        return self.source is Birth.WRITTEN and not isnan(self.value)

    @property
    def root(self) -> Label:
        """The label to blame. A mask is no fault, until an operation makes a NaN of it."""
        return self if self.before is None or self.before.is_mask else self.before.root


class Marks(NamedTuple):
    """The labels in a storage. ``which`` has the number of each element's, if there are several."""

    labels: tuple[Label, ...]
    which: torch.Tensor | None
    dtype: torch.dtype
    is_computed: bool
    """Whether arithmetic has touched these numbers, which were not only written or moved."""


Part = tuple[Label, torch.Tensor]
"""A label, and a mask of the elements of some tensor that have it."""


class Labels:
    """The labels of all storages. One counts only at an element that is not finite."""

    def __init__(self, tape: OperationTape) -> None:
        self.unseen_source = Birth.UNSEEN
        self._tape = tape
        self._marks: WeakKeyDictionary[torch.UntypedStorage, Marks] = WeakKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._marks)

    def marks_of(self, tensor: torch.Tensor) -> Marks | None:
        """What was marked in a tensor's storage, without a look at its numbers."""
        return self._marks.get(tensor.untyped_storage()) if is_plain(tensor) else None

    def any_computed(self) -> bool:
        return any(marks.is_computed for marks in self._marks.values())

    def parts_of(self, tensor: torch.Tensor, values: torch.Tensor | None = None) -> list[Part]:
        """The labels of a tensor's bad elements. ``values`` is a copy from before a write."""
        values = tensor if values is None else values
        if not is_plain(tensor) or not is_bad(values):
            return []
        bad, marks = ~values.isfinite(), self.marks_of(tensor)
        if marks is None:
            return [(self.adopt(tensor, self.unseen_source, values), bad)]
        if marks.which is None:
            return [(marks.labels[0], bad)]
        which = _as_viewed(marks.which, tensor)
        found = ((label, bad & (which == n)) for n, label in enumerate(marks.labels))
        return [(label, mask) for label, mask in found if mask.any()]

    def adopt(
        self, tensor: torch.Tensor, source: Birth, values: torch.Tensor | None = None
    ) -> Label:
        """Label a tensor that is not finite, though no watched operation gave it so."""
        values = tensor if values is None else values
        view, element = self._tape.view(tensor), first_of(~values.isfinite())
        writer = self._tape.records.get(view.writer) if view else None
        is_received = writer is not None and writer.operator.namespace in COLLECTIVES
        source = Birth.RECEIVED if is_received else source
        source = Birth.WRITTEN if looks_like_a_mask(values) and not is_received else source
        origin = writer.origin if writer and is_received else None
        label = Label(source, number_at(values, element), element, origin)
        label.storage = id(tensor.untyped_storage())
        self._marks[tensor.untyped_storage()] = Marks((label,), None, tensor.dtype, is_received)
        return label

    def mark(
        self,
        tensor: torch.Tensor,
        parts: Sequence[tuple[Label, torch.Tensor | None]],
        computed: bool,
    ) -> None:
        """Label the masked elements of a tensor that has been written. A later part wins."""
        storage = tensor.untyped_storage()
        old = None if _fills_storage(tensor) else self._marks.get(storage)
        labels = tuple(
            dict.fromkeys([*(old.labels if old else ()), *(label for label, _ in parts)])
        )
        computed |= bool(old and old.is_computed)
        if len(labels) == 1 or len(labels) > torch.iinfo(torch.uint8).max:
            self._marks[storage] = Marks((parts[-1][0],), None, tensor.dtype, computed)
            return
        size = storage.nbytes() // tensor.element_size()
        which = old.which if old and old.which is not None and len(old.which) == size else None
        which = (
            torch.zeros(size, dtype=torch.uint8, device=tensor.device) if which is None else which
        )
        for label, mask in parts:
            chosen = ~tensor.isfinite() if mask is None else mask
            _as_viewed(which, tensor).masked_fill_(chosen, labels.index(label))
        self._marks[storage] = Marks(labels, which, tensor.dtype, computed)

    def clear(self, tensor: torch.Tensor) -> None:
        """Note that a tensor has been written with finite numbers."""
        if _fills_storage(tensor):
            self._marks.pop(tensor.untyped_storage(), None)

    def clear_finite(self) -> None:
        """Drop the marks of each storage that has become finite part by part."""
        for storage, marks in list(self._marks.items()):
            whole = torch.empty(0, dtype=marks.dtype, device=storage.device)
            if marks.is_computed and not is_bad(whole.set_(storage)):
                del self._marks[storage]


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()


def is_bad(tensor: torch.Tensor) -> bool:
    """Whether a plain tensor holds a NaN or an infinity."""
    dtype = tensor.dtype
    if not (dtype.is_floating_point and dtype.itemsize > 1 or dtype.is_complex):
        return False
    # A sum is several times as quick as isfinite, but may overflow by itself.
    total = tensor.sum().item() if tensor.ndim else tensor.item()
    if isfinite(abs(total)):
        return False
    ends = (tensor.abs().max(),) if dtype.is_complex else torch.aminmax(tensor)
    return not all(isfinite(end.item()) for end in ends)


def looks_like_a_mask(tensor: torch.Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == -inf)).all())


def _as_viewed(flat: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def first_of(mask: torch.Tensor) -> tuple[int, ...]:
    place = mask.flatten().to(torch.uint8).argmax()
    return tuple(map(int, np.unravel_index(int(place), mask.shape)))


def number_at(tensor: torch.Tensor, element: tuple[int, ...]) -> float:
    number = tensor[element].item()
    return abs(number) if isinstance(number, complex) else number
