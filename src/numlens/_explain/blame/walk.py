"""Following a wrong element back through a run, to where it went wrong."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isfinite, isinf, isnan
from typing import NamedTuple

import numpy as np

from numlens._explain.blame.points import RunPoint
from numlens._explain.precision import precision_of, relative_error
from numlens._explain.shadow.arithmetic import LARGEST
from numlens._explain.shadow.indexing import is_clamped
from numlens._explain.shadow.integers import is_integer
from numlens._explain.shadow.moves import MOVES
from numlens._explain.shadow.primitives import OPAQUE
from numlens._explain.thresholds import (
    GROSS_ERROR,
    LONGEST_TRAIL,
    NOISE_ROUNDINGS,
    SUDDEN_ERROR,
    SUDDEN_GROWTH,
    VISITS,
)
from numlens._ir import Atom, Constant
from numlens._ir.functions import FUNCTIONS

SUMS = frozenset({"add", "add_any", "sub", "reduce_sum", "cumsum", "scatter-add"})
# These pass numbers on and compute nothing, so a report leaves them out.
PASSIVE = MOVES | {"gather", "scatter", "convert_element_type"}
# The values of the first operand at which a primitive's result may be infinite.
POLES = {name: row.poles for name, row in FUNCTIONS.items() if row.poles}
POLES |= {"pow": (0,), "integer_pow": (0,), "erf_inv": (-1, 1)}
# A zero operand makes these zero; for a sum, if all its operands are.
_KEEP_ZERO = PASSIVE | SUMS | {"mul", "div", "neg", "abs", "sqrt", "square", "integer_pow"}
_KEEP_ZERO |= {"dot_general", "reduce_prod"}
# These are never exactly zero, unless an operand is zero or infinite.
_NEVER_ZERO = ("exp", "exp2", "logistic", "mul", "square", "erfc")
# What indexing turns into in a derivative: each gives zeros for the elements that were skipped.
_TRANSPOSED_INDEXING = ("scatter", "scatter-add", "pad", "dynamic_update_slice")


@dataclass(frozen=True, eq=False)
class Trail:
    """A point on the way back, and the trail from it to the result."""

    point: RunPoint
    effect: "Trail | None" = None

    def onwards(self) -> Iterator["Trail"]:
        """This step and each later one, up to the result."""
        trail: Trail | None = self
        while trail is not None:
            yield trail
            trail = trail.effect


def is_mask_value(point: RunPoint) -> bool:
    """Whether the point is an infinity that the user wrote as a constant."""
    return isinstance(point.atom, Constant) and isinf(point.got)


class BlameWalk:
    """Walks back from wrong results. What one walk has seen, the next does not follow again."""

    def __init__(self, blames_masks: bool = False) -> None:
        """With ``blames_masks``, an infinity that the user wrote is a root like any other."""
        self._blames_masks = blames_masks
        self._visits: Counter[object] = Counter()
        self._seen: set[object] = set()
        # Whether a NaN of a compiled loop was finite when its step was run by single operations.
        self.has_dead_end = False

    def roots(self, symptom: RunPoint) -> list[Trail]:
        """The root causes of one wrong element, each with its trail."""
        found: list[Trail] = []
        pending = self._back_from([symptom], None)
        while pending:
            trail = pending.pop()
            if not self._is_new(trail.point):
                continue
            causes = _causes(trail.point)
            pending += self._back_from(causes[::-1], trail)
            if not causes and (root := _root(trail)):
                found.append(root)
            elif not causes and self._blames_masks and is_mask_value(trail.point):
                found.append(trail)
        return found

    def _back_from(self, points: list[RunPoint], effect: Trail | None) -> list[Trail]:
        made = [(point, point.made()) for point in points]
        kept = [there for here, there in made if isfinite(here.got) or not isfinite(there.got)]
        self.has_dead_end |= len(kept) < len(made)
        return [Trail(point, effect) for point in kept]

    def _is_new(self, point: RunPoint) -> bool:
        if point.operation is None:
            return True
        path = tuple((frame.caller, frame.step) for frame in point.frame.outwards())
        value = path, point.atom
        if (value, point.place) in self._seen:
            return False
        if not isfinite(point.got):  # Only these trails fork.
            self._seen.add((value, point.place))
            self._visits[value] += 1
        return self._visits[value] <= VISITS or isfinite(point.got)


class _OperandView(NamedTuple):
    """The elements of one operand that a point depends on, and their shadows."""

    atom: Atom
    places: np.ndarray
    got: np.ndarray
    want: np.ndarray


def _causes(point: RunPoint) -> list[RunPoint]:
    """The operands to blame for a wrong element. There are none if its own operation is."""
    operation, frame = point.operation, point.frame
    if operation is None or is_clamped(operation, [frame.pair(a).actual for a in operation.inputs]):
        return []
    views = [_OperandView(a, places, *frame.views(a, places)) for a, places in point.operands()]

    def matching(test: Callable[[_OperandView], np.ndarray]) -> list[RunPoint]:
        """The first and the last element of each operand that pass a test."""
        hits = [(view.atom, view.places[test(view)]) for view in views]
        ends = [(atom, int(p)) for atom, places in hits if places.size for p in places[[0, -1]]]
        return [RunPoint(frame, atom, place) for atom, place in dict.fromkeys(ends)]

    if not isfinite(point.got):
        nans, infinities = matching(lambda v: np.isnan(v.got)), matching(lambda v: np.isinf(v.got))
        if nans and operation.backward:  # An infinite slope would spoil it without those, too.
            return [*nans, *filter(_is_infinite_slope, infinities)]
        if nans or infinities:
            return nans or infinities
        if point.primitive in OPAQUE:
            return []
        if not isfinite(point.want):  # A true fault, unless an underflow put it on a pole.
            if point.primitive != "div" and 0 not in POLES.get(point.primitive, ()):
                return []
            underflows = map(underflow_behind, matching(lambda v: v.got == 0))
            return [zero for zero in underflows if zero][:1]
    elif isnan(point.want):  # It was read out of bounds, or is an integer made from a NaN.
        found = matching(lambda v: np.isnan(v.want) | ~np.isfinite(v.got))
        return (found or matching(lambda v: (v.got != v.want) & is_integer(v.atom.type)))[:1]
    elif overflowed := matching(lambda v: ~np.isfinite(v.got) & np.isfinite(v.want)):
        return overflowed[:1]
    elif point.error == 0 and point.got == 0:
        return []
    return _least_accurate(point, views)


def _is_infinite_slope(point: RunPoint) -> bool:
    """Whether it is a constant over zero, as the slope of a square root at 0 is."""
    quotient = point.made()
    operands = quotient.scalars() if quotient.primitive == "div" else []
    return bool(operands) and isinstance(operands[0].atom, Constant) and operands[1].got == 0


def _least_accurate(point: RunPoint, views: list[_OperandView]) -> list[RunPoint]:
    """The operand whose own error counts most, if that is more than rounding explains."""
    worst, most = None, 0.0
    if point.primitive == "div" and not isfinite(point.got):
        views = views[::-1]  # Of equals the first is taken, and in 0 / 0 that is to be the divisor.
    for atom, places, got, want in views:
        errors = relative_error(got, want)
        noise = NOISE_ROUNDINGS * precision_of(atom.type.dtype).eps if atom.type.inexact else 0
        errors[errors <= (noise if isfinite(point.got) else GROSS_ERROR)] = 0
        if point.primitive in SUMS:
            errors = np.where(errors > 0, np.abs(got - want), 0)
        elif point.primitive == "dot_general":
            other = next(view.want for view in views if view.places is not places)
            errors = np.where(errors > 0, np.abs((got - want) * other), 0)
        errors = np.nan_to_num(errors, nan=0, posinf=LARGEST)
        if errors.max() > most:
            worst, most = RunPoint(point.frame, atom, int(places[errors.argmax()])), errors.max()
    return [worst] if worst else []


def _root(end: Trail) -> Trail | None:
    """The step of a finished trail that is to blame. None if it shows no fault."""
    point = end.point
    if is_mask_value(point):  # Not a fault, until something makes a NaN of it.
        return next((trail for trail in end.onwards() if isnan(trail.point.got)), None)
    if not isfinite(point.got) or is_integer(point.atom.type) and point.operation and point.error:
        return end
    if isnan(point.want):
        return end if point.primitive in ("gather", "dynamic_slice") else None
    return _largest_loss(end)


def _largest_loss(end: Trail) -> Trail:
    """The step of a finite trail that underflows, or else that most multiplies the error."""
    steps, before = [], 0.0
    for trail in end.onwards():
        if not isfinite(trail.point.got):
            break
        if trail.point.atom.type.inexact and trail.point.operation:
            sudden = trail is end or trail.point.error > max(SUDDEN_GROWTH * before, SUDDEN_ERROR)
            if sudden and has_underflowed(trail.point):
                return trail
            eps = trail.point.precision.eps
            steps.append((min(trail.point.error, 1) / max(before, eps), trail))
            before = min(trail.point.error, 1)
    return max(steps, key=lambda step: step[0])[1] if steps else end


def has_underflowed(point: RunPoint) -> bool:
    """Whether the point's own operation gave a result too small for its dtype."""
    if not point.atom.type.inexact or point.primitive in SUMS | MOVES:
        return False
    tiny = precision_of(point.atom.type.dtype).tiny
    if point.got == point.want == 0:  # The shadow has underflowed too.
        operands = [operand.got for operand in point.scalars()]
        return point.primitive in _NEVER_ZERO and all(isfinite(x) and x != 0 for x in operands)
    if any(operand.got == 0 and operand.want != 0 for operand in point.scalars()):
        return False
    return abs(point.got) < tiny and 0 < abs(point.want) < tiny


def zero_trail(point: RunPoint) -> Iterator[RunPoint]:
    """The points through which a zero came: factors, dividends, moves and sums of zeros."""
    for _ in range(LONGEST_TRAIL):
        point = point.made()
        yield point
        name, zeros = point.primitive, []
        if name not in _KEEP_ZERO:
            return
        operands = point.operands()
        for atom, places in operands[1:] if name == "select_n" else operands:
            got = point.frame.views(atom, places)[0]
            if name in SUMS and got.any():
                return
            zeros += [RunPoint(point.frame, atom, int(place)) for place in places[got == 0][:1]]
        if not zeros:
            return
        point = zeros[0]


def underflow_behind(zero: RunPoint) -> RunPoint | None:
    """The underflow that a zero comes from, if any."""
    return next((point for point in zero_trail(zero) if has_underflowed(point)), None)


def is_masked_zero(zero: RunPoint, backward: bool) -> bool:
    """Whether a zero was put there by ``where``, a mask of booleans, or an index that skips it."""
    return mask_behind(zero, backward) is not None


def mask_behind(zero: RunPoint, backward: bool) -> RunPoint | None:
    """The point at which a masked zero was put there."""
    masking = ("select_n", *_TRANSPOSED_INDEXING) if backward else ("select_n",)
    masks = (p for p in zero_trail(zero) if p.primitive in masking or p.atom.type.family == "bool")
    return next(masks, None)
