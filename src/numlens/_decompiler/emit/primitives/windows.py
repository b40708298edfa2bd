"""Convolutions, pooling, and the derivatives of pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from numlens._decompiler.emit.primitives.calls import expansion
from numlens._decompiler.emit.primitives.reductions import reduction_arguments
from numlens._decompiler.emit.primitives.registry import (
    call_with,
    spells,
)
from numlens._decompiler.emit.steps import Parameter, Step
from numlens._decompiler.syntax import (
    Code,
    call,
    dotted,
    expression,
)
from numlens._ir import Graph, Operation, Type, Value

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module

_SPATIAL = {1: "W", 2: "HW", 3: "DHW"}
_POOLS = {"reduce_window_sum": "add", "reduce_window_max": "max", "reduce_window_min": "min"}
_SELECTED = {"ge": "max", "le": "min"}


def _unless_ones(factors: Sequence[int]) -> Sequence[int] | None:
    return factors if any(factor != 1 for factor in factors) else None


def _padding(padding: Any, shape: Any, window: Any, strides: Any, dilated: bool) -> Any:
    """The name of a padding, where it has one."""
    if not any(low or high for low, high in padding):
        return "VALID"
    static = all(isinstance(size, int) for size in (*shape, *window))
    if static and not dilated:
        same = jax.lax.padtype_to_pads(shape, window, strides, "SAME")
        if [tuple(map(int, pair)) for pair in same] == list(padding):
            return "SAME"
    return padding


def _layouts(numbers: Any) -> Any:
    """Dimension numbers as letters, such as ``("NHWC", "HWIO", "NHWC")``."""
    spatial = _SPATIAL.get(len(numbers.lhs_spec) - 2)
    if all(spec == tuple(range(len(spec))) for spec in numbers):
        return None
    if spatial is None:
        return numbers
    layouts = tuple(
        "".join((leading + spatial)[spec.index(axis)] for axis in range(len(spec)))
        for spec, leading in zip(numbers, ("NC", "OI", "NC"), strict=True)
    )
    ones = (1,) * len(numbers.lhs_spec)
    return layouts if jax.lax.conv_dimension_numbers(ones, ones, layouts) == numbers else numbers


@spells("conv_general_dilated")
def _convolution(
    module: Module, op: Operation, window_strides: Any, padding: Any, **params: Any
) -> Code:
    numbers = params["dimension_numbers"]
    lhs, rhs = (atom.type.shape for atom in op.inputs)
    for key in ("lhs_dilation", "rhs_dilation"):
        params[key] = _unless_ones(params[key])
    if not params["lhs_dilation"]:
        sizes = [lhs[axis] for axis in numbers.lhs_spec[2:]]
        window = [rhs[axis] for axis in numbers.rhs_spec[2:]]
        padding = _padding(padding, sizes, window, window_strides, bool(params["rhs_dilation"]))
    params["dimension_numbers"] = _layouts(numbers)
    return call_with(op, "lax.conv_general_dilated", *op.inputs, window_strides, padding, **params)


def _reduce_window(
    op: Operation,
    shape: Any,
    *args: Any,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    **params: Any,
) -> Code:
    dilations = {
        key: _unless_ones(params.pop(key, ())) for key in ("base_dilation", "window_dilation")
    }
    padding = _padding(padding, shape, window_dimensions, window_strides, any(dilations.values()))
    window = window_dimensions, window_strides, padding
    return call_with(op, "lax.reduce_window", *args, *window, **dilations, **params)


def _pool(op: Operation, operand: Any, type_: Type, kind: str, **params: Any) -> Code:
    """JAX picks the differentiable primitive only on seeing the identity as a concrete number."""
    identity: Any
    if type_.inexact:
        identity = {"add": 0.0, "max": -np.inf, "min": np.inf}[kind]
    elif type_.family == "bool":
        identity = kind == "min"
    else:
        limits = jnp.iinfo(type_.dtype)
        number = {"add": 0, "max": limits.min, "min": limits.max}[kind]
        identity = call("np.array", number, type_.dtype)
    return _reduce_window(op, type_.shape, operand, identity, dotted(f"lax.{kind}"), **params)


@spells(*_POOLS)
def _pooling(module: Module, op: Operation, **params: Any) -> Code:
    return _pool(op, op.inputs[0], op.inputs[0].type, _POOLS[op.primitive], **params)


@spells("reduce_window")
def _general_window(module: Module, op: Operation, graph: Graph, **params: Any) -> Code:
    arguments = reduction_arguments(module, op, graph)
    return _reduce_window(op, op.inputs[0].type.shape, *arguments, **params)


def _pool_function(module: Module, op: Operation, select_prim: str, **params: Any) -> Code:
    operand, kind = Value(op.inputs[1].type, "operand"), _SELECTED[select_prim]
    pooled = _pool(op, operand, operand.type, kind, **params)
    return module.nested(
        Graph([operand], [], [], f"{kind}_pool"), "", [Parameter("", operand)], pooled
    )


@spells("select_and_scatter_add")
def _pooling_cotangent(module: Module, op: Operation, **params: Any) -> list[Step]:
    source, operand = op.inputs
    if not op.type.inexact:
        return [
            expansion(module, op, "scatter_to_extremes", partial(_scatter_to_extremes, **params))
        ]
    pullback = Value(op.type, "pool_vjp")
    return [
        Step((None, pullback), call("jax.vjp", _pool_function(module, op, **params), operand)),
        Step(tuple(op.outputs), call(expression(pullback), source)),
    ]


def _scatter_to_extremes(
    source: jax.Array,
    operand: jax.Array,
    *,
    select_prim: str,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
) -> jax.Array:
    """Integers have no derivative to borrow, so find each window's first extreme and add there."""
    values = operand.astype(jnp.int8) if operand.dtype == bool else operand
    limits = jnp.iinfo(values.dtype)
    values = values if select_prim == "ge" else ~values
    lowest = np.array(
        0 if operand.dtype == bool and select_prim == "ge" else limits.min, values.dtype
    )
    padded = jnp.pad(values, padding, constant_values=lowest)

    def earlier_maximum(left: Any, right: Any) -> Any:
        keep = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return jnp.where(keep, left[0], right[0]), jnp.where(keep, left[1], right[1])

    places = jnp.arange(padded.size, dtype=jnp.int32).reshape(padded.shape)
    start = lowest, np.int32(padded.size)
    _, chosen = jax.lax.reduce_window(
        (padded, places), start, earlier_maximum, window_dimensions, window_strides
    )
    at = jnp.zeros(padded.size, source.dtype).at[chosen]
    totals = (at.max(source) if source.dtype == bool else at.add(source)).reshape(padded.shape)
    return totals[
        tuple(slice(low, low + n) for (low, _), n in zip(padding, operand.shape, strict=True))
    ]


@spells("select_and_gather_add")
def _pooling_tangent(module: Module, op: Operation, **params: Any) -> Step:
    tangent, operand = op.inputs
    pool = _pool_function(module, op, **params)
    return Step((None, *op.outputs), call("jax.jvp", pool, (operand,), (tangent,)))
