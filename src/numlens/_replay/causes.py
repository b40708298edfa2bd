"""The reasons for which two runs can differ, each with its code and its cure."""

from typing import NamedTuple


class DifferenceCause(NamedTuple):
    """The parts of a finding that do not depend on where the runs differ."""

    code: str
    message: str
    """``{}`` stands for the operation."""
    help: str
    from_other_rank: bool = False
    """Whether this rank only received a difference, which arose elsewhere."""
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
)
LOADER_SEED = DifferenceCause(
    "ND201",
    "{} reads data from a worker process, and the DataLoader seeds its workers from a generator "
    "that has no fixed seed",
    "Call torch.manual_seed before this line, or give the DataLoader a seeded generator.",
)
ENTERS = DifferenceCause(
    "ND290", "the values that enter PyTorch differ", _OUTSIDE, may_be_left_state=True
)
READS = DifferenceCause(
    "ND290",
    "{} reads a tensor that differs, and that no recorded line made",
    _OUTSIDE,
    may_be_left_state=True,
)
ARGUMENT = DifferenceCause(
    "ND290", "{} is given a Python number or a shape that differs", _OUTSIDE, may_be_left_state=True
)
FROM_PEER = DifferenceCause(
    "ND290",
    "{} reads values that differ, which came from other ranks",
    "Mend the first difference on the other ranks. If there is none, the order of the reduction "
    "varies: fix the algorithm that the backend picks, such as with NCCL_ALGO.",
    from_other_rank=True,
)
# By the role of the step at which a differing input came in.
BY_SOURCE = {
    "worker": DifferenceCause(
        "ND290",
        "{} reads data from a worker process, which differs",
        "Seed each generator that the dataset holds or makes. With num_workers=0, replay names "
        "the dataset's own line.",
    ),
    "loads": DifferenceCause(
        "ND290",
        "{} reads a loaded tensor that differs",
        "Start each run from the same file. The script may overwrite the one that it loads.",
    ),
    "thread": DifferenceCause(
        "ND290",
        "{} reads the work of another thread, which differs",
        "Give each thread a seeded generator of its own, and combine their work in a fixed order.",
    ),
    "peer": FROM_PEER,
}
CONTROL_FLOW = DifferenceCause(
    "ND490",
    "the control flow differs",
    "Look at the condition or loop that leads here. It depends on something outside PyTorch, such "
    "as the clock, an unseeded generator, the order of a set, or a file that a run leaves behind.",
    may_be_left_state=True,
)
UNEXPLAINED = DifferenceCause(
    "ND190",
    "{} gives different results for the same inputs",
    "Use the same PyTorch, hardware and thread count in each run. If you do, try "
    "torch.use_deterministic_algorithms(True) and torch.backends.cudnn.benchmark = False.",
)
