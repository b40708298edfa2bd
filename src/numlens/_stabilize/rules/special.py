"""Functions that undo each other, and special functions that have a form for their logarithm."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations
from math import isclose, sqrt

from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    ONE,
    ZERO,
    Expr,
    absolute,
    call,
    elementwise_parts,
    node,
    number,
    walk,
    where,
)
from numlens._stabilize.algebra.polynomial import Polynomial, polynomial, product
from numlens._stabilize.rules.rule import Rewrite, RuleContext

_INVERSES = {"atanh": "tanh", "asinh": "sinh", "log1p": "expm1", "log": "exp", "log2": "exp2"}
_UNDONE = "the two functions undo each other"
_LOG_NDTR = "written with log_ndtr, which cannot underflow"
_BETALN = "written with betaln, for positive operands, in which no large terms cancel"
_ASYMPTOTES = {"cosh": 2, "sinh": 2, "expm1": 1}  # Each tends to exp(u), divided by this.
_SIMPLE_DENOMINATOR = 100
_SIZEABLE = Fraction(1, 10)
_ROUNDED = 1e-6  # A coefficient this near a simple fraction is what float32 has left of one.


def undo_inverse(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``arctanh(tanh(u))`` is ``u``, also where ``tanh`` has rounded to 1."""
    if expr.op in _INVERSES and expr.args[0].op == _INVERSES[expr.op]:
        yield Rewrite(expr.args[0].args[0], "inverse", _UNDONE)


def undo_logit(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """The logit of ``sigmoid(u)`` is ``u``, however either is spelt."""
    parts = elementwise_parts(expr)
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


def log_of_tanh_slope(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``log(1 - tanh(u) ** 2)``, which corrects the density of a squashed action."""
    parts = elementwise_parts(expr) if expr.op in ("log", "log1p") else ()
    for u in (part.args[0] for part in parts if part.op == "tanh"):
        if context.agree(expr, -call("log1p", call("sinh", u) ** 2)):
            far = node("gt", absolute(u), number(thresholds.STRAIGHT_FROM))
            curve = call("log1p", call("sinh", where(far, 0, u)) ** 2)
            stable = -where(far, 2 * (absolute(u) - call("log", 2)), curve)
            reason = "1 - tanh(u) ** 2 is 1 / cosh(u) ** 2, whose logarithm ends in a straight line"
            yield Rewrite(stable, "asymptote", reason, names={far: "far"})


def normal_tail(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """The logarithm of a normal tail or interval, however that is spelt with ``erf``."""
    if expr.op != "log":
        return
    parts = (part.args[0] for part in walk(expr) if part.op in ("erf", "erfc"))
    operands = dict.fromkeys(x.args[0] if x.op == "abs" else x for x in parts)
    # For each point, the probability below it.
    below = {_standard(w, expr): call("erfc", -w) / 2 for x in operands for w in (x, -x)}
    for z, factor in ((z, factor) for z in below for factor in (1, 2)):
        if context.agree(expr.args[0], factor * below[z]):
            yield Rewrite(node("log_ndtr", z) + call("log", factor), "log-ndtr", _LOG_NDTR)
    for low, high in permutations(below, 2):
        # The mirror image of an interval has the same probability, and would only repeat it.
        if low.op != "neg" and context.agree(expr.args[0], below[high] - below[low]):
            right = node("gt", low, ZERO)
            upper = node("log_ndtr", where(right, -low, high))
            lower = node("log_ndtr", where(right, -high, low))
            stable = upper + call("log", -call("expm1", lower - upper))
            names = {right: "mirrored", upper: "log_upper", lower: "log_lower"}
            yield Rewrite(
                stable, "log-ndtr", _LOG_NDTR, node("gt", absolute(low), ONE), names=names
            )


def _standard(operand: Expr, formula: Expr) -> Expr:
    """An operand of ``erf`` times the root of 2, as the formula spells that if it does."""
    terms = (polynomial(operand) * Fraction(sqrt(2))).terms.items()
    z = Polynomial({factors: _simple(c) for factors, c in terms})
    return next((part for part in walk(formula) if polynomial(part).ratio(z) == 1), z.expression())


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
        yield Rewrite(stable, "betaln", _BETALN, assumes=node("gt", call("min", a, b), ZERO))


def log_binomial(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``gammaln(a + b - 1) - gammaln(a) - gammaln(b)``, as in a binomial coefficient."""
    if expr.op not in ("add", "sub"):
        return
    total = polynomial(expr)
    terms = {product(m): c for m, c in total.terms.items() if product(m).op == "lgamma"}
    for whole, first, second in permutations(terms, 3):
        (n,), (a,), (b,) = whole.args, first.args, second.args
        is_alike = terms[first] == terms[second] == -terms[whole] and first.order < second.order
        if is_alike and (excess := polynomial(a + b - n).constant) in (1, -1):
            # The gamma function at n + 1 is n times that at n.
            step = -call("log", n) if excess == 1 else call("log", a + b)
            change = step - node("betaln", a, b) - whole + first + second
            stable = (total + polynomial(change) * terms[whole]).expression()
            positive = node("gt", call("min", call("min", a, b), n), ZERO)
            # A coefficient of 1 has the logarithm 0, which no sum of logarithms gives exactly.
            is_sizeable = node("gt", absolute(step - node("betaln", a, b)), number(_SIZEABLE))
            yield Rewrite(stable, "betaln", _BETALN, assumes=node("and", positive, is_sizeable))
