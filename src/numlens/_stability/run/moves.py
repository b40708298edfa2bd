"""Primitives that only move elements, on NumPy arrays of any kind.

The same code moves a shadow's numbers and, to learn where an element came from, their positions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from numlens._ir import Operation
from numlens._stability.run.arithmetic import Array

Params = dict[str, Any]


def _broadcast(p: Params, x: Array) -> Array:
    sizes = dict(zip(p["broadcast_dimensions"], x.shape, strict=True))
    aligned = x.reshape([sizes.get(axis, 1) for axis in range(len(p["shape"]))])
    return np.broadcast_to(aligned, p["shape"])


def _reshape(p: Params, x: Array) -> Array:
    return (x.transpose(p["dimensions"]) if "dimensions" in p else x).reshape(p["new_sizes"])


def _slice(p: Params, x: Array) -> Array:
    strides = p.get("strides", (1,) * x.ndim)
    return x[(*map(slice, p["start_indices"], p["limit_indices"], strides), ...)]


def _window(shape: Sequence[int], sizes: Sequence[int], starts: Sequence[Array]) -> Any:
    firsts = [min(max(int(s), 0), n - k) for s, n, k in zip(starts, shape, sizes, strict=True)]
    return (*(slice(first, first + k) for first, k in zip(firsts, sizes, strict=True)), ...)


def _update_slice(p: Params, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_window(x.shape, update.shape, starts)] = update
    return result


def _pad(p: Params, x: Array, fill: Array) -> Array:
    for axis, (low, high, gap) in enumerate(p["padding_config"]):
        count = x.shape[axis]
        size = low + high + count + gap * max(count - 1, 0)
        places = low + np.arange(count) * (gap + 1)
        inside = (places >= 0) & (places < size)
        rows = np.moveaxis(x, axis, 0)
        padded = np.full((size, *rows.shape[1:]), fill[()], x.dtype)
        padded[places[inside]] = rows[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


def _select(p: Params, which: Array, *cases: Array) -> Array:
    result = cases[0]
    for place, case in enumerate(cases[1:], 1):
        result = np.where(which == place, case, result)
    return result


def _unstack(p: Params, x: Array) -> list[Array]:
    rows = np.moveaxis(x, p["axis"], 0)
    return [rows[n, ...] for n in range(len(rows))]


def _same(p: Params, x: Array) -> Array:
    return x


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda p, *parts: np.concatenate(parts, p["dimension"]),
    "dynamic_slice": lambda p, x, *starts: x[_window(x.shape, p["slice_sizes"], starts)],
    "dynamic_update_slice": _update_slice,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda p, x: np.flip(x, p["dimensions"]),
    "select_n": _select,
    "slice": _slice,
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "squeeze": lambda p, x: np.squeeze(x, p["dimensions"]),
    "stack": lambda p, *parts: np.stack(parts, p["axis"]),
    "tile": lambda p, x: np.tile(x, p["reps"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "unstack": _unstack,
    **dict.fromkeys(("copy", "name", "sharding_constraint", "stop_gradient"), _same),
}
MOVES = frozenset(_MOVES)


def move(operation: Operation, args: Sequence[Array]) -> list[Array]:
    result = _MOVES[operation.primitive](operation.params, *args)
    return result if isinstance(result, list) else [result]


def gather_sources(operation: Operation, indices: Array, strict: bool = False) -> Array:
    """For each result of a gather, its flat position in the operand, or -1 where it is filled.

    With ``strict``, also -1 where an index was clamped that the user did not ask to be.
    """
    p, shape = operation.params, operation.inputs[0].type.shape
    modes = lax.GatherScatterMode
    mode = modes.FILL_OR_DROP if strict and p["mode"] == modes.PROMISE_IN_BOUNDS else p["mode"]
    places = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    numbers, sizes = p["dimension_numbers"], p["slice_sizes"]
    return np.asarray(lax.gather(places, indices, numbers, sizes, mode=mode, fill_value=-1))


def scatter_targets(operation: Operation, indices: Array) -> Array:
    """For each update of a scatter, its flat position in the result, or -1 where it is dropped."""
    p = operation.params
    shape, updates = operation.inputs[0].type.shape, operation.inputs[2].type.shape

    def scatter(update: Array) -> Array:
        numbers = p["dimension_numbers"]
        return lax.scatter_add(np.zeros(shape), indices, update, numbers, mode=p["mode"])

    with jax.enable_x64(True):
        places = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
        [found] = jax.vjp(scatter, np.zeros(updates))[1](places)
    return np.asarray(found).astype(int) - 1


def is_clamped(operation: Operation, args: Sequence[Array]) -> bool:
    """Whether ``x[i]``, with one traced number for ``i``, reads outside ``x``."""
    if operation.primitive != "dynamic_slice" or "dynamic" in (operation.callee or "dynamic"):
        return False
    sizes = zip(args[1:], operation.inputs[0].type.shape, operation.type.shape, strict=True)
    return any(size == 1 and not 0 <= int(start) < extent for start, extent, size in sizes)
