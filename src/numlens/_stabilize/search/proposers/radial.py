"""A formula that divides a vector by its length, and is smooth all the same where that is zero.

Rodrigues' rotation is one: ``sin(r) * cross(v / r, p)``. Each function of the length alone is a
power of ``r`` times a series in ``r ** 2``. If the powers cancel between those functions, they can
all be dropped. So near zero each function becomes its series, ``r`` itself becomes 1, and the
arithmetic on the vectors stays as it is written.
"""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from math import ceil, inf, log10
from typing import NamedTuple

import numpy as np

from numlens._explain.precision import precision_of
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Atom, Constant, Operation
from numlens._ir.functions import FUNCTIONS
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    ONE,
    Expr,
    absolute,
    call,
    is_not_negative,
    leaves,
    node,
    number,
    substitute,
    walk,
    where,
)
from numlens._stabilize.algebra.polynomial import Polynomial, TooLarge, product, quotient
from numlens._stabilize.algebra.sampled import SampledRun
from numlens._stabilize.algebra.series import Expansion, NoSeries, Series, horner
from numlens._stabilize.search.homogeneity import random_factors, scaled_values
from numlens._stabilize.search.lifting import is_elementwise, is_layout, operator_of
from numlens._stabilize.search.live import LiveGraph
from numlens._stabilize.search.locate import LocatedFault
from numlens._stabilize.search.proposal import Patch, Proposal, Replacement, once_each
from numlens._stabilize.search.splicing import splice_patch

_REASON = "near zero, Taylor series in the squared length take over, and nothing is divided by it"
_ARITHMETIC = ("add", "sub", "mul", "div")
_NAMES = {"sin": "sine", "cos": "cosine"}


class _Smoothing(NamedTuple):
    """The change for one length, the values that hold its parts, and the error of its series."""

    patch: Patch
    values: dict[Expr, Atom]
    error: float


def radial_series(located: LocatedFault) -> Iterator[Proposal]:
    """One proposal for all the times that the line of a vanishing length was run."""
    if (vanishing := _vanishing_length(located)) is None:
        return
    found: list[_Smoothing] = []
    done: set[Operation] = set()
    for root, body, frame in located.executed(vanishing.primitive, vanishing.origin):
        located.budget.check()
        live = located.live(body.graph)
        if root in done or root not in live.operations:
            continue
        twins = live.twins(root)
        done.update(twins)
        if smoothing := _LengthFunctions(live, twins).smoothing(frame):
            found.append(smoothing)
    if not found:
        return

    def apply() -> None:
        for each in found:
            splice_patch(located.program, each.patch, each.values)

    patch = replace(found[0].patch, replacements=once_each(found[0].patch.replacements))
    repair = replace(located.repair("series", _REASON), error_after=max(x.error for x in found))
    yield Proposal(repair, apply, patch=patch, is_only_cure=True)


def _vanishing_length(located: LocatedFault) -> Operation | None:
    """A square root that gave zero, at the fault or a few operations before it."""
    for suspect, body, frame in located.executed():
        for operation in _behind(located.live(body.graph), suspect, thresholds.FAR_REACH):
            if _is_root(operation) and not frame.pair(operation.outputs[0]).actual.all():
                return operation
    return None


def _behind(live: LiveGraph, operation: Operation, depth: int) -> list[Operation]:
    """An operation and those that lead to it in so many steps, nearest first, if liftable."""
    found, level = {}, [operation]
    for _ in range(depth + 1):
        level = [each for each in level if each not in found and operator_of(each)]
        found.update(dict.fromkeys(level))
        made = (live.producers.get(atom) for each in level for atom in each.inputs)
        level = list(dict.fromkeys(filter(None, made)))
    return list(found)


def _is_root(operation: Operation) -> bool:
    power = operation.inputs[-1]
    is_half = isinstance(power, Constant) and power.is_scalar and power.data == 0.5
    return operation.primitive == "sqrt" or operation.primitive == "pow" and bool(is_half)


class _LengthFunctions:
    """The operations that depend on a vector only through its length, which ``roots`` compute."""

    def __init__(self, live: LiveGraph, roots: list[Operation]) -> None:
        self._live, self._roots = live, roots
        self._squares = {root.inputs[0] for root in roots}
        reshapes = [self._reshaped(root) for root in roots]
        self._lengths = [chain[-1] for chain in reshapes]
        self._operations = self._radial_operations()
        chosen = [*(each for chain in reshapes for each in chain), *self._operations]
        # The test for being near zero may need a variable that is computed after the length.
        self._later = set(live.operations[live.operations.index(roots[0]) :])
        behind = (
            x for each in self._operations for x in _behind(live, each, thresholds.VECTOR_REACH)
        )
        chosen += (each for each in behind if each in self._later and is_elementwise(each))
        self._lifting = live.lifting(chosen)
        self._length = self._lifting.of(self._lengths[0].outputs[0])
        root = self._lifting.of(roots[0].outputs[0])
        self._squared = substitute(self._length, {root: root.args[0]})

    def smoothing(self, frame: ShadowFrame) -> _Smoothing | None:
        """None unless every function has a series, and their powers of the length cancel."""
        lengths = {self._lifting.of(each.outputs[0]) for each in self._lengths}
        if len(lengths) > 1 or self._is_only_squared() or not self._is_sum_of_squares():
            return None
        t = Series({Fraction(1): Polynomial.of(1)})
        expansion = Expansion(self._squared, t, self._squared, thresholds.RADIAL_ORDER)
        plain = {self._length: call("sqrt", self._squared)}
        try:
            series = {
                each: expansion.series(substitute(self._lifting.of(each.outputs[0]), plain))
                for each in filter(self._is_used_outside, (*self._lengths, *self._operations))
            }
        except (NoSeries, TooLarge):
            return None
        if not all(map(_is_even_or_odd, series.values())):
            return None
        near, bound = _near_zero(self._squared, expansion)
        if any(self._live.producers.get(x.atom) in self._later for x in leaves(near)):
            return None
        lowest = {each: next(iter(s.terms)) for each, s in series.items()}
        for powers in (lowest, {each: min(power, power % 1) for each, power in lowest.items()}):
            if (altered := self._altered(powers, frame)) is None:
                continue
            patch = replace(self._patch(series, powers, near, bound), altered=altered)
            error = max(self._error(each, powers, bound) for each in patch.replacements)
            is_right = error <= precision_of(self._roots[0].type.dtype).tolerance
            return _Smoothing(patch, self._lifting.values, error) if is_right else None
        return None

    def _reshaped(self, root: Operation) -> list[Operation]:
        """A root, and the changes of shape that are all that use it, as with ``keepdims``."""
        chain = [root]
        while len(users := self._live.users[chain[-1].outputs[0]]) == 1 and is_layout(users[0]):
            if users[0].primitive == "convert_element_type":
                break
            chain += users
        return chain

    def _radial_operations(self) -> list[Operation]:
        """The elementwise functions of the length and of other variables, such as a curvature."""
        live = self._live
        near = (x for root in self._roots for x in _behind(live, root, thresholds.VECTOR_REACH))
        parts = (atom for each in near for atom in each.inputs if not isinstance(atom, Constant))
        of_vector = live.following(parts) - self._squares
        radial: set[Atom] = {each.outputs[0] for each in self._lengths}
        found = []
        for operation in live.operations:
            others = set(operation.inputs) - radial
            if radial.isdisjoint(operation.inputs) or not of_vector.isdisjoint(others):
                continue
            if is_elementwise(operation) and operation.type.family == "float":
                radial.add(operation.outputs[0])
                found.append(operation)
        for operation in reversed(list(found)):  # One that only applies a function is not one.
            variables = (x for x in operation.inputs if not isinstance(x, Constant))
            is_applied = not (radial | self._squares).issuperset(variables)
            is_last = not any(user in found for user in live.users[operation.outputs[0]])
            if is_last and (
                is_layout(operation) or is_applied and operation.primitive in _ARITHMETIC
            ):
                found.remove(operation)
        return found

    def _is_used_outside(self, operation: Operation) -> bool:
        [value] = operation.outputs
        users = self._live.users[value]
        return self._live.is_end(value) or any(user not in self._operations for user in users)

    def _is_only_squared(self) -> bool:
        """Then the root can simply go, which the rules find."""
        users = [user for each in self._lengths for user in self._live.users[each.outputs[0]]]
        return all(map(_is_even_power, users))

    def _is_sum_of_squares(self) -> bool:
        root = self._roots[0]
        behind = _behind(self._live, root, thresholds.VECTOR_REACH)
        squared = self._live.lifting(behind).of(root.inputs[0])
        return is_not_negative(squared)

    def _altered(
        self, powers: dict[Operation, Fraction], frame: ShadowFrame
    ) -> dict[Operation, list[Operation]] | None:
        """What changes when each function loses that power of the square. None if a result does."""
        factor = random_factors(self._length.shape)
        factors: dict[Atom, np.ndarray] = {
            each.outputs[0]: factor ** float(p) for each, p in powers.items() if p
        }
        scaled = scaled_values(self._live, frame, factors, self._operations)
        if scaled is None or any(map(self._live.is_end, scaled)):
            return None
        values = (*scaled, *(each.outputs[0] for each in (*self._lengths, *self._operations)))
        kept = {each.outputs[0] for each, power in powers.items() if not power}
        return {self._live.producers[x]: self._live.users[x] for x in values if x not in kept}

    def _error(self, new: Replacement, powers: dict[Operation, Fraction], bound: Fraction) -> float:
        """The relative error of a series where it is largest: just below the bound, in float64."""
        old, square = self._lifting.of(new.root.outputs[0]), float(bound) * thresholds.BELOW_BOUND
        if new.root not in powers:
            return 0
        [given] = leaves(self._squared)
        parts = walk(old, new.expr)
        columns = {x: np.full(1, square if x is given else 1.0) for x in parts if x.op == "leaf"}
        columns = {x: np.broadcast_to(column, (1, *x.shape)) for x, column in columns.items()}
        want, got = (SampledRun(expr, columns, True).result for expr in (old, new.expr))
        return float(np.max(np.abs(got * square ** float(powers[new.root]) / want - 1)))

    def _patch(
        self,
        series: dict[Operation, Series],
        powers: dict[Operation, Fraction],
        near: Expr,
        bound: Fraction,
    ) -> Patch:
        squared, eps = self._squared, precision_of(self._roots[0].type.dtype).eps
        small = where(near, squared, 0)
        names = {squared: "squared", near: "near_zero", small: "small"}
        length = call("sqrt", where(near, 1, squared))
        replacements = [Replacement(each, length) for each in self._lengths]
        for operation, own in series.items():
            old = self._lifting.of(operation.outputs[0])
            terms = {p - powers[operation]: c for p, c in own.terms.items()}
            # A multiple of a power of the length is right as it is, now that the length is 1.
            if list(terms) == [0] and own.order == inf and self._shielded(old, near) is old:
                continue
            sizes = {p: float(sum(map(abs, c.terms.values())) * bound**p) for p, c in terms.items()}
            least = eps * next(iter(sizes.values()))
            # The first power of the square gives the curvature at zero, however small it is.
            needed = {p: c for p, c in terms.items() if p <= 1 or sizes[p] > least}
            total = horner(needed, small)
            new = where(near, total, self._shielded(old, near))
            names[new] = _NAMES.get(old.op, "factor")
            if len(needed) > 2:
                names[total] = "series"
            replacements.append(Replacement(operation, new))
        replacements.sort(key=lambda each: self._live.operations.index(each.root))
        return Patch(self._live.graph, replacements, names)

    def _shielded(self, expr: Expr, near: Expr) -> Expr:
        """A function of the length that is finite near zero, where its value is discarded."""
        done = {self._length: self._length, self._squared: where(near, 1, self._squared)}
        for part in walk(expr, stop=done.__contains__):
            if part not in done and any(arg in done for arg in part.args):
                args = [done.get(arg, arg) for arg in part.args]
                if (row := FUNCTIONS.get(part.op)) and row.safe_operand is not None:
                    args[0] = where(near, row.safe_operand, args[0])
                done[part] = part.on(*args)
        return done[expr]


def _is_even_power(operation: Operation) -> bool:
    is_square = operation.primitive == "mul" and operation.inputs[0] is operation.inputs[1]
    return is_square or operation.primitive == "square" or operation.params.get("y", 1) % 2 == 0


def _is_even_or_odd(series: Series) -> bool:
    """Whether its powers of the square differ by whole numbers, and it has no logarithm."""
    factors = (f for c in series.terms.values() for term in c.terms for f, _ in term)
    is_plain = all(factor.op != "log" for factor in factors)
    return is_plain and len({power % 1 for power in series.terms}) == 1


def _near_zero(squared: Expr, expansion: Expansion) -> tuple[Expr, Fraction]:
    """The condition under which all the series converge quickly, and the bound that it sets."""
    scales: dict[Expr, None] = {}
    largest = 1.0
    for power, coefficient in expansion.small:
        factors, size = coefficient.single()
        largest = max(largest, abs(float(size)) ** (1 / power))
        scale = quotient(absolute(product(factors)) ** (1 / power))
        scales[scale.over(scale.above.expression())] = None
    bound = thresholds.RADIAL_BOUND / 10 ** ceil(log10(largest))
    tests = (node("lt", scale * squared, number(bound)) for scale in scales or [ONE])
    return reduce(lambda a, b: node("and", a, b), tests), bound
