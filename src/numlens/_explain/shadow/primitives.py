"""One operation, computed in a more precise number system."""

from collections.abc import Callable, Sequence

import numpy as np

from numlens._explain.shadow.arithmetic import COMPARISONS, WIDE, Arithmetic
from numlens._explain.shadow.indexing import gather_sources, is_clamped, scatter_targets
from numlens._explain.shadow.moves import MOVES, move
from numlens._ir import Operation
from numlens._ir.functions import FUNCTIONS

# The elementwise primitive that each reduction repeats, and its result for no elements.
REDUCTIONS = {
    "reduce_sum": ("add", 0.0),
    "reduce_prod": ("mul", 1.0),
    "reduce_max": ("max", -np.inf),
    "reduce_min": ("min", np.inf),
}
ACCUMULATIONS = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}


def in_shadow(
    system: Arithmetic, operation: Operation, args: Sequence[np.ndarray]
) -> list[np.ndarray] | None:
    """The results, or None if the system lacks the primitive. Floats are numbers of the system."""
    name = operation.primitive
    if not operation.outputs or any(atom.type.family == "complex" for atom in operation.inputs):
        return None
    if name in COMPARISONS and operation.inputs[0].type.family == "float":
        return [system.compare(name, *args)]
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
    result = on_numbers(system, operation, floats)
    return None if result is None else [result]


def on_numbers(
    system: Arithmetic, operation: Operation, floats: Sequence[np.ndarray]
) -> np.ndarray | None:
    """The result of arithmetic on numbers of the system, whatever the operation's own dtypes."""
    name, p = operation.primitive, operation.params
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
        function = system.reducers[ACCUMULATIONS[name]]
        result = np.flip(function.accumulate(np.flip(floats[0], flipped), p["axis"]), flipped)
    elif name == "dot_general":
        left, right = contraction_matrices(operation, *floats)
        result = system.matmul(left, right).reshape(operation.type.shape)
    elif name in _INDEXED:
        result = _INDEXED[name](system, operation, *floats)
    else:
        return None
    return np.asarray(result)


def contraction_matrices(
    operation: Operation, left: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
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


def _reduce(system: Arithmetic, name: str, array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    primitive, empty = REDUCTIONS[name]
    if not array.size:
        return system.lift(np.full(np.delete(array.shape, list(axes)), empty))
    function = system.reducers[primitive]
    for axis in sorted(axes, reverse=True):
        array = np.asarray(function.reduce(array, axis))
    return array


def _gather(
    system: Arithmetic, operation: Operation, array: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """An element that is read out of bounds is NaN, unless the gather has a fill value."""
    fill = operation.params.get("fill_value")
    padded = np.append(array.ravel(), system.lift(np.nan if fill is None else fill))
    gathered: np.ndarray = padded[gather_sources(operation, indices)]
    return gathered


def _scatter(system: Arithmetic, operation: Operation, *args: np.ndarray) -> np.ndarray:
    array, indices, updates = args
    targets = scatter_targets(operation, indices)
    result, kept = array.flatten(), targets >= 0
    if operation.primitive == "scatter":
        result[targets[kept]] = updates[kept]
    else:
        system.reducers["add"].at(result, targets[kept], updates[kept])
    return result.reshape(array.shape)


_INDEXED: dict[str, Callable[..., np.ndarray]] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter,
}


def only_tells(operation: Operation) -> bool:
    """Whether it prints or logs, and gives nothing. The program has done that once already."""
    return operation.primitive in _HOST_CALLS and not operation.outputs


_HOST_CALLS = ("debug_print", "debug_callback", "io_callback")

OPAQUE = frozenset(
    {"pure_callback", "io_callback", "ffi_call", "pallas_call", "foreign", "shard_map"}
    | {"custom_partitioning", "call_exported"}
)
"""The primitives that run code which a graph does not show, unless it was written out."""

ELEMENTWISE = frozenset(
    {*FUNCTIONS, *WIDE.functions, *COMPARISONS}
    | {"and", "or", "not", "xor", "convert_element_type", "integer_pow", "round", "nextafter"}
    | {"erf_inv", "polygamma", "zeta", "igamma", "igammac"}
    | {"bessel_i0e", "bessel_i1e", "regularized_incomplete_beta", "reduce_precision"}
    | {"real", "imag", "complex", "conj"}
)
