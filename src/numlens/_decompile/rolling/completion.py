"""Completing the last iteration of a backward pass, so that it joins the loop.

No gradient is needed of the first layer's input, so that layer's backward pass lacks some
operations, and would be written out a second time. Here it gets them, and nothing reads them.
"""

from collections.abc import Hashable, Mapping, Sequence

from numlens._decompile.rolling.expand import RESHAPING, copy_of
from numlens._decompile.rolling.repeat import Atoms, Column, Repeat
from numlens._ir import Atom, Operation, fingerprint, frozen

_LEAST_SHARE = 0.3  # Of an iteration's operations. With fewer there, it is no such iteration.


def complete_backward_passes(operations: list[Operation], repeats: list[Repeat]) -> list[Operation]:
    """Add an iteration to the repeats that lack one, in place, and give those operations."""
    completed: list[Operation] = []
    forward: dict[Atoms, Atom] = {}
    for number, repeat in enumerate(repeats):
        if not repeat.iterations[0][0].backward:
            if repeat.carries:
                forward |= {x[:0:-1][-2:]: x[0] for x in _per_iteration(repeat) if len(x) > 2}
            continue
        later = repeats[number + 1 :]
        gap = slice(repeat.end, later[0].start if later else len(operations))
        following = operations[gap]
        if forward and (added := _next_iteration(repeat, following, forward)):
            taken = set(added)
            rest = [operation for operation in following if operation not in taken]
            operations[gap] = [*added, *rest]
            repeats[number] = repeat.with_iterations([*repeat.iterations, added])
            for each in later:
                each.start += len(added) + len(rest) - len(following)
            completed += added
    return completed


def _per_iteration(repeat: Repeat) -> list[Atoms]:
    return [*repeat.results, *(column.atoms for column in repeat.columns if not column.is_shared)]


def _next_iteration(
    repeat: Repeat, following: Sequence[Operation], forward: Mapping[Atoms, Atom]
) -> list[Operation] | None:
    """``forward`` has the first layer's value by those of the third and the second."""
    if not repeat.has_one_signature or repeat.moves or repeat.is_effectful:
        return None
    given: dict[Column, Atom] = {}
    for column in repeat.columns:
        if isinstance(column.source, int):
            given[column] = repeat.results[column.source][-1]
        elif column.is_shared:
            given[column] = column.atoms[0]
        elif (first := forward.get(column.atoms[-2:])) and first.type == column.atoms[-1].type:
            given[column] = first
        else:
            return None
    there: dict[Hashable, list[Operation]] = {}
    for operation in reversed(following):
        there.setdefault(_key(operation, operation.inputs), []).append(operation)
    added, found = [], 0
    slots: list[Atom] = []
    for model, sources in zip(repeat.iterations[-1], repeat.operands, strict=True):
        operands = [slots[x] if isinstance(x, int) else given.get(x, x.atoms[0]) for x in sources]
        if same := there.get(_key(model, operands)):
            found += model.primitive not in RESHAPING
        added.append(same.pop() if same else copy_of(model, operands))
        slots += added[-1].outputs
    return added if found >= _LEAST_SHARE * repeat.weight else None


def _key(operation: Operation, operands: Sequence[Atom]) -> Hashable:
    """A call with a derivative rule is equal to no other, as the rule is a parameter."""
    types = [value.type for value in operation.outputs]
    return operation.primitive, *operands, *types, frozen(operation.params, fingerprint)
