"""What a recording holds. A *block* is the number of one tensor storage in the recorded process."""

import zlib
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Literal, NamedTuple

from numlens._launch.starts import ProcessKind
from numlens._source import Location

Role = Literal[
    "computes",
    "draws",  # From a global generator.
    "draws-own",  # From a generator that it was given.
    "literal",  # torch.tensor copied Python's values.
    "wraps",  # Memory that NumPy owns. It may be unwritten, so it counts only once it is read.
    "loader-seed",  # A DataLoader draws it whether or not any worker uses it.
    # These say where the memory of a later operation's input came from:
    "allocates",  # Nothing has written it yet.
    "loads",  # From a file.
    "worker",  # From another process of the same rank.
    "peer",  # From another rank.
    "thread",  # From another thread.
    # These are no operations:
    "python",  # Python draws a random number, or reads a tensor.
    "saves",  # A file is written.
    "weights",  # A module is first called, or a tensor first trained.
]
Ending = Literal["finished", "bounded", "stopped"]

NO_BLOCK = -1


class RecordingHeader(NamedTuple):
    """Which process of which rank was recorded, and how."""

    rank: int = 0
    ranks: int = 1
    max_ops: int | None = None
    regions: bool = True
    """Whether a compiled region counts as one operation. Version 1 did not see them."""
    kind: ProcessKind = ProcessKind.MAIN
    process: str = ""
    description: str = ""


class RecordedStep(NamedTuple):
    """All that stays the same whenever one operator runs for one call in the source."""

    kernel: str
    name: str
    role: Role
    backward: bool
    site: Location
    callers: tuple[Location, ...]
    source_digest: int
    """Of the site's text, by which it is recognised when its lines have moved."""
    race: str
    """The catalog's id or the rule's code by which it can vary on its device, if there is one."""

    @property
    def key(self) -> tuple[str, int]:
        """The same for this step in another run."""
        return self.kernel, self.source_digest


def source_digest(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))


class ForeignInput(NamedTuple):
    """An argument whose memory something besides the recorded operations may have written."""

    digest: int
    source: RecordedStep | None
    digest_at_source: int
    block: int = NO_BLOCK


class EventFlow(NamedTuple):
    """Which data an operation read and wrote."""

    inputs_in_order: int = 0
    """A digest of its other arguments: of what last wrote each, and of the part that it takes."""
    inputs_in_any_order: int = 0
    side_effects: int = 0
    """A digest of what it changed besides its results, such as a batch norm's statistics."""
    size: int = 0
    """The number of elements in its first result."""
    seed: int = 0
    """That of the generator that it drew from, as ``GeneratorState`` has it."""
    reads: Sequence[int] = ()
    writes_whole: Sequence[int] = ()
    writes_part: Sequence[int] = ()
    freed: Sequence[int] = ()
    """The blocks that have gone since the event before."""


class PythonRead(NamedTuple):
    """The values of tensors left PyTorch, unseen by the dispatcher."""

    step: RecordedStep
    blocks: Sequence[int]


class ResultPart(NamedTuple):
    """A tensor of a module, or an entry of what is saved. The name of the whole is ``""``."""

    name: str
    digest: int
    blocks: Sequence[int]


class RecordedResult(NamedTuple):
    """What a module held in the end, or what was saved to the file that ``label`` names."""

    step: RecordedStep
    label: str
    parts: Sequence[ResultPart]


class RecordedEvent(NamedTuple):
    """One operation. Runs agree while ``result`` does; the other digests explain a difference."""

    step: RecordedStep
    result: int
    arguments: int
    generator: int
    inputs: tuple[ForeignInput, ...]
    flow: EventFlow | None
    before: tuple[PythonRead | RecordedResult, ...] = ()
    """What happened since the event before."""

    def agrees_with(self, other: "RecordedEvent") -> bool:
        if self.flow and other.flow and self.flow.side_effects != other.flow.side_effects:
            return False
        return self.result == other.result


class DrawKind(StrEnum):
    """Where something random outside PyTorch's operations comes from."""

    RANDOM = auto()
    NUMPY = auto()
    ENTROPY = auto()
    LOADER = auto()  # The timing of a DataLoader's workers.


class RecordedDraw(NamedTuple):
    """The first draw at a site."""

    step: RecordedStep
    kind: DrawKind
    digest: int
    """Of the generator's state before it."""
    position: int
    """The number of events before it."""


CUDA_GRAPHS = "CUDA graphs"
"""A key that the setup has only if the run captured one."""


class RecordingEnd(NamedTuple):
    """How the run ended, on what kind of machine, and what it could not see."""

    how: Ending
    setup: dict[str, str]
    remarks: list[str]
