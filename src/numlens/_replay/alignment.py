"""Reading two recordings in step, and finding the step again after one has taken a detour."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from numlens._replay.recording import Recording
from numlens._replay.records import RecordedEvent, RecordedStep

_LOOK_AHEAD = 10_000  # Operations. After a longer detour, the runs are not brought in step again.
_MATCHED = 4  # So many equal steps in a row show that they are in step.


class Divergence(NamedTuple):
    """Different operations ran. ``other`` is None if the other run had ended."""

    taken: RecordedStep
    taken_by: Recording
    other: RecordedStep | None
    other_by: Recording
    rejoins: bool = True


class EventPair(NamedTuple):
    """An event of the second run, with its counterpart unless it belongs to a detour."""

    first: RecordedEvent | None
    second: RecordedEvent


class _EventQueue:
    """A recording's events, with a look at those that come next."""

    def __init__(self, recording: Recording) -> None:
        self._events = recording.events()
        self._ahead: deque[RecordedEvent] = deque()

    def at(self, distance: int) -> RecordedEvent | None:
        if distance >= len(self._ahead):
            self._ahead.extend(islice(self._events, distance + 1 - len(self._ahead)))
        return self._ahead[distance] if distance < len(self._ahead) else None

    def take(self, count: int | None) -> Iterator[RecordedEvent]:
        """So many events, or with None all that are left."""
        while count != 0 and self.at(0) is not None:
            yield self._ahead.popleft()
            count = None if count is None else count - 1

    def signature(self, distance: int) -> tuple[object, ...]:
        events = (self.at(distance + more) for more in range(_MATCHED))
        return tuple(event and event.step.key for event in events)


def aligned(
    first: Recording, second: Recording, same_source: bool, failed: bool
) -> Iterator[EventPair | Divergence]:
    """All of the second run's events, each detour after its ``Divergence``.

    ``same_source`` says that line numbers mean the same in both, and ``failed`` that the second
    run ended with an error, so that its being shorter is no difference.
    """
    ones, others = _EventQueue(first), _EventQueue(second)
    while True:
        one, other = ones.at(0), others.at(0)
        if one is None or other is None:
            break
        if _correspond(one, other, same_source):
            yield EventPair(*ones.take(1), *others.take(1))
            continue
        detours = _detours(ones, others)
        skipped_first, skipped_second = detours or (None, None)
        # Blame the run with the extra work or, if both have some, the earlier line.
        is_earlier = one.step.site.line <= other.step.site.line
        if skipped_second == 0 or (skipped_first != 0 and is_earlier):
            yield Divergence(one.step, first, other.step, second, detours is not None)
        else:
            yield Divergence(other.step, second, one.step, first, detours is not None)
        deque(ones.take(skipped_first), maxlen=0)
        yield from (EventPair(None, event) for event in others.take(skipped_second))
    if one is not None and _has_finished(second) and not failed:
        yield Divergence(one.step, first, None, second)
    elif other is not None and _has_finished(first):
        yield Divergence(other.step, second, None, first)
    yield from (EventPair(None, event) for event in others.take(None))


def _has_finished(recording: Recording) -> bool:
    return recording.end is not None and recording.end.how == "finished"


def _correspond(one: RecordedEvent, other: RecordedEvent, same_source: bool) -> bool:
    """Whether two events are one operation: by their results, or else by their text and span."""
    if one.step.kernel != other.step.kernel:
        return False
    if one.result == other.result:
        return True
    if same_source and one.step.site[1:] != other.step.site[1:]:
        return False
    return one.step.source_digest == other.step.source_digest


def _detours(ones: _EventQueue, others: _EventQueue) -> tuple[int, int] | None:
    """The fewest events that each run must skip to be in step again."""
    in_first: dict[tuple[object, ...], int] = {}
    in_second: dict[tuple[object, ...], int] = {}
    for distance in range(_LOOK_AHEAD):
        one, other = ones.signature(distance), others.signature(distance)
        if not distance and one == other:  # The same text at two places.
            continue
        in_first.setdefault(one, distance)
        in_second.setdefault(other, distance)
        if one in in_second:
            return distance, in_second[one]
        if other in in_first:
            return in_first[other], distance
    return None
