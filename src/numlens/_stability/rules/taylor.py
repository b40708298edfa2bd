"""Removable singularities and deep cancellation: a series, in the range where it is accurate."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache, reduce
from math import gcd, inf
from typing import NamedTuple

import numpy as np

from numlens._stability.algebra.expression import (
    ONE,
    ZERO,
    Expr,
    absolute,
    call,
    frontier,
    is_float,
    is_not_negative,
    node,
    number,
    substitute,
    walk,
    where,
)
from numlens._stability.algebra.polynomial import Polynomial, TooLarge, polynomial
from numlens._stability.algebra.series import Expansion, NoSeries, Series
from numlens._stability.precision import Precision
from numlens._stability.rules.rule import Rewrite, Setting

_RADII = tuple(map(Fraction, ("1", "1/2", "1/4", "1/10", "1/100")))
_MOST_PIVOTS = 4
_MOST_TERMS = 12


class _Point(NamedTuple):
    """Where a series is taken: ``pivot`` is ``centre + side * t`` or, at infinity, ``side / t``."""

    pivot: Expr
    centre: float
    side: int = 1

    def expansion(self, order: int) -> Expansion:
        side = Polynomial.of(self.side)
        if self.centre == inf:
            return Expansion(
                self.pivot, Series({Fraction(-1): side}), self.side / self.pivot, order
            )
        start = Series.of(int(self.centre)) + Series({Fraction(1): side})
        t = self.pivot - self.centre if self.side > 0 else self.centre - self.pivot
        return Expansion(self.pivot, start, t, order)


def guarded_series(expr: Expr, setting: Setting) -> Iterator[Rewrite]:
    if expr.op not in ("add", "sub", "mul", "div", "pow", "log", "exp", "cos", "cosh", "where"):
        return
    if not setting.goes_wrong(expr):
        return
    # Coefficients that hold other variables grow fast with the order.
    order = (15 if len(list(frontier(expr))) == 1 else 10) + 6 * (setting.precision.eps < 1e-10)
    for point in _points(expr, setting):
        # An earlier rewrite may have split the formula into cases, which have no series.
        expanded = _expanded(setting.given, point, order) if expr is setting.whole else None
        if (expanded := expanded or _expanded(expr, point, order)) is None:
            continue
        expansion, series = expanded
        if not series.terms or not expansion.small and (series.lowest < 0 or point.centre == inf):
            continue
        found = (_within(expr, point, expansion, series, r, setting.precision) for r in _RADII)
        place = {inf: "at infinity"}.get(point.centre, f"at {point.centre:g}")
        reason = f"its Taylor series {place} takes over where the formula loses its digits"
        for stable in list(dict.fromkeys(filter(None, found)))[:3]:
            yield Rewrite(stable, "series", reason, claims_limit=True)


@lru_cache(maxsize=256)
def _expanded(expr: Expr, point: _Point, order: int) -> tuple[Expansion, Series] | None:
    expansion = point.expansion(order)
    try:
        return expansion, expansion.series(expr)
    except (NoSeries, TooLarge):
        return None


def _points(expr: Expr, setting: Setting) -> Iterator[_Point]:
    """The operands that lie near 0, 1, -1 or infinity at the inputs that go wrong."""
    parts = walk(expr, stop=lambda part: not part.elementwise)[:-1]
    inputs = [part for part in parts if part.op == "leaf" or not part.elementwise]
    inner = [part for part in parts if part.op in ("add", "sub", "mul", "div", "max", "min")]
    found = 0
    for pivot in filter(is_float, inputs + inner):
        values = setting.failing(pivot)
        near: list[tuple[float, int]] = [
            (centre, side)
            for centre in (0, 1, -1)
            for side in (1, -1)[: 1 + abs(centre)]
            if (np.abs(values - centre) < 0.2).any()
        ]
        if pivot in inputs:
            near += [(inf, side) for side in (1, -1) if (side * values > 5).any()]
        yield from (_Point(pivot, *where_) for where_ in near)
        found += bool(near)
        if found == _MOST_PIVOTS:
            return


def _within(
    expr: Expr,
    point: _Point,
    expansion: Expansion,
    series: Series,
    radius: Fraction,
    precision: Precision,
) -> Expr | None:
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
    if len(needed) > _MOST_TERMS or series.order != inf and needed[-1] == max(terms) > 0:
        return None
    t = expansion.t
    tests = [
        node(
            "lt",
            absolute(
                c.expression() * absolute(t) ** p if p.denominator > 1 else c.expression() * t**p
            ),
            number(radius) ** p,
        )
        for p, c in small or [(Fraction(1), Polynomial.of(1))]
    ]
    if expansion.one_sided and not is_not_negative(t):
        tests.append(node("ge", t, ZERO))
    inside = reduce(lambda a, b: node("and", a, b), tests).called("near")
    if point.centre == inf:
        near, far = point.side / where(inside, point.pivot, point.side), number(2 * point.side)
    else:
        near, far = where(inside, t, 0 if lowest >= 0 else 1), number(point.centre + point.side / 2)
    total = _horner({p: terms[p] for p in needed}, (unit.expression() * near).called("t"))
    total = substitute(total, {call("log", t): call("log", where(inside, t, 1))})
    total = total * near**lowest if lowest >= 0 else total / near**-lowest
    safe = where(inside, far, point.pivot).called("safe")
    formula = substitute(expr, _multiples(expr, point.pivot, safe))
    return where(inside, total.called("series" if len(needed) > 2 else None), formula)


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
    for power, c in sorted(
        small, key=lambda q: (q[0] != 1, q[0], -max(map(abs, q[1].terms.values())))
    ):
        ratios = (c.ratio(d ** int(power / p)) for p, d in kept if power % p == 0 or d.constant)
        if not any(ratio is not None and abs(ratio) <= 4 for ratio in ratios):
            modest = c.constant is not None and 1 / 4 <= abs(c.constant) <= 4
            kept.append((Fraction(1), Polynomial.of(1)) if modest else (power, c))
    return kept


def _horner(terms: dict[Fraction, Polynomial], x: Expr) -> Expr:
    scale = max(p.denominator for p in terms)
    step = Fraction(gcd(*(int(p * scale) for p in terms)) or 1, scale)
    # What all the coefficients share stands outside.
    monomials = [set(factors) for c in terms.values() for factors in c.terms]
    shared = tuple(f for f in next(iter(terms[min(terms)].terms)) if all(f in m for m in monomials))
    common = Polynomial({shared: Fraction(1)})
    total = ZERO
    for n in reversed(range(int(max(terms) / step) + 1)):
        coefficient = terms.get(n * step, Polynomial({})) * common**-1
        total = coefficient.expression() + x**step * total
    return total if common.expression() is ONE else common.expression() * total


def _multiples(expr: Expr, pivot: Expr, new: Expr) -> dict[Expr, Expr]:
    """The pivot's replacement wherever it is used elementwise. A sum over it must not change."""
    ratios = {part: polynomial(part).ratio(polynomial(pivot)) for part in walk(expr)}
    kept = {part: part for part in frontier(expr)}
    return kept | {part: ratio * new for part, ratio in ratios.items() if ratio}
