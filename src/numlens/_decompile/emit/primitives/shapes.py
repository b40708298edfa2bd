"""Operations that make arrays, or move their elements."""

import numpy as np

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import SPELLINGS, call_with, forwarding, spells
from numlens._decompile.emit.steps import Step, packed
from numlens._decompile.syntax import Code, bare, call
from numlens._ir import Constant, Operation, Shape

SPELLINGS.update(
    broadcast_in_dim=forwarding(
        "lax.broadcast_in_dim", "shape", "broadcast_dimensions", sharding="out_sharding"
    ),
    concatenate=forwarding("lax.concatenate", "dimension", gathered=True),
    pad=forwarding("lax.pad", "padding_config"),
    reshape=forwarding("lax.reshape", "new_sizes", sharding="out_sharding"),
    rev=forwarding("lax.rev", "dimensions"),
    slice=forwarding("lax.slice", "start_indices", "limit_indices"),
    squeeze=forwarding("lax.squeeze", "dimensions"),
    stack=forwarding("lax.stack", gathered=True),
    tile=forwarding("lax.tile", "reps"),
    transpose=forwarding("lax.transpose", "permutation"),
)


@spells("iota")
def _iota(
    module: Module,
    op: Operation,
    dtype: np.dtype,
    shape: Shape,
    dimension: int,
    sharding: object = None,
) -> Code:
    return call_with(op, "lax.broadcasted_iota", dtype, shape, dimension, out_sharding=sharding)


@spells("split")
def _split(module: Module, op: Operation, sizes: Shape, axis: int) -> Step:
    return Step(tuple(op.outputs), call_with(op, "lax.split", op.inputs[0], sizes, axis=axis))


@spells("unstack")
def _unstack(module: Module, op: Operation, axis: int) -> Step:
    return Step(tuple(op.outputs), call_with(op, "jnp.unstack", op.inputs[0], axis=axis))


@spells("empty", "empty2")
def _empty(module: Module, op: Operation, **params: object) -> Code:
    """Nothing may depend on what an empty array holds, so zeros do."""
    if op.type.family == "key":
        return call("lax.empty", op.type.shape, op.type.dtype)
    if op.type.weak:
        return call("jnp.full", op.type.shape, bare(Constant.scalar(0, op.type.dtype)))
    return call("jnp.zeros", op.type.shape, op.type.dtype)


@spells("dim_as_value")
def _dim_as_value(module: Module, op: Operation, dim: int) -> Code:
    return call("jnp.asarray", dim) if op.type.weak else call("jnp.asarray", dim, op.type.dtype)


@spells("optimization_barrier")
def _optimization_barrier(module: Module, op: Operation) -> Code:
    return call("lax.optimization_barrier", packed(op.inputs))
