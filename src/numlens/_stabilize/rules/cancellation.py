"""Digits lost in subtracting nearly equal numbers, or in adding a small number to 1."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from numlens._stabilize.algebra.contraction import Side
from numlens._stabilize.algebra.difference import less_one, pairings, settled
from numlens._stabilize.algebra.expression import (
    Axes,
    Expr,
    absolute,
    along,
    call,
    frontier,
    is_float,
    node,
    number,
    reshape,
    stripped,
    substitute,
    walk,
)
from numlens._stabilize.algebra.polynomial import polynomial, product, quotient
from numlens._stabilize.rules.rule import Rewrite, RuleContext, new_parts

_HALF = Fraction(1, 2)
# What a rewritten difference is called, by the first of these operators that is new in it.
_MEANS = {
    "expm1": ("expm1", "expm1 gives exp(x) - 1 without the subtraction"),
    "log1p": ("log1p", "the difference of logarithms is log1p of a small quotient"),
    **dict.fromkeys(
        ("sin", "cos", "sinh", "cosh", "atan2", "atanh"),
        ("sum-to-product", "a trigonometric identity removes the subtraction"),
    ),
    **dict.fromkeys(
        ("erfc", "logistic", "acos", "asin"),
        ("complement", "the small remainder is computed directly"),
    ),
}
_CONJUGATE = "conjugate", "multiplying by the conjugate lets the large terms cancel exactly"
_TOGETHER = "common-denominator", "over one denominator, the large terms cancel exactly"
_EXPANDED = "exact-difference", "the terms are rearranged so that the subtraction is exact"


def near_one(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Functions that magnify the rounding of an operand near 1."""
    if expr.op not in ("log", "log2", "pow", "acos", "acosh"):
        return
    d = less_one(expr.args[0])
    if d is None:
        return
    near = node("lt", absolute(d), number(_HALF))
    if expr.op in ("acos", "acosh"):
        half = call("sqrt", polynomial(d / (-2 if expr.op == "acos" else 2)).expression())
        stable = 2 * call("asin" if expr.op == "acos" else "asinh", half)
        yield Rewrite(stable, "half-angle", "the half angle needs no number near 1", near)
        return
    stable = call("log1p", d)
    if expr.op == "log2":
        stable /= call("log", 2)
    elif expr.op == "pow":
        stable = call("exp", expr.args[1] * stable)
    yield Rewrite(stable, "log1p", "log1p keeps the digits that adding 1 rounds away", near)


def subtract_exactly(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Write a difference so that its large terms cancel in the algebra, before any rounding."""
    if expr.op not in ("add", "sub"):
        return
    flat, whole = polynomial(expr), quotient(expr)
    options = [settled(expr), *(paired + rest.expression() for paired, rest in pairings(flat))]
    if whole.above.cancelled or whole.below:
        options.append(whole.over(whole.above.expression()))
        options += [
            whole.over(paired + rest.expression()) for paired, rest in pairings(whole.above)
        ]
    cancels = node("lt", absolute(expr), _HALF * absolute(expr.args[0]))
    for option in dict.fromkeys(options):
        new = [part for part in new_parts(expr, option) if part.op == "log1p"]
        if new and new[0].shape == expr.shape:
            # A power of a negative number has a value, but no logarithm.
            positive = node("gt", new[0].args[0], number(-_HALF))
            yield Rewrite(option, *_means(expr, option), when=positive)
        yield Rewrite(option, *_means(expr, option), when=cancels)


def _means(before: Expr, after: Expr) -> tuple[str, str]:
    """The rule's name and the reason to report for a rewritten difference."""
    new = {part.op for part in new_parts(before, after)}
    if found := next((means for op, means in _MEANS.items() if op in new), None):
        return found
    if "div" not in new:
        return _EXPANDED
    rooted = any(part.op in ("sqrt", "cbrt", "rsqrt") for part in walk(before))
    return _CONJUGATE if rooted else _TOGETHER


def cancel_factors(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """A factor that stands both above and below the line, or a root that is squared."""
    if expr.op in ("mul", "div", "pow"):
        whole = quotient(expr)
        for option in (polynomial(expr).expression(), whole.over(whole.above.expression())):
            if len(walk(option)) < len(walk(expr)):
                yield Rewrite(option, "cancel", "factors that undo each other are removed")


def centre(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Variances, covariances and distances do not change when their data is shifted."""
    if expr.op not in ("add", "sub") or any(part.op == "exp" for part in walk(expr)):
        return
    data: dict[Expr, Axes] = {}
    for part in walk(expr):
        if part.op in ("sum", "dot"):
            for n, operand in enumerate(part.args):
                axes = part.axes if part.op == "sum" else Side(part, n).summed
                data |= {x: axes for x in frontier(operand) if x.op == "leaf" and is_float(x)}
    means = {x: along("mean", x, axes) for x, axes in data.items() if axes.axes and x.shape}
    if not means:
        return
    options = [{x: x - mean} for x, mean in means.items()]
    options.append({x: x - mean for x, mean in means.items()})
    for option in options:
        centred = substitute(expr, option)
        if context.agree(expr, centred):
            yield Rewrite(
                centred, "centre", "the data is centred first, which changes nothing else"
            )


def subtract_first(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """``|a|^2 + |b|^2 - 2 a.b`` is ``|a - b|^2``."""
    if expr.op not in ("add", "sub"):
        return
    terms = polynomial(expr).terms
    for factors, c in terms.items():
        squared = _squared_difference(product(factors), expr) if len(terms) > 2 else None
        if squared is not None and context.agree(expr, stable := -c / 2 * squared):
            yield Rewrite(stable, "subtract-first", "the difference is taken before it is squared")


def _squared_difference(cross: Expr, whole: Expr) -> Expr | None:
    """``|a - b|^2``, if ``cross`` is the product of ``a`` and ``b``."""
    if cross.op in ("reshape", "cast", "sum"):
        inner = _squared_difference(cross.args[0], whole)
        return inner and cross.on(inner)
    if cross.op == "mul":
        return (cross.args[0] - cross.args[1]) ** 2
    if cross.op != "dot":
        return None
    # In `2 * a @ b` the number is inside the product.
    operands = [polynomial(arg).single() for arg in cross.args]
    a, b = (Side(cross, n).aligned(product(operands[n][0]), reduced=False) for n in (0, 1))
    count = len(cross.operation.params["dimension_numbers"][0][0])
    shape = stripped(np.broadcast_shapes(a.shape, b.shape))
    if not 0 < count <= len(shape):
        return None
    total = along("sum", (a - b) ** 2, Axes(tuple(range(-count, 0)), shape))
    return operands[0][1] * operands[1][1] * reshape(total, total.shape, cross.shape)
