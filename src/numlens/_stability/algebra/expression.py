"""Expressions over arrays, in which equal structure is one object.

They broadcast as NumPy does, so no shape keeps its leading ones and axes count from the end. A
reduction keeps its axes. Most operators have the names of JAX's primitives; besides those there
are ``leaf``, ``number``, ``where``, ``cast``, ``reshape``, ``move`` (any operation that only
rearranges its first operand), ``dot``, and JAX's stable functions such as ``softplus``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from itertools import count
from math import isfinite
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from numlens._ir import Atom
from numlens._stability.run.arithmetic import EXACT, MP

Shape = tuple[int, ...]

REDUCING = frozenset({"sum", "prod", "mean", "amax", "logsumexp"})
ALONG_AXES = REDUCING | {"softmax", "log_softmax", "cumsum", "cumprod", "cumlogsumexp"}
LINEAR = frozenset({"cast", "reshape", "move"})
_SHAPED = ALONG_AXES | {"reshape", "move", "dot", "det", "det_sign", "log_det"}
_POSITIVE = frozenset({"exp", "exp2", "cosh", "logistic", "softplus", "softmax", "erfc"})
_NOT_NEGATIVE = _POSITIVE | {"abs", "sqrt", "rsqrt", "acos", "acosh", "hypot", "relu"}
_KEEP_SIGN = LINEAR | {"add", "mul", "div", "sum", "prod", "mean", "amax", "cumsum", "cumprod"}
_KEEP_SIGN |= {"min", "stop_gradient", "log1p", "expm1", "tanh", "cbrt"}


class Leaf(NamedTuple):
    """A value of the graph, and whether the way it was made keeps it from being negative."""

    atom: Atom
    not_negative: bool = False


class Axes(NamedTuple):
    """The axes along which an operator works, and the shape to which its operand broadcasts."""

    axes: tuple[int, ...]
    shape: Shape


class Expr:
    """An operator, applied. Make one with ``node``, or with Python's arithmetic."""

    __slots__ = ("op", "args", "param", "shape", "serial", "name", "__weakref__")

    def __init__(self, op: str, args: tuple[Expr, ...], param: Any, shape: Shape) -> None:
        self.op, self.args, self.param, self.shape = op, args, param, shape
        self.serial = next(_SERIALS)
        self.name: str | None = None

    def called(self, name: str | None) -> Expr:
        """This expression, with a name for the variable that will hold it."""
        self.name = self.name or (name if self.args else None)
        return self

    @property
    def value(self) -> Fraction | None:
        """The number that it is, if it is a finite constant."""
        return self.param if self.op == "number" and isinstance(self.param, Fraction) else None

    @property
    def elementwise(self) -> bool:
        return self.op not in _SHAPED

    def on(self, *args: Expr) -> Expr:
        """The same operator on other operands."""
        if self.op == "reshape":
            return reshape(args[0], *self.param)
        shape = None if self.elementwise else self.shape
        return node(self.op, *args, param=self.param, shape=shape).called(self.name)

    def __add__(self, other: Operand) -> Expr:
        other = number(other)
        if self.value == 0 or other.value == 0:
            return other if self.value == 0 else self
        return self - -other if _has_minus(other) else call("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        other = number(other)
        if self.value == 0 or other.value == 0:
            return -other if self.value == 0 else self
        if self is other:
            return ZERO
        return self + -other if _has_minus(other) else call("sub", self, other)

    def __mul__(self, other: Operand) -> Expr:
        other = number(other)
        for a, b in ((self, other), (other, self)):
            if a.value in (0, 1, -1):
                return a if a.value == 0 else b if a.value == 1 else -b
        return call("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        other = number(other)
        return self * other if other.value in (1, -1) else call("div", self, other)

    def __pow__(self, other: Operand) -> Expr:
        other = number(other)
        if other.value in (0, 1):
            return self if other.value else ONE
        return call("sqrt", self) if other.value == Fraction(1, 2) else call("pow", self, other)

    def __neg__(self) -> Expr:
        return self.args[0] if self.op == "neg" else call("neg", self)

    def __radd__(self, other: Operand) -> Expr:
        return number(other) + self

    def __rsub__(self, other: Operand) -> Expr:
        return number(other) - self

    def __rmul__(self, other: Operand) -> Expr:
        return number(other) * self

    def __rtruediv__(self, other: Operand) -> Expr:
        return number(other) / self


Operand = Expr | Fraction | float | int

_SERIALS = count()
_KNOWN: WeakValueDictionary[Any, Expr] = WeakValueDictionary()


def _has_minus(expr: Expr) -> bool:
    return expr.op == "neg" or (expr.value or 0) < 0


def stripped(shape: Iterable[int]) -> Shape:
    sizes = tuple(shape)
    return sizes[next((n for n, size in enumerate(sizes) if size != 1), len(sizes)) :]


def node(op: str, *args: Expr, param: Any = None, shape: Shape | None = None) -> Expr:
    """Exactly this operator on these operands, with nothing simplified."""
    key = op, args, param
    found = _KNOWN.get(key)
    if found is None:
        shape = np.broadcast_shapes(*(arg.shape for arg in args)) if shape is None else shape
        found = _KNOWN[key] = Expr(op, args, param, stripped(shape))
    return found


def number(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    exact = isinstance(value, Fraction) or isfinite(value)
    return node("number", param=Fraction(value) if exact else value)


ZERO, ONE = number(0), number(1)


def leaf(atom: Atom, not_negative: bool = False) -> Expr:
    return node("leaf", param=Leaf(atom, not_negative), shape=atom.type.shape)


def call(op: str, *operands: Operand) -> Expr:
    """An elementwise operator. On numbers alone, it gives the number."""
    args = [number(operand) for operand in operands]
    values = [arg.value for arg in args if arg.value is not None]
    if len(values) == len(args):
        if op in _RATIONAL and (op != "div" or values[1]):
            return number(_RATIONAL[op](*values))
        if op == "pow" and values[1].denominator == 1 and values[0] and abs(values[1]) < 100:
            return number(values[0] ** int(values[1]))
        if op in EXACT.functions:
            with MP.workprec(256):
                found = EXACT.functions[op](*(MP.mpf(v.numerator) / v.denominator for v in values))
                if not found or abs(MP.mag(found)) < 2000:
                    return number(rational(found))
    return node(op, *args)


_RATIONAL: dict[str, Callable[..., Fraction]] = {
    "add": Fraction.__add__,
    "sub": Fraction.__sub__,
    "mul": Fraction.__mul__,
    "div": Fraction.__truediv__,
    "neg": Fraction.__neg__,
}


def rational(value: Any) -> Fraction:
    """One of mpmath's finite numbers, exactly."""
    mantissa, exponent = MP.frexp(value)
    bits = int(MP.prec)
    return int(MP.ldexp(mantissa, bits)) * Fraction(2) ** (int(exponent) - bits)


with MP.workprec(256):
    PI = rational(+MP.pi)


def where(condition: Expr, yes: Operand, no: Operand) -> Expr:
    yes, no = number(yes), number(no)
    if condition.op == "not":
        return where(condition.args[0], no, yes)
    return yes if yes is no else node("where", condition, yes, no)


def negated(condition: Expr) -> Expr:
    return condition.args[0] if condition.op == "not" else node("not", condition)


def absolute(expr: Expr) -> Expr:
    return (
        expr if is_not_negative(expr) else call("abs", expr.args[0] if expr.op == "neg" else expr)
    )


def along(op: str, operand: Expr, axes: Axes) -> Expr:
    """A reduction, a softmax or a running total."""
    sizes = enumerate(axes.shape, -len(axes.shape))
    kept = tuple(1 if op in REDUCING and axis in axes.axes else size for axis, size in sizes)
    return node(op, operand, param=axes, shape=kept)


def reshape(operand: Expr, before: Shape, after: Shape) -> Expr:
    before, after = stripped(before), stripped(after)
    if operand.op == "reshape" and operand.shape == before:
        return reshape(operand.args[0], operand.param[0], after)
    if before == after or not operand.shape:
        return operand
    return node("reshape", operand, param=(before, after), shape=after)


def is_constant_along(expr: Expr, axes: Axes) -> bool:
    return all(-axis > len(expr.shape) or expr.shape[axis] == 1 for axis in axes.axes)


def is_not_negative(expr: Expr) -> bool:
    """Whether the expression's form shows that it is never below zero."""
    op, args = expr.op, expr.args
    if op in ("number", "leaf"):
        return bool(expr.param >= 0 if op == "number" else expr.param.not_negative)
    if op == "pow":
        power = args[1].value
        return power is not None and power % 2 != 1 or is_not_negative(args[0])
    if op == "max":
        return any(map(is_not_negative, args))
    if op == "where":
        return all(map(is_not_negative, args[1:]))
    if op in _NOT_NEGATIVE or op == "mul" and args[0] is args[1]:
        return True
    return op in _KEEP_SIGN and all(map(is_not_negative, args[:1] if op in LINEAR else args))


def walk(*roots: Expr, stop: Callable[[Expr], bool] = lambda expr: False) -> list[Expr]:
    """Each expression once, operands first. Those that ``stop`` picks are not looked into."""
    order: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in order:
            for arg in () if stop(expr) else expr.args:
                visit(arg)
            order[expr] = None

    for root in roots:
        visit(root)
    return list(order)


def leaves(expr: Expr) -> list[Expr]:
    return [part for part in walk(expr) if part.op == "leaf"]


def frontier(expr: Expr) -> Iterator[Expr]:
    """The arrays of which ``expr`` is an elementwise function."""
    parts = walk(expr, stop=lambda part: not part.elementwise)
    return (part for part in parts if part.op == "leaf" or not part.elementwise)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    done: dict[Expr, Expr] = {}
    for expr in walk(root, stop=replacements.__contains__):
        if expr in replacements:
            done[expr] = replacements[expr]
        else:
            args = tuple(done[arg] for arg in expr.args)
            done[expr] = expr if args == expr.args else expr.on(*args)
    return done[root]


def is_float(expr: Expr) -> bool:
    if expr.op == "leaf":
        return bool(expr.param.atom.type.family == "float")
    if expr.op in ("reshape", "move"):
        return is_float(expr.args[0])
    return expr.op not in ("eq", "ne", "lt", "le", "gt", "ge", "is_finite", "and", "or", "not")
