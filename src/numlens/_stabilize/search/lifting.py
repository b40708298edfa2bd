"""Turning operations of a graph into expressions."""

from collections.abc import Collection, Mapping
from math import prod

import numpy as np

from numlens._explain.shadow.arithmetic import pi_multiple
from numlens._ir import Atom, Constant, Graph, Operation, Value
from numlens._ir.functions import FUNCTIONS, Sign
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    PI,
    ZERO,
    Axes,
    Expr,
    along,
    call,
    leaf,
    node,
    number,
    reshape,
    stripped,
)
from numlens._stabilize.algebra.numeric import ELEMENTWISE

_ALONG = {"reduce_sum": "sum", "reduce_prod": "prod", "reduce_max": "amax"}
_ALONG |= {"cumsum": "cumsum", "cumprod": "cumprod"}
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim")
_MOVES = ("transpose", "slice", "rev", "gather", "dynamic_slice")
_SPELT = (
    "add_any",
    "integer_pow",
    "square",
    "one_minus_square",
    "select_n",
    "copy",
    "convert_element_type",
)
_LIBRARY = ("logaddexp", "relu", "xlogy", "_ndtr", "_logit")


class NamedNumber(Constant):
    """A number that the user's source gives by a variable. It is a leaf, and is never folded."""


def operator_of(operation: Operation) -> str | None:
    """The name under which an operation can be lifted, if it can."""
    name, params = operation.primitive, operation.params
    atoms = (*operation.inputs, *operation.outputs)
    if len(operation.outputs) != 1:
        return None
    if operation.type.family not in ("float", "bool") and not _counts_mask(operation):
        return None
    if any(
        a.type.kind != "array" or a.type.family in ("complex", "key") or 0 in a.type.shape
        for a in atoms
    ):
        return None
    if is_determinant(operation):
        return "det"
    if name == "custom_jvp_call":
        return (
            params["graph"].name
            if params["graph"].library and params["graph"].name in _LIBRARY
            else None
        )
    if name == "select_n" and operation.inputs[0].type.family != "bool":
        return None
    if params.get("reverse") or name == "reshape" and "dimensions" in params:
        return None
    known = name in ELEMENTWISE or name in (*_ALONG, *_RESHAPES, *_MOVES, *_SPELT, "dot_general")
    return name if known else None


def _counts_mask(operation: Operation) -> bool:
    """Whether it makes integers of booleans, as a mean does before it makes floats of them."""
    return operation.primitive == "convert_element_type" and (
        operation.inputs[0].type.family == "bool" and operation.type.family == "int"
    )


def is_determinant(operation: Operation) -> bool:
    graph = operation.params.get("graph")
    return graph is not None and graph.library and graph.name in ("det", "_det")


def is_elementwise(operation: Operation) -> bool:
    name = operator_of(operation)
    if name in _RESHAPES:
        return stripped(_aligned(operation)) == stripped(operation.inputs[0].type.shape)
    return name is not None and name not in (*_ALONG, *_MOVES, "dot_general", "det")


def is_layout(operation: Operation) -> bool:
    """Whether it changes only the shape or the dtype."""
    return operation.primitive in (*_RESHAPES, "copy", "convert_element_type")


def _aligned(operation: Operation) -> tuple[int, ...]:
    """The shape that a reshape gives, before any broadcasting."""
    if operation.primitive != "broadcast_in_dim":
        return operation.type.shape
    sizes = dict(
        zip(operation.params["broadcast_dimensions"], operation.inputs[0].type.shape, strict=True)
    )
    return tuple(sizes.get(axis, 1) for axis in range(len(operation.type.shape)))


class Lifting:
    """The expression of each of the chosen operations. All other values are leaves."""

    def __init__(
        self,
        graph: Graph,
        chosen: Collection[Operation],
        producers: Mapping[Atom, Operation],
        first: Mapping[Value, Value],
    ) -> None:
        """``first`` gives, for a value that is computed more than once, its first copy."""
        self._producers, self._first = producers, first
        self._expressions: dict[Atom, Expr] = {}
        self._leaves: dict[Atom, Expr] = {}
        self.values: dict[Expr, Atom] = {}  # A value that holds each expression, where one does.
        for operation in graph.operations:
            if operation in chosen:
                [result] = operation.outputs
                expr = self._expressions[result] = _lift(operation, self._operands(operation))
                if expr.shape == stripped(result.type.shape) and expr.op != "number":
                    self.values.setdefault(expr, result)

    def of(self, atom: Atom) -> Expr:
        """The expression for a value: a formula, a number or a leaf."""
        if atom not in self._expressions:
            first = self._first.get(atom, atom) if isinstance(atom, Value) else atom
            expr = _number(atom) or self._leaf(first)
            self._expressions[atom] = expr
            if expr.op == "leaf":
                self.values[expr] = expr.atom
        return self._expressions[atom]

    def _operands(self, operation: Operation) -> list[Expr]:
        if operation.primitive in _MOVES:  # Indices stay integers, even if they are constants.
            return [self.of(operation.inputs[0]), *map(self._leaf, operation.inputs[1:])]
        return list(map(self.of, operation.inputs))

    def _leaf(self, atom: Atom) -> Expr:
        if atom not in self._leaves:
            not_negative = self._is_not_negative(atom, thresholds.SIGN_DEPTH)
            self._leaves[atom] = leaf(atom, len(self._leaves), not_negative)
        return self._leaves[atom]

    def _is_not_negative(self, atom: Atom, depth: int) -> bool:
        """Whether the last ``depth`` operations that made a value keep it from being negative."""
        if isinstance(atom, Constant):
            return bool(np.all(atom.data >= 0))
        operation = self._producers.get(atom)
        if operation is None or not depth:
            return False
        name, inputs = operation.primitive, operation.inputs
        sign = FUNCTIONS[name].sign if name in FUNCTIONS else Sign.UNKNOWN
        squared = name == "square" or name == "mul" and inputs[0] is inputs[1]
        if squared or sign is Sign.NOT_NEGATIVE:
            return True
        if name == "integer_pow":
            return bool(operation.params["y"] % 2 == 0)
        keeps = name in ("add", "mul", "div", "reduce_sum") or is_layout(operation)
        keeps |= sign is Sign.OF_OPERAND
        return keeps and all(self._is_not_negative(operand, depth - 1) for operand in inputs)


def _number(atom: Atom) -> Expr | None:
    """The number, if the atom is a scalar constant or a float array of one repeated value."""
    if isinstance(atom, (Value, NamedNumber)) or atom.type.family not in ("float", "int", "uint"):
        return None
    first = atom.data.flat[0]
    if not atom.is_scalar and (atom.type.family != "float" or not np.all(atom.data == first)):
        return None
    multiple = pi_multiple(first) if atom.type.family == "float" else None
    return number(PI * multiple if multiple else float(first))


def _lift(operation: Operation, args: list[Expr]) -> Expr:
    name, params, x = operator_of(operation) or "", operation.params, args[0]
    before = operation.inputs[0].type
    if name in _ALONG:
        rank = len(before.shape)
        axes = params["axes"] if "axes" in params else (params["axis"],)
        kept = tuple(
            1 if "axes" in params and n in axes else size for n, size in enumerate(before.shape)
        )
        long = tuple(axis - rank for axis in sorted(axes) if before.shape[axis] > 1)
        total = along(_ALONG[name], x, Axes(long, stripped(before.shape))) if long else x
        return reshape(total, kept, operation.type.shape)
    if name == "det":
        return node("det", x, param=before.shape, shape=operation.type.shape)
    if name in _RESHAPES:
        return reshape(x, before.shape, _aligned(operation))
    if name in _MOVES or name == "dot_general":
        op = "move" if name in _MOVES else "dot"
        return _dot(operation, args) or node(op, *args, param=operation, shape=operation.type.shape)
    if name in ("copy", "convert_element_type"):
        same = before.dtype == operation.type.dtype or x.op == "number"
        return x if same or _counts_mask(operation) else node("cast", x, param=operation.type.dtype)
    if name in ("integer_pow", "square"):
        return call("pow", x, params.get("y", 2))
    if name == "one_minus_square":
        return (1 - x) * (1 + x)
    if name == "_ndtr":
        return call("erfc", -x / call("sqrt", 2)) / 2
    if name == "_logit":
        return call("log", x / (1 - x))
    if name == "select_n":
        return node("where", x, args[2], args[1])
    if name == "logaddexp" and ZERO in args:
        return node("softplus", args[args[0] is ZERO])
    return call("add" if name == "add_any" else name, *args)


def _dot(operation: Operation, args: list[Expr]) -> Expr | None:
    """The product of two vectors is a plain sum, which more rules can see into."""
    if operation.primitive != "dot_general" or operation.type.shape:
        return None
    shape = operation.inputs[0].type.shape
    if (
        len(shape) != 1
        or prod(shape) == 1
        or operation.type.dtype != operation.inputs[0].type.dtype
    ):
        return None
    return along("sum", call("mul", *args), Axes((-1,), shape))
