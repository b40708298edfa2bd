"""Following a wrong element back through a run, to where it went wrong."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite, isinf, isnan

import numpy as np

from numlens._ir import Atom, Constant
from numlens._stability.blame.points import Point
from numlens._stability.precision import precision_of, relative_error
from numlens._stability.run.arithmetic import Array
from numlens._stability.run.moves import MOVES, is_clamped

SUMS = frozenset({"add", "add_any", "sub", "reduce_sum", "cumsum", "scatter-add"})
PASSIVE = MOVES | {"gather", "scatter", "convert_element_type"}
_VISITS = 3  # How many elements of one value are followed, from all the results together.


@dataclass(frozen=True, eq=False)
class Trail:
    """A point on the way back, and the trail from it to the result."""

    point: Point
    effect: "Trail | None" = None

    def onwards(self) -> Iterator["Trail"]:
        trail: Trail | None = self
        while trail is not None:
            yield trail
            trail = trail.effect


def is_mask_value(point: Point) -> bool:
    """Whether the point is an infinity that the user wrote as a constant."""
    return isinstance(point.atom, Constant) and isinf(point.got)


class Walk:
    """Walks back from wrong results. What one walk has seen, the next does not follow again."""

    def __init__(self) -> None:
        self._visits: Counter[object] = Counter()
        self._seen: set[object] = set()

    def roots(self, symptom: Point) -> list[Trail]:
        """The root causes of one wrong element, each with its trail."""
        found: list[Trail] = []
        pending = [Trail(symptom.made())]
        while pending:
            trail = pending.pop()
            if not self._is_new(trail.point):
                continue
            causes = _causes(trail.point)
            pending += [Trail(cause.made(), trail) for cause in reversed(causes)]
            if not causes and (root := _root(trail)):
                found.append(root)
        return found

    def _is_new(self, point: Point) -> bool:
        if point.operation is None:
            return True
        path = tuple((frame.caller, frame.step) for frame in point.frame.outwards())
        value = path, point.atom
        if (value, point.place) in self._seen:
            return False
        if not isfinite(point.got):  # Only these trails fork.
            self._seen.add((value, point.place))
            self._visits[value] += 1
        return self._visits[value] <= _VISITS or isfinite(point.got)


def _causes(point: Point) -> list[Point]:
    """The operands to blame for a wrong element. None if its own operation is to blame."""
    operation = point.operation
    if operation is None or is_clamped(
        operation, [point.frame.pair(a).actual for a in operation.inputs]
    ):
        return []
    views = [(atom, places, *point.frame.views(atom, places)) for atom, places in point.operands()]

    def matching(test: str) -> list[Point]:
        hits = [(atom, places[_TESTS[test](got, want)]) for atom, places, got, want in views]
        ends = [(atom, int(p)) for atom, places in hits if places.size for p in places[[0, -1]]]
        return [Point(point.frame, atom, place) for atom, place in dict.fromkeys(ends)]

    if not isfinite(point.got):
        if found := matching("nan") or matching("inf"):
            return found
        if not isfinite(point.want):
            lost = (underflow_behind(zero) for zero in matching("zero"))
            return [zero for zero in lost if zero][:1] if _is_pole(point) else []
    elif isnan(point.want):
        return matching("undefined")[:1]
    elif found := matching("lost"):
        return found[:1]
    elif point.error == 0 and point.got == 0:
        return []
    return _least_accurate(point, views)


_TESTS = {
    "nan": lambda got, want: np.isnan(got),
    "inf": lambda got, want: np.isinf(got),
    "zero": lambda got, want: got == 0,
    "undefined": lambda got, want: np.isnan(want),
    "lost": lambda got, want: ~np.isfinite(got) & np.isfinite(want),
}


def _is_pole(point: Point) -> bool:
    return point.primitive in ("div", "log", "log2", "rsqrt", "pow", "integer_pow")


def _least_accurate(point: Point, views: list[tuple[Atom, Array, Array, Array]]) -> list[Point]:
    """The operand whose own error counts most, if it has more than a few roundings' worth."""
    worst, most = None, 0.0
    for atom, places, got, want in views:
        errors = relative_error(got, want)
        noise = 4 * precision_of(atom.type.dtype).eps if atom.type.inexact else 0
        # A wrong sign or a zero makes a NaN or an inf; an error in the last digits does not.
        errors[errors <= (noise if isfinite(point.got) else 0.5)] = 0
        if point.primitive in SUMS:
            errors = np.where(errors > 0, np.abs(got - want), 0)
        elif point.primitive == "dot_general":
            other = next(view[3] for view in views if view[1] is not places)
            errors = np.where(errors > 0, np.abs((got - want) * other), 0)
        errors = np.nan_to_num(errors, nan=0, posinf=1e308)
        if errors.max() > most:
            worst, most = Point(point.frame, atom, int(places[errors.argmax()])), errors.max()
    return [worst] if worst else []


def _root(end: Trail) -> Trail | None:
    """The step of a finished trail that is to blame."""
    point = end.point
    if is_mask_value(point):  # Not a fault, until something makes a NaN of it.
        return next((trail for trail in end.onwards() if isnan(trail.point.got)), None)
    if not isfinite(point.got):
        return end
    if isnan(point.want):
        return end if point.primitive in ("gather", "dynamic_slice") else None
    steps, before = [], 0.0
    for trail in end.onwards():
        if not isfinite(trail.point.got):
            break
        if trail.point.atom.type.inexact and trail.point.operation:
            sudden = trail is end or trail.point.error > max(8 * before, 1e-3)
            if sudden and has_underflowed(trail.point):
                return trail
            eps = precision_of(trail.point.atom.type.dtype).eps
            steps.append((min(trail.point.error, 1) / max(before, eps), trail))
            before = min(trail.point.error, 1)
    return max(steps, key=lambda step: step[0])[1] if steps else end


def has_underflowed(point: Point) -> bool:
    if not point.atom.type.inexact or point.primitive in SUMS | MOVES:
        return False
    tiny = precision_of(point.atom.type.dtype).tiny
    if point.got == point.want == 0:  # The shadow has underflowed too.
        operands = [operand.got for operand in point.scalars()]
        shrinks = point.primitive in ("exp", "exp2", "logistic", "mul", "square", "erfc")
        return shrinks and all(isfinite(x) and x != 0 for x in operands)
    if any(operand.got == 0 and operand.want != 0 for operand in point.scalars()):
        return False
    return abs(point.got) < tiny and 0 < abs(point.want) < tiny


def zero_trail(point: Point) -> Iterator[Point]:
    """The points through which a zero came: factors, dividends, moves and sums of zeros."""
    for _ in range(1000):
        point = point.made()
        yield point
        name, zeros = point.primitive, []
        if name not in _KEEP_ZERO:
            return
        for atom, places in point.operands()[name == "select_n" :]:
            got = point.frame.views(atom, places)[0]
            if name in SUMS and got.any():
                return
            zeros += [Point(point.frame, atom, int(place)) for place in places[got == 0][:1]]
        if not zeros:
            return
        point = zeros[0]


_KEEP_ZERO = PASSIVE | SUMS | {"mul", "div", "neg", "abs", "sqrt", "square", "integer_pow"}
_KEEP_ZERO |= {"dot_general", "reduce_prod"}


_MASKING = ("select_n", "scatter", "scatter-add", "pad", "dynamic_update_slice")


def underflow_behind(zero: Point) -> Point | None:
    return next((point for point in zero_trail(zero) if has_underflowed(point)), None)


def is_masked_zero(zero: Point, backward: bool) -> bool:
    """Whether a zero was put there by ``where``, a mask of booleans, or an index that skips it."""
    masking = _MASKING if backward else _MASKING[:1]
    return any(p.primitive in masking or p.atom.type.family == "bool" for p in zero_trail(zero))
