"""Functions that undo each other, and special functions that have a form for their logarithm."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations
from math import isclose, sqrt

from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    ZERO,
    Expr,
    absolute,
    call,
    node,
    number,
    walk,
    where,
)
from numlens._stabilize.algebra.polynomial import Polynomial, polynomial, product
from numlens._stabilize.rules.rule import Rewrite, RuleContext

_INVERSES = {"atanh": "tanh", "asinh": "sinh", "log1p": "expm1", "log": "exp", "log2": "exp2"}
_UNDONE = "the two functions undo each other"
_ASYMPTOTES = {"cosh": 2, "sinh": 2, "expm1": 1}  # Each tends to exp(u), divided by this.
_SIMPLE_DENOMINATOR = 100
_ROUNDED = 1e-6  # A coefficient this near a simple fraction is what float32 has left of one.


def undo_inverse(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``arctanh(tanh(u))`` is ``u``, also where ``tanh`` has rounded to 1."""
    if expr.op in _INVERSES and expr.args[0].op == _INVERSES[expr.op]:
        yield Rewrite(expr.args[0].args[0], "inverse", _UNDONE)


def undo_logit(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """The logit of ``sigmoid(u)`` is ``u``, however either is spelt."""
    parts = walk(expr, stop=lambda part: not part.elementwise)
    if expr.op not in ("log", "add", "sub", "neg") or all(part.op != "log" for part in parts):
        return
    for u in dict.fromkeys(part.args[0] for part in parts if part.op in ("logistic", "exp")):
        for side in (u, -u):
            if u.shape == expr.shape and context.agree(expr, side):
                yield Rewrite(side, "inverse", _UNDONE)


def log_of_growth(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Long before ``cosh(u)`` overflows, its logarithm is ``abs(u) - log(2)`` to every digit."""
    if expr.op == "log" and (inner := expr.args[0]).op in _ASYMPTOTES:
        [u] = inner.args
        size = absolute(u) if inner.op == "cosh" else u
        far = node("gt", size, number(thresholds.STRAIGHT_FROM))
        line = size - call("log", _ASYMPTOTES[inner.op])
        reason = f"the logarithm of {inner.op} is a straight line long before {inner.op} overflows"
        stable = where(far, line, expr.on(inner.on(where(far, 1, u))))
        yield Rewrite(stable, "asymptote", reason, names={far: "far"})


def normal_tail(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """The logarithm of the normal distribution function, however that is spelt with ``erf``."""
    if expr.op != "log":
        return
    parts = (part.args[0] for part in walk(expr) if part.op in ("erf", "erfc"))
    for operand in dict.fromkeys(x.args[0] if x.op == "abs" else x for x in parts):
        for w, factor in ((side, factor) for side in (operand, -operand) for factor in (1, 2)):
            if context.agree(expr.args[0], Fraction(factor, 2) * call("erfc", -w)):
                terms = (polynomial(w) * Fraction(sqrt(2))).terms.items()
                z = Polynomial({m: _simple(c) for m, c in terms}).expression()
                z = next((x for x in walk(expr) if polynomial(x).ratio(polynomial(z)) == 1), z)
                stable = node("log_ndtr", z) + call("log", factor)
                yield Rewrite(stable, "log-ndtr", "written with log_ndtr, which cannot underflow")


def _simple(coefficient: Fraction) -> Fraction:
    nearest = coefficient.limit_denominator(_SIMPLE_DENOMINATOR)
    return nearest if isclose(coefficient, nearest, rel_tol=_ROUNDED) else coefficient


def log_beta(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``gammaln(a + b) - gammaln(b)`` is ``gammaln(a) - betaln(a, b)``, with no large terms."""
    if expr.op not in ("add", "sub"):
        return
    total = polynomial(expr)
    terms = [(product(m), c) for m, c in total.terms.items() if product(m).op == "lgamma"]
    for (larger, c), (smaller, d) in permutations(terms, 2):
        b = smaller.args[0]
        gap = polynomial(larger.args[0]) - polynomial(b)
        if c != -d or not gap.cancelled or any(each < 0 for each in gap.terms.values()):
            continue
        a = gap.expression()
        change = call("lgamma", a) - node("betaln", a, b) - larger + smaller
        stable = (total + polynomial(change) * c).expression()
        reason = "written with betaln, for positive operands, in which no large terms cancel"
        yield Rewrite(stable, "betaln", reason, assumes=node("gt", call("min", a, b), ZERO))
