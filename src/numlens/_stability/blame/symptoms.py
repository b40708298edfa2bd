"""Which elements of a result are wrong, and which of their causes deserve a report.

In any large array a few elements lie near zero by chance and have lost their digits. That is no
fault. A finite element counts if it is wrong on the scale of its whole array, or if a subtraction
that the user wrote loses far more than rounding the inputs would.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import isfinite, isnan
from typing import Any

import numpy as np

from numlens._stability.blame.cause import Cause
from numlens._stability.blame.points import Point
from numlens._stability.blame.walk import Walk
from numlens._stability.faults import FaultKind
from numlens._stability.precision import precision_of
from numlens._stability.run.arithmetic import Array
from numlens._stability.run.frames import Frame
from numlens._stability.run.loops import Pair

_FOLLOWED = 6  # Elements of each sort, for each result.
_FINITE_WALKS = 48  # For all results together, as each is a walk through the whole program.
_STABLE_BY_DESIGN = ("logsumexp", "log_softmax", "softplus", "logaddexp", "log_sigmoid")


class Result:
    """One array of the result, beside its shadow."""

    def __init__(self, frame: Frame, number: int, name: str) -> None:
        self.frame, self.number, self.name = frame, number, name
        self.atom = frame.graph.outputs[number]
        self.precision = precision_of(self.atom.type.dtype)
        self.got, self.want = frame.views(self.atom)
        comparable = np.isfinite(self.got) & np.isfinite(self.want)
        self.gap = np.where(comparable, np.abs(self.got - self.want), 0)
        self.scale = float(np.abs(self.want[comparable]).max(initial=0))
        allowed = self.precision.tolerance * np.abs(self.want) + self.precision.floor
        self.inaccurate = comparable & (self.gap > allowed)

    def places(self, which: Array) -> list[int]:
        """A few of the chosen elements, from first to last."""
        found = np.flatnonzero(which)
        spread = np.linspace(0, len(found) - 1, min(len(found), _FOLLOWED))
        return [int(found[round(n)]) for n in spread]

    def worst(self) -> list[int]:
        """The inaccurate elements with the largest absolute and relative errors."""
        found = np.flatnonzero(self.inaccurate)
        relative = self.gap[found] / (np.abs(self.want[found]) + self.precision.floor)
        ranks = (np.argsort(-size, kind="stable")[:3] for size in (self.gap[found], relative))
        return list(dict.fromkeys(int(found[n]) for rank in ranks for n in rank))

    def label(self, place: int) -> str:
        index = np.unravel_index(place, self.atom.type.shape)
        return f"{self.name}[{', '.join(map(str, index))}]" if index else self.name


class Symptoms:
    """The wrong elements of one run, and their causes."""

    def __init__(self, frame: Frame, names: Sequence[str]) -> None:
        self.frame = frame
        self.results = [
            Result(frame, number, name)
            for number, (atom, name) in enumerate(zip(frame.graph.outputs, names, strict=True))
            if atom.type.inexact and atom.type.kind == "array"
        ]
        self._scale = max((result.scale for result in self.results), default=0)
        self._walk = Walk()

    def causes(self) -> list[Cause]:
        """One cause for each faulty expression and kind: those of NaNs first, in running order."""
        found: dict[Any, Cause] = {}
        for cause in self._all_causes():
            origin = cause.origin
            found.setdefault(((origin.path, origin.span) if origin else None, cause.kind), cause)
        return sorted(found.values(), key=lambda c: (isfinite(c.symptom.got), c.order))

    def _all_causes(self) -> Iterator[Cause]:
        for result in self.results:
            undefined = np.isfinite(result.got) & np.isnan(result.want)
            for which in (np.isnan(result.got), np.isinf(result.got), undefined):
                for place in result.places(which):
                    yield from self._causes_of(result, place)
        suspects = [(result, place) for result in self.results for place in result.worst()]
        suspects.sort(key=lambda s: -s[0].gap[s[1]] / (s[0].scale + self._noise(s[0])))
        for result, place in suspects[:_FINITE_WALKS]:
            causes = self._causes_of(result, place)
            yield from (cause for cause in causes if self._matters(cause, result, place))

    def _causes_of(self, result: Result, place: int) -> list[Cause]:
        point = Point(self.frame, result.atom, place)
        return [Cause(trail, result.label(place), point) for trail in self._walk.roots(point)]

    def _noise(self, result: Result) -> float:
        """The absolute error that any computation on numbers of ordinary size may have."""
        return 8 * result.precision.eps * max(1, self._scale)

    def _matters(self, cause: Cause, result: Result, place: int) -> bool:
        gap, root = result.gap[place], cause.point
        if not all(isfinite(point.got) for point in cause.points) or isnan(root.want):
            return not cause.in_derivative or gap > result.precision.tolerance * result.scale
        glaring = gap > result.precision.tolerance * result.scale
        if cause.kind == FaultKind.UNDERFLOW and not cause.in_derivative:
            return True
        if not _is_users_own(cause) or abs(result.want[place]) < 1e-12 * result.precision.eps * gap:
            return bool(glaring and gap > self._noise(result))
        common = result.inaccurate.sum() >= max(2, result.got.size / 4)
        return bool(glaring or common or gap > 100 * self._wobbles[result.number][place])

    @cached_property
    def _wobbles(self) -> dict[int, Array]:
        """How far each result moves when the inputs move by one rounding."""
        frame, random = self.frame, np.random.default_rng(0)
        moved = {result.number: np.zeros(result.got.shape) for result in self.results}
        for _ in range(3):
            args = [frame.pair(value) for value in frame.graph.inputs]
            for n, value in enumerate(frame.graph.inputs):
                if value.type.family == "float" and value.type.kind == "array":
                    nudge = (
                        random.normal(size=value.type.shape) * precision_of(value.type.dtype).eps
                    )
                    actual, shadow = args[n]
                    args[n] = Pair(actual, np.asarray(shadow + shadow * frame.system.lift(nudge)))
            again = Frame(frame.system, frame.graph, args)
            for result in self.results:
                change = np.abs(again.views(result.atom)[1] - result.want)
                moved[result.number] = np.fmax(moved[result.number], change)
        return moved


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
