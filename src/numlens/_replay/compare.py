"""Reading two recordings in step, to find their first difference."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import NamedTuple

from numlens._replay.recording import RecordedEvent, RecordedStep, Recording

_LOOK_AHEAD = 10_000  # Operations. Extra work that is longer than this is not told from the rest.


class Divergence(NamedTuple):
    """Different operations ran. ``other`` is None if the other run had ended."""

    taken: RecordedStep
    taken_by: Recording
    other: RecordedStep | None
    other_by: Recording


class ResultMismatch(NamedTuple):
    """The same operation gave different results."""

    first: RecordedEvent
    second: RecordedEvent


@dataclass
class RunComparison:
    """What was found. ``agreed`` counts the operations before ``difference``."""

    agreed: int = 0
    difference: Divergence | ResultMismatch | None = None
    drew_before: bool = False
    """Whether a draw from a global generator had agreed."""
    loader_seed: RecordedStep | None = None
    """The latest DataLoader whose workers got different seeds."""
    agree_again: int = 0
    """How many operations agree at the end, after the last that differs."""
    unread: dict[RecordedStep, tuple[int, ResultMismatch]] = field(default_factory=dict)
    """NumPy arrays that differed when wrapped, and that no operation has used since."""


def compare(
    first: Recording, second: Recording, same_source: bool = True, failed: bool = False
) -> RunComparison:
    """Compare two recordings, and read both to their ends.

    ``same_source`` says that line numbers mean the same in both, and ``failed`` that the second
    run ended with an error, so that its being shorter is no difference.
    """
    ones, others = first.events(), second.events()
    comparison = _walk(first, ones, second, others, same_source)
    divergence = comparison.difference
    if (
        failed
        and isinstance(divergence, Divergence)
        and divergence.other is None
        and divergence.other_by is second
    ):
        comparison.difference = None
    if isinstance(comparison.difference, ResultMismatch):
        for one, other in zip_longest(ones, others):
            same = one and other and (one.result == other.result or _counts_only_if_used(one.step))
            comparison.agree_again = comparison.agree_again + 1 if same else 0
    for events in (ones, others):
        for _ in events:
            pass
    if comparison.difference is None and comparison.unread:
        comparison.agreed, comparison.difference = next(iter(comparison.unread.values()))
    return comparison


def _walk(
    first: Recording,
    ones: Iterator[RecordedEvent],
    second: Recording,
    others: Iterator[RecordedEvent],
    same_source: bool,
) -> RunComparison:
    """Consume both runs' events up to the first difference."""
    found = RunComparison()
    for one, other in zip_longest(ones, others):
        if one is None or other is None:
            short, long = (first, second) if one is None else (second, first)
            if short.end and short.end.how == "finished":
                found.difference = Divergence((one or other).step, long, None, short)
            return found
        if one.step.kernel != other.step.kernel or (
            one.result != other.result and not _same_place(one.step, other.step, same_source)
        ):
            found.difference = _divergence(one.step, first, ones, other.step, second, others)
            return found
        if one.result != other.result and not _counts_only_if_used(other.step):
            found.difference = ResultMismatch(one, other)
            return found
        _note_passed(found, one, other)
    return found


def _note_passed(found: RunComparison, one: RecordedEvent, other: RecordedEvent) -> None:
    """Take note of an operation that is no difference, or not yet."""
    step = other.step
    if one.result == other.result:
        found.drew_before |= step.role == "draws" and one.generator == other.generator
    elif step.role == "loader-seed":
        found.loader_seed = step
    else:
        found.unread.setdefault(step, (found.agreed, ResultMismatch(one, other)))
    if found.unread:
        for used in other.inputs:
            if used.source is not None:
                found.unread.pop(used.source, None)
    found.agreed += 1


def _counts_only_if_used(step: RecordedStep) -> bool:
    """Whether the step's result may differ harmlessly, if nothing computes with it."""
    return step.role in ("wraps", "loader-seed")


def _same_place(one: RecordedStep, other: RecordedStep, same_source: bool) -> bool:
    """Whether two steps have the same text and, within one source, the same span."""
    if same_source and one.site._replace(path="") != other.site._replace(path=""):
        return False
    return one.source_digest == other.source_digest


def _divergence(
    one: RecordedStep,
    first: Recording,
    ones: Iterator[RecordedEvent],
    other: RecordedStep,
    second: Recording,
    others: Iterator[RecordedEvent],
) -> Divergence:
    """Blame the run that does extra work: the one that sooner comes to the other's operation."""
    options = [
        (_distance(ones, other), one.site.line, Divergence(one, first, other, second)),
        (_distance(others, one), other.site.line, Divergence(other, second, one, first)),
    ]
    return min(options, key=lambda option: option[:2])[2]


def _distance(events: Iterator[RecordedEvent], goal: RecordedStep) -> int:
    """How many events come before one like ``goal``."""
    for distance, event in enumerate(islice(events, _LOOK_AHEAD)):
        if (event.step.kernel, event.step.source_digest) == (goal.kernel, goal.source_digest):
            return distance
    return _LOOK_AHEAD
