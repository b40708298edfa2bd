"""The reasons for which two runs can differ, each with its code and its cure."""

from enum import Enum, auto
from typing import NamedTuple

from numlens._replay.records import DrawKind


class CauseKind(Enum):
    """How a difference can follow from an earlier one, other than through a tensor."""

    OWN = auto()  # It cannot.
    VALUE = auto()  # Python hands over values, which it may have computed from any that it read.
    CHOICE = auto()  # Python picks among tensors, as by an order that differed before.


class DifferenceCause(NamedTuple):
    """The parts of a finding that do not depend on where the runs differ."""

    code: str
    message: str
    """``{}`` stands for the operation."""
    help: str
    kind: CauseKind = CauseKind.OWN
    received: bool = False
    """Whether this process only received a difference, which arose in another."""
    may_be_left_state: bool = False
    """Whether it can come from what an earlier call in the same process left behind."""


_OUTSIDE = (
    "Seed NumPy (default_rng too) and random, and sort sets and directory listings before use. "
    "`numlens lint` finds most such lines."
)
UNSEEDED = DifferenceCause(
    "ND201",
    "{} draws from PyTorch's global generator, which has no fixed seed yet",
    "Call torch.manual_seed with a fixed number before this line.",
)
RESEEDED = DifferenceCause(
    "ND204",
    "{} draws from PyTorch's global generator, whose seed has been changed to one that varies",
    "Replace torch.seed(), or a seed from the clock, with a seed from the run's configuration.",
)
OWN_GENERATOR = DifferenceCause(
    "ND204",
    "{} draws from a generator whose seed varies",
    "Give the generator a fixed seed with manual_seed.",
    CauseKind.CHOICE,
)
SHIFTED = DifferenceCause(
    "ND204",
    "{} draws from a generator that has the same seed, but another state",
    "Look for draws that only one run makes, as in another thread, or for a restored state.",
    CauseKind.CHOICE,
)
LOADER_SEED = DifferenceCause(
    "ND201",
    "{} reads data from a worker process, and the DataLoader seeds its workers from a generator "
    "that has no fixed seed",
    "Call torch.manual_seed before this line, or give the DataLoader a seeded generator.",
    CauseKind.CHOICE,
)


def _from_outside(message: str, kind: CauseKind) -> DifferenceCause:
    return DifferenceCause("ND290", message, _OUTSIDE, kind, may_be_left_state=True)


ENTERS = _from_outside("the values that enter PyTorch differ", CauseKind.VALUE)
ARGUMENT = _from_outside("{} is given a Python number or a shape that differs", CauseKind.VALUE)
READS = _from_outside(
    "{} reads a tensor that differs, and that no recorded line made", CauseKind.CHOICE
)
REORDERED = _from_outside("{} is given the same tensors in another order", CauseKind.CHOICE)
OTHER_INPUTS = _from_outside("{} is given other tensors", CauseKind.CHOICE)
SAVED = _from_outside("{} writes contents that differ", CauseKind.CHOICE)
WEIGHTS = _from_outside("the weights of this {} differ in the end", CauseKind.CHOICE)
IN_POOL = DifferenceCause(
    "ND290",
    "{} gives other results in the workers of a pool",
    "Have each task seed its own generators, since any worker may take it.",
    CauseKind.VALUE,
)
# By the role of the step at which a differing input came in.
BY_SOURCE = {
    "worker": DifferenceCause(
        "ND290",
        "{} reads data from a worker process, which differs",
        "Seed each generator that the dataset holds or makes. With num_workers=0, replay names "
        "the dataset's own line.",
        CauseKind.CHOICE,
        received=True,
    ),
    "loads": DifferenceCause(
        "ND290",
        "{} reads a loaded tensor that differs",
        "Start each run from the same file. The script may overwrite the one that it loads.",
        CauseKind.CHOICE,
    ),
    "thread": DifferenceCause(
        "ND290",
        "{} reads the work of another thread, which differs",
        "Give each thread a seeded generator of its own, and combine their work in a fixed order.",
        CauseKind.VALUE,
    ),
    "peer": DifferenceCause(
        "ND290",
        "{} reads values that differ, which came from other ranks",
        "Mend the first difference on the other ranks. If there is none, the order of the "
        "reduction varies: fix the algorithm that the backend picks, such as with NCCL_ALGO.",
        received=True,
    ),
}
CONTROL_FLOW = DifferenceCause(
    "ND490",
    "the control flow differs",
    "Look at the condition or loop that leads here. It depends on something outside PyTorch, such "
    "as the clock, an unseeded generator, the order of a set, or a file that a run leaves behind.",
    CauseKind.CHOICE,
    may_be_left_state=True,
)
UNEXPLAINED = DifferenceCause(
    "ND190",
    "{} gives different results for the same inputs",
    "Use the same PyTorch, hardware and thread count in each run. If you do, try "
    "torch.use_deterministic_algorithms(True) and torch.backends.cudnn.benchmark = False.",
)
# The causes that stand for any work which the recording does not show.
UNRECORDED = (READS, SAVED, WEIGHTS, UNEXPLAINED)
GRAPH_HELP = (
    "The cause may lie in a CUDA graph, whose operations are not seen. Try replay --pin, or turn "
    "the graphs off to find the line."
)
CLOCK_HELP = (
    "It looks like a reading of the clock. If it is only logged, add `# numlens: ignore[ND290]` to "
    "the line, or judge by --results."
)
# What is wrong with a draw, and its cure. ``{}`` stands for its line.
DRAWS = {
    DrawKind.RANDOM: ("has no fixed seed", "Call random.seed with a fixed number before {}."),
    DrawKind.NUMPY: ("has no fixed seed", "Call numpy.random.seed with a fixed number before {}."),
    DrawKind.ENTROPY: (
        "takes its seed from the system",
        "Pass a seed at {}, since no global seed reaches that generator.",
    ),
    DrawKind.LOADER: (
        "yields its batches as its workers finish them",
        "Leave in_order=True for the DataLoader that {} iterates. No seed can help.",
    ),
}
