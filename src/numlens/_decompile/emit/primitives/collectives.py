"""Communication along a mesh axis, and the casts that say how a value varies along one."""

from collections.abc import Sequence

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.meshes import AxisName, axis
from numlens._decompile.emit.primitives.registry import call_with, spells
from numlens._decompile.syntax import Code, as_array, call
from numlens._ir import Operation

# One function serves several primitives, and chooses by the type of its operand.
_REDUCTIONS = {
    **dict.fromkeys(("psum", "psum_invariant", "unreduced_psum"), "lax.psum"),
    **dict.fromkeys(("pmax", "unreduced_pmax"), "lax.pmax"),
    **dict.fromkeys(("pmin", "unreduced_pmin"), "lax.pmin"),
}
_GATHERS = {
    "all_gather": "varying",
    "all_gather_invariant": "invarying",
    "all_gather_reduced": "reduced",
}
_CASTS = {
    **dict.fromkeys(("pvary", "reduced_vary_cast", "reduced_vary_cast_p"), "varying"),
    **dict.fromkeys(("vary_unreduced_cast", "vary_unreduced_cast_p"), "unreduced"),
    "preduced": "reduced",
}


def _collective(
    op: Operation, function: str, axes: AxisName, *args: object, **options: object
) -> Code:
    return call_with(op, function, *map(as_array, op.inputs), axis(axes), *args, **options)


@spells(*_REDUCTIONS)
def _reduce(module: Module, op: Operation, axes: AxisName, **options: object) -> Code:
    """Before JAX 0.7 one equation could reduce many operands."""
    operands = tuple(map(as_array, op.inputs))
    reduced = operands[0] if len(operands) == 1 else operands
    return call_with(op, _REDUCTIONS[op.primitive], reduced, axis(axes), **options)


@spells(*_GATHERS)
def _all_gather(
    module: Module,
    op: Operation,
    axis_name: AxisName,
    all_gather_dimension: int,
    axis_size: int,
    **options: object,
) -> Code:
    to = _GATHERS[op.primitive]
    return _collective(op, "lax.all_gather", axis_name, axis=all_gather_dimension, to=to, **options)


@spells("reduce_scatter", "unreduced_reduce_scatter")
def _scatter(
    module: Module, op: Operation, axis_name: AxisName, axis_size: int, **options: object
) -> Code:
    return _collective(op, "lax.psum_scatter", axis_name, **options)


@spells("all_to_all")
def _all_to_all(
    module: Module,
    op: Operation,
    axis_name: AxisName,
    split_axis: int,
    concat_axis: int,
    tiled: bool = True,
    **options: object,
) -> Code:
    """The primitive is always tiled. The untiled function adds and removes an axis around it."""
    return _collective(
        op, "lax.all_to_all", axis_name, split_axis, concat_axis, tiled=True, **options
    )


@spells("ragged_all_to_all")
def _ragged(module: Module, op: Operation, axis_name: AxisName, **options: object) -> Code:
    return call_with(op, "lax.ragged_all_to_all", *op.inputs, axis_name=axis(axis_name), **options)


@spells("ppermute", "psend")
def _permute(
    module: Module, op: Operation, axis_name: AxisName, perm: Sequence[tuple[int, int]]
) -> Code:
    return _collective(op, f"lax.{op.primitive}", axis_name, list(perm))


@spells("precv")
def _receive(
    module: Module,
    op: Operation,
    axis_name: AxisName,
    perm: Sequence[tuple[int, int]],
    out_shape: object = None,
) -> Code:
    type_ = call("jax.ShapeDtypeStruct", op.type.shape, op.type.dtype)
    return call("lax.precv", *op.inputs, type_, axis(axis_name), list(perm))


@spells("pbroadcast", "pbroadcast_dynamic")
def _broadcast(
    module: Module, op: Operation, axis_name: AxisName, source: int | None = None
) -> Code:
    sender = op.inputs[1] if source is None else source
    return call("lax.pbroadcast", as_array(op.inputs[0]), axis(axis_name), sender)


@spells("axis_index")
def _axis_index(module: Module, op: Operation, axis_name: AxisName) -> Code:
    return call("lax.axis_index", axis(axis_name))


@spells(*_CASTS)
def _cast(module: Module, op: Operation, axes: AxisName, axis_index_groups: None = None) -> Code:
    operands = op.inputs[0] if len(op.inputs) == 1 else tuple(op.inputs)
    return call_with(op, "lax.pcast", operands, axis(axes), to=_CASTS[op.primitive])
