"""Conditions that the search puts around a rewrite that is not right everywhere."""

from collections.abc import Iterator
from functools import reduce
from math import inf, nan

from numlens._ir.functions import FUNCTIONS
from numlens._stabilize.algebra.expression import (
    Expr,
    elementwise_parts,
    frontier,
    is_float,
    is_not_negative,
    node,
    number,
    substitute,
    walk,
    where,
)

# Their derivatives are quotients, which JAX computes for any operand.
_FINITE_SLOPE_OUTSIDE = frozenset({"log", "log2", "log1p", "atanh"})


def only_where(condition: Expr, new: Expr, old: Expr, guarded: bool) -> Expr:
    """``new`` where the condition holds, and ``old`` elsewhere.

    With ``guarded``, neither sees the other's inputs, so neither can spoil the gradient.
    """
    if guarded:
        new = substitute(new, {x: where(condition, x, 1) for x in frontier(new) if is_float(x)})
        old = substitute(old, {x: where(condition, 1, x) for x in frontier(old) if is_float(x)})
    return where(condition, new, old)


def keeping_domain(new: Expr, old: Expr, differentiated: bool) -> Iterator[Expr]:
    """Forms of ``new`` that are NaN where an operand in ``old`` is outside its function's domain.

    The first test one operand each, which is often enough, and the last tests them all.
    """
    kept = set(walk(new))
    parts = elementwise_parts(old)
    # For each test, whether the slope must be NaN there too.
    tests = {
        test: differentiated and part.op not in _FINITE_SLOPE_OUTSIDE
        for part in parts
        if part not in kept
        for test in _outside(part)
    }
    if len(tests) > 1:
        tests[reduce(lambda a, b: node("or", a, b), tests)] = any(tests.values())
    for outside, in_slope in tests.items():
        # A selected NaN has the slope 0, but a factor of NaN also reaches the gradient.
        yield where(outside, nan, 1) * new if in_slope else where(outside, nan, new)


def _outside(expr: Expr) -> Iterator[Expr]:
    """The comparisons that hold where the outermost operator of ``expr`` gives NaN."""
    if expr.op in FUNCTIONS:
        low, high = FUNCTIONS[expr.op].domain
    elif expr.op == "pow" and expr.args[1].value is not None and expr.args[1].value % 1:
        low, high = 0, inf
    else:
        return
    operand = expr.args[0]
    if low > -inf and not (low <= 0 and is_not_negative(operand)):
        yield node("lt", operand, number(low))
    if high < inf:
        yield node("gt", operand, number(high))
