"""Comparing the work of a pool, whose workers share the tasks out differently in each run."""

from collections.abc import Iterable
from dataclasses import dataclass

from numlens._replay import causes
from numlens._replay.diagnosis import ReplayDiagnosis, placed
from numlens._replay.recording import Recording
from numlens._replay.records import RecordedStep


@dataclass
class _StepTotal:
    """Of one step's results in all the workers."""

    step: RecordedStep
    least: int
    count: int = 0
    total: int = 0

    def differs_from(self, other: "_StepTotal") -> bool:
        """What each worker does once has another count if another number of them got a task."""
        is_comparable = self.count == other.count
        return self.least != other.least or (is_comparable and self.total != other.total)


def pool_difference(
    firsts: Iterable[Recording], seconds: Iterable[Recording]
) -> ReplayDiagnosis | None:
    """The first step whose results differ, taken in any order."""
    theirs = _totals(firsts)
    for key, ours in _totals(seconds).items():
        if key not in theirs or ours.differs_from(theirs[key]):
            step = ours.step._replace(name="tensor") if ours.step.role == "literal" else ours.step
            if step.role == "draws":
                return placed(step, causes.UNSEEDED._replace(help=causes.IN_POOL.help))
            return placed(step, causes.IN_POOL)
    return None


def _totals(recordings: Iterable[Recording]) -> dict[tuple[str, int], _StepTotal]:
    totals: dict[tuple[str, int], _StepTotal] = {}
    for event in (event for recording in recordings for event in recording.events()):
        if event.step.role not in ("wraps", "loader-seed"):
            total = totals.setdefault(event.step.key, _StepTotal(event.step, event.result))
            total.least = min(total.least, event.result)
            total.count += 1
            total.total += event.result
    return totals
