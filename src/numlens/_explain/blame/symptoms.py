"""Which elements of a result are wrong, and which of their causes deserve a report.

In any large array a few elements lie near zero by chance and have lost their digits. That is no
fault. A finite element counts if it is wrong on the scale of its whole array, or if a subtraction
that the user wrote loses far more than rounding the inputs would.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from math import isfinite, isnan

import numpy as np

from numlens._explain import thresholds
from numlens._explain.blame.cause import Cause
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.results import ResultArray, a_few, coarsest_precisions
from numlens._explain.blame.walk import BlameWalk
from numlens._explain.faults import FaultKind
from numlens._explain.number_text import index_text
from numlens._explain.precision import Precision, precision_of
from numlens._explain.shadow import integers
from numlens._explain.shadow.backend import Pair
from numlens._explain.shadow.frames import ShadowFrame

# Functions whose own subtractions are as accurate as they can be. Names that hold these match.
_STABLE_BY_DESIGN = ("logsumexp", "log_softmax", "softplus", "logaddexp", "log_sigmoid")


class Symptoms:
    """The wrong elements of one run, and their causes. ``names`` has one for each output."""

    def __init__(
        self, frame: ShadowFrame, names: Sequence[str], blames_masks: bool = False
    ) -> None:
        self.frame, self._names = frame, names
        precisions = coarsest_precisions(frame.backend, frame.graph)
        self.results = [
            ResultArray(frame, number, precisions[number])
            for number, atom in enumerate(frame.graph.outputs)
            if atom.type.inexact and atom.type.kind == "array"
        ]
        self._shadowed = [result for result in self.results if result.has_shadow]
        self._scale = max((result.scale for result in self._shadowed), default=0)
        self._walk = BlameWalk(blames_masks)

    @property
    def has_dead_end(self) -> bool:
        """Whether ``causes`` met a NaN that it could not follow back."""
        return self._walk.has_dead_end

    def label(self, number: int, place: int) -> str:
        """What the user would write for one element of an output."""
        point = RunPoint(self.frame, self.frame.graph.outputs[number], place)
        return self._names[number] + index_text(point.element)

    def causes(self) -> list[Cause]:
        """One cause for each faulty expression and kind: those of NaNs first, in running order."""
        found: dict[Hashable, Cause] = {}
        for cause in self._all_causes():
            origin = cause.origin
            found.setdefault(((origin.path, origin.span) if origin else None, cause.kind), cause)
        return sorted(found.values(), key=lambda c: (isfinite(c.symptom.got), c.order))

    def _all_causes(self) -> Iterator[Cause]:
        for result in self.results:
            for place in result.not_finite():
                yield from self._causes_of(result.number, place)
        for number, atom in enumerate(self.frame.graph.outputs):
            if integers.is_wrong(pair := self.frame.pair(atom)):
                for place in a_few(pair.actual != pair.shadow):
                    yield from self._causes_of(number, place)
        yield from self._causes_of_endless_loops()
        suspects = [(result, place) for result in self._shadowed for place in result.worst()]
        suspects.sort(key=lambda s: -s[0].gap[s[1]] / (s[0].scale + self._noise(s[0])))
        for result, place in suspects[: thresholds.FINITE_WALKS]:
            causes = self._causes_of(result.number, place)
            yield from (cause for cause in causes if self._matters(cause, result, place))

    def _causes_of(self, number: int, place: int) -> list[Cause]:
        point = RunPoint(self.frame, self.frame.graph.outputs[number], place)
        return [Cause(trail, self.label(number, place), point) for trail in self._walk.roots(point)]

    def _causes_of_endless_loops(self) -> Iterator[Cause]:
        """A NaN that keeps a loop going is a fault, even if no result would show it."""
        for frame, loop in list(self.frame.endless):
            for value in (value for value in loop.outputs if value.type.inexact):
                for place in a_few(np.isnan(frame.pair(value).actual)):
                    point = RunPoint(frame, value, place)
                    name = "the state of a loop that never ends"
                    yield from (Cause(trail, name, point) for trail in self._walk.roots(point))

    def _noise(self, result: ResultArray) -> float:
        """The absolute error that any computation on numbers of ordinary size may have."""
        return thresholds.RESULT_NOISE_ROUNDINGS * result.precision.eps * max(1, self._scale)

    def _matters(self, cause: Cause, result: ResultArray, place: int) -> bool:
        """Whether the cause of a finite, inaccurate element is a fault, and not mere rounding."""
        gap = result.gap[place]
        wrong_at_scale = bool(gap > result.precision.tolerance * result.scale)
        if not all(isfinite(point.got) for point in cause.points) or isnan(cause.point.want):
            return wrong_at_scale or not cause.in_derivative
        if not cause.points[0].atom.type.inexact:
            return True
        if _is_noise_of_a_gradient(cause, result.precision):
            return False
        if cause.kind == FaultKind.UNDERFLOW and not cause.in_derivative:
            return True
        eps = result.precision.eps
        zero_below = max(thresholds.TRUE_ZERO * eps, self.frame.system.error / eps) * gap
        is_zero = abs(result.want[place]) < zero_below
        if is_zero or not _is_users_own(cause):
            return wrong_at_scale and bool(gap > self._noise(result))
        many = max(thresholds.COMMON_COUNT, thresholds.COMMON_SHARE * result.got.size)
        if wrong_at_scale or result.inaccurate.sum() >= many:
            return True
        sensitivity = self._input_sensitivity[result.number][place]
        return bool(gap > thresholds.SENSITIVITY_FACTOR * sensitivity)

    @cached_property
    def _input_sensitivity(self) -> dict[int, np.ndarray]:
        """How far each result moves when the inputs move by one rounding."""
        frame, random = self.frame, np.random.default_rng(0)
        moved = {result.number: np.zeros(result.got.shape) for result in self._shadowed}
        eps = max(result.precision.eps for result in self._shadowed)
        for _ in range(thresholds.SENSITIVITY_RUNS):
            args = [frame.pair(value) for value in frame.graph.inputs]
            for n, value in enumerate(frame.graph.inputs):
                if frame.system.holds(value.type):
                    size = max(eps, precision_of(value.type.dtype).eps)
                    nudge = random.normal(size=value.type.shape) * size
                    actual, shadow = args[n]
                    nudged = frame.system.functions["fma"](shadow, frame.system.lift(nudge), shadow)
                    args[n] = Pair(actual, np.asarray(nudged))
            again = ShadowFrame(frame.backend, frame.system, frame.graph, args)
            for result in self._shadowed:
                change = np.abs(again.views(result.atom)[1] - result.want)
                moved[result.number] = np.fmax(moved[result.number], change)
        return moved


def _is_noise_of_a_gradient(cause: Cause, precision: Precision) -> bool:
    """Whether an update is off only by what would be no fault in the gradient that it uses.

    Adam divides a gradient by its own size, so rounding noise on a true 0 becomes a full step.
    """
    backward = [any(op.backward for op in point.callers()) for point in cause.points]
    gradients = [
        p
        for p, now, later in zip(cause.points, backward, backward[1:], strict=False)
        if now > later
    ]
    if not gradients:
        return False
    gradient = gradients[0]
    want = gradient.frame.views(gradient.atom)[1]
    scale = np.abs(want).max(initial=0, where=np.isfinite(want))
    noise = thresholds.RESULT_NOISE_ROUNDINGS * precision.eps
    return bool(abs(gradient.got - gradient.want) <= max(precision.tolerance * scale, noise))


def _is_users_own(cause: Cause) -> bool:
    """Whether the user wrote the operation that loses the digits, and could write it otherwise."""
    root = cause.point
    if root.operation is None or root.operation.origin is None or cause.in_derivative:
        return False
    if root.operation.origin.installed or root.primitive == "conv_general_dilated":
        return False
    near = [root, *(operand.made() for operand in root.scalars())]
    graphs = [frame.graph for point in near for frame in point.frame.outwards()]
    names = [operation.callee or "" for point in near for operation in point.callers()]
    names += [graph.name or "" for graph in graphs if graph.library]
    return not any(stable in name for name in names for stable in _STABLE_BY_DESIGN)
