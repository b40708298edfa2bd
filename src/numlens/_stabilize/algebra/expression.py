"""Expressions over arrays, in which equal structure is one immutable object.

They broadcast as NumPy does, so no shape keeps its leading ones and axes count from the end. A
reduction keeps its axes. Most operators have the names of JAX's primitives; besides those there
are ``leaf``, ``number``, ``where``, ``cast``, ``reshape``, ``move`` (any operation that only
rearranges its first operand), ``dot``, and JAX's stable functions such as ``softplus``.

All that a node holds follows from its structure, so no result depends on which other expressions
exist, or on the order in which they were made.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import wraps
from math import isfinite
from typing import Any, NamedTuple, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

import mpmath
import numpy as np

from numlens._explain.shadow.arithmetic import EXACT, MP
from numlens._ir import Atom, Operation, frozen
from numlens._ir.functions import FUNCTIONS, Sign
from numlens._stabilize import thresholds

Shape = tuple[int, ...]
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

REDUCING = frozenset({"sum", "prod", "mean", "amax", "logsumexp"})
ALONG_AXES = REDUCING | {"softmax", "log_softmax", "cumsum", "cumprod", "cumlogsumexp"}
LINEAR = frozenset({"cast", "reshape", "move"})
_SHAPED = ALONG_AXES | {"reshape", "move", "dot", "det", "det_sign", "log_det"}
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
_BOOLEAN = COMPARISONS | {"is_finite", "and", "or", "not"}
_NOT_NEGATIVE = {name for name, row in FUNCTIONS.items() if row.sign is Sign.NOT_NEGATIVE}
_NOT_NEGATIVE |= {"softplus", "softmax", "hypot", "relu"}
# These are not negative if none of their operands is.
_KEEP_SIGN = {name for name, row in FUNCTIONS.items() if row.sign is Sign.OF_OPERAND} | LINEAR
_KEEP_SIGN |= {"add", "mul", "div", "min", "stop_gradient"}
_KEEP_SIGN |= {"sum", "prod", "mean", "amax", "cumsum", "cumprod"}


class Leaf(NamedTuple):
    """A value of the graph. ``position`` counts the leaves of a formula in their order of use."""

    atom: Atom
    position: int
    not_negative: bool = False  # Whether the way it was made keeps it from being negative.


class Axes(NamedTuple):
    """The axes along which an operator works, and the shape to which its operand broadcasts."""

    axes: tuple[int, ...]
    shape: Shape


class Reshaping(NamedTuple):
    """The shape to which an operand broadcasts, and the shape in which that is then read."""

    before: Shape
    after: Shape


# What an operator needs beside its operands. A determinant has the shape of its matrix.
Parameter = Leaf | Fraction | float | Axes | Reshaping | Shape | np.dtype | Operation | None


class Expr:
    """An operator, applied. Make one with ``node``, or with Python's arithmetic.

    ``order`` sorts expressions by structure, the shallowest first. The properties give ``param``
    for the operators that have one.
    """

    __slots__ = ("op", "args", "param", "shape", "height", "order", "memo", "__weakref__")

    def __init__(self, op: str, args: tuple[Expr, ...], param: Parameter, shape: Shape) -> None:
        self.op, self.args, self.param, self.shape = op, args, param, shape
        self.height: int = 1 + max((arg.height for arg in args), default=0)
        self.order: tuple[object, ...] = (
            self.height,
            op,
            _sort_key(param),
            *(arg.order for arg in args),
        )
        self.memo: dict[Hashable, Any] = {}  # See ``memoised``.

    @property
    def value(self) -> Fraction | None:
        """The number that it is, if it is a finite constant."""
        return self.param if self.op == "number" and isinstance(self.param, Fraction) else None

    @property
    def atom(self) -> Atom:
        """The value of the graph that a leaf stands for."""
        return self.parameter(Leaf).atom

    @property
    def axes(self) -> Axes:
        return self.parameter(Axes)

    @property
    def operation(self) -> Operation:
        """The operation that a ``move`` or a ``dot`` repeats."""
        return self.parameter(Operation)

    def parameter(self, kind: type[T]) -> T:
        """``param``, which the caller knows to be of this kind."""
        assert isinstance(self.param, kind), f"{self.op} has no {kind.__name__}"
        return self.param

    @property
    def elementwise(self) -> bool:
        return self.op not in _SHAPED

    def on(self, *args: Expr) -> Expr:
        """The same operator on other operands."""
        if self.op == "reshape":
            return reshape(args[0], *self.parameter(Reshaping))
        shape = None if self.elementwise else self.shape
        return node(self.op, *args, param=self.param, shape=shape)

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

# Finds the node that has a given structure, so that ``is`` compares structures. It keeps no node
# alive: its values are weak, and its keys hold only the identities of the operands.
_INTERNED: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()


def _sort_key(param: object) -> object:
    """A stand-in for a parameter that sorts among those of the same operator."""
    if isinstance(param, Leaf):
        return param.position
    if isinstance(param, Operation):
        return param.primitive, str(frozen(param.params))
    return param if isinstance(param, (Fraction, float)) else str(param)


def memoised(function: Callable[[Expr, *Ts], T]) -> Callable[[Expr, *Ts], T]:
    """Keep each result of a pure function on its first argument, and free it with that."""

    @wraps(function)
    def remembering(expr: Expr, /, *others: *Ts) -> T:
        key = (function, *others)
        if key not in expr.memo:
            expr.memo[key] = function(expr, *others)
        result: T = expr.memo[key]
        return result

    return remembering


def _has_minus(expr: Expr) -> bool:
    return expr.op == "neg" or (expr.value or 0) < 0


def stripped(shape: Iterable[int]) -> Shape:
    """A shape without its leading ones."""
    sizes = tuple(shape)
    return sizes[next((n for n, size in enumerate(sizes) if size != 1), len(sizes)) :]


def node(op: str, *args: Expr, param: Parameter = None, shape: Shape | None = None) -> Expr:
    """Exactly this operator on these operands, with nothing simplified."""
    key = op, param, *map(id, args)
    found = _INTERNED.get(key)
    if found is None:
        shape = np.broadcast_shapes(*(arg.shape for arg in args)) if shape is None else shape
        found = _INTERNED[key] = Expr(op, args, param, stripped(shape))
    return found


def number(value: Operand) -> Expr:
    """A constant, exactly. An expression stays as it is."""
    if isinstance(value, Expr):
        return value
    exact = isinstance(value, Fraction) or isfinite(value)
    return node("number", param=Fraction(value) if exact else value)


ZERO, ONE = number(0), number(1)


def leaf(atom: Atom, position: int, not_negative: bool = False) -> Expr:
    return node("leaf", param=Leaf(atom, position, not_negative), shape=atom.type.shape)


def call(op: str, *operands: Operand) -> Expr:
    """An elementwise operator. On numbers alone, it gives the number."""
    args = [number(operand) for operand in operands]
    values = [arg.value for arg in args if arg.value is not None]
    if len(values) == len(args):
        if op in _RATIONAL and (op != "div" or values[1]):
            return number(_RATIONAL[op](*values))
        whole_power = op == "pow" and values[1].denominator == 1
        if whole_power and values[0] and abs(values[1]) < thresholds.LARGEST_FOLDED_POWER:
            return number(values[0] ** int(values[1]))
        if op in EXACT.functions:
            with MP.workprec(thresholds.CONSTANT_BITS):
                found = EXACT.functions[op](*(MP.mpf(v.numerator) / v.denominator for v in values))
                largest = thresholds.LARGEST_FOLDED_EXPONENT
                if not found or MP.isfinite(found) and abs(MP.mag(found)) < largest:
                    return number(rational(found))
    return node(op, *args)


_RATIONAL: dict[str, Callable[..., Fraction]] = {
    "add": Fraction.__add__,
    "sub": Fraction.__sub__,
    "mul": Fraction.__mul__,
    "div": Fraction.__truediv__,
    "neg": Fraction.__neg__,
}


def rational(value: mpmath.mpf) -> Fraction:
    """One of mpmath's finite numbers, exactly."""
    mantissa, exponent = MP.frexp(value)
    bits = int(MP.prec)
    return int(MP.ldexp(mantissa, bits)) * Fraction(2) ** (int(exponent) - bits)


with MP.workprec(thresholds.CONSTANT_BITS):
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
        return reshape(operand.args[0], operand.parameter(Reshaping).before, after)
    if before == after or not operand.shape:
        return operand
    return node("reshape", operand, param=Reshaping(before, after), shape=after)


def is_constant_along(expr: Expr, axes: Axes) -> bool:
    return all(-axis > len(expr.shape) or expr.shape[axis] == 1 for axis in axes.axes)


@memoised
def is_not_negative(expr: Expr) -> bool:
    """Whether the expression's form shows that it is never below zero."""
    op, args = expr.op, expr.args
    if isinstance(expr.param, Leaf):
        return expr.param.not_negative
    if isinstance(expr.param, (Fraction, float)):
        return expr.param >= 0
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
    """The values of the graph that ``expr`` uses, in their order of use."""
    return [part for part in walk(expr) if part.op == "leaf"]


def elementwise_parts(expr: Expr) -> list[Expr]:
    """The parts of ``expr``, operands first, without what lies inside a reduction or a move."""
    return walk(expr, stop=lambda part: not part.elementwise)


def frontier(expr: Expr) -> Iterator[Expr]:
    """The arrays of which ``expr`` is an elementwise function."""
    parts = elementwise_parts(expr)
    return (part for part in parts if part.op == "leaf" or not part.elementwise)


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """``root``, with the replacements made."""
    return substitutions(root, replacements)[root]


def substitutions(root: Expr, replacements: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    """What each part of ``root`` becomes when the replacements are made."""
    done: dict[Expr, Expr] = {}
    for expr in walk(root, stop=replacements.__contains__):
        if expr in replacements:
            done[expr] = replacements[expr]
        else:
            args = tuple(done[arg] for arg in expr.args)
            done[expr] = expr if args == expr.args else expr.on(*args)
    return done


def is_float(expr: Expr) -> bool:
    if expr.op == "leaf":
        return expr.atom.type.family == "float"
    if expr.op in ("reshape", "move"):
        return is_float(expr.args[0])
    return expr.op not in _BOOLEAN


def is_float_cast(expr: Expr) -> bool:
    """Whether it gives a float another dtype."""
    return expr.op == "cast" and is_float(expr.args[0])
