"""What is recorded of a run: its modules, and for each optimizer step what led up to it."""

from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from numlens._compare.sketches import Sketch, together
from numlens._source import Location

LOOSE = -1
"""Stands for a module's number, for the weights that no called module holds."""


class RecordedModule(NamedTuple):
    root: str
    """The class of the outermost module around it, with a number if there are several."""
    path: str
    """As ``named_modules`` has it. Empty for that outermost one."""
    kind: str
    shapes: str
    """Of its own parameters."""
    forward: Location | None
    """Where its ``forward`` is defined, unless that is PyTorch's own."""

    @property
    def name(self) -> str:
        return f"{self.root}.{self.path} ({self.kind})" if self.path else self.root


class ModuleCall(NamedTuple):
    """One call, or the sum of several for a module that is called many times in one step."""

    module: int
    site: Sequence[Location]
    """The calling line, and then its callers."""
    trains: bool
    """Whether a gradient can flow back through its output."""
    is_outermost: bool
    repeats: int
    moments: Sequence[int]
    """When it began and when it ended, as counts within the step."""
    generator: Sequence[int]
    """Digests of PyTorch's global generators at those moments."""
    data: Sketch
    """The inputs that autograd has not made."""
    computed: Sketch
    outputs: Mapping[str, Sketch]


class Quantity(StrEnum):
    """What is kept for each module's own tensors."""

    BEFORE = auto()
    GRADIENT = auto()
    AFTER = auto()
    BUFFERS = auto()


class ShuffledLoader(NamedTuple):
    """The latest pass over a DataLoader that shuffles."""

    site: Location
    source: str
    """What decides its order, to follow "shuffles by"."""
    digest: int


class OptimizerStep(NamedTuple):
    """A step, with the calls since the step before. The calls after the last have no optimizer."""

    optimizer: str
    site: Sequence[Location]
    calls: Sequence[ModuleCall]
    tensors: Mapping[Quantity, Mapping[int, Sketch]]
    settings: Mapping[str, Sequence[float]]
    """Each number of the parameter groups, such as ``lr``."""
    state: Mapping[str, Sketch]
    generators: Mapping[str, tuple[int, bool]]
    """Each global generator's digest at the first call, and whether it has just moved."""
    loader: ShuffledLoader | None

    def total(self, quantity: Quantity) -> Sketch:
        return together(self.tensors.get(quantity, {}).values())

    def batch(self) -> Sketch:
        return together(call.data for call in self.calls if call.is_outermost and call.trains)


class RunHeader(NamedTuple):
    command: str
    rank: int = 0
    ranks: int = 1
    max_steps: int | None = None
    process: str = ""
    """Empty for the script's own."""


class RunEnd(NamedTuple):
    setup: Mapping[str, str]
    remarks: Sequence[str]
