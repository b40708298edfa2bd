"""From a difference between two runs to its likely cause, its place and its cure."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from numlens._catalog import Operation, nearest, operations, parse_version
from numlens._errors import NumlensError
from numlens._report import Finding, Note
from numlens._report.finding import DeterministicMode
from numlens._report.wording import counted, cure, subject
from numlens._runtime.replaying.compare import Comparison, Fork, Mismatch
from numlens._runtime.replaying.recording import Input, Recording, Step


class Cause(NamedTuple):
    code: str
    message: str
    """``{}`` stands for the operation."""
    help: str


_OUTSIDE = (
    "Seed NumPy (default_rng too) and random, and sort sets and directory listings before use. "
    "`numlens lint` finds most such lines."
)
UNSEEDED = Cause(
    "ND201",
    "{} draws from PyTorch's global generator, which has no fixed seed yet",
    "Call torch.manual_seed with a fixed number before this line.",
)
RESEEDED = Cause(
    "ND204",
    "{} draws from PyTorch's global generator, whose seed has been changed to one that varies",
    "Replace torch.seed(), or a seed from the clock, with a seed from the run's configuration.",
)
OWN_GENERATOR = Cause(
    "ND204",
    "{} draws from a generator whose seed varies",
    "Give the generator a fixed seed with manual_seed.",
)
LOADER_SEED = Cause(
    "ND201",
    "the DataLoader seeds its workers from a generator that has no fixed seed",
    "Call torch.manual_seed before this line, or give the DataLoader a seeded generator.",
)
ENTERS = Cause("ND290", "the values that enter PyTorch differ", _OUTSIDE)
READS = Cause("ND290", "{} reads a tensor that differs, and that no recorded line made", _OUTSIDE)
ARGUMENT = Cause("ND290", "{} is given a Python number or a shape that differs", _OUTSIDE)
FROM_PEER = Cause(
    "ND290",
    "{} reads values that differ, which came from other ranks",
    "Mend the first difference on the other ranks. If there is none, the order of the reduction "
    "varies: fix the algorithm that the backend picks, such as with NCCL_ALGO.",
)
_BY_SOURCE = {
    "worker": Cause(
        "ND290",
        "{} reads data from a worker process, which differs",
        "Seed each generator that the dataset holds or makes. With num_workers=0, replay names "
        "the dataset's own line.",
    ),
    "loads": Cause(
        "ND290",
        "{} reads a loaded tensor that differs",
        "Start each run from the same file. The script may overwrite the one that it loads.",
    ),
    "thread": Cause(
        "ND290",
        "{} reads the work of another thread, which differs",
        "Give each thread a seeded generator of its own, and combine their work in a fixed order.",
    ),
    "peer": FROM_PEER,
}
FORK = Cause(
    "ND490",
    "the control flow differs",
    "Look at the condition or loop that leads here. It depends on something outside PyTorch, such "
    "as the clock, an unseeded generator, the order of a set, or a file that a run leaves behind.",
)
UNEXPLAINED = Cause(
    "ND190",
    "{} gives different results for the same inputs",
    "Use the same PyTorch, hardware and thread count in each run. If you do, try "
    "torch.use_deterministic_algorithms(True) and torch.backends.cudnn.benchmark = False.",
)


def diagnose(comparison: Comparison, first: Recording, second: Recording) -> Finding | None:
    """The finding for the first difference. It is placed in the source of ``second``."""
    if (difference := comparison.difference) is None:
        return None
    if isinstance(difference, Fork):
        finding = _of_fork(difference)
    else:
        finding = _of_mismatch(difference, comparison, second)
    notes = list(finding.notes)
    if comparison.agree_again > 1:
        last = counted(comparison.agree_again, "operation")
        notes.append(Note(message=f"the last {last} agree again"))
    notes += _setup_notes(first, second)
    message = f"after {counted(comparison.agreed, 'equal operation')}, {finding.message}"
    return replace(finding, message=message, notes=tuple(notes))


def unwritten_read(recording: Recording) -> Finding | None:
    """The finding for arithmetic on unwritten memory, which recording hides by filling it."""
    if recording.unwritten is None:
        return None
    reader, allocator = recording.unwritten
    entry = operations()["uninitialised"]
    cause = Cause(entry.code, "{} computes with memory that nothing has written", entry.cure)
    notes = [
        allocator.site.note("the memory is allocated here"),
        Note(message="replay fills such memory; in a plain run it holds whatever was there before"),
    ]
    return _finding(reader, cause, notes, confidence="possible")


def _of_fork(fork: Fork) -> Finding:
    cause = FORK._replace(message=f"{FORK.message}: only {fork.taken_by} comes to {{}} here")
    if fork.other is None:
        note = Note(message=f"{fork.other_by} has ended by then")
    else:
        note = fork.other.site.note(f"{fork.other_by} goes on with {subject(fork.other.name)} here")
    return _finding(fork.taken, cause, [note])


def _of_mismatch(mismatch: Mismatch, comparison: Comparison, second: Recording) -> Finding:
    one, other = mismatch
    step = other.step
    if step.role == "literal":
        return _finding(step._replace(name="tensor"), ENTERS)
    if step.role == "wraps":
        note = Note(message="no operation reads them, so they matter only if Python does")
        return _finding(step._replace(name="from_numpy"), ENTERS, [note], confidence="possible")
    for theirs, ours in zip(one.inputs, other.inputs, strict=False):
        if theirs.digest != ours.digest:
            return _of_input(step, theirs, ours, comparison)
    if one.arguments != other.arguments:
        return _finding(step, ARGUMENT)
    if one.generator != other.generator:
        reseeded = RESEEDED if comparison.drew_before else UNSEEDED
        return _finding(step, OWN_GENERATOR if step.role == "draws-own" else reseeded)
    if (entry := operations().get(step.race)) is not None:
        return _of_race(step, entry, second)
    return _finding(step, UNEXPLAINED, deterministic_mode=None)


def _of_input(step: Step, theirs: Input, ours: Input, comparison: Comparison) -> Finding:
    source, used = ours.source, step.site.note(f"{subject(step.name)} first reads them here")
    if source is None:
        return _finding(step, READS)
    if source.role == "wraps" and theirs.digest_at_source != ours.digest_at_source:
        notes = [used] if used.line != source.site.line or used.path != source.site.path else []
        return _finding(source._replace(name="from_numpy"), ENTERS, notes)
    if source.role == "worker" and comparison.loader_seed:
        # The line that reads the data is where the runs part; the loader is where to mend it.
        seeded = comparison.loader_seed.site.note("the workers get their seeds here")
        message = f"{{}} reads data from a worker process, and {LOADER_SEED.message}"
        return _finding(step, LOADER_SEED._replace(message=message), [seeded])
    cause = _BY_SOURCE.get(source.role, READS)
    return _finding(step, cause, [source.site.note("the tensor comes from here")])


def _of_race(step: Step, entry: Operation, recording: Recording) -> Finding:
    mode: DeterministicMode | None = None
    setup = recording.end.setup if recording.end else {}
    with suppress(NumlensError):
        behaviour = entry.at(nearest(parse_version(setup.get("torch", ""))))
        mode = behaviour.mode if behaviour else None
    cause = Cause(entry.code, f"a race: {{}} {entry.why}", cure(entry.cure, mode))
    return _finding(step, cause, devices=entry.devices, deterministic_mode=mode)


def _finding(step: Step, cause: Cause, notes: list[Note] | None = None, **fields: Any) -> Finding:
    callers = [caller.note("called from here") for caller in step.callers]
    return Finding(
        **step.site.fields(),
        code=cause.code,
        op=step.name,
        message=cause.message.replace("{}", subject(step.name)),
        help=cause.help,
        phase="backward" if step.backward else "forward",
        notes=(*(notes or ()), *callers),
        **{"deterministic_mode": "unaffected", **fields},
    )


def _setup_notes(first: Recording, second: Recording) -> Iterator[Note]:
    if first.end and second.end:
        for key, ours in second.end.setup.items():
            if (theirs := first.end.setup.get(key, ours)) != ours:
                yield Note(message=f"{key}: {theirs} in {first.label}, {ours} in {second.label}")
