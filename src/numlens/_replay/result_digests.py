"""The results of a recorded process, summed up so that two runs' can be compared."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from numlens._launch.starts import ProcessKind
from numlens._replay.recording import Recording
from numlens._replay.records import RecordedStep, source_digest

WEIGHTS = "the weights"
ResultKey = tuple[str, str, int]
"""Stands for one line that saves, or for the modules that one line first called."""

_MODULUS = 1 << 64
_LABELS_KEPT = 4


@dataclass
class ResultDigests:
    """All that has one key. The order of files counts, but modules are freed in any order."""

    step: RecordedStep
    labels: dict[str, None] = field(default_factory=dict)
    parts: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What reports call it."""
        if self.step.role == "weights":
            return WEIGHTS
        if len(self.labels) == _LABELS_KEPT:
            return f"{next(iter(self.labels))} + later files"
        line = os.path.basename(self.step.site.line_name)  # Lightning saves by way of memory.
        return " + ".join(self.labels) or f"what {line} saves"

    @property
    def digest(self) -> int:
        return sum(self.parts.values()) % _MODULUS

    def differing_parts(self, other: "ResultDigests") -> list[str]:
        names = self.parts | other.parts
        return [name for name in names if self.parts.get(name) != other.parts.get(name)]


def key_of(step: RecordedStep) -> ResultKey:
    return step.role, *step.key


def results_of(recordings: Iterable[Recording]) -> dict[ResultKey, ResultDigests]:
    found: dict[ResultKey, ResultDigests] = {}
    for recording in recordings:
        for step, label, parts in recording.results():
            total = found.setdefault(key_of(step), ResultDigests(step))
            if label and len(total.labels) < _LABELS_KEPT:
                total.labels[label] = None
            for name, digest, _ in parts:
                before = total.parts.get(name, 0)
                if recording.header.kind is ProcessKind.POOL:  # Its files come in any order.
                    digest = hash((source_digest(label), digest))
                elif step.role == "saves":
                    digest = hash((before, digest))
                total.parts[name] = (before + digest) % _MODULUS
    return found


def paired(
    theirs: Mapping[ResultKey, ResultDigests], ours: Mapping[ResultKey, ResultDigests]
) -> dict[ResultKey, tuple[ResultDigests, ResultDigests]]:
    """The results that both runs have, by our key. One whose line was edited goes by its order."""
    pairs = {key: (theirs[key], each) for key, each in ours.items() if key in theirs}
    for kind in {key[:2] for key in ours.keys() - pairs.keys()}:
        left = [
            [key for key in run if key[:2] == kind and key not in pairs] for run in (theirs, ours)
        ]
        if len(left[0]) == len(left[1]):
            pairs |= {new: (theirs[old], ours[new]) for old, new in zip(*left, strict=True)}
    return pairs


def written_digest(digests: Iterable[int]) -> str:
    """One digest for several, as reports show it."""
    return f"{sum(digests) % _MODULUS:016x}"
