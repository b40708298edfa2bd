"""Identities of elementwise operations that hold for every float, zeros and NaNs included.

The one liberty is that a dropped ``* 1.0`` no longer flushes subnormal numbers.
"""

import math
from collections.abc import Sequence

import numpy as np

from numlens._decompile.simplify.builder import Builder, uniform_value
from numlens._decompile.simplify.layout import reshaped, stretched, unstretched
from numlens._ir import Atom, Constant, Operation, Shape
from numlens._ir.rewrite import made_by

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
# The result at one element is the same whether it is computed alone or among many.
_POINTWISE = (
    *_MIRRORED,
    *("add", "sub", "mul", "neg", "square", "max", "min", "and", "or", "xor", "not", "select_n"),
    *("convert_element_type", "shift_left", "shift_right_logical", "shift_right_arithmetic"),
)
_BROADCASTING = ("pow", "atan2", "rem", "nextafter", "div")


def _joint_shape(atoms: Sequence[Atom]) -> Shape:
    shapes = [atom.type.shape for atom in atoms if atom.type.shape]
    return tuple([next((n for n in sizes if n != 1), 1) for sizes in zip(*shapes, strict=True)])


def _broadcast_last(builder: Builder, op: Operation) -> Atom | None:
    """Work on the operands as they were before broadcasting, and broadcast the result."""
    sources = [unstretched(atom) for atom in op.inputs]
    if sources == op.inputs or (op.primitive == "select_n" and sources[0].type.family != "bool"):
        return None
    type_ = op.type._replace(shape=_joint_shape(sources))
    return stretched(builder, builder.add(op.primitive, sources, type_, **op.params), op.type.shape)


def _broadcast_implicitly(builder: Builder, op: Operation) -> Atom | None:
    """A divisor keeps its broadcast: some XLA versions multiply by its reciprocal otherwise."""
    for place in (0,) if op.primitive == "div" else (0, 1):
        source, other = unstretched(op.inputs[place]), op.inputs[1 - place]
        if source is not op.inputs[place] and other.type.shape == op.type.shape:
            operands = [source, other] if place == 0 else [other, source]
            return builder.add(op.primitive, operands, op.type, **op.params)
    return None


def _add_any(builder: Builder, op: Operation) -> Atom | None:
    return builder.add("add", op.inputs, op.type) if op.type.inexact else None


def _equals(atom: Atom, number: float) -> bool:
    return type(atom) is Constant and atom.is_scalar and bool(atom.data == number)


def _with_type(builder: Builder, atom: Atom, op: Operation) -> Atom:
    """``atom`` in place of the result of ``op``, which may differ from it in being weak."""
    dtype, _, weak, *_ = op.type
    return builder.add("convert_element_type", [atom], op.type, new_dtype=dtype, weak_type=weak)


def _times_one(builder: Builder, op: Operation) -> Atom | None:
    if op.params or op.type.family == "complex":
        return None
    for place in (1, 0) if op.primitive == "mul" else (1,):
        factor, other = op.inputs[place], op.inputs[1 - place]
        if _equals(factor, 1):
            return _with_type(builder, other, op)
        # Only differentiation's own factors, so that the user's arithmetic keeps its flushing.
        if op.backward and op.type.inexact and _equals(factor, -1):
            return builder.add("neg", [_with_type(builder, other, op)], op.type)
    return None


def _add(builder: Builder, op: Operation) -> Atom | None:
    first, second = op.inputs
    if _equals(second, -1) and op.type.family == "int" and not isinstance(first, Constant):
        one = Constant.scalar(1, second.type.dtype, second.type.weak)
        return builder.add("sub", [first, one], op.type)
    if not op.type.inexact:
        kept = [atom for atom in op.inputs if not _equals(atom, 0)]
        return _with_type(builder, kept[0], op) if len(kept) == 1 else None
    if (
        isinstance(second, Constant)
        and second.is_scalar
        and op.type.family == "float"
        and second.data < 0
    ):
        return builder.add("sub", [first, Constant(second.type, np.asarray(-second.data))], op.type)
    if negation := made_by(second, "neg"):
        return builder.add("sub", [first, negation.inputs[0]], op.type)
    if op.backward and (negation := made_by(first, "neg")):
        return builder.add("sub", [second, negation.inputs[0]], op.type)
    return None


def _double_negation(builder: Builder, op: Operation) -> Atom | None:
    inner = made_by(op.inputs[0], "neg")
    return inner.inputs[0] if inner else None


def _first_power(builder: Builder, op: Operation) -> Atom | None:
    return op.inputs[0] if op.params["y"] == 1 else None


def _constant_second(builder: Builder, op: Operation) -> Atom | None:
    """Python itself turns ``0 < x`` into ``x > 0``."""
    first, second = op.inputs
    if isinstance(first, Constant) and not isinstance(second, Constant):
        return builder.add(_MIRRORED[op.primitive], [second, first], op.type)
    return None


def _convert(builder: Builder, op: Operation) -> Atom | None:
    (operand,) = op.inputs
    if operand.type.dtype_shape_weak == op.type.dtype_shape_weak:
        return operand
    inner = made_by(operand, "convert_element_type")
    if inner and operand.type.dtype in (inner.inputs[0].type.dtype, op.type.dtype):
        return builder.add(op.primitive, inner.inputs, op.type, **op.params)
    return None


def _known_choice(builder: Builder, op: Operation) -> Atom | None:
    which = uniform_value(op.inputs[0])
    if which is None or which.type.family != "bool" or len(op.inputs) != 3:
        return None
    chosen = stretched(builder, op.inputs[1 + int(which.data)], op.type.shape)
    return _with_type(builder, chosen, op)


def _logical_identity(builder: Builder, op: Operation) -> Atom | None:
    """``True & x``, ``False | x`` and ``where(x, True, False)`` are ``x``."""
    if op.type.family != "bool":
        return None
    if op.primitive == "select_n":
        which, *cases = op.inputs
        plain = len(cases) == 2 and _equals(cases[0], False) and _equals(cases[1], True)
        return which if plain and which.type.dtype_shape == op.type.dtype_shape else None
    kept = [atom for atom in op.inputs if not _equals(atom, op.primitive == "and")]
    return kept[0] if len(kept) == 1 else None


def _frozen_maximum(builder: Builder, op: Operation) -> Atom | None:
    """``max(-inf, x)`` differs from ``x`` in nothing but its derivative."""
    layout = made_by(op.inputs[0], "reshape", "broadcast_in_dim")
    if layout and math.prod(layout.inputs[0].type.shape) != math.prod(op.type.shape):
        return None
    floor = made_by((layout or op).inputs[0], "max")
    if (
        not floor
        or not _equals(floor.inputs[0], -np.inf)
        or not made_by(floor.inputs[1], "reduce_max")
    ):
        return None
    largest = _with_type(builder, reshaped(builder, floor.inputs[1], op.type.shape), op)
    return builder.add(op.primitive, [largest], op.type)


def _placed_nowhere(builder: Builder, op: Operation) -> Atom | None:
    """A ``device_put`` that names no device does nothing to a filled array."""
    is_filled = made_by(op.inputs[0], "broadcast_in_dim") and uniform_value(op.inputs[0])
    is_plain = len(op.inputs) == 1 and all(device is None for device in op.params["devices"])
    return op.inputs[0] if is_filled and is_plain else None


RULES = (
    (("device_put",), _placed_nowhere),
    (("and", "or", "select_n"), _logical_identity),
    (("stop_gradient",), _frozen_maximum),
    (("add_any",), _add_any),
    (("convert_element_type",), _convert),
    (_POINTWISE, _broadcast_last),
    (_BROADCASTING, _broadcast_implicitly),
    (("mul", "div"), _times_one),
    (("add",), _add),
    (("neg",), _double_negation),
    (("integer_pow",), _first_power),
    (tuple(_MIRRORED), _constant_second),
    (("select_n",), _known_choice),
)
