"""Singular points that a mask should hide, or at which a convention gives the answer.

The gradient of a branch that ``where`` discards is multiplied by zero, and zero times NaN is NaN.
A second ``where``, on the branch's operand, drops that NaN.
"""

from collections.abc import Iterator
from functools import partial
from math import inf

import numpy as np

from numlens._explain.faults import RANGE_FAULTS, FaultKind
from numlens._ir.functions import FUNCTIONS
from numlens._stabilize.algebra.expression import (
    LINEAR,
    ONE,
    ZERO,
    Expr,
    Reshaping,
    absolute,
    along,
    elementwise_parts,
    is_float,
    leaves,
    negated,
    node,
    number,
    reshape,
    substitute,
    walk,
    where,
)
from numlens._stabilize.algebra.polynomial import Monomial, polynomial, product
from numlens._stabilize.rules.rule import Rewrite, RuleContext

# For each operator that can fail: an operand at which it, and its derivative, are finite.
_SAFE = {name: row.safe_operand for name, row in FUNCTIONS.items() if row.safe_operand is not None}
_SAFE |= {"pow": 1, "div": 1, "atan2": 1}
_IDLE = "a term is 0 where its weight is 0, whatever its other factor is"
_DOUBLE = "the discarded branch gets a safe operand, so that its gradient is finite"


def shielded(expr: Expr, used: Expr, at_leaves: bool = False) -> Expr:
    """``expr``, with safe operands wherever ``used`` does not hold.

    They go in at the innermost operators that can fail or, with ``at_leaves``, at every input.
    """
    done: dict[tuple[Expr, Expr], Expr] = {}

    def visit(part: Expr, used: Expr) -> Expr:
        if (part, used) not in done:
            done[part, used] = shield(part, used) if is_float(part) else part
        return done[part, used]

    def shield(part: Expr, used: Expr) -> Expr:
        if part.op in ("number", "stop_gradient"):
            return part
        fits = np.broadcast_shapes(used.shape, part.shape) == part.shape
        if part.op == "reshape" and fits:
            before, after = part.parameter(Reshaping)
            return part.on(visit(part.args[0], reshape(used, after, before)))
        reaches = part.elementwise or fits and part.op == "sum"
        if part.op == "leaf" or not reaches:
            return where(used, part, 1) if at_leaves else part
        args = [visit(arg, used) for arg in part.args]
        place = 1 if part.op == "div" else 0
        if _can_fail(part) and args[place] is part.args[place] and args[place].op != "number":
            args[place] = where(used, args[place], _SAFE[part.op])
        return part.on(*args)

    return visit(expr, used)


def _can_fail(expr: Expr) -> bool:
    power = expr.args[1].value if expr.op == "pow" else None
    return expr.op in _SAFE and not (power is not None and power > 0 and power.denominator == 1)


def double_where(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Each branch of a ``where``, ``max`` or ``min`` gets safe operands where it is discarded."""
    if not context.differentiated:
        return
    if expr.op == "where":
        choices = [expr.args]
    elif expr.op in ("max", "min"):
        test = "lt" if expr.op == "max" else "gt"
        choices = [(node(test, a, b), b, a) for a, b in (expr.args, expr.args[::-1])]
    else:
        return
    for condition, yes, no in choices:
        for at_leaves in (False, True):
            new_yes = shielded(yes, condition, at_leaves)
            new_no = shielded(no, negated(condition), at_leaves)
            for a, b in dict.fromkeys([(new_yes, no), (yes, new_no), (new_yes, new_no)]):
                if (a, b) != (yes, no):
                    yield Rewrite(where(condition, a, b), "double-where", _DOUBLE)


def zero_factor(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``w * f(x)`` is 0 where ``w`` is, as for ``x * log(x)`` or a mask that multiplies."""
    if expr.op not in ("mul", "div", "add") or len(polynomial(expr)) != 1:
        return
    if context.kind in RANGE_FAULTS:
        return
    for mask, other in (expr.args, expr.args[::-1]) if expr.op == "mul" else ():
        # A mask needs no more than that its other factor is finite.
        if _is_mask(mask) and (context.failing(mask) == 0).any():
            finite = shielded(other, negated(node("eq", mask, ZERO)))
            stable = expr.on(*(finite if arg is other else arg for arg in expr.args))
            yield Rewrite(stable, "zero-factor", _IDLE, convention="value")
    factors, c = polynomial(expr).single()
    for weight, power in factors:
        others: Monomial = tuple(item for item in factors if item[0] is not weight)
        rest = product(others)
        can_fail = any(map(_can_fail, walk(rest))) or np.isnan(context.failing(rest)).any()
        if power < 0 or not can_fail:
            continue
        if not (context.failing(weight) == 0).any():
            continue
        if rest.op == "log":
            stable = c * node("xlogy", weight**power, rest.args[0])
            yield Rewrite(stable, "xlogy", "x * log(y) is 0 where x is 0", claims_limit=True)
        slope_of_norm = context.kind == FaultKind.SINGULAR_DERIVATIVE and not context.differentiated
        is_missing = any(np.isnan(context.failing(x)).any() for x in leaves(rest))
        is_label = rest.op == "log" and context.differentiated and context.is_fixed(weight)
        customary = (
            _is_mask(weight)
            or is_label
            or is_missing
            or slope_of_norm
            and any(f.op == "sqrt" for f, _ in others)
        )
        zero = node("eq", weight, ZERO)
        idles = [zero, node("and", zero, negated(node("is_finite", rest)))]
        if is_label and not _is_mask(weight) and not is_missing:
            # The logarithm of a negative number is a fault of its own, and stays a NaN.
            idles = [node("and", zero, node("eq", rest.args[0], ZERO))]
        for idle in idles:
            for at_leaves in (False, True):
                term = c * weight**power * shielded(rest, negated(idle), at_leaves)
                yield Rewrite(
                    where(idle, 0, term),
                    "zero-factor",
                    _IDLE,
                    convention="value" if customary else None,
                    claims_limit=True,
                )


def _is_mask(expr: Expr) -> bool:
    """Whether it is made from booleans or integers, or is set to 0 by a ``where``."""
    if expr.op in LINEAR:
        return not is_float(expr.args[0]) or _is_mask(expr.args[0])
    if expr.op == "sub" and expr.args[0] is ONE:
        return _is_mask(expr.args[1])
    return expr.op == "where" and ZERO in expr.args[1:]


def zero_slope(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """The derivative is 0 at a point where it has no finite value, as at the tip of a norm."""
    op, args = expr.op, expr.args
    if not context.differentiated or not _can_fail(expr):
        return
    row = FUNCTIONS.get(op)
    vertical = row.vertical if row else ()
    if vertical == (0,) or op == "pow" and (args[1].value is None or args[1].value > 0):
        at, value = node("eq", args[0], ZERO), ZERO
        if op == "pow" and args[1].value is None:
            at = node("and", at, node("gt", args[1], ZERO))
    elif vertical:  # At 1, or at 1 and -1.
        at, value = node("eq", absolute(args[0]), ONE), expr.on(node("stop_gradient", args[0]))
    else:
        return
    guarded = where(at, value, expr.on(where(at, _SAFE[op], args[0]), *args[1:]))
    name = row.numpy if row else "the power"
    reason = f"the slope of {name} is taken to be 0 at the point where it is infinite"
    yield Rewrite(guarded, "zero-slope", reason, convention="slope")


def quarantine(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Where the mask is out of reach: a value that is not finite passes no gradient back."""
    if context.kind != FaultKind.MASKED_BRANCH or not context.differentiated or not _can_fail(expr):
        return
    sound = node("is_finite", expr)
    if expr.op in ("sqrt", "cbrt", "pow"):
        sound = node("and", sound, node("ne", expr.args[0], ZERO))
    safe = expr.on(
        *(arg if arg.op == "number" else where(sound, arg, _SAFE[expr.op]) for arg in expr.args)
    )
    stable = where(sound, safe, node("stop_gradient", expr))
    yield Rewrite(stable, "double-where", _DOUBLE, convention="slope", needs_mask=True)


def empty_softmax(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """A softmax gives zero weights to a row in which everything is masked."""
    if context.kind not in (FaultKind.DOMAIN, FaultKind.DIVISION_BY_ZERO, FaultKind.MASKED_BRANCH):
        return
    if expr.op not in ("div", "exp"):
        return
    propose = partial(
        Rewrite,
        rule="empty-softmax",
        reason="a row in which everything is masked gets zero weights",
        convention="value",
    )
    weights, total = expr.args[0], expr.args[-1]
    while total.op in ("cast", "reshape"):
        total = total.args[0]
    if expr.op == "div" and (total.op != "sum" or all(part.op != "exp" for part in walk(total))):
        return
    if expr.op == "div" and weights.op == "exp" and weights is total.args[0]:
        logits = weights.args[0].args[0] if _is_shifted(weights.args[0]) else weights.args[0]
        empty = node("eq", along("amax", logits, total.axes), number(-inf))
        stable = where(empty, 0, along("softmax", where(empty, 0, logits), total.axes))
        yield propose(stable, names={empty: "empty"})
        return
    # Spelt in any other way: do not shift by -inf, and do not divide by the sum of no weights.
    shifts = [e.args[0].args[1] for e in walk(expr) if e.op == "exp" and _is_shifted(e.args[0])]
    safe = substitute(expr, {m: where(node("eq", m, number(-inf)), 0, m) for m in shifts})
    if expr.op == "div":
        safe = safe.args[0] / where(node("eq", safe.args[1], ZERO), 1, safe.args[1])
    yield propose(safe)


def empty_mean(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """A weighted mean is 0 if all of its weights are."""
    if expr.op != "div":
        return
    total, count = expr.args
    sums = [part for part in walk(total) if part.op in ("sum", "dot")]
    if sums and _counts_terms(count, total) and (context.failing(count) == 0).any():
        stable = total / where(node("eq", count, ZERO), 1, count)
        yield Rewrite(stable, "empty-mean", "the mean of no elements is 0", convention="value")


def _counts_terms(count: Expr, total: Expr) -> bool:
    """Whether it sums the weights in ``total``, or is an integer beside a masked ``total``."""
    while count.op in ("cast", "reshape"):
        count = count.args[0]
    if not is_float(count):
        return any(map(_is_mask, walk(total)))
    is_inside = count.op == "sum" and set(leaves(count)) <= set(leaves(total))
    return is_inside and _is_mask_or_given(count.args[0])


def _is_mask_or_given(expr: Expr) -> bool:
    inner = expr.args[0] if expr.op in LINEAR else None
    return expr.op == "leaf" or _is_mask(expr) or inner is not None and _is_mask_or_given(inner)


def vanishing_pole(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``1 / (1 + a / x)`` is 0 where ``x`` is, but the infinity on the way spoils its slopes."""
    if not context.differentiated or expr is not context.whole or not expr.elementwise:
        return
    values = context.failing(expr)
    parts = elementwise_parts(expr)[:-1]
    for divisor in (part.args[1] for part in parts if part.op == "div"):
        if not np.isfinite(values).all() or not (context.failing(divisor) == 0).any():
            continue
        at = node("eq", divisor, ZERO)
        elsewhere = substitute(expr, {divisor: where(at, 1, divisor)})
        reason = "the formula is taken to be flat where a divisor in it is 0"
        for value in (number(float(values.flat[0])), node("stop_gradient", expr)):
            yield Rewrite(where(at, value, elsewhere), "vanishing-pole", reason, convention="slope")


def _is_shifted(logits: Expr) -> bool:
    """Whether something smaller, such as the maximum of each row, is subtracted last."""
    if logits.op != "sub" or logits.args[1].op == "number":
        return False
    return logits.args[1].shape != logits.shape
