"""Power series of expressions, with fractional powers and with other variables as coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from math import factorial, gcd, inf

from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    ONE,
    PI,
    ZERO,
    Expr,
    call,
    elementwise_parts,
    number,
)
from numlens._stabilize.algebra.polynomial import Polynomial, polynomial

_HALF = Fraction(1, 2)


class NoSeries(Exception):
    """The expression has no series at this point."""


@dataclass(frozen=True)
class Series:
    """The sum of ``terms[p] * t ** p``. Powers from ``order`` on are unknown."""

    terms: dict[Fraction, Polynomial]
    order: Fraction | float = inf

    @classmethod
    def of(cls, constant: Expr | Fraction | int) -> Series:
        return cls.made({Fraction(0): polynomial(number(constant))})

    @classmethod
    def made(cls, terms: dict[Fraction, Polynomial], order: Fraction | float = inf) -> Series:
        return cls({p: terms[p] for p in sorted(terms) if terms[p].terms and p < order}, order)

    @property
    def lowest(self) -> Fraction | float:
        return next(iter(self.terms), self.order)

    def __add__(self, other: Series) -> Series:
        terms = dict(self.terms)
        for power, c in other.terms.items():
            terms[power] = terms[power] + c if power in terms else c
        return Series.made(terms, min(self.order, other.order))

    def __sub__(self, other: Series) -> Series:
        return self + other.times(Polynomial.of(-1))

    def __mul__(self, other: Series) -> Series:
        order = min(self.order + other.lowest, other.order + self.lowest)
        terms: dict[Fraction, Polynomial] = {}
        for p, c in self.terms.items():
            for q, d in other.terms.items():
                if p + q < order:
                    terms[p + q] = terms[p + q] + c * d if p + q in terms else c * d
        return Series.made(terms, order)

    def times(self, factor: Polynomial, shift: Fraction = Fraction(0)) -> Series:
        """The series times ``factor * t ** shift``."""
        return Series.made(
            {p + shift: c * factor for p, c in self.terms.items()}, self.order + shift
        )

    def cut(self, order: Fraction | float) -> Series:
        return Series.made(self.terms, min(order, self.order))


@dataclass
class Expansion:
    """Expands expressions in ``t``, where ``pivot``, and any multiple of it, is ``start``.

    ``solved`` gives inputs of the pivot in terms of it: for the pivot ``a - b``, the input ``a``
    is ``pivot + b``. Such an input varies with ``t`` wherever it is used.
    """

    pivot: Expr
    start: Series
    t: Expr
    order: int
    solved: dict[Expr, Expr] = field(default_factory=dict)
    # The leading terms of all that must be small for the series to converge.
    small: list[tuple[Fraction, Polynomial]] = field(default_factory=list)
    one_sided: bool = False  # Whether it took t to be positive.
    _done: dict[Expr, Series] = field(default_factory=dict)

    def series(self, expr: Expr) -> Series:
        if expr not in self._done:
            self._done[expr] = self._expand(expr)
        return self._done[expr]

    def _multiple(self, expr: Expr) -> Fraction | None:
        """``expr / pivot``, if that is a number."""
        return polynomial(expr).ratio(polynomial(self.pivot)) if expr.value is None else None

    def _expand(self, expr: Expr) -> Series:
        if (multiple := self._multiple(expr)) is not None:
            return self.start.times(Polynomial.of(multiple))
        if expr in self.solved:
            return self.series(self.solved[expr])
        parts = elementwise_parts(expr)
        if not any(part in self.solved or self._multiple(part) for part in parts):
            return Series.of(expr)
        op, args = expr.op, expr.args
        if op == "where" and args[0].op in ("eq", "ne"):  # It differs at one point alone.
            return self.series(args[1 if args[0].op == "ne" else 2])
        if op == "pow" and args[1].value is not None:
            return self.power(self.series(args[0]), args[1].value)
        if op not in _RULES:
            raise NoSeries
        return _RULES[op](self, *map(self.series, args))

    def compose(self, delta: Series, coefficients: Iterator[Polynomial]) -> Series:
        """The sum of each coefficient times the next power of ``delta``, which must be small."""
        if delta.lowest <= 0:
            raise NoSeries
        self.small += list(delta.terms.items())[:1]
        delta = delta.cut(self.order)
        total, power = Series({}, delta.order), Series.of(1)
        while power.lowest < delta.order:
            total += power.times(next(coefficients))
            power = (power * delta).cut(delta.order)
        return total

    def power(self, a: Series, exponent: Fraction) -> Series:
        if exponent.denominator == 1 and 0 <= exponent <= thresholds.HIGHEST_EXPANDED_POWER:
            return self.power(a, exponent - 1) * a if exponent else Series.of(1)
        lowest, leading, rest = self._factored(a)
        if exponent.denominator == 1:
            scale = leading ** int(exponent)
        elif (leading.constant or 0) < 0:
            raise NoSeries
        else:
            self.one_sided |= lowest != 0
            root = leading.expression() ** Fraction(1, exponent.denominator)
            scale = polynomial(root) ** exponent.numerator
        body = self.compose(rest, _binomials(exponent)) if rest != Series({}) else Series.of(1)
        return body.times(scale, lowest * exponent)

    def _factored(self, a: Series) -> tuple[Fraction, Polynomial, Series]:
        """``p``, ``c`` and ``rest`` such that ``a`` is ``c * t ** p * (1 + rest)``."""
        if not a.terms:
            raise NoSeries
        (lowest, leading), *others = a.terms.items()
        return lowest, leading, Series(dict(others), a.order).times(leading**-1, -lowest)

    def over(self, a: Series, b: Series) -> Series:
        return a * self.power(b, Fraction(-1))

    def log(self, a: Series) -> Series:
        lowest, leading, rest = self._factored(a)
        if (leading.constant or 0) < 0:
            raise NoSeries
        self.one_sided |= lowest != 0
        steps = (Polynomial.of(Fraction((-1) ** (k + 1), k) if k else 0) for k in count())
        constant = call("log", leading.expression()) + lowest * call("log", self.t)
        return Series.of(constant) + self.compose(rest, steps)

    def cyclic(self, a: Series, *derivatives: str) -> Series:
        """A function whose derivatives repeat: each is a name, with or without a minus."""
        centre, delta = _split(a)
        values = [
            polynomial(call(name.lstrip("-"), centre)) * (-1) ** name.count("-")
            for name in derivatives
        ]
        zero = thresholds.ROUNDED_ZERO
        values = [Polynomial({}) if 0 < abs(v.constant or 0) < zero else v for v in values]
        return self.compose(
            delta, (values[k % len(values)] * Fraction(1, factorial(k)) for k in count())
        )

    def exp(self, a: Series) -> Series:
        return self.cyclic(a, "exp")

    def integrated(self, name: str, a: Series, slope: Series) -> Series:
        """A function of ``a`` from its derivative, ``slope``."""
        if a.lowest >= 0:
            constant = call(name, _split(a)[0])
        elif name == "atan" and (sign := next(iter(a.terms.values())).constant):
            constant, self.one_sided = number(PI / 2 if sign > 0 else -PI / 2), True
        else:
            raise NoSeries
        rate = slope * Series.made({p - 1: c * p for p, c in a.terms.items()}, a.order - 1)
        if -1 in rate.terms:
            raise NoSeries
        terms = {p + 1: c * (1 / (p + 1)) for p, c in rate.terms.items()}
        return Series.of(constant) + Series.made(terms, rate.order + 1)


def horner(terms: dict[Fraction, Polynomial], x: Expr) -> Expr:
    """The sum of ``terms[p] * x ** p``, in Horner's form."""
    scale = max(p.denominator for p in terms)
    step = Fraction(gcd(*(int(p * scale) for p in terms)) or 1, scale)
    # What all the coefficients share stands outside.
    monomials = [set(factors) for c in terms.values() for factors in c.terms]
    shared = tuple(f for f in next(iter(terms[min(terms)].terms)) if all(f in m for m in monomials))
    common = Polynomial({shared: Fraction(1)})
    total = ZERO
    for n in reversed(range(int(max(terms) / step) + 1)):
        coefficient = terms.get(n * step, Polynomial({})) * common**-1
        factor = total.value or Fraction(0)
        is_quotient = abs(factor.numerator) == 1
        last = x**step / factor.denominator * factor.numerator if is_quotient else x**step * total
        total = coefficient.expression() + last
    return total if common.expression() is ONE else common.expression() * total


def _split(a: Series) -> tuple[Expr, Series]:
    """The constant term, and the rest."""
    centre = a.terms.get(Fraction(0), Polynomial({}))
    return centre.expression(), Series({p: c for p, c in a.terms.items() if p}, a.order)


def _binomials(exponent: Fraction) -> Iterator[Polynomial]:
    c = Fraction(1)
    for k in count():
        yield Polynomial.of(c)
        c *= (exponent - k) / (k + 1)


_1 = Series.of(ONE)
_SIN, _COS = ("sin", "cos", "-sin", "-cos"), ("cos", "-sin", "-cos", "sin")
_RULES: dict[str, Callable[..., Series]] = {
    "add": lambda e, a, b: a + b,
    "sub": lambda e, a, b: a - b,
    "mul": lambda e, a, b: a * b,
    "neg": lambda e, a: Series({}) - a,
    "cast": lambda e, a: a,
    "div": Expansion.over,
    "exp": Expansion.exp,
    "log": Expansion.log,
    "pow": lambda e, a, b: e.exp(b * e.log(a)),
    "sqrt": lambda e, a: e.power(a, _HALF),
    "rsqrt": lambda e, a: e.power(a, -_HALF),
    "cbrt": lambda e, a: e.power(a, Fraction(1, 3)),
    "exp2": lambda e, a: e.exp(a * Series.of(call("log", 2))),
    "expm1": lambda e, a: e.exp(a) - _1,
    "log1p": lambda e, a: e.log(a + _1),
    "log2": lambda e, a: e.log(a) * Series.of(1 / call("log", 2)),
    "sin": lambda e, a: e.cyclic(a, *_SIN),
    "cos": lambda e, a: e.cyclic(a, *_COS),
    "tan": lambda e, a: e.over(e.cyclic(a, *_SIN), e.cyclic(a, *_COS)),
    "sinh": lambda e, a: e.cyclic(a, "sinh", "cosh"),
    "cosh": lambda e, a: e.cyclic(a, "cosh", "sinh"),
    "tanh": lambda e, a: e.over(e.cyclic(a, "sinh", "cosh"), e.cyclic(a, "cosh", "sinh")),
    "logistic": lambda e, a: e.over(e.exp(a), _1 + e.exp(a)),
    "softplus": lambda e, a: e.log(_1 + e.exp(a)),
    "logaddexp": lambda e, a, b: e.log(e.exp(a) + e.exp(b)),
    "atan": lambda e, a: e.integrated("atan", a, e.over(_1, _1 + a * a)),
    "atanh": lambda e, a: e.integrated("atanh", a, e.over(_1, _1 - a * a)),
    "asin": lambda e, a: e.integrated("asin", a, e.power(_1 - a * a, -_HALF)),
    "acos": lambda e, a: e.integrated("acos", a, Series({}) - e.power(_1 - a * a, -_HALF)),
    "asinh": lambda e, a: e.integrated("asinh", a, e.power(_1 + a * a, -_HALF)),
    "acosh": lambda e, a: e.integrated("acosh", a, e.power(a * a - _1, -_HALF)),
    "erf": lambda e, a: e.integrated(
        "erf", a, e.exp(Series({}) - a * a) * Series.of(2 / call("sqrt", PI))
    ),
}
