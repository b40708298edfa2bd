"""Who wrote each block of memory: a recorded operation, something else, or nobody yet."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from numlens._runtime.watch.operators import is_plain

# New memory is filled, so that what it held before cannot set two runs apart. In floats the filling
# is a number that no program would make, by which a read of it can be told.
_MARK = 0xB51D73 * 2.0**-120
_MARKED = (torch.float32, torch.float64)


class Writer(NamedTuple):
    """``step`` is the one at which the memory was allocated or came in, or -1."""

    foreign: bool
    unwritten: bool = False
    step: int = -1
    digest: int = 0


RECORDED = Writer(foreign=False)
UNKNOWN = Writer(foreign=True)


class Memory:
    def __init__(self) -> None:
        self._writers: weakref.WeakKeyDictionary[Any, Writer] = weakref.WeakKeyDictionary()

    def writer(self, tensor: Tensor) -> Writer:
        if not is_plain(tensor):
            return RECORDED if tensor.is_meta else UNKNOWN
        storage = tensor.untyped_storage()
        writer = self._writers.get(storage, UNKNOWN)
        # Memory that NumPy can reach is not resizable.
        return writer if writer.foreign or storage.resizable() else UNKNOWN

    def set(self, tensor: Tensor, writer: Writer) -> None:
        if is_plain(tensor):
            self._writers[tensor.untyped_storage()] = writer

    def made(self, tensor: Tensor, writer: Writer) -> None:
        """Note an operator's result, unless it shares memory that is already known."""
        if is_plain(tensor):
            self._writers.setdefault(tensor.untyped_storage(), writer)

    def fill(self, tensor: Tensor, step: int, kept_bytes: int = 0) -> None:
        """Fill a tensor's memory, but for its first ``kept_bytes``."""
        size = size_of(tensor)
        if size <= kept_bytes or _filled_by_torch():
            self.made(tensor, RECORDED)
            return
        marked = tensor.dtype in _MARKED
        block = torch.empty(0, dtype=tensor.dtype if marked else torch.uint8, device=tensor.device)
        width = block.element_size()
        length = (size - kept_bytes) // width
        block.set_(tensor.untyped_storage(), kept_bytes // width, (length,), (1,))
        block.fill_(_MARK if marked else 0)
        self.set(tensor, Writer(foreign=False, unwritten=marked, step=step))

    def holds_filling(self, tensor: Tensor) -> bool:
        """Whether a tensor that may be partly unwritten is so."""
        if tensor.dtype in _MARKED and (tensor == _MARK).any():
            return True
        self.overwritten(tensor)
        return False

    def overwritten(self, tensor: Tensor) -> None:
        """Note that each element of a tensor has been written."""
        whole = tensor.numel() * tensor.element_size() == size_of(tensor)
        if whole and 0 not in tensor.stride() and self.writer(tensor).unwritten:
            self.set(tensor, RECORDED)


def size_of(tensor: Tensor) -> int:
    """The bytes of the block of memory that a tensor is a view of."""
    return int(tensor.untyped_storage().nbytes()) if is_plain(tensor) else 0


def _filled_by_torch() -> bool:
    if not torch.are_deterministic_algorithms_enabled():
        return False
    settings = getattr(torch.utils, "deterministic", None)
    return bool(getattr(settings, "fill_uninitialized_memory", True))
