"""``x[-1]`` as the slice that it is. JAX 0.8 wraps the index around in the program itself."""

from dataclasses import replace

import jax

from numlens._ir import Atom, Constant, Operation
from numlens._ir.rewrite import made_by

_WRAPS_WHEN_RUN = jax.__version_info__ < (0, 9, 1)


def as_plain_slice(operation: Operation) -> Operation | None:
    """The ``slice`` that a ``dynamic_slice`` is, if it starts at known places within its array."""
    if not _WRAPS_WHEN_RUN or operation.primitive != "dynamic_slice":
        return None
    array, *indices = operation.inputs
    starts, limits = [], []
    for index, count, size in zip(indices, operation.type.shape, array.type.shape, strict=True):
        start = _known(index)
        if start is None or {type(count), type(size)} != {int} or not 0 <= start <= size - count:
            return None
        starts.append(start)
        limits.append(start + count)
    params = {"start_indices": tuple(starts), "limit_indices": tuple(limits)}
    return replace(operation, primitive="slice", inputs=[array], params=params)


def _known(index: Atom) -> int | None:
    """The value of a constant, or of ``n + size if n < 0 else n`` for a negative constant."""
    if isinstance(index, Constant):
        return int(index.data)
    choice = made_by(index, "select_n")
    test, total = (
        choice and made_by(choice.inputs[n], name) for n, name in ((0, "lt"), (-1, "add"))
    )
    if not test or not total:
        return None
    numbers = [int(x.data) for x in (*test.inputs, *total.inputs) if isinstance(x, Constant)]
    return numbers[2] + numbers[3] if len(numbers) == 4 and numbers[0] < numbers[1] else None
