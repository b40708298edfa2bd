"""Primitives that only move elements, on NumPy arrays of any kind.

The same code moves a shadow's numbers and, to learn where an element came from, their positions.
"""

from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np

from numlens._ir import Operation


def _broadcast(op: Operation, x: np.ndarray) -> np.ndarray:
    sizes = dict(zip(op.params["broadcast_dimensions"], x.shape, strict=True))
    aligned = x.reshape([sizes.get(axis, 1) for axis in range(len(op.type.shape))])
    return np.broadcast_to(aligned, op.type.shape)


def _reshape(op: Operation, x: np.ndarray) -> np.ndarray:
    return (x.transpose(op.params["dimensions"]) if "dimensions" in op.params else x).reshape(
        op.type.shape
    )


def _slice(op: Operation, x: np.ndarray) -> np.ndarray:
    strides = op.params.get("strides", (1,) * x.ndim)
    ranges = map(slice, op.params["start_indices"], op.params["limit_indices"], strides)
    return x[tuple(ranges)] if x.ndim else x


def _window(
    shape: Sequence[int], sizes: Sequence[int], starts: Sequence[np.ndarray]
) -> tuple[slice | EllipsisType, ...]:
    """The index of a window, which is moved as far as it must be to lie inside the array."""
    firsts = [min(max(int(s), 0), n - k) for s, n, k in zip(starts, shape, sizes, strict=True)]
    return (*(slice(first, first + k) for first, k in zip(firsts, sizes, strict=True)), ...)


def _update_slice(
    op: Operation, x: np.ndarray, update: np.ndarray, *starts: np.ndarray
) -> np.ndarray:
    result = x.copy()
    result[_window(x.shape, update.shape, starts)] = update
    return result


def _pad(op: Operation, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
    for axis, (low, high, gap) in enumerate(op.params["padding_config"]):
        count = x.shape[axis]
        size = low + high + count + gap * max(count - 1, 0)
        places = low + np.arange(count) * (gap + 1)
        inside = (places >= 0) & (places < size)
        rows = np.moveaxis(x, axis, 0)
        padded = np.full((size, *rows.shape[1:]), fill[()], x.dtype)
        padded[places[inside]] = rows[inside]
        x = np.moveaxis(padded, 0, axis)
    return x


def _select(op: Operation, which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    result = cases[0]
    for place, case in enumerate(cases[1:], 1):
        result = np.where(which == place, case, result)
    return result


def _unstack(op: Operation, x: np.ndarray) -> list[np.ndarray]:
    rows = np.moveaxis(x, op.params["axis"], 0)
    return [rows[n, ...] for n in range(len(rows))]


def _same(op: Operation, x: np.ndarray) -> np.ndarray:
    return x


_MOVES: dict[str, Callable[..., np.ndarray | list[np.ndarray]]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda op, *parts: np.concatenate(parts, op.params["dimension"]),
    "dynamic_slice": lambda op, x, *starts: x[_window(x.shape, op.params["slice_sizes"], starts)],
    "dynamic_update_slice": _update_slice,
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda op, x: np.flip(x, op.params["dimensions"]),
    "select_n": _select,
    "slice": _slice,
    "split": lambda op, x: np.split(x, np.cumsum(op.params["sizes"])[:-1], op.params["axis"]),
    "squeeze": lambda op, x: np.squeeze(x, op.params["dimensions"]),
    "stack": lambda op, *parts: np.stack(parts, op.params["axis"]),
    "tile": lambda op, x: np.tile(x, op.params["reps"]),
    "transpose": lambda op, x: x.transpose(op.params["permutation"]),
    "unstack": _unstack,
    **dict.fromkeys(("copy", "name", "sharding_constraint", "stop_gradient"), _same),
}
MOVES = frozenset(_MOVES)


def move(operation: Operation, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The results of an operation that is one of ``MOVES``."""
    result = _MOVES[operation.primitive](operation, *args)
    return result if isinstance(result, list) else [result]
