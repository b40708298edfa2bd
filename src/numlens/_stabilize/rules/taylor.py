"""Removable singularities and deep cancellation: a series, in the range where it is accurate."""

from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from math import inf
from typing import NamedTuple

import numpy as np

from numlens._explain.precision import Precision
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    ONE,
    ZERO,
    Expr,
    absolute,
    call,
    elementwise_parts,
    frontier,
    is_float,
    is_not_negative,
    memoised,
    node,
    number,
    substitute,
    walk,
    where,
)
from numlens._stabilize.algebra.polynomial import Polynomial, TooLarge, polynomial
from numlens._stabilize.algebra.series import Expansion, NoSeries, Series, horner
from numlens._stabilize.rules.rule import Rewrite, RuleContext


class _ExpansionPoint(NamedTuple):
    """Where a series is taken: ``pivot`` is ``centre + side * t`` or, at infinity, ``side / t``."""

    pivot: Expr
    centre: float
    side: int = 1

    def expansion(self, order: int) -> Expansion:
        side = Polynomial.of(self.side)
        if self.centre == inf:
            start = Series({Fraction(-1): side})
            return Expansion(self.pivot, start, self.side / self.pivot, order)
        start = Series.of(int(self.centre)) + Series({Fraction(1): side})
        t = self.pivot - self.centre if self.side > 0 else self.centre - self.pivot
        return Expansion(self.pivot, start, t, order, _solved(self.pivot, self.pivot))


def _solved(pivot: Expr, value: Expr) -> dict[Expr, Expr]:
    """An input in which a sum is linear, and what that input is when the sum has the value."""
    total = polynomial(pivot)
    for x in frontier(pivot) if len(total) > 1 else ():
        if c := total.terms.get(((x, 1),)):
            rest = (total - Polynomial.of(x) * c).expression()
            if x not in walk(rest):
                return {x: (value - rest) / c}
    return {}


def guarded_series(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Use a series near 0, 1, -1 or infinity, and the formula itself elsewhere."""
    if expr.op not in ("add", "sub", "mul", "div", "pow", "log", "exp", "cos", "cosh", "where"):
        return
    if not context.goes_wrong(expr):
        return
    alone = len(list(frontier(expr))) == 1
    order = thresholds.SERIES_ORDER if alone else thresholds.SERIES_ORDER_WITH_PARAMETERS
    if context.precision.eps < thresholds.DOUBLE_PRECISION_EPS:
        order += thresholds.SERIES_ORDERS_FOR_DOUBLES
    for point in _points(expr, context):
        # An earlier rewrite may have split the formula into cases, which have no series.
        expanded = _expanded(context.given, point, order) if expr is context.whole else None
        if (expanded := expanded or _expanded(expr, point, order)) is None:
            continue
        expansion, series = expanded
        if not series.terms or not expansion.small and (series.lowest < 0 or point.centre == inf):
            continue
        found = (
            _within(expr, point, expansion, series, radius, context.precision)
            for radius in thresholds.SERIES_RADII
        )
        distinct = {rewrite.expr: rewrite for rewrite in found if rewrite}
        yield from list(distinct.values())[: thresholds.MOST_SERIES_RADII]


@memoised
def _expanded(expr: Expr, point: _ExpansionPoint, order: int) -> tuple[Expansion, Series] | None:
    expansion = point.expansion(order)
    try:
        return expansion, expansion.series(expr)
    except (NoSeries, TooLarge):
        return None


def _points(expr: Expr, context: RuleContext) -> Iterator[_ExpansionPoint]:
    """The operands that lie near 0, 1, -1 or infinity at the inputs that go wrong."""
    parts = elementwise_parts(expr)[:-1]
    inputs = [part for part in parts if part.op == "leaf" or not part.elementwise]
    inner = [part for part in parts if part.op in ("add", "sub", "mul", "div", "max", "min")]
    found = 0
    for pivot in filter(is_float, inputs + inner):
        values = context.failing(pivot)
        # A difference is also near 0 if it is small beside its terms.
        terms = np.abs(context.failing(pivot.args[0])) if pivot.op in ("add", "sub") else 1.0
        reach = {0: np.fmax(terms, 1), 1: 1, -1: 1}
        near: list[tuple[float, int]] = [
            (centre, side)
            for centre, side in ((0, 1), (1, 1), (1, -1), (-1, 1), (-1, -1))
            if (np.abs(values - centre) < thresholds.NEAR_SERIES_CENTRE * reach[centre]).any()
        ]
        if pivot in inputs:
            near += [
                (inf, side) for side in (1, -1) if (side * values > thresholds.NEAR_INFINITY).any()
            ]
        yield from (_ExpansionPoint(pivot, *where_) for where_ in near)
        found += bool(near)
        if found == thresholds.MOST_PIVOTS:
            return


def _within(
    expr: Expr,
    point: _ExpansionPoint,
    expansion: Expansion,
    series: Series,
    radius: Fraction,
    precision: Precision,
) -> Rewrite | None:
    """``expr``, with the series in its place inside the radius, if it converges fast enough."""
    # Count in the first small quantity, such as k * x, so that the coefficients are plain numbers.
    small = _distinct(expansion.small)
    unit = next((c for p, c in small if p == 1 and len(c) == 1), Polynomial.of(1))
    lowest = next(iter(series.terms))
    if unit.constant or not all(_divides(unit, p - lowest, c) for p, c in series.terms.items()):
        unit = Polynomial.of(1)
    terms = {p - lowest: c * unit ** -int(p - lowest) for p, c in series.terms.items()}
    sizes = {
        p: float(sum(map(abs, c.terms.values()))) * float(radius) ** p for p, c in terms.items()
    }
    negligible = min(list(sizes.values())[:2]) * precision.eps
    needed = [p for p, size in sizes.items() if size > negligible]
    truncated = series.order != inf and needed[-1] == max(terms) > 0
    if truncated or len(needed) > thresholds.MOST_SERIES_TERMS:
        return None
    t = expansion.t
    inside = _inside(expansion, small, radius)
    if point.centre == inf:
        near, far = point.side / where(inside, point.pivot, point.side), number(2 * point.side)
    else:
        near, far = where(inside, t, 0 if lowest >= 0 else 1), number(point.centre + point.side / 2)
    variable = unit.expression() * near
    total = horner({p: terms[p] for p in needed}, variable)
    total = substitute(total, {call("log", t): call("log", where(inside, t, 1))})
    total = total * near**lowest if lowest >= 0 else total / near**-lowest
    safe = where(inside, far, point.pivot)
    formula = substitute(expr, _safe_operands(expr, point.pivot, inside, far))
    names = {variable: "t", inside: "near", safe: "safe"}
    if len(needed) > 2:
        names.setdefault(total, "series")
    place = "at infinity" if point.centre == inf else f"at {point.centre:g}"
    reason = f"its Taylor series {place} takes over where the formula loses its digits"
    stable = where(inside, total, formula)
    return Rewrite(stable, "series", reason, claims_limit=True, final=True, names=names)


def _inside(
    expansion: Expansion, small: list[tuple[Fraction, Polynomial]], radius: Fraction
) -> Expr:
    """The condition that each ``coefficient * t ** power`` in ``small`` is within the radius."""
    t, tests = expansion.t, []
    for power, c in small or [(Fraction(1), Polynomial.of(1))]:
        base = absolute(t) if power.denominator > 1 else t
        tests.append(node("lt", absolute(c.expression() * base**power), number(radius) ** power))
    if expansion.one_sided and not is_not_negative(t):
        tests.append(node("ge", t, ZERO))
    return reduce(lambda a, b: node("and", a, b), tests)


def _divides(unit: Polynomial, power: Fraction, coefficient: Polynomial) -> bool:
    """Whether the coefficient holds that power of the unit, so that no division by it is left."""
    factors = dict(unit.single()[0])
    rest = coefficient * unit ** -int(power)
    return power.denominator == 1 and all(
        p * factors.get(f, 0) >= 0 for m in rest.terms for f, p in m
    )


def _distinct(small: list[tuple[Fraction, Polynomial]]) -> list[tuple[Fraction, Polynomial]]:
    """The quantities to test. One that is a power of another, times a modest number, needs none."""
    kept: list[tuple[Fraction, Polynomial]] = []
    limit = thresholds.MODEST_COEFFICIENT
    for power, c in sorted(
        small, key=lambda q: (q[0] != 1, q[0], -max(map(abs, q[1].terms.values())))
    ):
        ratios = (c.ratio(d ** int(power / p)) for p, d in kept if power % p == 0 or d.constant)
        if not any(ratio is not None and abs(ratio) <= limit for ratio in ratios):
            modest = c.constant is not None and 1 / limit <= abs(c.constant) <= limit
            kept.append((Fraction(1), Polynomial.of(1)) if modest else (power, c))
    return kept


def _safe_operands(expr: Expr, pivot: Expr, inside: Expr, far: Expr) -> dict[Expr, Expr]:
    """Replacements that make the pivot ``far`` inside the radius, so that no slope is NaN there.

    They reach only elementwise uses: a sum over the pivot must not change.
    """
    ratios = {part: polynomial(part).ratio(polynomial(pivot)) for part in walk(expr)}
    multiples = {part: ratio * where(inside, far, pivot) for part, ratio in ratios.items() if ratio}
    replacements = {part: part for part in frontier(expr)}
    used = walk(expr, stop=lambda part: part in multiples or not part.elementwise)
    for x, value in _solved(pivot, far).items():
        if x in used:  # Also outside the pivot, as a is in (a - b) / (log(a) - log(b)).
            others = dict.fromkeys(frontier(value), ONE)
            safe = others | {x: polynomial(substitute(value, others)).expression()}
            return replacements | {part: where(inside, safe[part], part) for part in safe}
    return replacements | multiples
