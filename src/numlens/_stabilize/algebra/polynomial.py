"""Sums of products with exact coefficients: a normal form for operand order and scaling."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import ONE, ZERO, Expr, call, memoised, number

# A product: each factor, with its whole exponent, sorted by ``Expr.order``.
Monomial = tuple[tuple[Expr, int], ...]


class TooLarge(Exception):
    """An expansion has more terms than any readable result could come from."""


def monomial(factors: Iterable[tuple[Expr, int]]) -> Monomial:
    powers: dict[Expr, int] = {}
    for factor, power in factors:
        powers[factor] = powers.get(factor, 0) + power
    return tuple(sorted((item for item in powers.items() if item[1]), key=lambda i: i[0].order))


def inverted(factors: Monomial) -> Monomial:
    return tuple((factor, -power) for factor, power in factors)


class Polynomial:
    """A coefficient for each monomial. ``cancelled``: whether making it removed a subtraction."""

    __slots__ = ("terms", "cancelled")

    def __init__(self, terms: Mapping[Monomial, Fraction], cancelled: bool = False) -> None:
        self.terms = {factors: c for factors, c in terms.items() if c}
        self.cancelled = cancelled
        if len(self.terms) > thresholds.MOST_TERMS:
            raise TooLarge

    @classmethod
    def of(cls, factor: Expr | Fraction | int, power: int = 1) -> Polynomial:
        if isinstance(factor, Expr) and factor.value is None:
            return cls({monomial([(factor, power)]): Fraction(1)})
        return cls({(): number(factor).parameter(Fraction) ** power})

    @property
    def constant(self) -> Fraction | None:
        return None if any(self.terms) else self.terms.get((), Fraction(0))

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        terms, cancelled = dict(self.terms), self.cancelled or other.cancelled
        for factors, c in other.terms.items():
            before = terms.get(factors, 0)
            terms[factors] = before + c
            if before and (before < 0) != (c < 0):
                cancelled = True
                if abs(terms[factors]) < abs(c) * thresholds.CANCELLED_COEFFICIENT:
                    del terms[factors]
        return Polynomial(terms, cancelled)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * -1

    def __mul__(self, other: Polynomial | Fraction | int) -> Polynomial:
        if not isinstance(other, Polynomial):
            return Polynomial({m: c * other for m, c in self.terms.items()}, self.cancelled)
        total = Polynomial({}, self.cancelled or other.cancelled)
        for m, c in self.terms.items():
            total += Polynomial(
                {monomial(m + n) if m else n: c * d for n, d in other.terms.items()}
            )
        return total

    def __pow__(self, power: int) -> Polynomial:
        """A sum is not multiplied out, but becomes a factor."""
        if not self.terms:
            return self if power > 0 else Polynomial.of(call("div", 1, 0))
        factors, c = self.single()
        return Polynomial({monomial((f, p * power) for f, p in factors): c**power}, self.cancelled)

    def single(self) -> tuple[Monomial, Fraction]:
        """The polynomial as one term. A sum and its negative become the same factor."""
        if len(self) < 2:
            return next(iter(self.terms.items()), ((), Fraction(0)))
        ordered = {factors: self.terms[factors] for factors in sorted(self.terms, key=_term_order)}
        sign = 1 if next(iter(ordered.values())) > 0 else -1
        return (((Polynomial(ordered) * sign).expression(), 1),), Fraction(sign)

    def ratio(self, other: Polynomial) -> Fraction | None:
        """The number by which ``other`` must be multiplied to give this, if there is one."""
        if not other.terms or self.terms.keys() != other.terms.keys():
            return None
        ratios = {c / other.terms[m] for m, c in self.terms.items()}
        return ratios.pop() if len(ratios) == 1 else None

    def expression(self) -> Expr:
        terms = list(self.terms.items())
        first = next((n for n, (_, c) in enumerate(terms) if c > 0), 0)
        total = ZERO
        for factors, c in [*terms[first : first + 1], *terms[:first], *terms[first + 1 :]]:
            total = (
                total + product(factors, c)
                if c > 0 or total is ZERO
                else total - product(factors, -c)
            )
        return total


def _term_order(factors: Monomial) -> tuple[object, ...]:
    """Sorts the terms of a sum by structure, with the constant last."""
    return not factors, *((factor.order, power) for factor, power in factors)


def product(factors: Monomial, coefficient: Fraction = Fraction(1)) -> Expr:
    """One term. It divides by one factor at a time, as their product might overflow."""
    above = reduce(Expr.__mul__, (f**p for f, p in factors if p > 0), number(coefficient))
    return reduce(Expr.__truediv__, (f**-p for f, p in factors if p < 0), above)


@memoised
def polynomial(expr: Expr) -> Polynomial:
    """``expr`` as a sum of products, in which products of sums are not multiplied out."""
    op = expr.op
    if op in ("add", "sub", "neg", "mul", "div"):
        a, b = polynomial(expr.args[0]), polynomial(expr.args[-1])
        if op in ("mul", "div"):
            b = b**-1 if op == "div" else b
            return a * b if a.constant is not None or b.constant is not None else a**1 * b**1
        return a + b if op == "add" else a - b if op == "sub" else a * -1
    if op == "pow" and (power := expr.args[1].value) is not None and power.denominator == 1:
        return polynomial(expr.args[0]) ** int(power)
    if op == "rsqrt":
        return Polynomial.of(call("sqrt", expr.args[0]), -1)
    return Polynomial.of(expr)


class Quotient(NamedTuple):
    """A numerator that is multiplied out, over a product that is not."""

    above: Polynomial
    below: Monomial = ()

    def over(self, numerator: Expr) -> Expr:
        return reduce(Expr.__truediv__, (f**p for f, p in self.below), numerator)


@memoised
def quotient(expr: Expr) -> Quotient:
    """``expr`` over a common denominator."""
    flat = polynomial(expr)
    terms = [_term(factors, c) for factors, c in flat.terms.items()]
    common: dict[Expr, int] = {}
    for term in terms:
        common |= {f: max(p, common.get(f, 0)) for f, p in term.below}
    total = Polynomial({}, flat.cancelled)
    for term in terms:
        missing = _term(monomial([*common.items(), *inverted(term.below)]), Fraction(1))
        total += _reduced(term.above * missing.above)
    for factor in common:  # Cancel what divides every term.
        shared = min([dict(m).get(factor, 0) for m in total.terms] + [common[factor]])
        total, common[factor] = total * Polynomial.of(factor, -shared), common[factor] - shared
    return Quotient(total, monomial(common.items()))


def _term(factors: Monomial, coefficient: Fraction) -> Quotient:
    """One term of a sum, with the sums among its factors multiplied out."""
    above, below = Polynomial.of(coefficient), []
    for factor, power in factors:
        inner = _opened(factor) if abs(power) <= thresholds.HIGHEST_EXPANDED_POWER else None
        if inner is None or power < 0 and not inner.below:
            above *= Polynomial.of(factor, max(power, 0))
            below.append((factor, max(-power, 0)))
        elif power > 0:
            above = reduce(Polynomial.__mul__, [inner.above] * power, above)
            below += [(f, p * power) for f, p in inner.below]
        else:
            parts, c = inner.above.single()
            flipped = _term(
                monomial((f, p * power) for f, p in parts + inverted(inner.below)), c**power
            )
            above *= flipped.above
            below += flipped.below
    return Quotient(_reduced(above), monomial(below))


def _opened(factor: Expr) -> Quotient | None:
    """A factor multiplied out, if it is a sum."""
    if factor.op in ("add", "sub"):
        return quotient(factor)
    if factor.op == "expm1":
        return Quotient(Polynomial.of(call("exp", factor.args[0])) - Polynomial.of(ONE))
    return None


def _reduced(given: Polynomial) -> Polynomial:
    """With ``sqrt(u) ** 2`` as ``u`` and ``abs(u) ** 2`` as ``u ** 2``."""
    total = Polynomial({}, given.cancelled)
    for factors, c in given.terms.items():
        term = Polynomial.of(c)
        for factor, power in factors:
            if factor.op in ("sqrt", "abs") and power > 1:
                inner = quotient(factor.args[0])
                whole = inner.above * Polynomial({inverted(inner.below): Fraction(1)})
                count = power // 2 * (2 if factor.op == "abs" else 1)
                term, power = reduce(Polynomial.__mul__, [whole] * count, term), power % 2
            term *= Polynomial.of(factor, power)
        total += term
    return total
