"""Walking two recordings side by side to their first difference."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import NamedTuple

from numlens._runtime.replaying.recording import Event, Recording, Step

_LOOK_AHEAD = 10_000


class Fork(NamedTuple):
    """Different operations ran. ``other`` is None if the other run had ended."""

    taken: Step
    taken_by: str
    other: Step | None
    other_by: str


class Mismatch(NamedTuple):
    """The same operation gave different results."""

    first: Event
    second: Event


@dataclass
class Comparison:
    agreed: int = 0
    difference: Fork | Mismatch | None = None
    drew_before: bool = False
    """Whether a draw from a global generator had agreed."""
    loader_seed: Step | None = None
    """The latest DataLoader whose workers got different seeds."""
    agree_again: int = 0
    """How many operations agree at the end, after the last that differs."""
    unread: dict[Step, tuple[int, Mismatch]] = field(default_factory=dict)
    """NumPy arrays that differed when wrapped, and that no operation has used since."""


def compare(
    first: Recording, second: Recording, same_source: bool = True, failed: bool = False
) -> Comparison:
    """Compare two recordings, and read both to their ends.

    ``same_source`` says that line numbers mean the same in both, and ``failed`` that the second
    run ended with an error, so that its being shorter is no difference.
    """
    ones, others = first.events(), second.events()
    comparison = _walk(first, ones, second, others, same_source)
    fork = comparison.difference
    if failed and isinstance(fork, Fork) and fork.other is None and fork.other_by == second.label:
        comparison.difference = None
    if isinstance(comparison.difference, Mismatch):
        for one, other in zip_longest(ones, others):
            same = one and other and (one.result == other.result or _is_soft(one.step))
            comparison.agree_again = comparison.agree_again + 1 if same else 0
    for events in (ones, others):
        for _ in events:
            pass
    if comparison.difference is None and comparison.unread:
        comparison.agreed, comparison.difference = next(iter(comparison.unread.values()))
    return comparison


def _walk(
    first: Recording,
    ones: Iterator[Event],
    second: Recording,
    others: Iterator[Event],
    same_source: bool,
) -> Comparison:
    found = Comparison()
    for one, other in zip_longest(ones, others):
        if one is None or other is None:
            short, long = (first, second) if one is None else (second, first)
            if short.end and short.end.how == "finished":
                found.difference = Fork((one or other).step, long.label, None, short.label)
            return found
        if one.step.kernel != other.step.kernel or (
            one.result != other.result and not _same_place(one.step, other.step, same_source)
        ):
            found.difference = _fork(one.step, first.label, ones, other.step, second.label, others)
            return found
        if one.result != other.result and not _is_soft(other.step):
            found.difference = Mismatch(one, other)
            return found
        _pass(found, one, other)
    return found


def _pass(found: Comparison, one: Event, other: Event) -> None:
    """Take note of an operation that is no difference, or not yet."""
    step = other.step
    if one.result == other.result:
        found.drew_before |= step.role == "draws" and one.generator == other.generator
    elif step.role == "loader-seed":
        found.loader_seed = step
    else:
        found.unread.setdefault(step, (found.agreed, Mismatch(one, other)))
    if found.unread:
        for used in other.inputs:
            if used.source is not None:
                found.unread.pop(used.source, None)
    found.agreed += 1


def _is_soft(step: Step) -> bool:
    return step.role in ("wraps", "loader-seed")


def _same_place(one: Step, other: Step, same_source: bool) -> bool:
    if same_source and one.site[1:] != other.site[1:]:
        return False
    return one.source_digest == other.source_digest


def _fork(
    one: Step,
    label: str,
    ones: Iterator[Event],
    other: Step,
    other_label: str,
    others: Iterator[Event],
) -> Fork:
    """Blame the detour: the run that sooner arrives at where the other one is."""
    detours = [
        (_distance(ones, other), one.site.line, Fork(one, label, other, other_label)),
        (_distance(others, one), other.site.line, Fork(other, other_label, one, label)),
    ]
    return min(detours, key=lambda detour: detour[:2])[2]


def _distance(events: Iterator[Event], goal: Step) -> int:
    for distance, event in enumerate(islice(events, _LOOK_AHEAD)):
        if (event.step.kernel, event.step.source_digest) == (goal.kernel, goal.source_digest):
            return distance
    return _LOOK_AHEAD
