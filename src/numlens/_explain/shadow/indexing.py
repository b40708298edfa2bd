"""Which elements a gather reads and a scatter writes, as flat positions in their operand."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from numlens._ir import Operation

OUTSIDE = -1


def gather_sources(operation: Operation, indices: np.ndarray) -> np.ndarray:
    """For each result of a gather, the position that it reads.

    It is ``OUTSIDE`` where an index is out of bounds, unless the user asked for clipping.
    """
    numbers = operation.params["dimension_numbers"]
    batched = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    sizes = enumerate(operation.params["slice_sizes"])
    window = {axis: size for axis, size in sizes if axis not in dropped}
    starts = _starts(indices, numbers.start_index_map, dict(batched))
    return _positions(operation, indices.shape[:-1], starts, window, numbers.offset_dims)


def scatter_targets(operation: Operation, indices: np.ndarray) -> np.ndarray:
    """For each update of a scatter, the position that it writes; ``OUTSIDE`` if it is dropped."""
    numbers = operation.params["dimension_numbers"]
    operand, _, updates = (atom.type.shape for atom in operation.inputs)
    batched = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    dropped = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
    axes = (axis for axis in range(len(operand)) if axis not in dropped)
    window = dict(zip(axes, (updates[n] for n in numbers.update_window_dims), strict=True))
    starts = _starts(indices, numbers.scatter_dims_to_operand_dims, dict(batched))
    return _positions(operation, indices.shape[:-1], starts, window, numbers.update_window_dims)


def index_rows(operation: Operation) -> np.ndarray:
    """For each result of a gather, or update of a scatter, the number of the index that it uses."""
    numbers, batch = operation.params["dimension_numbers"], operation.inputs[1].type.shape[:-1]
    gathers = operation.primitive == "gather"
    window_axes = numbers.offset_dims if gathers else numbers.update_window_dims
    rows = np.expand_dims(np.arange(prod(batch)).reshape(batch), tuple(window_axes))
    return np.broadcast_to(rows, (operation.type if gathers else operation.inputs[2].type).shape)


def is_clamped(operation: Operation, args: Sequence[np.ndarray]) -> bool:
    """Whether ``x[i]``, with one traced number for ``i``, reads outside ``x``.

    JAX's ``dynamic_*`` functions promise to clamp. Printed text does not say which was called.
    A library that indexes so, as Equinox's loops do, counts on the clamping.
    """
    if operation.primitive != "dynamic_slice":
        return False
    if operation.origin is not None and operation.origin.installed:
        return False
    printed = operation.origin is not None and operation.origin.printed
    if not printed and (operation.callee is None or "dynamic" in operation.callee):
        return False
    sizes = zip(args[1:], operation.inputs[0].type.shape, operation.type.shape, strict=True)
    return any(size == 1 and not 0 <= int(start) < extent for start, extent, size in sizes)


def _starts(
    indices: np.ndarray, indexed: Sequence[int], batched: Mapping[int, int]
) -> dict[int, np.ndarray]:
    """For each axis of the operand along which the windows move, where each window starts."""
    starts = {axis: indices[..., column].astype(np.int64) for column, axis in enumerate(indexed)}
    counts = np.indices(indices.shape[:-1], sparse=True)
    return starts | {axis: counts[along] for axis, along in batched.items()}


def _positions(
    operation: Operation,
    batch: tuple[int, ...],
    starts: Mapping[int, np.ndarray],
    window: Mapping[int, int],
    window_axes: Sequence[int],
) -> np.ndarray:
    """The position of each element of each window. The windows form an array of shape ``batch``.

    ``window`` has the size along each axis of the operand that a window keeps, and ``window_axes``
    says where those axes go in the result.
    """
    shape = operation.inputs[0].type.shape
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    clips = getattr(operation.params.get("mode"), "name", None) == "CLIP"
    first, inside = np.zeros(batch, np.int64), np.ones(batch, bool)
    for axis, start in starts.items():
        clipped = np.clip(start, 0, shape[axis] - window.get(axis, 1))
        first += clipped * strides[axis]
        inside &= clips | (clipped == start)
    steps = np.indices(tuple(window.values()), sparse=True)
    offsets = sum(step * strides[axis] for axis, step in zip(window, steps, strict=True))
    spread = batch + (1,) * len(window)
    positions = np.where(inside.reshape(spread), first.reshape(spread) + offsets, OUTSIDE)
    return np.moveaxis(positions, range(len(batch), positions.ndim), window_axes)
