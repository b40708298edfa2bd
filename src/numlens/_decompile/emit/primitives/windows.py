"""Convolutions, pooling, and the derivatives of pooling."""

from collections.abc import Mapping, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import ConvDimensionNumbers

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.calls import expansion
from numlens._decompile.emit.primitives.reductions import reduction_arguments
from numlens._decompile.emit.primitives.registry import call_with, spells
from numlens._decompile.emit.steps import Parameter, Step
from numlens._decompile.syntax import Code, call, dotted, expression
from numlens._ir import Atom, Graph, Operation, Shape, Value

Padding = Sequence[tuple[int, int]]  # Before and after each axis.
Params = Mapping[str, object]

_SPATIAL = {1: "W", 2: "HW", 3: "DHW"}
_POOLS = {"reduce_window_sum": "add", "reduce_window_max": "max", "reduce_window_min": "min"}
_WINDOW = ("window_dimensions", "window_strides", "padding")
_DILATIONS = ("base_dilation", "window_dilation")
_SELECTED = {"ge": "max", "le": "min"}


def _unless_ones(factors: Sequence[int]) -> Sequence[int] | None:
    return factors if any(factor != 1 for factor in factors) else None


def _padding(
    padding: Padding, shape: Shape, window: Shape, strides: Shape, dilated: bool
) -> Padding | str:
    """The name of a padding, where it has one."""
    if not any(low or high for low, high in padding):
        return "VALID"
    static = all(isinstance(size, int) for size in (*shape, *window))
    if static and not dilated:
        same = jax.lax.padtype_to_pads(shape, window, strides, "SAME")
        if [tuple(map(int, pair)) for pair in same] == list(padding):
            return "SAME"
    return padding


def _layouts(numbers: ConvDimensionNumbers) -> ConvDimensionNumbers | tuple[str, ...] | None:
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
    module: Module,
    op: Operation,
    window_strides: Shape,
    padding: Padding,
    dimension_numbers: ConvDimensionNumbers,
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    **params: object,
) -> Code:
    lhs, rhs = (atom.type.shape for atom in op.inputs)
    params |= {
        "lhs_dilation": _unless_ones(lhs_dilation),
        "rhs_dilation": _unless_ones(rhs_dilation),
        "dimension_numbers": _layouts(dimension_numbers),
    }
    written: Padding | str = padding
    if not params["lhs_dilation"]:
        sizes = tuple(lhs[axis] for axis in dimension_numbers.lhs_spec[2:])
        window = tuple(rhs[axis] for axis in dimension_numbers.rhs_spec[2:])
        written = _padding(padding, sizes, window, window_strides, bool(params["rhs_dilation"]))
    return call_with(op, "lax.conv_general_dilated", *op.inputs, window_strides, written, **params)


def _reduce_window(op: Operation, shape: Shape, args: Sequence[object], params: Params) -> Code:
    """The call of ``lax.reduce_window`` on ``args``, with the window that ``op`` has."""
    window, strides = op.params["window_dimensions"], op.params["window_strides"]
    dilations = {key: _unless_ones(op.params.get(key, ())) for key in _DILATIONS}
    padding = _padding(op.params["padding"], shape, window, strides, any(dilations.values()))
    others = {key: value for key, value in params.items() if key not in (*_WINDOW, *_DILATIONS)}
    return call_with(
        op, "lax.reduce_window", *args, window, strides, padding, **dilations, **others
    )


def _pool(op: Operation, operand: Atom, kind: str, params: Params) -> Code:
    """JAX picks the differentiable primitive only on seeing the identity as a concrete number."""
    type_ = operand.type
    identity: float | Code
    if type_.inexact:
        identity = {"add": 0.0, "max": -np.inf, "min": np.inf}[kind]
    elif type_.family == "bool":
        identity = kind == "min"
    else:
        limits = jnp.iinfo(type_.dtype)
        number = {"add": 0, "max": limits.min, "min": limits.max}[kind]
        identity = call("np.array", number, type_.dtype)
    return _reduce_window(op, type_.shape, (operand, identity, dotted(f"lax.{kind}")), params)


@spells(*_POOLS)
def _pooling(module: Module, op: Operation, **params: object) -> Code:
    return _pool(op, op.inputs[0], _POOLS[op.primitive], params)


@spells("reduce_window")
def _general_window(module: Module, op: Operation, graph: Graph, **params: object) -> Code:
    arguments = reduction_arguments(module, op, graph)
    return _reduce_window(op, op.inputs[0].type.shape, arguments, params)


def _pool_function(module: Module, op: Operation, select_prim: str, params: Params) -> Code:
    """The pooling of which ``op`` is a derivative, as a function of its operand."""
    operand, kind = Value(op.inputs[1].type, "operand"), _SELECTED[select_prim]
    pooled = _pool(op, operand, kind, params)
    return module.nested(
        Graph([operand], [], [], f"{kind}_pool"), "", [Parameter("", operand)], pooled
    )


@spells("select_and_scatter_add")
def _pooling_cotangent(
    module: Module, op: Operation, select_prim: str, **params: object
) -> list[Step]:
    source, operand = op.inputs
    if not op.type.inexact:
        scatter = partial(_scatter_to_extremes, **op.params)
        return [expansion(module, op, "scatter_to_extremes", scatter)]
    pullback, pool = Value(op.type, "pool_vjp"), _pool_function(module, op, select_prim, params)
    return [
        Step((None, pullback), call("jax.vjp", pool, operand)),
        Step(tuple(op.outputs), call(expression(pullback), source)),
    ]


def _scatter_to_extremes(
    source: jax.Array,
    operand: jax.Array,
    *,
    select_prim: str,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Padding,
) -> jax.Array:
    """Integers have no derivative to borrow, so find each window's first extreme and add there."""
    values = operand.astype(jnp.int8) if operand.dtype == bool else operand
    limits = jnp.iinfo(values.dtype)
    values = values if select_prim == "ge" else ~values
    lowest = np.array(
        0 if operand.dtype == bool and select_prim == "ge" else limits.min, values.dtype
    )
    padded = jnp.pad(values, padding, constant_values=lowest)

    def earlier_maximum(
        left: Sequence[jax.Array], right: Sequence[jax.Array]
    ) -> tuple[jax.Array, jax.Array]:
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
def _pooling_tangent(module: Module, op: Operation, select_prim: str, **params: object) -> Step:
    tangent, operand = op.inputs
    pool = _pool_function(module, op, select_prim, params)
    return Step((None, *op.outputs), call("jax.jvp", pool, (operand,), (tangent,)))
