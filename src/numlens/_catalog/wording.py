"""The phrases about devices, passes and deterministic mode, for findings and for rule pages."""

from collections.abc import Sequence

from numlens._catalog.finding import Note
from numlens._catalog.model import DeterministicMode, Phase
from numlens._phrases import counted, listed
from numlens._source.location import format_place

MODES: dict[DeterministicMode | None, str] = {
    "fixed": "deterministic mode fixes it",
    "raises": "deterministic mode raises an error here",
    "unaffected": "deterministic mode does not help",
    None: "what deterministic mode does is not verified",
}
COMPILED_CODE = "ND305"
COMPILED_WHY = "generated a kernel that adds floating-point values in no fixed order"
_DEVICES = {"cpu": "the CPU", "cuda": "CUDA", "rocm": "ROCm", "mps": "MPS", "gpu": "a GPU"}
_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "both": "both passes"}
_SUBJECTS = {"__getitem__": "indexing by a tensor", "__setitem__": "assigning through an index"}


def subject(op: str) -> str:
    """An operation's name, as it begins a sentence."""
    return _SUBJECTS.get(op, op)


def cure(change: str, mode: DeterministicMode | None, warn_only: bool = False) -> str:
    """A change of code, which comes second if deterministic mode fixes the operation."""
    if mode != "fixed":
        return change
    switch = "Call torch.use_deterministic_algorithms(True) first."
    return f"{'Drop warn_only=True.' if warn_only else switch} Or {change[0].lower()}{change[1:]}"


def remark(note: Note) -> str:
    """A note, with its place if it has one."""
    if note.path is None:
        return note.message
    return f"{format_place(note.path, note.cell, note.line)}: {note.message}"


def where(devices: Sequence[str] | None, phase: Phase | None) -> str:
    """``on the CPU and CUDA, in both passes``, as far as each is known."""
    parts = [f"on {listed([_DEVICES.get(name, name) for name in devices])}"] if devices else []
    if phase:
        parts.append(f"in {_PHASES[phase]}")
    return ", ".join(parts)


def behaviour(
    devices: Sequence[str] | None, phase: Phase | None, mode: DeterministicMode | None
) -> str:
    """Where it varies and what deterministic mode does about it; empty if neither applies."""
    clauses = [f"varies {where(devices, phase)}"] if devices or phase else []
    if mode:
        clauses.append(MODES[mode])
    return "; ".join(clauses)


def observed(calls: int | None, ranks: Sequence[int] | None, impact: float | None) -> str:
    """What a run measured; empty for a finding that was read from source."""
    words = [] if calls is None else [counted(calls, "call")]
    if ranks:
        words.append(f"on {'rank' if len(ranks) == 1 else 'ranks'} {_ranges(ranks)}")
    clauses = [" ".join(words)] if words else []
    if impact is not None:
        effect = f"moves the results by {impact:.1e}" if impact else "does not move the results"
        clauses.append(f"another order {effect}")
    return "; ".join(clauses)


def _ranges(numbers: Sequence[int]) -> str:
    """``0, 1 and 4-9``."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    words = [[f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run) for run in runs]
    return listed([word for group in words for word in group])
