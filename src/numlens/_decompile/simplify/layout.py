"""One form for operations that only move data.

Adding or removing axes of size one is always ``reshape``. ``broadcast_in_dim`` is left only to
stretch a scalar, or an operand that already has the result's rank. Runs of either merge.
"""

import math

import numpy as np

from numlens._decompile.simplify.builder import Builder, uniform_value
from numlens._ir import Atom, Constant, Operation, Shape, Type
from numlens._ir.rewrite import made_by


def reshaped(builder: Builder, atom: Atom, shape: Shape) -> Atom:
    return builder.add("reshape", [atom], atom.type._replace(shape=shape), new_sizes=shape)


def stretched(builder: Builder, atom: Atom, shape: Shape) -> Atom:
    """``atom``, which is a scalar or has the same rank, broadcast to ``shape``."""
    axes = tuple(range(len(atom.type.shape)))
    type_ = atom.type._replace(shape=shape)
    return builder.add("broadcast_in_dim", [atom], type_, shape=shape, broadcast_dimensions=axes)


def transposed(builder: Builder, atom: Atom, order: tuple[int, ...]) -> Atom:
    type_ = atom.type._replace(shape=tuple(atom.type.shape[axis] for axis in order))
    return builder.add("transpose", [atom], type_, permutation=order)


def without_ones(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])


def _broadcast(builder: Builder, op: Operation) -> Atom | None:
    (operand,), shape, axes = op.inputs, op.type.shape, op.params["broadcast_dimensions"]
    if list(axes) != sorted(axes):
        return None
    if operand.type.shape == shape:
        return operand
    inner = made_by(operand, "reshape", "broadcast_in_dim")
    if inner and not inner.inputs[0].type.shape:
        return stretched(builder, inner.inputs[0], shape)
    if not axes:
        return None
    if len(axes) < len(shape):
        sizes = dict(zip(axes, operand.type.shape, strict=True))
        aligned = tuple([sizes.get(axis, 1) for axis in range(len(shape))])
        return stretched(builder, reshaped(builder, operand, aligned), shape)
    if inner and inner.primitive == "broadcast_in_dim" and _is_canonical(inner):
        return stretched(builder, inner.inputs[0], shape)
    return None


def _is_canonical(broadcast: Operation) -> bool:
    axes = broadcast.params["broadcast_dimensions"]
    return not axes or axes == tuple(range(len(broadcast.type.shape)))


def unstretched(atom: Atom) -> Atom:
    """What ``atom`` is a broadcast of: a scalar, an array of the same rank, or else itself."""
    spread = made_by(atom, "broadcast_in_dim")
    return spread.inputs[0] if spread and _is_canonical(spread) else atom


def _reshape(builder: Builder, op: Operation) -> Atom | None:
    (operand,), shape = op.inputs, op.type.shape
    if "dimensions" in op.params:
        return reshaped(builder, transposed(builder, operand, op.params["dimensions"]), shape)
    if operand.type.shape == shape:
        return operand
    if inner := made_by(operand, "reshape"):
        return reshaped(builder, inner.inputs[0], shape)
    if (
        (flip := made_by(operand, "rev"))
        and shape == without_ones(operand.type.shape)
        and not operand.name
    ):
        kept = [axis for axis, size in enumerate(operand.type.shape) if size != 1]
        axes = tuple(kept.index(axis) for axis in flip.params["dimensions"] if axis in kept)
        squeezed = reshaped(builder, flip.inputs[0], shape)
        return builder.add("rev", [squeezed], op.type, dimensions=axes) if axes else squeezed
    source = unstretched(operand)
    if not source.type.shape:
        return stretched(builder, source, shape)
    if source is not operand and without_ones(shape) == without_ones(operand.type.shape):
        pairs = zip(source.type.shape, operand.type.shape, strict=True)
        sizes = iter([size for size, full in pairs if full != 1])
        smaller = tuple([1 if full == 1 else next(sizes) for full in shape])
        return stretched(builder, reshaped(builder, source, smaller), shape)
    return None


def _as_reshape(builder: Builder, op: Operation) -> Atom | None:
    return reshaped(builder, op.inputs[0], op.type.shape)


def _reduction_of_one(builder: Builder, op: Operation) -> Atom | None:
    shape = op.inputs[0].type.shape
    single = all(shape[axis] == 1 for axis in op.params["axes"])
    return _as_reshape(builder, op) if single and op.inputs[0].type.weak == op.type.weak else None


def _transpose(builder: Builder, op: Operation) -> Atom | None:
    (operand,), order = op.inputs, op.params["permutation"]
    if list(order) == sorted(order):
        return operand
    if inner := made_by(operand, "transpose"):
        first = inner.params["permutation"]
        return transposed(builder, inner.inputs[0], tuple(first[axis] for axis in order))
    source = unstretched(operand)
    return None if source.type.shape else stretched(builder, source, op.type.shape)


def _stack(builder: Builder, op: Operation) -> Atom | None:
    axis = op.params["axis"]
    shape = (*op.type.shape[:axis], 1, *op.type.shape[axis + 1 :])
    parts = [reshaped(builder, atom, shape) for atom in op.inputs]
    return builder.add("concatenate", parts, op.type, dimension=axis)


def _single_part(builder: Builder, op: Operation) -> Atom | None:
    alone = (
        len(op.inputs) == len(op.outputs) == 1
        and op.inputs[0].type.dtype_shape_weak == op.type.dtype_shape_weak
    )
    return op.inputs[0] if alone else None


def _rejoined(builder: Builder, op: Operation) -> Atom | None:
    """Each column of an array, side by side, is that array."""
    axis, parts = op.params["dimension"], [made_by(atom, "slice") for atom in op.inputs]
    whole = parts[0] and parts[0].inputs[0]
    if (
        not whole
        or whole.type.dtype_shape_weak != op.type.dtype_shape_weak
        or len(parts) != whole.type.shape[axis]
    ):
        return None
    in_order = all(
        part
        and part.inputs[0] is whole
        and part.params["start_indices"][axis] == place
        and part.type.shape[axis] == 1
        for place, part in enumerate(parts)
    )
    return whole if in_order else None


def _iota(builder: Builder, op: Operation) -> Atom | None:
    shape, axis = op.type.shape, op.params["dimension"]
    if len(shape) == 1:
        return None
    line = Type(op.type.dtype, (shape[axis],))
    counts = builder.add("iota", [], line, dtype=line.dtype, shape=line.shape, dimension=0)
    return builder.add(
        "broadcast_in_dim", [counts], op.type, shape=shape, broadcast_dimensions=(axis,)
    )


def _slice(builder: Builder, op: Operation) -> Atom | None:
    """End each axis just past its last element, so that equal slices have equal parameters."""
    (operand,), starts, counts = op.inputs, op.params["start_indices"], op.type.shape
    if operand.type.shape == counts:
        return operand
    if "strides" not in op.params or not all(isinstance(count, int) for count in counts):
        return None
    strides = tuple(s if n > 1 else 1 for s, n in zip(op.params["strides"], counts, strict=True))
    limits = tuple(
        a + max(0, (n - 1) * s + 1) for a, n, s in zip(starts, counts, strides, strict=True)
    )
    params = {"start_indices": starts, "limit_indices": limits}
    if math.prod(strides) > 1:
        params["strides"] = strides
    return None if params == op.params else builder.add("slice", [operand], op.type, **params)


def _static_slice(builder: Builder, op: Operation) -> Atom | None:
    operand, *indices = op.inputs
    known = [atom for atom in indices if isinstance(atom, Constant)]
    sizes = list(zip(operand.type.shape, op.type.shape, strict=True))
    if len(known) < len(indices) or not all(type(n) is type(m) is int for n, m in sizes):
        return None
    starts = tuple(min(max(int(i.data), 0), n - m) for i, (n, m) in zip(known, sizes, strict=True))
    limits = tuple(start + m for start, (_, m) in zip(starts, sizes, strict=True))
    return builder.add("slice", [operand], op.type, start_indices=starts, limit_indices=limits)


def _pad(builder: Builder, op: Operation) -> Atom | None:
    """Merge padding that was added one axis at a time."""
    (operand, fill), config = op.inputs, op.params["padding_config"]
    if all(amounts == (0, 0, 0) for amounts in config) and operand.type.weak == op.type.weak:
        return operand
    inner = made_by(operand, "pad")
    if not inner or inner.inputs[1] is not fill or not uniform_value(fill):
        return None
    both = np.array([config, inner.params["padding_config"]], dtype=object)
    if not all(type(n) is int and n >= 0 for n in both.flat) or both[..., 2].any():
        return None
    merged = tuple(map(tuple, both.sum(axis=0)))
    return builder.add("pad", [inner.inputs[0], fill], op.type, padding_config=merged)


RULES = (
    (("broadcast_in_dim",), _broadcast),
    (("concatenate", "split"), _single_part),
    (("concatenate",), _rejoined),
    (("dynamic_slice",), _static_slice),
    (("iota",), _iota),
    (("pad",), _pad),
    (("reduce_sum", "reduce_and", "reduce_or"), _reduction_of_one),
    (("reshape",), _reshape),
    (("slice",), _slice),
    (("squeeze",), _as_reshape),
    (("stack",), _stack),
    (("transpose",), _transpose),
)
