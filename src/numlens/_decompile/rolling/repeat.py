"""Operations that are repeated, seen as one body and the operands that each iteration gives it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from numlens._decompile.rolling.expand import RESHAPING, copy_of
from numlens._decompile.rolling.thresholds import LONGEST_REACH
from numlens._ir import Atom, Constant, Graph, Operation, Type, Value
from numlens._ir.rewrite import made_by

Atoms = tuple[Atom, ...]

MOVABLE = ("slice", "pad")  # These may move along an axis as a loop goes on.
_POSITION = Type(np.dtype(np.int32), (), weak=True)


@dataclass(eq=False)
class Column:
    """What one input of the body is in each iteration.

    A carry has a ``source``: the slot, or the other carry, that gives its next value.
    """

    atoms: Atoms
    source: int | Column | None = None
    is_position: bool = False  # Whether it is the Python integer at which a slice starts.

    @cached_property
    def is_shared(self) -> bool:
        first = self.atoms[0]
        return self.source is None and all(atom is first for atom in self.atoms)

    @property
    def is_literal(self) -> bool:
        return all(isinstance(atom, Constant) and atom.is_scalar for atom in self.atoms)


@dataclass
class Body:
    """A copy of one iteration. A *slot* is the number of a result among those of all operations."""

    operations: list[Operation]
    inputs: dict[Column, Value]
    slots: list[Value]

    def value(self, port: int | Column) -> Value:
        return self.slots[port] if isinstance(port, int) else self.inputs[port]

    def graph(self, slots: Iterable[int]) -> Graph:
        return Graph(list(self.inputs.values()), self.operations, [self.slots[n] for n in slots])


@dataclass(eq=False)
class Repeat:
    """Iterations that follow each other from ``start`` on, and pass their data on alike."""

    start: int
    iterations: list[list[Operation]]
    model: int = -1  # The iteration whose types the body is written for.
    has_one_signature: bool = True  # Whether every iteration has those types.
    borrows_shapes: bool = False  # Whether a filled array takes its shape from an operand.

    def __len__(self) -> int:
        return len(self.iterations)

    @property
    def end(self) -> int:
        return self.start + len(self) * len(self.iterations[0])

    def part(self, first: int, end: int) -> Repeat:
        return Repeat(self.start + first * len(self.iterations[0]), self.iterations[first:end])

    def with_iterations(self, iterations: list[list[Operation]]) -> Repeat:
        """The same repeat, after its operations or their operands have changed."""
        return Repeat(
            self.start, iterations, self.model, self.has_one_signature, self.borrows_shapes
        )

    @cached_property
    def weight(self) -> int:
        """How many operations of one iteration do more than reshape."""
        return sum(operation.primitive not in RESHAPING for operation in self.iterations[0])

    @property
    def saving(self) -> int:
        return (len(self) - 1) * self.weight

    @property
    def is_effectful(self) -> bool:
        return any(operation.effectful for operation in self.iterations[0])

    @cached_property
    def results(self) -> list[tuple[Value, ...]]:
        """For each slot, its value in each iteration."""
        rows = ([value for op in each for value in op.outputs] for each in self.iterations)
        return list(zip(*rows, strict=True))

    @property
    def operands(self) -> list[list[int | Column]]:
        """For each operation of the body, the slot or the column of each operand."""
        return self._flow[0]

    @cached_property
    def _flow(self) -> tuple[list[list[int | Column]], list[Column]]:
        last = len(self) - 1
        columns: dict[Atoms, Column] = {}
        made = {
            values[last - age]: (slot, age)
            for slot, values in enumerate(self.results)
            for age in range(min(len(self), LONGEST_REACH + 1))
        }

        def source(atoms: Atoms) -> int | Column:
            slot, age = made.get(atoms[-1], (0, None)) if type(atoms[-1]) is Value else (0, None)
            if age == 0:
                return slot
            if atoms not in columns:
                column = columns[atoms] = Column(atoms)
                if age:
                    column.source = source((*atoms[1:], self.results[slot][last - age + 1]))
            return columns[atoms]

        operands = [
            [source(atoms) for atoms in zip(*(op.inputs for op in alike), strict=True)]
            for alike in zip(*self.iterations, strict=True)
        ]
        return operands, list(columns.values())

    @cached_property
    def moves(self) -> dict[int, tuple[int, Column]] | None:
        """The axis and the positions, by the place of each operation that moves.

        None if one moves in a way that no single index gives.
        """
        found: dict[int, tuple[int, Column]] = {}
        columns: dict[tuple[int, ...], Column] = {}
        for place, alike in enumerate(zip(*self.iterations, strict=True)):
            if alike[0].primitive not in MOVABLE:
                continue
            starts = list(map(_offsets, alike))
            if len(set(map(len, starts))) > 1:
                return None
            for axis, positions in enumerate(zip(*starts, strict=True)):
                if len(set(positions)) == 1:
                    continue
                if place in found or not all(type(n) is int and n >= 0 for n in positions):
                    return None
                atoms = tuple(Constant(_POSITION, np.asarray(n, np.int32)) for n in positions)
                found[place] = axis, columns.setdefault(positions, Column(atoms, is_position=True))
        return found

    @cached_property
    def columns(self) -> list[Column]:
        """The body's inputs. A shared constant stays in the body, as the count of a mean does."""
        positions = dict.fromkeys(column for _, column in (self.moves or {}).values())
        found = (c for c in self._flow[1] if not (c.is_shared and _is_constant(c.atoms[0])))
        return [*positions, *(c for c in found if not (c.is_literal and self._is_count(c)))]

    def _is_count(self, column: Column) -> bool:
        places = [place for place, sources in enumerate(self.operands) if column in sources]
        return all(_is_mean(each[place]) for place in places for each in self.iterations)

    @cached_property
    def carries(self) -> list[Column]:
        return [column for column in self.columns if column.source is not None]

    @cached_property
    def items(self) -> list[Column]:
        """The columns that each iteration takes from outside, and that differ between them."""
        return [c for c in self.columns if c.source is None and not c.is_shared]

    @cached_property
    def shared(self) -> list[Column]:
        return [column for column in self.columns if column.is_shared]

    def input_type(self, column: Column, iteration: int) -> Type:
        """A constant counts as weak just if the model's operand is, which changes no value."""
        atom, model = column.atoms[iteration], column.atoms[self.model]
        return atom.type._replace(weak=model.type.weak) if _is_constant(atom) else atom.type

    def operand(self, column: Column, iteration: int) -> Atom:
        """A column's atom, with the type that the body takes it at."""
        atom, type_ = column.atoms[iteration], self.input_type(column, iteration)
        return atom if type_ == atom.type else Constant(type_, np.asarray(atom.data))  # type: ignore[union-attr]

    def body(self, iteration: int | None = None) -> Body:
        """A copy of one iteration as it is, or else the body that stands for all of them."""
        chosen = self.model if iteration is None else iteration
        inputs = {column: Value(self.input_type(column, chosen)) for column in self.columns}
        body = Body([], inputs, [])
        for operation, sources in zip(self.iterations[chosen], self.operands, strict=True):
            operands = [
                body.slots[each] if isinstance(each, int) else inputs.get(each, each.atoms[chosen])
                for each in sources
            ]
            body.operations.append(copy_of(operation, operands))
            body.slots += body.operations[-1].outputs
        if iteration is None:
            for place, (axis, column) in (self.moves or {}).items():
                _move(body.operations, place, axis, inputs[column])
            if self.borrows_shapes:
                _borrow_shapes(body.operations, [inputs[column] for column in self.items])
        return body


def _is_constant(atom: Atom) -> bool:
    return type(atom) is Constant


def _is_mean(op: Operation) -> bool:
    """Whether it divides a sum by the number of its terms."""
    total = made_by(op.inputs[0], "reduce_sum") if op.primitive == "div" else None
    if total is None or not isinstance(count := op.inputs[1], Constant):
        return False
    sizes = [total.inputs[0].type.shape[axis] for axis in total.params["axes"]]
    return all(type(size) is int for size in sizes) and count.data.item() == prod(sizes)


def _offsets(op: Operation) -> Sequence[int]:
    """Where a slice or a pad starts on each axis."""
    lows = [low for low, _, _ in op.params.get("padding_config", ())]
    return tuple(op.params.get("start_indices", lows))


def _move(operations: Sequence[Operation], place: int, axis: int, position: Value) -> None:
    """Let a slice or a pad start at ``position``. A slice that then loses the axis is an index."""
    op = operations[place]
    op.params = {"axis": axis, "model": op.params}
    op.primitive, op.inputs = f"moving_{op.primitive}", [*op.inputs, position]
    if op.primitive == "moving_slice" and op.type.shape[axis] == 1:
        row = op.type.shape[:axis] + op.type.shape[axis + 1 :]
        for user in operations[place + 1 :]:
            drops = user.primitive in ("squeeze", "reshape") and user.type.shape == row
            if drops and user.inputs == op.outputs:
                user.primitive, user.inputs, user.params = op.primitive, op.inputs, op.params


def _borrow_shapes(operations: Iterable[Operation], operands: Sequence[Value]) -> None:
    for op in operations:
        if op.primitive == "broadcast_in_dim" and not op.inputs[0].type.shape:
            for operand in [x for x in operands if x.type.shape == op.type.shape][:1]:
                op.primitive, op.inputs, op.params = "broadcast_like", [*op.inputs, operand], {}
