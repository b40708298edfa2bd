"""Which blocks an operation reads and writes, so that a difference can be followed."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from numlens._replay.memory import MemoryTracker, is_whole
from numlens._replay.records import EventFlow
from numlens._torch.operators import is_plain

_MODULUS = 1 << 64


class FlowOfCall:
    """Make it before the call, with the tensors whose values the call reads."""

    def __init__(self, memory: MemoryTracker, read: Iterable[Tensor] = ()) -> None:
        self._memory = memory
        self._reads: list[int] = []
        self._inputs: list[int] = []
        for tensor in read:
            block = memory.block(tensor)
            self._reads.append(block.number)
            if is_plain(tensor):  # Python's hash of integers is the same in every process.
                view = (tensor.storage_offset(), tensor.stride(), *tensor.shape)
                self._inputs.append(hash((block.content, view)))

    def finished(
        self, written: Sequence[Tensor], digest: int, side_effects: int = 0, seed: int = 0
    ) -> EventFlow:
        """The flow of a call that has put results with this digest into ``written``."""
        whole: list[int] = []
        part: list[int] = []
        for place, tensor in enumerate(written):
            block, replaces = self._memory.block(tensor), is_whole(tensor)
            block.content = hash((digest, side_effects, place, 0 if replaces else block.content))
            (whole if replaces else part).append(block.number)
        return self._flow(written[0].numel() if written else 0, whole, part, side_effects, seed)

    def passed_on(self, size: int = 0) -> EventFlow:
        """The flow of a call whose results are its inputs' blocks: a view, or a collective."""
        return self._flow(size, [], self._reads, 0, 0)

    def _flow(
        self, size: int, whole: list[int], part: list[int], side: int, seed: int
    ) -> EventFlow:
        ordered, unordered = hash(tuple(self._inputs)), sum(self._inputs) % _MODULUS
        freed = self._memory.take_freed()
        return EventFlow(ordered, unordered, side, size, seed, self._reads, whole, part, freed)
