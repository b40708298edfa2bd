"""Overflow and underflow of exponentials and long products.

Every part of an expression is held as ``mantissa * exp(exponent)``, and the exponential is taken
last, when exponents have cancelled. Softplus, sigmoid, tanh, softmax, log-softmax and logsumexp
are what this gives for their formulas, in whatever order and scaling those were written.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from math import log, prod
from typing import NamedTuple

from numlens._explain.faults import RANGE_FAULTS
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.contraction import Side
from numlens._stabilize.algebra.difference import settled
from numlens._stabilize.algebra.expression import (
    LINEAR,
    ONE,
    ZERO,
    Axes,
    Expr,
    absolute,
    along,
    call,
    is_constant_along,
    is_not_negative,
    node,
    number,
    reshape,
    walk,
    where,
)
from numlens._stabilize.algebra.polynomial import Polynomial, polynomial, product
from numlens._stabilize.rules.rule import Rewrite, RuleContext, new_parts

_HALF = Fraction(1, 2)
_ROOTS = {"sqrt": _HALF, "rsqrt": -_HALF, "cbrt": Fraction(1, 3)}
_ENDS = frozenset({"log", "log1p", "log2", "div", "mul", "pow", "add", "sub", "neg", *_ROOTS})
# The operators that hold an exponential.
_SOURCES = frozenset({"exp", "exp2", "expm1", "sinh", "cosh", "tanh", "pow", "det"})
_SOURCES |= {"softplus", "logistic", "softmax"}
# A difference that gains one of these is no easier to write in log space.
_UNHELPFUL = ("expm1", "where", "sinh")
_DETERMINANT = ("det_sign", "log_det")
_NAMED = {
    "log_det": "jnp.linalg.slogdet",
    "log_softmax": "jax.nn.log_softmax",
    "softmax": "jax.nn.softmax",
    "logsumexp": "jax.nn.logsumexp",
    "log_sigmoid": "jax.nn.log_sigmoid",
    "softplus": "jax.nn.softplus",
    "logaddexp": "jnp.logaddexp",
    "logistic": "jax.nn.sigmoid",
    "tanh": "jnp.tanh",
}


def in_log_space(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Combine the exponents of a formula before any exponential is taken."""
    if expr.op not in _ENDS:
        return
    before = walk(expr)
    limit = round(thresholds.SAFE_EXPONENT_SHARE * log(context.precision.largest))
    if any(part.op in _SOURCES for part in before):
        named = _Form(limit, named=True).plain(expr)
        used = {part.op for part in new_parts(expr, named)}
        names = " and ".join([name for op, name in _NAMED.items() if op in used][:2])
        reason = (
            f"written with {names}, which" if names else "the exponents are combined first, which"
        )
        yield _rewrite(expr, named, "log-space", f"{reason} cannot overflow")
        reason = "the largest exponent is subtracted before exp is taken"
        yield _rewrite(expr, _Form(limit).plain(expr), "shift", reason)
    operators = {part.op for part in before}
    long = not operators.isdisjoint(("prod", "cumprod")) or operators.isdisjoint(
        ("exp", "logistic")
    )
    if long and context.kind in RANGE_FAULTS:
        for named_too in (True, False):
            summed = _Form(limit, named_too, logarithms=True).plain(expr)
            yield _rewrite(expr, summed, "log-space", "the product is a sum of logarithms")


def _rewrite(before: Expr, after: Expr, rule: str, reason: str) -> Rewrite:
    shifts = (part for part in new_parts(before, after) if part.op == "stop_gradient")
    return Rewrite(after, rule, reason, names=dict.fromkeys(shifts, "shift"))


def as_power(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``exp(y * log(x))`` is ``x ** y``, which has a value and a slope at 0."""
    if expr.op != "exp":
        return
    powers, rest = ONE, Polynomial({})
    for factors, c in polynomial(expr.args[0]).terms.items():
        found = next((item for item in factors if item[0].op == "log" and item[1] == 1), None)
        if found:
            powers *= found[0].args[0] ** product(tuple(f for f in factors if f is not found), c)
        else:
            rest += Polynomial({factors: c})
    if powers is not ONE:
        reason = "the power is taken directly, not through a logarithm"
        yield Rewrite(powers * call("exp", rest.expression()), "power", reason)


def weights_outside(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """In ``logsumexp(log(w) + a)``, a weight of 0 has a slope that its logarithm loses."""
    if not context.differentiated or context.kind in RANGE_FAULTS:
        return
    # Beside a weight that is not 0 no exponent is larger, and beside one that is it must be finite.
    cap = int(log(context.precision.largest))

    def term(joint: Expr, shift: Expr) -> Expr:
        weight, exponent = _weighted(joint)
        if weight is ONE:
            return call("exp", joint - shift)
        return weight * call("exp", call("min", exponent - shift, cap))

    if expr.op == "logaddexp":
        joints, shift = expr.args, node("stop_gradient", call("max", *expr.args))
        stable = call("log", sum((term(joint, shift) for joint in joints), ZERO)) + shift
    elif found := _as_logsumexp(expr, context):
        joints, axes = found.args, found.axes
        shift = node("stop_gradient", along("amax", joints[0], axes))
        whole = call("log", along("sum", term(joints[0], shift), axes)) + shift
        stable = reshape(whole, whole.shape, expr.shape)
    else:
        return
    if any(_weighted(joint).mantissa is not ONE for joint in joints):
        reason = "the weights multiply the exponentials, and no logarithm is taken of them"
        yield Rewrite(stable, "weights-outside", reason, names={shift: "shift"})


def _as_logsumexp(expr: Expr, context: RuleContext) -> Expr | None:
    """The ``logsumexp`` that an expression spells out, with a shift or without."""
    for total in walk(expr) if expr.op in ("add", "log") else ():
        if total.op == "sum" and total.args[0].op == "exp":
            [shifted] = total.args[0].args
            joint = shifted.args[0] if expr.op == "add" and shifted.op == "sub" else shifted
            whole = along("logsumexp", joint, total.axes)
            fits = prod(whole.shape) == prod(expr.shape)
            if fits and context.agree(expr, reshape(whole, whole.shape, expr.shape)):
                return whole
    return None


def _weighted(exponent: Expr) -> "ExpScaled":
    """The exponential of ``log(w) + a``, as ``w * exp(a)``."""
    if exponent.op == "log":
        return ExpScaled(exponent.args[0])
    if exponent.op in LINEAR:
        return ExpScaled(*(_moved(exponent, half) for half in _weighted(exponent.args[0])))
    if exponent.op != "add":
        return ExpScaled(ONE, exponent)
    (v, a), (w, b) = map(_weighted, exponent.args)
    return ExpScaled(v * w, a + b)


class ExpScaled(NamedTuple):
    """``mantissa * exp(exponent)``."""

    mantissa: Expr
    exponent: Expr = ZERO


class _Form:
    """Writes expressions as ``mantissa * exp(exponent)``.

    With ``named``, sums become ``logaddexp`` and its kin; otherwise they are shifted by their
    largest exponent. With ``logarithms``, the plain factors of products join the exponent.
    ``limit`` is an exponent that does not overflow.
    """

    def __init__(self, limit: int, named: bool = False, logarithms: bool = False) -> None:
        self.limit, self.named, self.logarithms = limit, named, logarithms
        self._done: dict[Expr, ExpScaled] = {}
        self._weighted = False  # Whether a term of weight zero may have an exponent of any size.

    def plain(self, expr: Expr) -> Expr:
        """The expression again, as one array."""
        mantissa, exponent = self.scaled(expr)
        if self._weighted and exponent is not ZERO:
            capped = call("min", exponent, self.limit)
            exponent = where(node("eq", mantissa, ZERO), capped, exponent)
        return _value(ExpScaled(mantissa, exponent))

    def scaled(self, expr: Expr) -> ExpScaled:
        if expr not in self._done:
            mantissa, exponent = self._scaled(expr)
            self._done[expr] = ExpScaled(mantissa, polynomial(exponent).expression())
        return self._done[expr]

    def _scaled(self, expr: Expr) -> ExpScaled:
        op, args = expr.op, expr.args
        if found := self._source(expr):
            return found
        if op in ("log", "log2", "log1p"):
            mantissa, exponent = self.scaled(1 + args[0] if op == "log1p" else args[0])
            if exponent is ZERO:
                return ExpScaled(expr)
            # A mantissa of signs stays, so that the logarithm of a negative product is NaN.
            whole = _folded(exponent) + call("log", mantissa)
            return ExpScaled(whole / call("log", 2) if op == "log2" else whole)
        if op in ("add", "sub"):
            return self._sum(expr)
        if op in ("mul", "div", "prod", "cumprod", "pow", *_ROOTS):
            return self._product(expr)
        if op not in ("neg", "abs", "where", "dot", "sum", "cumsum", *LINEAR):
            return ExpScaled(expr)
        parts = [self.scaled(arg) for arg in args]
        mantissas = [part.mantissa for part in parts]
        if all(part.exponent is ZERO for part in parts):
            return ExpScaled(expr.on(*mantissas))
        if op in ("neg", "abs"):
            return ExpScaled(
                -mantissas[0] if op == "neg" else absolute(mantissas[0]), parts[0].exponent
            )
        if op == "where":
            return ExpScaled(*(where(args[0], *pair) for pair in zip(*parts[1:], strict=True)))
        if op == "dot":
            return self._dot(expr, parts)
        if op in LINEAR:
            return ExpScaled(*(_moved(expr, _folded(half)) for half in parts[0]))
        return self._reduction(expr, parts[0])

    def _source(self, expr: Expr) -> ExpScaled | None:
        """An operator that holds an exponential, in two parts. None for any other."""
        op, u = expr.op, expr.args[0] if expr.args else ZERO
        if op in ("exp", "exp2"):
            return ExpScaled(ONE, u if op == "exp" else call("log", 2) * u)
        if op == "logistic":
            return ExpScaled(ONE, call("log_sigmoid", u))
        if op == "log" and u.op == "softplus":
            [x] = u.args
            tail = node("lt", x, number(thresholds.SOFTPLUS_TAIL))
            return ExpScaled(where(tail, x, call("log", call("softplus", where(tail, 0, x)))))
        if op == "det":
            halves = (node(half, u, param=expr.param, shape=expr.shape) for half in _DETERMINANT)
            return ExpScaled(*halves)
        if op == "softmax":
            return ExpScaled(ONE, along("log_softmax", u, expr.axes))
        if op == "expm1":
            return self._added([ExpScaled(ONE, u), ExpScaled(-ONE)])
        if op in ("cosh", "sinh"):
            mantissa, exponent = self._added(
                [ExpScaled(ONE, u), ExpScaled(ONE if op == "cosh" else -ONE, -u)]
            )
            return ExpScaled(_HALF * mantissa, exponent)
        return None

    def _factor(self, expr: Expr) -> ExpScaled:
        """A factor of a product."""
        mantissa, exponent = self.scaled(expr)
        if not self.logarithms or mantissa.value is not None or _is_sign(mantissa):
            return ExpScaled(mantissa, exponent)
        sign = ONE if is_not_negative(mantissa) else call("sign", mantissa)
        return ExpScaled(sign, exponent + call("log", absolute(mantissa)))

    def _product(self, expr: Expr) -> ExpScaled:
        op, args = expr.op, expr.args
        (m, s), (n, t) = self._factor(args[0]), self._factor(args[-1])
        if op in ("prod", "cumprod"):
            if (m.value or 0) > 0:
                m, s = ONE, s + call("log", m)
            total = s if s is ZERO else along("sum" if op == "prod" else "cumsum", s, expr.axes)
            return ExpScaled(m if m is ONE else expr.on(m), total)
        if op in ("mul", "div"):
            return ExpScaled(m * n, s + t) if op == "mul" else ExpScaled(m / n, s - t)
        power = number(_ROOTS[op]) if op in _ROOTS else args[1]
        if op == "pow" and power.value is None and (m.value or 0) > 0:
            return ExpScaled(ONE, power * (s + call("log", m)))
        if m is ONE:
            return ExpScaled(ONE, power * s)
        return ExpScaled(call(op, m, *args[1:]), power * s)

    def _sum(self, expr: Expr) -> ExpScaled:
        # 1 - sigmoid(x) has lost its digits before any logarithm is taken.
        self._done[expr] = ExpScaled(expr)  # The settled form may hold this sum again.
        exact = settled(expr) if any(part.op in _SOURCES for part in walk(expr)) else expr
        new = {part.op for part in new_parts(expr, exact)}
        if len(polynomial(exact)) == 1 < len(polynomial(expr)) and new.isdisjoint(_UNHELPFUL):
            return self.scaled(exact)
        sides = [self.scaled(arg) for arg in expr.args]
        if all(side.exponent is ZERO for side in sides):
            return ExpScaled(expr.on(*(side.mantissa for side in sides)))
        terms = [(self.scaled(product(m)), c) for m, c in polynomial(expr).terms.items()]
        return self._added([ExpScaled(c * term.mantissa, term.exponent) for term, c in terms])

    def _added(self, terms: list[ExpScaled]) -> ExpScaled:
        if len(terms) < 2:
            return terms[0] if terms else ExpScaled(ZERO)
        numbers = [term.mantissa.value or Fraction(0) for term in terms]
        if self.named and all(numbers) and (len(terms) == 2 or min(numbers) > 0):
            logs = [t.exponent + call("log", abs(c)) for t, c in zip(terms, numbers, strict=True)]
            logs = [polynomial(part).expression() for part in logs]
            logs.sort(key=lambda part: (part.value is not None, part.order))
            total = reduce(lambda a, b: node("logaddexp", a, b), logs)
            if (numbers[0] > 0) == (numbers[1] > 0):
                return ExpScaled(ONE if numbers[0] > 0 else -ONE, total)
            up, down = (
                t.exponent + call("log", abs(c))
                for c, t in sorted(zip(numbers, terms, strict=True), key=lambda p: -p[0])
            )
            return ExpScaled(call("tanh", polynomial(_HALF * (up - down)).expression()), total)
        exponents = dict.fromkeys(_folded(term.exponent) for term in terms)
        shift = node("stop_gradient", reduce(lambda a, b: call("max", a, b), exponents))
        shifted = (t.mantissa * call("exp", _folded(t.exponent) - shift) for t in terms)
        return ExpScaled(sum(shifted, ZERO), shift)

    def _reduction(self, expr: Expr, part: ExpScaled) -> ExpScaled:
        axes = expr.axes
        if (self.named or expr.op == "cumsum") and (part.mantissa.value or 0) > 0:
            op = "logsumexp" if expr.op == "sum" else "cumlogsumexp"
            return ExpScaled(part.mantissa, along(op, _folded(part.exponent), axes))
        operand, shift = self._shifted(part, axes)
        return ExpScaled(expr.on(operand), shift)

    def _shifted(self, part: ExpScaled, axes: Axes) -> ExpScaled:
        """The same array, with an exponent that is constant along the axes."""
        mantissa, exponent = part.mantissa, _folded(part.exponent)
        if is_constant_along(exponent, axes):
            return part
        if mantissa.value is not None:
            shift = node("stop_gradient", along("amax", exponent, axes))
            return ExpScaled(mantissa * call("exp", exponent - shift), shift)
        # A term whose weight is zero must not set the shift, however large its exponent.
        self._weighted = True
        counted = where(node("ne", mantissa, ZERO), exponent, float("-inf"))
        shift = node("stop_gradient", along("amax", counted, axes))
        return ExpScaled(mantissa * call("exp", call("min", exponent - shift, self.limit)), shift)

    def _dot(self, expr: Expr, parts: list[ExpScaled]) -> ExpScaled:
        sides = [Side(expr, 0), Side(expr, 1)]
        shifted = [
            self._shifted(part, side.summed) for part, side in zip(parts, sides, strict=True)
        ]
        shifts = (
            side.aligned(p.exponent, reduced=True) for p, side in zip(shifted, sides, strict=True)
        )
        return ExpScaled(expr.on(*(part.mantissa for part in shifted)), sum(shifts, ZERO))


def _moved(expr: Expr, operand: Expr) -> Expr:
    return operand if operand.op == "number" else expr.on(operand, *expr.args[1:])


def _is_sign(expr: Expr) -> bool:
    """Whether it is a product of signs, and so is -1, 0 or 1."""
    if expr.op in ("mul", "div", "prod", "cumprod", "reshape", "cast"):
        return all(map(_is_sign, expr.args))
    return expr is ONE or expr.op in ("sign", "det_sign")


def _folded(exponent: Expr) -> Expr:
    """An exponent in which ``x - logsumexp(x)`` and its kin are one stable function each."""
    total = polynomial(exponent)
    for factors, c in list(total.terms.items()):
        if len(factors) != 1 or factors[0][1] != 1:
            continue
        whole = factors[0][0]
        rest = total - Polynomial.of(whole) * c
        options = []
        if whole.op == "logaddexp":
            for a, b in (whole.args, whole.args[::-1]):
                gap = polynomial(b - a).expression()
                stable = Polynomial.of(call("softplus", gap))
                if c < 0:
                    stable = Polynomial.of(call("log_sigmoid", polynomial(-gap).expression())) * -1
                options.append(rest + (polynomial(a) + stable) * c)
        elif whole.op == "logsumexp":
            normalised = along("log_softmax", _unshifted(whole.args[0], whole.axes), whole.axes)
            options.append(rest + (polynomial(whole.args[0]) - Polynomial.of(normalised)) * c)
        best = min(options, key=len, default=total)
        total = best if len(best) <= len(total) else total
    return total.expression()


def _unshifted(logits: Expr, axes: Axes) -> Expr:
    """Without the terms that softmax ignores, as they are the same all along its axes."""
    terms = polynomial(logits).terms
    kept = {m: c for m, c in terms.items() if not is_constant_along(product(m), axes)}
    return Polynomial(kept).expression()


def _value(part: ExpScaled) -> Expr:
    """The two parts as one expression, with ``sigmoid`` and ``softmax`` where they fit."""
    result, rest = part.mantissa, Polynomial({})
    for factors, c in polynomial(_folded(part.exponent)).terms.items():
        inner = factors[0][0] if len(factors) == 1 and factors[0][1] == 1 else ZERO
        if inner.op == "log_sigmoid" and c > 0:
            result *= call("logistic", inner.args[0]) ** c
        elif inner.op == "log_softmax" and c > 0:
            result *= along("softmax", inner.args[0], inner.axes) ** c
        else:
            rest += Polynomial({factors: c})
    return result * call("exp", rest.expression())
