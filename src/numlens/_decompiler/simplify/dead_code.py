"""Dropping operations that have no effect and whose results nothing uses."""

from collections.abc import Iterable, Sequence

from numlens._ir import Atom, Operation


def live_operations(operations: Sequence[Operation], results: Iterable[Atom]) -> list[Operation]:
    needed = set(results)
    kept = []
    for operation in reversed(operations):
        if operation.effectful or not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]
