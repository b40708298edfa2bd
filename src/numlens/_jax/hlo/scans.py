"""Turning a ``while`` that counts its steps back into the ``scan`` that it was lowered from.

A scan can be differentiated, and shows which arrays it reads and writes one row at a time.
"""

import operator
from collections import Counter
from collections.abc import Callable

import numpy as np

from numlens._ir import Atom, Constant, Graph, Operation, Type, Value, While
from numlens._ir.rewrite import made_by, prune

_LONGEST = 10_000_000  # Steps. The rows of a longer loop are not looked for.
# What an index may be computed with, from the counter.
_ON_INDICES: dict[str, Callable[..., np.ndarray]] = {
    "add": operator.add,
    "convert_element_type": lambda x: x,
    "copy": lambda x: x,
    "lt": operator.lt,
    "neg": operator.neg,
    "select_n": lambda which, *cases: np.asarray(np.choose(which, cases)),
    "sub": operator.sub,
}


def as_scan(loop: While, is_used: Callable[[Value], bool]) -> Operation | None:
    """The scan, which takes over the loop's results. None if the loop does not just count."""
    counting = _counter(loop)
    if counting is None:
        return None
    place, first, length = counting
    op, body, counter = loop.operation, loop.body, loop.body_carries[place]
    rows = _Rows(body, counter, first, length)
    consts = dict(zip(body.inputs, loop.consts, strict=False))
    xs = {
        rows.read(each): consts[each.inputs[0]] for each in rows.reads if each.inputs[0] in consts
    }
    carries: dict[Value, tuple[Atom, Atom, Value]] = {}
    ys: dict[Value, Atom] = {}
    for carry, start, following, result in zip(
        loop.body_carries, loop.carries, body.outputs, op.outputs, strict=True
    ):
        if row := rows.written(carry, following):
            ys[result] = row
        else:
            carries[carry] = start, following, result
    others = [following for carry, (_, following, _) in carries.items() if carry is not counter]
    needed = prune(rows.operations, [*others, *ys.values()])
    counts = counter in others or any(counter in each.inputs for each in needed)
    own = carries.pop(counter)
    if counts or is_used(own[2]):
        carries = {counter: own} | carries  # A ``fori_loop`` has its counter first.
    outputs = [*(following for _, following, _ in carries.values()), *ys.values()]
    graph = Graph([*consts, *carries, *xs], prune(rows.operations, outputs), outputs)
    return Operation(
        "scan",
        [*consts.values(), *(start for start, _, _ in carries.values()), *xs.values()],
        [*(result for _, _, result in carries.values()), *ys],
        {
            "graph": graph,
            "length": length,
            "num_carry": len(carries),
            "num_consts": len(consts),
            "reverse": rows.reverse,
            "unroll": 1,
        },
        op.origin,
        backward=op.backward,
        effectful=op.effectful,
        printed=True,
    )


def _integer(atom: Atom) -> int | None:
    is_integer = (
        isinstance(atom, Constant) and atom.is_scalar and atom.type.family in ("int", "uint")
    )
    return int(atom.data) if is_integer and isinstance(atom, Constant) else None


def _counter(loop: While) -> tuple[int, int, int] | None:
    """The place of the carry that goes up by one until a limit, its first value, and the steps."""
    tested = loop.test.inputs[len(loop.test_consts) :]
    below = made_by(loop.test.outputs[0], "lt")
    if not below or below.inputs[0] not in tested or any(x.effectful for x in loop.test.operations):
        return None
    place = tested.index(below.inputs[0])
    first, limit = _integer(loop.carries[place]), _integer(below.inputs[1])
    step = made_by(loop.body.outputs[place], "add")
    adds_one = step and step.inputs[0] is loop.body_carries[place] and _integer(step.inputs[1]) == 1
    if first is None or limit is None or not adds_one or limit <= first:
        return None
    return place, first, limit - first


class _Rows:
    """The operations of a body that read or write the row of the current step."""

    def __init__(self, body: Graph, counter: Value, first: int, length: int) -> None:
        self.operations = list(body.operations)
        self._uses = Counter([atom for op in body.operations for atom in op.inputs] + body.outputs)
        indices: dict[Atom, np.ndarray] = {counter: np.arange(first, first + min(length, _LONGEST))}
        for op in body.operations:
            given = [indices.get(atom, _integer(atom)) for atom in op.inputs]
            if (
                op.primitive in _ON_INDICES
                and all(x is not None for x in given)
                and not op.type.inexact
            ):
                indices[op.outputs[0]] = _ON_INDICES[op.primitive](*given)

        def moves(op: Operation, order: np.ndarray) -> bool:
            if op.primitive not in ("dynamic_slice", "dynamic_update_slice"):
                return False
            whole, row = (
                op.inputs[0].type,
                op.inputs[1].type if "update" in op.primitive else op.type,
            )
            starts = op.inputs[-len(whole.shape) :]
            fits = whole.shape[:1] == (length,) and row.shape == (1, *whole.shape[1:])
            return fits and np.array_equal(indices.get(starts[0], ()), order)

        steps = np.arange(min(length, _LONGEST)) if length <= _LONGEST else np.zeros(0)
        up, down = ([op for op in body.operations if moves(op, x)] for x in (steps, steps[::-1]))
        self.reverse = len(down) > len(up)
        self._moving = down if self.reverse else up
        self.reads = [op for op in self._moving if op.primitive == "dynamic_slice"]

    def read(self, op: Operation) -> Value:
        """A new input for the row that ``op`` reads."""
        row = Value(_row_type(op.type))
        self._replace(op, row, op.outputs[0])
        return row

    def written(self, carry: Value, following: Atom) -> Value | None:
        """The row, if all that the body does with a carry is to write that."""
        op = made_by(following, "dynamic_update_slice")
        if not op or op not in self._moving or op.inputs[0] is not carry:
            return None
        if self._uses[carry] > 1 or self._uses[following] > 1:
            return None
        row = Value(_row_type(op.type))
        self._replace(op, op.inputs[1], row)
        return row

    def _replace(self, op: Operation, operand: Atom, result: Value) -> None:
        params = {"new_sizes": result.type.shape}
        reshape = Operation("reshape", [operand], [result], params, op.origin, None, op.backward)
        self.operations[self.operations.index(op)] = reshape


def _row_type(type_: Type) -> Type:
    return type_._replace(shape=type_.shape[1:])
