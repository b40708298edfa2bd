"""The results of a recorded process, summed up so that two runs' can be compared."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from numlens._replay.recording import Recording
from numlens._replay.records import RecordedStep

WEIGHTS = "the weights"
ResultKey = tuple[str, str, int]
"""Stands for one line that saves, or for the modules that one line first called."""

_MODULUS = 1 << 64
_LABELS_KEPT = 4


@dataclass
class ResultDigests:
    """All that has one key. Digests are added, since modules are freed in any order."""

    step: RecordedStep
    labels: dict[str, None] = field(default_factory=dict)
    parts: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What reports call it."""
        if self.step.role == "weights":
            return WEIGHTS
        if len(self.labels) == _LABELS_KEPT:
            return f"{next(iter(self.labels))} and the later files from {self.step.site.line_name}"
        return ", ".join(self.labels) or f"what is saved at {self.step.site.line_name}"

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
    for step, label, parts in (result for each in recordings for result in each.results()):
        total = found.setdefault(key_of(step), ResultDigests(step))
        if label and len(total.labels) < _LABELS_KEPT:
            total.labels[label] = None
        for part in parts:
            total.parts[part.name] = (total.parts.get(part.name, 0) + part.digest) % _MODULUS
    return found


def written_digest(digests: Iterable[int]) -> str:
    """One digest for several, as reports show it."""
    return f"{sum(digests) % _MODULUS:016x}"
