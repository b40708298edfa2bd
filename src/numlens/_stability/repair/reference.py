"""The right answers for a graph: high precision, differences for slopes, and limits.

Nothing here depends on JAX's arithmetic or on its derivative rules.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numlens._ir import Atom, Constant, Graph, Operation
from numlens._stability.run.arithmetic import EXACT, MP, Arithmetic, Array, Wide
from numlens._stability.run.shadow import approximately, precisely
from numlens._stability.run.traceable import called, keep_finished

_MOST_STEPS = 5000
_MOST_BITS = 3400
_NUDGED_BITS = 1800


class Unavailable(Exception):
    """The graph holds something that this number system cannot compute."""


def compute(
    system: Arithmetic, graph: Graph, args: Sequence[Array], seen: list[Array] | None = None
) -> list[Array]:
    """The results in a number system. ``seen`` receives every float that is made on the way."""
    known: dict[Atom, Array] = dict(zip(graph.inputs, args, strict=True))

    def read(atom: Atom) -> Array:
        if isinstance(atom, Constant):
            return system.constant(atom) if atom.type.family == "float" else atom.data
        return known[atom]

    for operation in graph.operations:
        operands = [read(atom) for atom in operation.inputs]
        if call := called(operation):
            results = compute(system, call[0], [read(atom) for atom in call[1]], seen)
        elif operation.primitive in _CONTROL:
            results = _CONTROL[operation.primitive](system, operation.params, operands)
        else:
            results = _primitive(system, operation, operands)
            if seen is not None and results and operation.type.family == "float":
                seen += results
        known.update(zip(operation.outputs, results, strict=True))
    return [read(atom) for atom in graph.outputs]


def _primitive(system: Arithmetic, operation: Operation, args: list[Array]) -> list[Array]:
    if operation.primitive == "copy":
        return args
    if not operation.outputs:
        return []
    if (results := precisely(system, operation, args)) is not None:
        return results
    if operation.primitive in _LOGIC and operation.type.family == "bool":
        return [np.asarray(_LOGIC[operation.primitive](*args))]
    floats = (any(a.type.inexact for a in side) for side in (operation.inputs, operation.outputs))
    if operation.effectful or system is EXACT and all(floats):
        raise Unavailable
    return approximately(system, operation, args)


def _scan(system: Arithmetic, p: dict[str, Any], args: list[Array]) -> list[Array]:
    first, last = p["num_consts"], p["num_consts"] + p["num_carry"]
    if not 0 < p["length"] <= _MOST_STEPS:
        raise Unavailable
    carry, rows = args[first:last], {}
    for row in range(p["length"])[:: -1 if p["reverse"] else 1]:
        slices = [stack[row, ...] for stack in args[last:]]
        results = compute(system, p["graph"], [*args[:first], *carry, *slices])
        carry, rows[row] = results[: len(carry)], results[len(carry) :]
    return [*carry, *map(np.stack, zip(*(rows[row] for row in sorted(rows)), strict=True))]


def _while(system: Arithmetic, p: dict[str, Any], args: list[Array]) -> list[Array]:
    first, last = p["cond_nconsts"], p["cond_nconsts"] + p["body_nconsts"]
    carry = args[last:]
    for _ in range(_MOST_STEPS):
        going = np.asarray(compute(system, p["cond"], [*args[:first], *carry])[0])
        if not going.any():
            return carry
        carry = keep_finished(
            going, compute(system, p["body"], [*args[first:last], *carry]), carry, np
        )
    raise Unavailable


def _cond(system: Arithmetic, p: dict[str, Any], args: list[Array]) -> list[Array]:
    return compute(system, p["branches"][np.clip(args[0], 0, len(p["branches"]) - 1)], args[1:])


_CONTROL = {"scan": _scan, "while": _while, "cond": _cond}
_LOGIC: dict[str, Callable[..., Array]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}


class Truth(NamedTuple):
    """The result's elements and then the slopes, in float64. NaN stands for no answer.

    At a ``kink`` the slope depends on the side, and at a ``pole`` it grows without bound.
    """

    numbers: Array
    kink: Array
    pole: Array


@dataclass(frozen=True)
class _Steps:
    """Relative sizes, for one number system."""

    difference: float
    nudges: tuple[float, float]
    nudged_difference: float
    agreement: float


_EXACT_STEPS = _Steps(2.0**-170, (2.0**-160, 2.0**-240), 2.0**-60, 1e-5)
_WIDE_STEPS = _Steps(2.0**-24, (2.0**-14, 2.0**-24), 2.0**-8, 1e-2)
LONG = Wide(np.longdouble)


class Reference:
    """Answers for one graph. A slope is that of the weighted sum of the results, in a direction."""

    def __init__(
        self, graph: Graph, system: Arithmetic, weights: Array, free: Sequence[int]
    ) -> None:
        """``free`` are the places of the inputs that may move, to approach a limit."""
        self.graph, self.system, self.weights, self.free = graph, system, weights, free
        self._steps = _EXACT_STEPS if system is EXACT else _WIDE_STEPS

    def at(self, point: Sequence[Array], directions: dict[int, Array]) -> Truth:
        """The truth at a point, with one slope for each input that has a direction."""
        inputs = zip(point, self.graph.inputs, strict=True)
        args = [self.system.lift(x) if value.type.family == "float" else x for x, value in inputs]
        lifted = {place: self.system.lift(direction) for place, direction in directions.items()}
        with MP.workprec(bits := self._bits(args)):
            ahead, behind = self._measure(args, lifted, self._steps.difference, (1, -1))
        settled = self._agree(ahead, behind) & np.isfinite(ahead)
        numbers, nothing = (
            np.where(settled, (ahead / 2 + behind / 2), np.nan),
            np.zeros(len(ahead), bool),
        )
        if settled.all():
            return Truth(numbers, nothing, nothing)
        with MP.workprec(max(bits, _NUDGED_BITS)):
            limit = self._limit(args, point, lifted)
        return Truth(
            np.where(settled, numbers, limit.numbers), limit.kink & ~settled, limit.pole & ~settled
        )

    def _bits(self, args: list[Array]) -> int:
        """Enough precision for the widest range of magnitudes that the computation spans."""
        if self.system is not EXACT:
            return int(MP.prec)
        seen = [arg for arg in args if arg.dtype == object]
        with MP.workprec(64):
            compute(self.system, self.graph, args, seen)
        sizes = [abs(MP.mag(x)) for array in seen for x in np.ravel(array) if x and MP.isfinite(x)]
        return int(min(420 + 4 * max(sizes, default=0), _MOST_BITS))

    def _results(self, args: Sequence[Array]) -> Array:
        results = zip(compute(self.system, self.graph, args), self.graph.outputs, strict=True)
        return np.concatenate([np.ravel(r) for r, atom in results if atom.type.family == "float"])

    def _measure(
        self, args: list[Array], directions: dict[int, Array], step: float, sides: Sequence[int]
    ) -> list[Array]:
        """The results and the one-sided slopes, for each side."""
        centre, weights, found = self._results(args), self.system.lift(self.weights), []
        for side in sides:
            slopes = []
            for place, direction in directions.items():
                moved = [
                    *args[:place],
                    np.asarray(args[place] + direction * (side * step)),
                    *args[place + 1 :],
                ]
                after = self._results(moved)
                change = np.where(after == centre, 0, after - centre)  # A deliberate -inf stays.
                slopes.append((change * weights).sum() / (side * step))
            found.append(self.system.view(np.concatenate([centre, np.array(slopes, centre.dtype)])))
        return found

    def _agree(self, a: Array, b: Array) -> Array:
        near = np.abs(a - b) <= self._steps.agreement * np.maximum(np.abs(a), np.abs(b))
        # At a smooth minimum the two slopes are of the size of the step, and opposite.
        flat = np.abs(a + b) <= self._steps.agreement * np.abs(a - b)
        return near | flat & (np.abs(a) < self._steps.difference**0.5)

    def _limit(
        self, args: list[Array], point: Sequence[Array], directions: dict[int, Array]
    ) -> Truth:
        random, ends, diverging = np.random.default_rng(0), [], []
        # Inputs that reach zero together may do so at different rates, as x and sum(x ** 2) do.
        zeros = [n for n in self.free if not np.all(point[n])] if self.system is EXACT else []
        hurried = [(1, place) for place in zeros[:3] if len(zeros) > 1]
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
        args: list[Array],
        pushes: dict[int, Array],
        nudge: float,
        directions: dict[int, Array],
        fast: int | None,
    ) -> Array:
        sizes = {n: nudge**3 if n == fast else nudge for n in pushes}
        moved = [
            np.asarray(arg + pushes[n] * sizes[n]) if n in pushes else arg
            for n, arg in enumerate(args)
        ]
        if fast is not None:  # No step for a difference is small enough here.
            return np.append(self.system.view(self._results(moved)), [np.nan] * len(directions))
        return self._measure(moved, directions, nudge * self._steps.nudged_difference, (1,))[0]
