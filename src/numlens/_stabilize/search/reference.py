"""The right answers for a graph: high precision, differences for slopes, and limits.

Nothing here depends on JAX's arithmetic or on its derivative rules.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from numlens._explain.jax_backend import in_float64
from numlens._explain.shadow.arithmetic import EXACT, MP, Arithmetic
from numlens._explain.shadow.primitives import in_shadow
from numlens._ir import Constant, Graph, Operation
from numlens._ir.functions import FUNCTIONS
from numlens._ir.interpreter import NumpyInterpreter, TooManySteps
from numlens._stabilize import thresholds

# The primitives that have no value for some finite operands.
_PARTIAL = {"pow", *(name for name, row in FUNCTIONS.items() if np.isfinite(row.domain).any())}
# Those that level off, each with the bits by which its result at some size still misses the limit.
_SATURATING: dict[str, Callable[[float], float]] = {
    "logistic": lambda size: 1.5 * size,
    "tanh": lambda size: 3 * size,
    "erf": lambda size: 1.5 * size * size,
    "erfc": lambda size: 1.5 * size * size,
}


class Unavailable(Exception):
    """The graph holds something that this number system cannot compute."""


def compute(system: Arithmetic, graph: Graph, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The graph's results in a number system."""
    return _ReferenceInterpreter(system).results(graph, args)


class _ReferenceInterpreter(NumpyInterpreter):
    most_steps = thresholds.MOST_LOOP_STEPS

    def __init__(self, system: Arithmetic) -> None:
        self._system = system

    def results(self, graph: Graph, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        try:
            return self.run(graph, args)
        except TooManySteps:
            raise Unavailable from None

    def constant(self, constant: Constant) -> np.ndarray:
        if constant.type.family == "float":
            return self._system.constant(constant)
        return super().constant(constant)

    def primitive(self, operation: Operation, args: list[np.ndarray]) -> list[np.ndarray]:
        return _primitive(self._system, operation, args)


class _Survey(_ReferenceInterpreter):
    """A run that keeps every float it makes, and notes an operand outside a function's domain."""

    def __init__(self, system: Arithmetic) -> None:
        super().__init__(system)
        self.floats: list[np.ndarray] = []
        self.left_domain = False
        # How far below 1 the distance of a saturated result from its limit is.
        self.hidden_bits = 0.0

    def primitive(self, operation: Operation, args: list[np.ndarray]) -> list[np.ndarray]:
        results = super().primitive(operation, args)
        if results and operation.type.family == "float":
            self.floats += results
            if (rate := _SATURATING.get(operation.primitive)) is not None:
                sizes = np.abs(self._system.view(args[0]))
                self.hidden_bits = max(self.hidden_bits, rate(float(sizes.max(initial=0))))
            if operation.primitive in _PARTIAL:
                compare = self._system.compare
                made_nan = compare("ne", results[0], results[0]) & compare("is_finite", args[0])
                self.left_domain |= bool(np.any(made_nan))
        return results


def _primitive(
    system: Arithmetic, operation: Operation, args: list[np.ndarray]
) -> list[np.ndarray]:
    if operation.primitive == "copy":
        return args
    if not operation.outputs:
        return []
    if (results := in_shadow(system, operation, args)) is not None:
        return results
    if operation.primitive in _LOGIC and operation.type.family == "bool":
        return [np.asarray(_LOGIC[operation.primitive](*args))]
    floats = (any(a.type.inexact for a in side) for side in (operation.inputs, operation.outputs))
    if operation.effectful or system is EXACT and all(floats):
        raise Unavailable
    return in_float64(system, operation, args)


_LOGIC: dict[str, Callable[..., np.ndarray]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}


class Truth(NamedTuple):
    """The result's elements and then the slopes, in float64. NaN stands for no answer.

    At a ``kink`` the slope depends on the side, and at a ``pole`` it grows without bound. Unless
    it is ``certain``, a missing value may be due to the number system's own range or precision.
    A ``singular`` point has no value itself, though it may have a limit. At one that is
    ``outside``, an operand has left its function's domain.
    """

    numbers: np.ndarray
    kink: np.ndarray
    pole: np.ndarray
    certain: bool = False
    singular: bool = False
    outside: bool = False


@dataclass(frozen=True)
class _Steps:
    """Relative sizes, for one number system.

    ``difference`` is the step for a slope. A limit is approached to within each of the ``nudges``,
    where the step is ``nudged_difference`` times that. Results within ``agreement`` are equal.
    """

    difference: float
    nudges: tuple[float, float]
    nudged_difference: float
    agreement: float


_EXACT_STEPS = _Steps(2.0**-170, (2.0**-160, 2.0**-240), 2.0**-60, 1e-5)
_WIDE_STEPS = _Steps(2.0**-24, (2.0**-14, 2.0**-24), 2.0**-8, 1e-2)


class Reference:
    """Answers for one graph. A slope is that of the weighted sum of the results, in a direction."""

    def __init__(
        self, graph: Graph, system: Arithmetic, weights: np.ndarray, free: Sequence[int]
    ) -> None:
        """``free`` are the places of the inputs that may move, to approach a limit."""
        self.graph, self.system, self.weights, self.free = graph, system, weights, free
        self._steps = _EXACT_STEPS if system is EXACT else _WIDE_STEPS

    def at(self, point: Sequence[np.ndarray], directions: dict[int, np.ndarray]) -> Truth:
        """The truth at a point, with one slope for each input that has a direction."""
        inputs = zip(point, self.graph.inputs, strict=True)
        args = [self.system.lift(x) if value.type.family == "float" else x for x, value in inputs]
        lifted = {place: self.system.lift(direction) for place, direction in directions.items()}
        bits = self._bits(args)
        with MP.workprec(bits):
            ahead, behind = self._measure(args, lifted, self._steps.difference, (1, -1))
        settled = self._agree(ahead, behind) & np.isfinite(ahead)
        if bits == thresholds.MOST_BITS and not settled.all():  # No limit could be resolved either.
            none = np.zeros(settled.shape, bool)
            with MP.workprec(thresholds.SURVEY_BITS):
                is_outside = self._survey(args).left_domain
            if not is_outside and all(np.all(point[n]) for n in self.free):
                return Truth(np.where(settled, ahead / 2 + behind / 2, np.nan), none, none)
        numbers = np.where(settled, ahead / 2 + behind / 2, np.nan)
        if settled.all():
            return Truth(numbers, ~settled, ~settled)
        with MP.workprec(bits):
            survey = self._survey(args)
        limit = Truth(numbers, *np.zeros((2, len(numbers)), bool))
        # Well outside a domain there is no limit. One needs a zero or an infinity on the way.
        views = map(self.system.view, survey.floats)
        if not survey.left_domain or any(np.any((x == 0) | np.isinf(x)) for x in views):
            with MP.workprec(max(bits, thresholds.LIMIT_BITS)):
                limit = self._limit(args, point, lifted)
        finite = all(np.isfinite(np.asarray(point[n], np.float64)).all() for n in self.free)
        resolved = self.system is EXACT and bits < thresholds.MOST_BITS
        return Truth(
            np.where(settled, numbers, limit.numbers),
            limit.kink & ~settled,
            limit.pole & ~settled,
            certain=finite and (resolved or survey.left_domain),
            singular=not settled[: len(self.weights)].all(),
            outside=survey.left_domain,
        )

    def _survey(self, args: list[np.ndarray]) -> _Survey:
        survey = _Survey(self.system)
        survey.results(self.graph, args)
        return survey

    def _bits(self, args: list[np.ndarray]) -> int:
        """Enough precision for the widest range of magnitudes that the computation spans."""
        if self.system is not EXACT:
            return int(MP.prec)
        with MP.workprec(thresholds.SURVEY_BITS):
            survey = self._survey(args)
        seen = [*(arg for arg in args if arg.dtype == object), *survey.floats]
        sizes = [abs(MP.mag(x)) for array in seen for x in np.ravel(array) if x and MP.isfinite(x)]
        wanted = thresholds.BASE_BITS + thresholds.BITS_PER_MAGNITUDE * max(sizes, default=0)
        return int(min(wanted + survey.hidden_bits, thresholds.MOST_BITS))

    def _results(self, args: Sequence[np.ndarray]) -> np.ndarray:
        results = zip(compute(self.system, self.graph, args), self.graph.outputs, strict=True)
        return np.concatenate([np.ravel(r) for r, atom in results if atom.type.family == "float"])

    def _measure(
        self,
        args: list[np.ndarray],
        directions: dict[int, np.ndarray],
        step: float,
        sides: Sequence[int],
    ) -> list[np.ndarray]:
        """The results and the one-sided slopes, for each side."""
        system, centre, found = self.system, self._results(args), []
        sub, mul, div = (system.functions[name] for name in ("sub", "mul", "div"))
        weights, zero = system.lift(self.weights), system.lift(0.0)
        for side in sides:
            numbers = [centre]
            for place, direction in directions.items():
                moved = self._moved(args[place], direction, side * step)
                after = self._results([*args[:place], moved, *args[place + 1 :]])
                stays = system.compare("eq", after, centre)  # As a deliberate -inf does.
                change = mul(np.where(stays, zero, sub(after, centre)), weights)
                total = system.reducers["add"].reduce(change[None], 1)
                numbers.append(div(total, system.lift(side * step)))
            found.append(system.view(np.concatenate(numbers)))
        return found

    def _moved(self, arg: np.ndarray, direction: np.ndarray, distance: float) -> np.ndarray:
        return np.asarray(self.system.functions["fma"](direction, self.system.lift(distance), arg))

    def _agree(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        near = np.abs(a - b) <= self._steps.agreement * np.maximum(np.abs(a), np.abs(b))
        # At a smooth minimum the two slopes are of the size of the step, and opposite.
        flat = np.abs(a + b) <= self._steps.agreement * np.abs(a - b)
        return np.asarray(near | flat & (np.abs(a) < self._steps.difference**0.5))

    def _limit(
        self, args: list[np.ndarray], point: Sequence[np.ndarray], directions: dict[int, np.ndarray]
    ) -> Truth:
        """What the results tend to, if that is the same from several directions."""
        random, ends, diverging = np.random.default_rng(0), [], []
        # Inputs that reach zero together may do so at different rates, as x and sum(x ** 2) do.
        zeros = [n for n in self.free if not np.all(point[n])] if self.system is EXACT else []
        hurried = [(1, place) for place in zeros[: thresholds.MOST_FAST_ZEROS] if len(zeros) > 1]
        for side, fast in ((1, None), (1, None), (-1, None), *hurried):
            pushes = {}
            for place in self.free:
                size = np.abs(np.asarray(point[place], np.float64))
                size = np.where((size > 0) & np.isfinite(size), size, 1)
                pushes[place] = self.system.lift(side * size * random.uniform(1, 2, size.shape))
            far, near = (
                self._nudged(args, pushes, nudge, directions, fast) for nudge in self._steps.nudges
            )
            vanishes = (np.abs(near) < np.abs(far) / 4) & (
                np.abs(near) < self._steps.agreement**0.5
            )
            converges = self._agree(far, near) & np.isfinite(near)
            ends.append(np.where(vanishes, 0, np.where(converges, near, np.nan)))
            diverging.append(~np.isnan(near) & ~vanishes & ~converges)
        known, diverges = ~np.isnan(ends), np.any(diverging, axis=0)
        low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
        unique = known.any(axis=0) & ~diverges & (self._agree(low, high) | (low == high))
        is_slope = np.arange(len(low)) >= len(low) - len(directions)
        kink = known.any(axis=0) & ~unique & is_slope
        return Truth(np.where(unique, low, np.nan), kink, diverges & ~kink)

    def _nudged(
        self,
        args: list[np.ndarray],
        pushes: dict[int, np.ndarray],
        nudge: float,
        directions: dict[int, np.ndarray],
        fast: int | None,
    ) -> np.ndarray:
        """The results and slopes beside the point. The input at ``fast`` is far nearer to it."""
        sizes = {n: nudge**3 if n == fast else nudge for n in pushes}
        moved = [
            self._moved(arg, pushes[n], sizes[n]) if n in pushes else arg
            for n, arg in enumerate(args)
        ]
        if fast is not None:  # No step for a difference is small enough here.
            return np.append(self.system.view(self._results(moved)), [np.nan] * len(directions))
        return self._measure(moved, directions, nudge * self._steps.nudged_difference, (1,))[0]
