"""Squares that overflow or underflow, though the result that they lead to is in range."""

from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from itertools import repeat
from typing import NamedTuple

import numpy as np

from numlens._explain.faults import RANGE_FAULTS
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.contraction import Side
from numlens._stabilize.algebra.expression import (
    LINEAR,
    ZERO,
    Axes,
    Expr,
    absolute,
    along,
    call,
    is_constant_along,
    is_float,
    is_float_cast,
    node,
    walk,
    where,
)
from numlens._stabilize.rules.rule import Rewrite, RuleContext

_POWERS = {"sqrt": Fraction(1, 2), "rsqrt": Fraction(-1, 2), "cbrt": Fraction(1, 3)}
_FLOAT32 = np.dtype(np.float32)


class _PowerScaled(NamedTuple):
    """``mantissa``, times each scale to its power."""

    mantissa: Expr
    powers: dict[Expr, Fraction]

    def over(self, target: dict[Expr, Fraction]) -> Expr:
        """The mantissa for other powers. Scales go in one at a time, as their squares overflow."""
        result = self.mantissa
        for scale in {**self.powers, **target}:
            power = self.powers.get(scale, 0) - target.get(scale, Fraction(0))
            whole, fraction = divmod(abs(power), 1)
            for part in (*repeat(Fraction(1), whole), fraction):
                result = result * scale**part if power > 0 else result / scale**part
        return result


def rescale(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """Divide what is squared by its largest magnitude, and multiply the result to match."""
    if context.kind not in RANGE_FAULTS:
        return
    if expr.op not in ("div", "mul", "pow", "log", "cast", *_POWERS):
        return
    sizes = dict(_squared(expr, None))
    if not sizes:
        return
    joint = reduce(lambda a, b: call("max", a, b), sizes.values())
    for chosen in (sizes, dict.fromkeys(sizes, joint)) if _compatible(sizes) else (sizes,):
        for floor in (False, True):
            scales = {base: _scale(size, floor) for base, size in chosen.items()}
            stable = _rescaled(expr, scales, {}).over({})
            reason = "values are divided by the largest before they are squared"
            yield Rewrite(stable, "scale", reason, names=dict.fromkeys(scales.values(), "scale"))


def _compatible(sizes: dict[Expr, Expr]) -> bool:
    return len(sizes) > 1 and len({size.shape for size in sizes.values()}) == 1


def _scale(size: Expr, floor: bool) -> Expr:
    """With ``floor``, it only scales down: a small constant beside the squares would overflow."""
    scale = call("max", size, 1) if floor else where(node("gt", size, ZERO), size, 1)
    return node("stop_gradient", scale)


def _squared(expr: Expr, axes: Axes | None) -> Iterator[tuple[Expr, Expr]]:
    """The outermost operands that are squared, each with its size along the summed axes."""
    op, args = expr.op, expr.args
    base = None
    if (
        op == "pow"
        and (args[1].value is None or args[1].value > 1)
        or op == "mul"
        and args[0] is args[1]
    ):
        base = args[0]
    elif op == "dot" and args[0] is args[1]:
        base, axes = args[0], Side(expr, 0).summed
    if base is not None and base.op != "number":
        yield base, along("amax", absolute(base), axes) if axes and axes.axes else absolute(base)
    elif op != "dot":
        for arg in args:
            yield from _squared(arg, expr.axes if op == "sum" else axes)


def _rescaled(expr: Expr, scales: dict[Expr, Expr], done: dict[Expr, _PowerScaled]) -> _PowerScaled:
    if expr in scales:
        return _PowerScaled(expr / scales[expr], {scales[expr]: Fraction(1)})
    if expr not in done:
        parts = [_rescaled(arg, scales, done) for arg in expr.args]
        scaled = any(part.powers for part in parts)
        found = _combined(expr, parts) if scaled else None
        done[expr] = found or _PowerScaled(
            expr.on(*(p.over({}) for p in parts)) if parts else expr, {}
        )
    return done[expr]


def _combined(expr: Expr, parts: list[_PowerScaled]) -> _PowerScaled | None:
    """``expr`` on scaled operands, if its operator lets the scales be taken out."""
    op, first, last = expr.op, parts[0], parts[-1]
    same = expr.on(*(part.mantissa for part in parts))
    if (
        op in ("neg", "abs", "cast")
        or op == "sum"
        and all(is_constant_along(s, expr.axes) for s in first.powers)
    ):
        return _PowerScaled(same, first.powers)
    if op in ("mul", "div"):
        return _PowerScaled(same, _times(first.powers, last.powers, 1 if op == "mul" else -1))
    if power := _POWERS.get(op) or (op == "pow" and expr.args[1].value):
        return _PowerScaled(same, {scale: _simple(p * power) for scale, p in first.powers.items()})
    if op in ("add", "sub", "max", "min"):
        target = {
            s: max(first.powers.get(s, Fraction(0)), last.powers.get(s, Fraction(0)))
            for s in {**first.powers, **last.powers}
        }
        return _PowerScaled(expr.on(first.over(target), last.over(target)), target)
    if op == "log":
        return _PowerScaled(sum((p * call("log", s) for s, p in first.powers.items()), same), {})
    if op in LINEAR:
        return _PowerScaled(same, {expr.on(s, *expr.args[1:]): p for s, p in first.powers.items()})
    if op == "dot":
        sides = [(Side(expr, n), part.powers) for n, part in enumerate(parts)]
        if all(is_constant_along(s, side.summed) for side, powers in sides for s in powers):
            a, b = (
                {side.aligned(s, reduced=True): p for s, p in powers.items()}
                for side, powers in sides
            )
            return _PowerScaled(same, _times(a, b, 1))
    return None


def _simple(power: Fraction) -> Fraction:
    """A whole power for 3 times 0.33333334: no more is lost than in rounding the exponent."""
    return Fraction(round(power)) if abs(power - round(power)) < thresholds.WHOLE_POWER else power


def _times(a: dict[Expr, Fraction], b: dict[Expr, Fraction], sign: int) -> dict[Expr, Fraction]:
    powers = {s: a.get(s, Fraction(0)) + sign * b.get(s, 0) for s in {**a, **b}}
    return {scale: power for scale, power in powers.items() if power}


def accumulate_wider(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """In half precision, compute in float32 and round once: what mixed precision does."""
    if context.precision.eps < thresholds.HALF_PRECISION_EPS or expr is not context.whole:
        return
    reason = f"this part is computed in float32, and rounded to {context.precision.name} once"
    yield Rewrite(widened(expr), "float32", reason)


def widened(expr: Expr) -> Expr:
    """The same formula in float32."""
    wide: dict[Expr, Expr] = {}
    for part in walk(expr):
        args = [wide[arg] for arg in part.args]
        if is_float_cast(part):
            wide[part] = args[0]
        elif part.op == "cast" or part.op == "leaf" and is_float(part):
            wide[part] = node("cast", *args or [part], param=_FLOAT32)
        else:
            wide[part] = part.on(*args) if args else part
    return wide[expr]
