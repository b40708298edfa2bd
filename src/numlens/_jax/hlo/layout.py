"""The operations that make arrays, or move and pick their elements."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._ir import Shape
from numlens._jax.hlo.attributes import choice, fields, tensor
from numlens._jax.hlo.rules import Array, NoRule, RuleInput, defines, operator_of

# Each of these lowers to XLA's own operation, with no check of the indices added.
_GATHER_MODE = lax.GatherScatterMode.PROMISE_IN_BOUNDS
_SCATTER_MODE = lax.GatherScatterMode.FILL_OR_DROP
_SCATTERS = {
    "add": lax.scatter_add,
    "and": lax.scatter_min,
    "maximum": lax.scatter_max,
    "minimum": lax.scatter_min,
    "multiply": lax.scatter_mul,
    "or": lax.scatter_max,
    "subtract": lax.scatter_sub,
}


@defines("constant")
def _constant(use: RuleInput) -> Array:
    data = tensor(use.attributes["value"])
    return data if data.shape == use.type.shape else lax.broadcast(data, use.type.shape)


@defines("copy", "sharding_constraint", "reshard", "cast", "unrealized_conversion_cast")
def _identity(use: RuleInput, x: Array) -> Array:
    return x


@defines("optimization_barrier")
def _barrier(use: RuleInput, *operands: Array) -> Sequence[Array]:
    results: Sequence[Array] = lax.optimization_barrier(operands)
    return results


@defines("iota", "dynamic_iota")
def _iota(use: RuleInput, shape: Shape | None = None) -> Array:
    return lax.broadcasted_iota(
        use.type.dtype, shape or use.type.shape, use.attributes["iota_dimension"]
    )


@defines("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast_in_dim(use: RuleInput, x: Array, shape: Shape | None = None) -> Array:
    axes = use.integers("broadcast_dimensions")
    if list(axes) != sorted(axes):
        x, axes = lax.transpose(x, np.argsort(axes).tolist()), tuple(sorted(axes))
    shape = shape or use.type.shape
    return x if x.shape == shape else lax.broadcast_in_dim(x, shape, axes)


@defines("broadcast")
def _broadcast(use: RuleInput, x: Array) -> Array:
    return lax.broadcast(x, use.integers("broadcast_sizes"))


@defines("reshape", "dynamic_reshape")
def _reshape(use: RuleInput, x: Array, shape: Shape | None = None) -> Array:
    return lax.reshape(x, shape or use.type.shape)


@defines("bitcast")
def _bitcast(use: RuleInput, x: Array) -> Array:
    """The same memory with another shape. Its layouts list the axes from minor to major."""
    shape = use.type.shape
    source, result = (
        use.integers(name)[::-1] if name in use.attributes else tuple(range(rank))
        for name, rank in (("source_layout", x.ndim), ("result_layout", len(shape)))
    )
    x = lax.transpose(x, source)
    if x.dtype != use.type.dtype:
        if x.dtype.itemsize != use.type.dtype.itemsize:
            raise NoRule
        x = lax.bitcast_convert_type(x, use.type.dtype)
    stored = lax.reshape(x, tuple(shape[axis] for axis in result))
    return lax.transpose(stored, np.argsort(result).tolist())


@defines("transpose")
def _transpose(use: RuleInput, x: Array) -> Array:
    return lax.transpose(x, use.integers("permutation"))


@defines("reverse")
def _reverse(use: RuleInput, x: Array) -> Array:
    return lax.rev(x, use.integers("dimensions"))


@defines("concatenate")
def _concatenate(use: RuleInput, *operands: Array) -> Array:
    return lax.concatenate(operands, use.attributes["dimension"])


@defines("slice", "real_dynamic_slice")
def _slice(use: RuleInput, x: Array, *bounds: Shape) -> Array:
    given = bounds or map(use.integers, ("start_indices", "limit_indices", "strides"))
    return lax.slice(x, *given)


@defines("pad", "dynamic_pad")
def _pad(use: RuleInput, x: Array, fill: Array, *amounts: Shape) -> Array:
    given = amounts or map(
        use.integers, ("edge_padding_low", "edge_padding_high", "interior_padding")
    )
    return lax.pad(x, fill, list(zip(*given, strict=True)))


@defines("dynamic_slice")
def _dynamic_slice(use: RuleInput, x: Array, *starts: Array) -> Array:
    return lax.dynamic_slice(x, starts, use.integers("slice_sizes"), allow_negative_indices=False)


@defines("dynamic_update_slice")
def _dynamic_update_slice(use: RuleInput, x: Array, update: Array, *starts: Array) -> Array:
    return lax.dynamic_update_slice(x, update, starts, allow_negative_indices=False)


def _with_index_last(indices: Array, numbers: dict[str, tuple[int, ...]], batching: str) -> Array:
    """JAX takes the coordinates of an index along the last axis. ``numbers`` is changed to suit."""
    (axis,) = numbers.pop("index_vector_dim", (0,))
    numbers[batching] = tuple(n - (n > axis) for n in numbers.get(batching, ()))
    if axis == indices.ndim:
        return lax.expand_dims(indices, [axis])
    return lax.transpose(indices, [*np.delete(np.arange(indices.ndim), axis).tolist(), axis])


def _flags(use: RuleInput, *names: str) -> dict[str, Any]:
    return {name: bool(use.attributes.get(name)) for name in names}


@defines("gather", "dynamic_gather")
def _gather(use: RuleInput, x: Array, indices: Array, sizes: Shape | None = None) -> Array:
    numbers = fields(use.attributes["dimension_numbers"])
    indices = _with_index_last(indices, numbers, "start_indices_batching_dims")
    own = lax.GatherDimensionNumbers(
        *(numbers.get(x, ()) for x in lax.GatherDimensionNumbers._fields)
    )
    sizes = sizes or use.integers("slice_sizes")
    return lax.gather(
        x, indices, own, sizes, mode=_GATHER_MODE, **_flags(use, "indices_are_sorted")
    )


@defines("scatter")
def _scatter(use: RuleInput, x: Array, indices: Array, updates: Array, *others: Array) -> Array:
    (region,) = use.node.regions
    operator = operator_of(region)
    if others or (operator in ("and", "or") and x.dtype != np.bool_):
        raise NoRule
    numbers = fields(use.attributes["scatter_dimension_numbers"].replace("input_b", "operand_b"))
    indices = _with_index_last(indices, numbers, "scatter_indices_batching_dims")
    own = lax.ScatterDimensionNumbers(
        *(numbers.get(n, ()) for n in lax.ScatterDimensionNumbers._fields)
    )
    options = _flags(use, "indices_are_sorted", "unique_indices")
    options["mode"] = _SCATTER_MODE
    new = region.arguments[1].number
    if region.results == [new]:
        return lax.scatter(x, indices, updates, own, **options)
    if operator in _SCATTERS:
        return _SCATTERS[operator](x, indices, updates, own, **options)
    if any(new in node.operands for node in region.all_nodes()):
        raise NoRule

    def change(old: jax.Array) -> jax.Array:
        return jnp.asarray(use.functions[0](old, old)[0])

    x, indices = jnp.asarray(x), jnp.asarray(indices)
    return lax.scatter_apply(x, indices, change, own, update_shape=updates.shape, **options)


@defines("rng_bit_generator")
def _random_bits(use: RuleInput, state: Array) -> Sequence[Array]:
    name = choice(use.attributes["rng_algorithm"])
    algorithm = lax.RandomAlgorithm[f"RNG_{name}"]
    results: Sequence[Array] = lax.rng_bit_generator(
        state, use.types[1].shape, use.types[1].dtype, algorithm
    )
    return results


@defines("rng")
def _random_uniform(use: RuleInput, low: Array, high: Array, shape: Shape) -> Array:
    if not re.search("UNIFORM", use.attributes["rng_distribution"]):
        raise NoRule
    drawn: Array = lax.rng_uniform(low, high, shape)
    return drawn


@defines("get_dimension_size")
def _size(use: RuleInput, x: Array) -> Array:
    return jnp.asarray(x.shape[use.attributes["dimension"]], use.type.dtype)
