"""One operation, computed in a more precise number system."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numlens._decompiler.evaluate import apply
from numlens._ir import Operation
from numlens._stability.run.arithmetic import WIDE, Arithmetic, Array
from numlens._stability.run.moves import MOVES, gather_sources, is_clamped, move, scatter_targets
from numlens._stability.run.traceable import wide_apply

COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "is_finite": lambda x: np.abs(x) < np.inf,
}
# The elementwise primitive that each reduction repeats, and its result for no elements.
REDUCTIONS = {
    "reduce_sum": ("add", 0.0),
    "reduce_prod": ("mul", 1.0),
    "reduce_max": ("max", -np.inf),
    "reduce_min": ("min", np.inf),
}
ACCUMULATIONS = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}


def host(value: Any) -> Array:
    """A NumPy array, for all that NumPy can hold: not keys, references or tokens."""
    if isinstance(value, jax.Array) and not jnp.issubdtype(value.dtype, jax.dtypes.extended):
        return np.asarray(value)
    return value


def precisely(
    system: Arithmetic, operation: Operation, args: Sequence[Array]
) -> list[Array] | None:
    """The results, if this number system has the primitive. Only floats are in the system."""
    name, p = operation.primitive, operation.params
    if not operation.outputs or any(atom.type.family == "complex" for atom in operation.inputs):
        return None
    if name in COMPARISONS and operation.inputs[0].type.family == "float":
        return [np.asarray(COMPARISONS[name](*args), bool)]
    if operation.type.family != "float":
        return None
    if name in MOVES:
        if is_clamped(operation, args):
            return [system.lift(np.full(operation.type.shape, np.nan))]
        return move(operation, args)
    floats = [
        arg if atom.type.family == "float" or name in _INDEXED else system.lift(arg)
        for arg, atom in zip(args, operation.inputs, strict=True)
        if atom.type.kind == "array" and atom.type.family != "key"
    ]
    if name in system.functions:
        result = system.functions[name](*floats)
    elif name == "convert_element_type":
        result = floats[0]
    elif name == "integer_pow":
        result = system.functions["pow"](floats[0], p["y"])
    elif name in REDUCTIONS:
        result = _reduce(system, name, floats[0], p["axes"])
    elif name in ACCUMULATIONS:
        flipped = (p["axis"],) if p["reverse"] else ()
        function: Any = system.functions[ACCUMULATIONS[name]]
        result = np.flip(function.accumulate(np.flip(floats[0], flipped), p["axis"]), flipped)
    elif name == "dot_general":
        left, right = contraction_matrices(operation, *floats)
        result = np.matmul(left, right).reshape(operation.type.shape)
    elif name in _INDEXED:
        result = _INDEXED[name](system, operation, *floats)
    else:
        return None
    return [np.asarray(result)]


def approximately(system: Arithmetic, operation: Operation, args: Sequence[Array]) -> list[Array]:
    """The results by JAX, in float64: for the primitives that a number system lacks."""
    if not any(atom.type.family == "float" for atom in (*operation.inputs, *operation.outputs)):
        return [host(result) for result in apply(operation, args)]
    wide = [
        system.view(arg) if atom.type.family == "float" else arg
        for arg, atom in zip(args, operation.inputs, strict=True)
    ]
    with jax.enable_x64(True):
        results = [host(result) for result in wide_apply(operation, wide)]
    return [
        system.lift(result) if value.type.family == "float" else result
        for result, value in zip(results, operation.outputs, strict=True)
    ]


def contraction_matrices(operation: Operation, left: Array, right: Array) -> tuple[Array, Array]:
    """A ``dot_general``'s operands as stacks of matrices, whose product is its flat result."""
    stacks = []
    for array, summed, batch in zip(
        (left, right), *operation.params["dimension_numbers"], strict=True
    ):
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        sizes = [
            np.prod([array.shape[n] for n in axes], dtype=int) for axes in (batch, free, summed)
        ]
        stacks.append(array.transpose(*batch, *free, *summed).reshape(sizes))
    return stacks[0], stacks[1].swapaxes(1, 2)


def _reduce(system: Arithmetic, name: str, array: Array, axes: Sequence[int]) -> Array:
    primitive, empty = REDUCTIONS[name]
    if not array.size:
        return system.lift(np.full(np.delete(array.shape, list(axes)), empty))
    function: Any = system.functions[primitive]
    for axis in sorted(axes, reverse=True):
        array = np.asarray(function.reduce(array, axis))
    return array


def _gather(system: Arithmetic, operation: Operation, array: Array, indices: Array) -> Array:
    # The shadow of an element that an index out of bounds has picked is NaN, unless filled.
    fill = operation.params.get("fill_value")
    padded = np.append(array.ravel(), system.lift(np.nan if fill is None else fill))
    return padded[gather_sources(operation, indices, strict=True)]


def _scatter(system: Arithmetic, operation: Operation, *args: Array) -> Array:
    array, indices, updates = args
    targets = scatter_targets(operation, indices)
    result, kept = array.flatten(), targets >= 0
    if operation.primitive == "scatter":
        result[targets[kept]] = updates[kept]
    else:
        np.add.at(result, targets[kept], updates[kept])
    return result.reshape(array.shape)


_INDEXED: dict[str, Any] = {"gather": _gather, "scatter": _scatter, "scatter-add": _scatter}

ELEMENTWISE = frozenset(
    {*WIDE.functions, *COMPARISONS}
    | {"and", "or", "not", "xor", "convert_element_type", "integer_pow", "round", "nextafter"}
    | {"erf", "erfc", "erf_inv", "lgamma", "digamma", "polygamma", "zeta", "igamma", "igammac"}
    | {"bessel_i0e", "bessel_i1e", "regularized_incomplete_beta", "reduce_precision"}
    | {"real", "imag", "complex", "conj"}
)
