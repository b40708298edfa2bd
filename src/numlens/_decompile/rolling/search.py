"""Finding the repeats of a graph: where they are, and where each iteration begins.

Operations are first compared by a token that leaves out shapes and constants. A stretch in which
the tokens repeat is then cut where the data stops flowing alike, and where one body no longer fits.
"""

import heapq
from bisect import bisect, insort
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate

import numpy as np

from numlens._decompile.rolling import thresholds
from numlens._decompile.rolling.likeness import Likeness
from numlens._decompile.rolling.periods import Periodic, periodic_stretches
from numlens._decompile.rolling.repeat import Repeat
from numlens._ir import Atom, Operation, Origin

_FAR = 1 << 60  # Stands for the distance to an input or a constant.


def find_repeats(operations: Sequence[Operation], likeness: Likeness) -> list[Repeat]:
    """The repeats that may be worth rolling up, in order. Those that save most are taken first."""
    numbers: dict[Hashable, int] = {}
    tokens = [numbers.setdefault(_token(operation), len(numbers)) for operation in operations]
    stretches = [each for each in periodic_stretches(tokens) if _is_promising(each)]
    if not stretches:
        return []
    frequent = np.zeros(len(operations), bool)
    for start, end, _ in (each for each in stretches if each.times >= thresholds.FEWEST_LEAVES):
        frequent[start:end] = True
    # Two or three maps that are alike, with some work between them, are no loop around a map.
    queue = [
        (each.period + each.start - each.end, each)
        for each in stretches
        if each.times >= thresholds.FEWEST_LEAVES or frequent[each.start : each.end].mean() < 0.5
    ]
    heapq.heapify(queue)
    flow, taken = _Dataflow(operations), list[Repeat]()
    while queue:
        stretch = heapq.heappop(queue)[1]
        free = list(_free_parts(stretch, taken))
        if free == [stretch]:
            for repeat in _repeats_in(stretch, flow, likeness):
                insort(taken, repeat, key=lambda each: each.start)
        else:
            for part in filter(_is_promising, free):
                heapq.heappush(queue, (part.period + part.start - part.end, part))
    return taken


def is_worth_a_loop(repeat: Repeat, cost: float = 0) -> bool:
    """``cost`` is what listing its operands takes, in operations."""
    least = thresholds.LEAST_LOOP_SAVING if len(repeat) > 2 else thresholds.LEAST_SAVING_OF_TWO
    return repeat.saving - cost >= least


def _token(operation: Operation) -> Hashable:
    params, outputs = operation.params, operation.outputs
    detail = params["graph"].name if "graph" in params else params.get("y")
    dtype = outputs[0].type.dtype if outputs else None
    return (
        operation.primitive,
        len(operation.inputs),
        len(outputs),
        dtype,
        detail,
        operation.backward,
    )


def _is_promising(stretch: Periodic) -> bool:
    saving = (stretch.times - 1) * stretch.period
    return stretch.times >= thresholds.FEWEST_LEAVES or saving >= thresholds.LEAST_LOOP_SAVING


def _may_be_worth_rolling(repeat: Repeat) -> bool:
    if len(repeat) < thresholds.FEWEST_LEAVES and not is_worth_a_loop(repeat):
        return False
    return len(repeat.carries) <= thresholds.MOST_CARRIES and repeat.moves is not None


def _free_parts(stretch: Periodic, taken: Sequence[Repeat]) -> Iterator[Periodic]:
    start = stretch.start
    for repeat in taken[bisect(taken, start, key=lambda each: each.end) :]:
        if repeat.start >= stretch.end:
            break
        if repeat.start > start:
            yield stretch._replace(start=start, end=repeat.start)
        start = repeat.end
    if start < stretch.end:
        yield stretch._replace(start=start)


def _repeats_in(stretch: Periodic, flow: "_Dataflow", likeness: Likeness) -> list[Repeat]:
    """The repeats for the shortest iteration with which they cover most of the stretch."""
    best: list[Repeat] = []
    for multiple in range(1, thresholds.MOST_PATTERNS_PER_ITERATION + 1):
        longer = stretch._replace(period=multiple * stretch.period)
        if not _is_promising(longer) or longer.times < 2:
            break
        found = [
            part
            for repeat in flow.repeats(flow.aligned(longer))
            for part in likeness.parts(repeat, _may_be_worth_rolling)
        ]
        best = max(best, found, key=_covered)
        if 2 * _covered(best) > stretch.end - stretch.start:
            break
    return best


def _covered(repeats: Sequence[Repeat]) -> int:
    return sum(repeat.end - repeat.start for repeat in repeats)


class _Dataflow:
    """Where the operands of a graph's operations were made."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self._operations = operations
        self._places: dict[Atom, tuple[int, int]] = {
            value: (place, number)
            for place, operation in enumerate(operations)
            for number, value in enumerate(operation.outputs)
        }

    def aligned(self, stretch: Periodic) -> Periodic:
        """The stretch, from where an iteration of the user's loop is likeliest to begin.

        That is where no data crosses, or else where the call stack is shallowest and the source
        jumps back. A text has no stacks, so there it is where the fewest values cross.
        """
        start, end, period = stretch
        crossing = self._crossing(stretch)

        def rank(shift: int) -> tuple[object, ...]:
            before, after = self._operations[start + period + shift - 1 :][:2]
            times = (end - start - shift) // period
            return times < 2, crossing[shift] > 0, *_edge(before, after), crossing[shift], -times

        return stretch._replace(start=start + min(range(period), key=rank))

    def _crossing(self, stretch: Periodic) -> list[int]:
        """For each place in the pattern, how many values pass from before it to it or beyond."""
        start, end, period = stretch
        reach: dict[tuple[int, int], int] = {}
        first = start + period * min(stretch.times - 1, thresholds.LONGEST_REACH)
        for place in range(first, min(first + period, end)):
            for atom in self._operations[place].inputs:
                made, number = self._places.get(atom, (-1, 0))
                if made >= start:
                    key = (made - start) % period, number
                    reach[key] = max(reach.get(key, 0), place - made)
        changes = [0] * (period + 1)
        for (made, _), distance in reach.items():
            laps, rest = divmod(distance, period)
            low = (made + 1) % period
            changes[0] += laps + (low + rest > period)
            changes[low] += 1
            changes[low + rest - period * (low + rest > period)] -= 1
        return list(accumulate(changes))

    def repeats(self, stretch: Periodic) -> Iterator[Repeat]:
        """The longest runs of iterations whose operands come from the same places."""
        start, end, period = stretch
        while (times := (end - start) // period) >= 2:
            count = self._alike(start, period, times)
            if count < 3:
                count = self._alike(start, period, 2)
            if count >= 2:
                starts = range(start, start + count * period, period)
                yield Repeat(start, [list(self._operations[n : n + period]) for n in starts])
            start += period * (count if count > 2 or times == 2 else 1) if count >= 2 else period

    def _alike(self, start: int, period: int, times: int) -> int:
        """How many of the iterations from ``start`` on are like the third, or else the second."""
        operations, places, outside = self._operations, self._places, (-_FAR, 0)
        model = start + period * min(times - 1, thresholds.LONGEST_REACH)
        wanted = []
        for place in range(model, model + period):
            op, earlier = operations[place], operations[place - period]
            for number, atom in enumerate(op.inputs):
                made, result = places.get(atom, outside)
                # What two iterations share, all must: a new operand marks the start of another map.
                shared = atom if times > 2 and atom is earlier.inputs[number] else None
                distance = place - made if made >= start else _FAR
                wanted.append((place - model, number, distance, result, shared))
        origin = operations[model].origin
        has_origin = times > 2 and origin is operations[model - period].origin
        for count in range(times):
            first = start + count * period
            if has_origin and operations[first].origin is not origin:
                return count
            for offset, number, distance, result, shared in wanted:
                atom = operations[first + offset].inputs[number]
                found, expected = places.get(atom, outside), first + offset - distance
                if found != (expected, result) if expected >= start else found[0] >= start:
                    return count
                if shared is not None and atom is not shared:
                    return count
        return times


def _edge(before: Operation, after: Operation) -> tuple[int, bool]:
    """How many calls two neighbours share, and whether the source simply goes on between them."""
    first, second = (_stack(operation.origin) for operation in (before, after))
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one is not other:
            return depth, one.printed or _comes_later(other, one) != after.backward
    return min(len(first), len(second)), True


def _comes_later(one: Origin, other: Origin) -> bool:
    """A module's locations have only lines to go by."""
    if one.instruction is None or other.instruction is None:
        return one.line >= other.line
    return one.instruction > other.instruction


def _stack(origin: Origin | None) -> list[Origin]:
    return list(origin.outwards())[::-1] if origin else []
