"""The index with which an array was read out of bounds, as the user gave it."""

from math import prod

import numpy as np

from numlens._explain.blame.points import RunPoint
from numlens._explain.shadow.indexing import index_rows


def bad_index(point: RunPoint) -> int:
    """For an element of a gather or a dynamic slice, the index that lies furthest outside."""
    operation, frame = point.operation, point.frame
    assert operation is not None
    table, *indices = operation.inputs
    if operation.primitive == "gather":
        axes = operation.params["dimension_numbers"].start_index_map
        first = int(index_rows(operation).flat[point.place]) * prod(indices[0].type.shape[-1:])
        parts = {axis: RunPoint(frame, indices[0], first + n) for n, axis in enumerate(axes)}
    else:
        parts = {axis: RunPoint(frame, atom, 0) for axis, atom in enumerate(indices)}
    outside = [
        max(-part.got, part.got + 1 - table.type.shape[axis]) for axis, part in parts.items()
    ]
    index = list(parts.values())[int(np.argmax(outside))].unmoved()
    # JAX adds the length to a negative index.
    if index.got < 0 and index.primitive == "add" and index.scalars()[0].got < index.got:
        return int(index.scalars()[0].got)
    return int(index.got)
