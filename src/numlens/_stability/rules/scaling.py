"""Squares that overflow or underflow, though the result that they lead to is in range."""

from collections.abc import Iterator
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from numlens._stability.algebra.contraction import Side
from numlens._stability.algebra.expression import (
    LINEAR,
    ZERO,
    Axes,
    Expr,
    absolute,
    along,
    call,
    is_constant_along,
    is_float,
    node,
    walk,
    where,
)
from numlens._stability.faults import RANGE_FAULTS
from numlens._stability.rules.rule import Rewrite, Setting

_POWERS = {"sqrt": Fraction(1, 2), "rsqrt": Fraction(-1, 2), "cbrt": Fraction(1, 3)}
_FLOAT32 = np.dtype(np.float32)


class _Scaled(NamedTuple):
    """``mantissa``, times each scale to its power."""

    mantissa: Expr
    powers: dict[Expr, Fraction]

    def over(self, target: dict[Expr, Fraction]) -> Expr:
        """The mantissa for other powers. Scales go in one at a time, as their squares overflow."""
        result = self.mantissa
        for scale in {**self.powers, **target}:
            power = self.powers.get(scale, 0) - target.get(scale, Fraction(0))
            for part in [Fraction(1)] * int(abs(power)) + [abs(power) % 1]:
                result = result * scale**part if power > 0 else result / scale**part
        return result


def rescale(expr: Expr, setting: Setting) -> Iterator[Rewrite]:
    if setting.kind not in RANGE_FAULTS:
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
            yield Rewrite(
                stable, "scale", "values are divided by the largest before they are squared"
            )


def _compatible(sizes: dict[Expr, Expr]) -> bool:
    return len(sizes) > 1 and len({size.shape for size in sizes.values()}) == 1


def _scale(size: Expr, floor: bool) -> Expr:
    """With ``floor``, it only scales down: a small constant beside the squares would overflow."""
    scale = call("max", size, 1) if floor else where(node("gt", size, ZERO), size, 1)
    return node("stop_gradient", scale).called("scale")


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
            yield from _squared(arg, expr.param if op == "sum" else axes)


def _rescaled(expr: Expr, scales: dict[Expr, Expr], done: dict[Expr, _Scaled]) -> _Scaled:
    if expr in scales:
        return _Scaled(expr / scales[expr], {scales[expr]: Fraction(1)})
    if expr not in done:
        parts = [_rescaled(arg, scales, done) for arg in expr.args]
        scaled = any(part.powers for part in parts)
        found = _combined(expr, parts) if scaled else None
        done[expr] = found or _Scaled(expr.on(*(p.over({}) for p in parts)) if parts else expr, {})
    return done[expr]


def _combined(expr: Expr, parts: list[_Scaled]) -> _Scaled | None:
    op, first, last = expr.op, parts[0], parts[-1]
    same = expr.on(*(part.mantissa for part in parts))
    if (
        op in ("neg", "abs", "cast")
        or op == "sum"
        and all(is_constant_along(s, expr.param) for s in first.powers)
    ):
        return _Scaled(same, first.powers)
    if op in ("mul", "div"):
        return _Scaled(same, _times(first.powers, last.powers, 1 if op == "mul" else -1))
    if power := _POWERS.get(op) or (op == "pow" and expr.args[1].value):
        return _Scaled(same, {scale: _simple(p * power) for scale, p in first.powers.items()})
    if op in ("add", "sub", "max", "min"):
        target = {
            s: max(first.powers.get(s, Fraction(0)), last.powers.get(s, Fraction(0)))
            for s in {**first.powers, **last.powers}
        }
        return _Scaled(expr.on(first.over(target), last.over(target)), target)
    if op == "log":
        return _Scaled(sum((p * call("log", s) for s, p in first.powers.items()), same), {})
    if op in LINEAR:
        return _Scaled(same, {expr.on(s, *expr.args[1:]): p for s, p in first.powers.items()})
    if op == "dot":
        sides = [(Side(expr, n), part.powers) for n, part in enumerate(parts)]
        if all(is_constant_along(s, side.summed) for side, powers in sides for s in powers):
            a, b = (
                {side.aligned(s, reduced=True): p for s, p in powers.items()}
                for side, powers in sides
            )
            return _Scaled(same, _times(a, b, 1))
    return None


def _simple(power: Fraction) -> Fraction:
    """A whole power for 3 times 0.33333334: no more is lost than in rounding the exponent."""
    return Fraction(round(power)) if abs(power - round(power)) < 1e-6 else power


def _times(a: dict[Expr, Fraction], b: dict[Expr, Fraction], sign: int) -> dict[Expr, Fraction]:
    powers = {s: a.get(s, Fraction(0)) + sign * b.get(s, 0) for s in {**a, **b}}
    return {scale: power for scale, power in powers.items() if power}


def accumulate_wider(expr: Expr, setting: Setting) -> Iterator[Rewrite]:
    """In half precision, compute in float32 and round once: what mixed precision does."""
    if setting.precision.eps < 1e-4 or expr is not setting.whole:
        return
    wide: dict[Expr, Expr] = {}
    for part in walk(expr):
        args = [wide[arg] for arg in part.args]
        if part.op == "cast" and is_float(part.args[0]):
            wide[part] = args[0]
        elif part.op == "cast" or part.op == "leaf" and is_float(part):
            wide[part] = node("cast", *args or [part], param=_FLOAT32)
        else:
            wide[part] = part.on(*args) if args else part
    reason = f"this part is computed in float32, and rounded to {setting.precision.name} once"
    yield Rewrite(wide[expr], "float32", reason)
