"""Who wrote each block of memory: a recorded operation, something else, or nobody yet."""

import itertools
import weakref
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from numlens._torch import internals
from numlens._torch.operators import is_plain
from numlens._torch.releases import require_lasting_storages

# New memory is filled, so that what it held before cannot set two runs apart. In floats the filling
# is a number that no program would make, by which a read of it can be told.
_FILLING = 0xB51D73 * 2.0**-120
_FLOATS_FILLED = (torch.float32, torch.float64)


class Provenance(NamedTuple):
    """Where the contents of a block of memory come from."""

    foreign: bool
    """Whether anything but the recorded operations may have written it."""
    unwritten: bool = False
    """Whether part of it may still hold the filling."""
    step: int = -1
    """The number of the step at which it was allocated or came in, or -1."""
    digest: int = 0
    """Of a NumPy array's contents when it was wrapped."""


RECORDED = Provenance(foreign=False)
UNKNOWN = Provenance(foreign=True)


class MemoryBlock:
    """What is known of one storage, for as long as that lives."""

    __slots__ = ("_freed", "content", "number", "provenance")

    def __init__(self, number: int, freed: list[int]) -> None:
        self.number = number
        self.provenance: Provenance | None = None
        self.content = 0
        """Stands for its contents. It comes from the digests of the results that were put there."""
        self._freed = freed

    def __del__(self) -> None:
        self._freed.append(self.number)


class MemoryTracker:
    """Keeps a block for each tensor's storage."""

    def __init__(self) -> None:
        require_lasting_storages("replay")
        self._blocks: weakref.WeakKeyDictionary[torch.UntypedStorage, MemoryBlock] = (
            weakref.WeakKeyDictionary()
        )
        self._without_storage = WeakIdKeyDictionary()
        self._numbers = itertools.count()
        self._freed: list[int] = []

    def block(self, tensor: Tensor) -> MemoryBlock:
        if is_plain(tensor):
            storage = tensor.untyped_storage()
            if (block := self._blocks.get(storage)) is None:
                block = self._blocks[storage] = MemoryBlock(next(self._numbers), self._freed)
        elif (block := self._without_storage.get(tensor)) is None:
            block = self._without_storage[tensor] = MemoryBlock(next(self._numbers), self._freed)
        return block

    def known_block(self, tensor: Tensor) -> MemoryBlock | None:
        """For a tensor that has not passed the dispatcher, and may be of any kind."""
        with suppress(RuntimeError):
            if is_plain(tensor):
                return self._blocks.get(tensor.untyped_storage())
        return None

    def take_freed(self) -> list[int]:
        """The numbers of the blocks that have gone since the last call."""
        freed = self._freed[:]
        del self._freed[: len(freed)]
        return freed

    def provenance(self, tensor: Tensor) -> Provenance:
        if not is_plain(tensor):
            return RECORDED if tensor.is_meta else UNKNOWN
        storage = tensor.untyped_storage()
        block = self._blocks.get(storage)
        provenance = (block and block.provenance) or UNKNOWN
        return provenance if provenance.foreign or internals.is_resizable(storage) else UNKNOWN

    def set(self, tensor: Tensor, provenance: Provenance) -> None:
        self.block(tensor).provenance = provenance

    def made(self, tensor: Tensor, provenance: Provenance) -> None:
        """Note an operator's result, unless it shares memory that is already known."""
        block = self.block(tensor)
        block.provenance = block.provenance or provenance

    def fill(self, tensor: Tensor, step: int, kept_bytes: int = 0) -> None:
        """Fill a tensor's memory, but for its first ``kept_bytes``."""
        size = size_of(tensor)
        if size <= kept_bytes or _filled_by_torch():
            self.made(tensor, RECORDED)
            return
        recognisable = tensor.dtype in _FLOATS_FILLED
        block = torch.empty(
            0, dtype=tensor.dtype if recognisable else torch.uint8, device=tensor.device
        )
        width = block.element_size()
        length = (size - kept_bytes) // width
        block.set_(tensor.untyped_storage(), kept_bytes // width, (length,), (1,))
        block.fill_(_FILLING if recognisable else 0)
        self.set(tensor, Provenance(foreign=False, unwritten=recognisable, step=step))

    def holds_filling(self, tensor: Tensor) -> bool:
        """Whether any element still holds the filling. If none does, it is noted as written."""
        if tensor.dtype in _FLOATS_FILLED and (tensor == _FILLING).any():
            return True
        self.overwritten(tensor)
        return False

    def overwritten(self, tensor: Tensor) -> None:
        """Note that each element of a tensor has been written."""
        if is_whole(tensor) and self.provenance(tensor).unwritten:
            self.set(tensor, RECORDED)


def size_of(tensor: Tensor) -> int:
    """The bytes of the block of memory that a tensor is a view of."""
    return int(tensor.untyped_storage().nbytes()) if is_plain(tensor) else 0


def is_whole(tensor: Tensor) -> bool:
    """Whether a tensor has all the elements of its block."""
    if not is_plain(tensor):
        return True
    fills = tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
    return fills and 0 not in tensor.stride()


def _filled_by_torch() -> bool:
    """Whether deterministic mode fills new memory itself."""
    if not torch.are_deterministic_algorithms_enabled():
        return False
    settings = getattr(torch.utils, "deterministic", None)
    return bool(getattr(settings, "fill_uninitialized_memory", True))
