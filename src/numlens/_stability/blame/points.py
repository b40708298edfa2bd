"""One element of one value in a run, and the elements that it was computed from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from numlens._ir import Atom, Operation, Origin, Value
from numlens._stability.precision import relative_error
from numlens._stability.run.arithmetic import Array
from numlens._stability.run.frames import Frame
from numlens._stability.run.loops import Loop, Pair
from numlens._stability.run.moves import MOVES, gather_sources, move, scatter_targets
from numlens._stability.run.shadow import (
    ACCUMULATIONS,
    ELEMENTWISE,
    REDUCTIONS,
    contraction_matrices,
)

_NUMERIC = ("float", "complex", "bool", "int", "uint")


@dataclass(frozen=True)
class Point:
    """The element at a flat position of a value."""

    frame: Frame
    atom: Atom
    place: int

    @cached_property
    def _views(self) -> tuple[float, float]:
        got, want = self.frame.views(self.atom, [self.place])
        return float(got[0]), float(want[0])

    @property
    def got(self) -> float:
        return self._views[0]

    @property
    def want(self) -> float:
        return self._views[1]

    @property
    def error(self) -> float:
        return float(relative_error(self.got, self.want))

    @property
    def element(self) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self.place, self.atom.type.shape)))

    @property
    def operation(self) -> Operation | None:
        return self.atom.producer if isinstance(self.atom, Value) else None

    @property
    def primitive(self) -> str:
        return self.operation.primitive if self.operation else ""

    def callers(self) -> list[Operation]:
        """The operation, then the calls and loops around it."""
        around = (self.operation, *(frame.caller for frame in self.frame.outwards()))
        return [operation for operation in around if operation]

    @property
    def origin(self) -> Origin | None:
        """The user's expression. A library's jitted function knows only its own lines."""
        places = [operation.origin.own for operation in self.callers() if operation.origin]
        return next(
            (place for place in places if not place.installed), places[0] if places else None
        )

    def made(self) -> "Point":
        """The same number, where it was made: through calls and loops, to a plain operation."""
        point = self
        while (nearer := _crossed(point)) is not None:
            point = nearer
        return point

    def operands(self) -> list[tuple[Atom, Array]]:
        """Each operand, with the flat positions of the elements that this one depends on."""
        operation = self.operation
        if operation is None:
            return []
        found = _operands(self, operation)
        return [
            (atom, np.ravel(places))
            for atom, places in found
            if np.size(places) and atom.type.kind == "array" and atom.type.family in _NUMERIC
        ]

    def scalars(self) -> list["Point"]:
        """The operands of an elementwise operation. Any other has none."""
        if self.primitive not in ELEMENTWISE:
            return []
        return [Point(self.frame, atom, int(places[0])) for atom, places in self.operands()]


def _crossed(point: Point) -> Point | None:
    frame, atom, operation = point.frame, point.atom, point.operation
    if not isinstance(atom, Value):
        return None
    if operation is None:
        return _outside(point, frame.graph.inputs.index(atom))
    inner, number = frame.inner.get(operation), operation.outputs.index(atom)
    if isinstance(inner, Frame):
        return Point(inner, inner.graph.outputs[number], point.place)
    if inner is None:
        return None
    if number < inner.carries:
        return _carried(frame, inner, number, inner.length, point)
    row, place = divmod(point.place, prod(atom.type.shape[1:]))
    return Point(inner.frame(inner.row(row)), inner.body.outputs[number], place)


def _outside(point: Point, number: int) -> Point | None:
    """What a graph's input stands for in its caller."""
    frame, parent = point.frame, point.frame.parent
    if parent is None or frame.caller is None:
        return None
    loop = parent.inner[frame.caller]
    if isinstance(loop, Frame) or frame.step is None:
        return Point(parent, frame.arguments[number], point.place)
    if loop.consts <= number < loop.consts + loop.carries:
        return _carried(parent, loop, number - loop.consts, frame.step, point)
    skipped = loop.row(frame.step) * prod(point.atom.type.shape) if number >= loop.consts else 0
    return Point(parent, loop.operation.inputs[loop.skipped + number], skipped + point.place)


def _carried(parent: Frame, loop: Loop, number: int, step: int, point: Point) -> Point:
    """Where the carry with which ``step`` begins was made or, if it is wrong, first went wrong."""
    initial = Point(parent, loop.operation.inputs[loop.skipped + loop.consts + number], point.place)
    if step == 0:
        return initial
    output = loop.body.outputs[number]
    if point.atom.type.family != "float":
        return Point(loop.frame(step - 1), output, point.place)

    def spoilt(state: list[Pair]) -> Array:
        """The positions that are about as wrong as the point is."""
        got = np.ravel(state[number].actual).astype(np.float64)
        if not np.isfinite(point.got):
            alike = np.isnan(got) if np.isnan(point.got) else np.isinf(got)
            # A carry may begin as -inf on purpose, as a running maximum does.
            meant = np.isinf(np.ravel(loop.state(0)[number].actual).astype(np.float64))
            return np.flatnonzero(alike & ~(meant & np.isinf(got)))
        here = slice(point.place, point.place + 1)
        error = relative_error(got[here], loop.system.view(np.ravel(state[number].shadow)[here]))
        alike = error >= point.error / 2 if point.error else got[here] == point.got
        return point.place + np.flatnonzero(alike)

    if point.place in spoilt(loop.state(0)) or not spoilt(loop.state(step)).size:
        return initial
    first = loop.first_step(step - 1, lambda state: bool(spoilt(state).size))
    places = spoilt(loop.state(first + 1))
    return Point(
        loop.frame(first), output, point.place if point.place in places else int(places[0])
    )


def _positions(atom: Atom) -> Array:
    return np.arange(prod(atom.type.shape)).reshape(atom.type.shape)


def _operands(point: Point, operation: Operation) -> Iterator[tuple[Atom, Array]]:
    name, inputs, p = operation.primitive, operation.inputs, operation.params
    index = point.element
    if name in ELEMENTWISE or name == "select_n":
        places = [_broadcast_place(index, atom.type.shape) for atom in inputs]
        chosen = int(point.frame.views(inputs[0], places[:1])[0][0]) if name == "select_n" else None
        for number, pair in enumerate(zip(inputs, places, strict=True)):
            if chosen is None or number in (0, chosen + 1):
                yield pair
    elif name in MOVES:
        yield _moved(point, operation)
    elif name in REDUCTIONS:
        kept = iter(index)
        where = [
            slice(None) if n in p["axes"] else next(kept) for n in range(len(inputs[0].type.shape))
        ]
        yield inputs[0], _positions(inputs[0])[tuple(where)]
    elif name in ACCUMULATIONS:
        axis = p["axis"]
        span = slice(index[axis], None) if p["reverse"] else slice(index[axis] + 1)
        yield inputs[0], _positions(inputs[0])[(*index[:axis], span, *index[axis + 1 :])]
    elif name == "dot_general":
        left, right = contraction_matrices(operation, *map(_positions, inputs))
        batch, row, column = np.unravel_index(point.place, (*left.shape[:2], right.shape[2]))
        yield inputs[0], left[batch, row]
        yield inputs[1], right[batch, :, column]
    elif name == "gather":
        source = gather_sources(operation, point.frame.pair(inputs[1]).actual, strict=True)
        if source.flat[point.place] >= 0:
            yield inputs[0], source.flat[point.place]
    elif name.startswith("scatter"):
        targets = scatter_targets(operation, point.frame.pair(inputs[1]).actual)
        updates = np.flatnonzero(targets == point.place)
        yield inputs[2], updates
        if name != "scatter" or not updates.size:
            yield inputs[0], point.place
    else:
        yield from ((atom, _positions(atom)) for atom in inputs)


def _broadcast_place(index: tuple[int, ...], shape: tuple[int, ...]) -> int:
    place = 0
    for position, size in zip(index, shape, strict=False):
        place = place * size + min(position, size - 1)
    return place


def _moved(point: Point, operation: Operation) -> tuple[Atom, int]:
    """Move the operands' positions as the operation moves their elements."""
    data = {"dynamic_slice": 1, "dynamic_update_slice": 2}.get(operation.primitive)
    moved = operation.inputs[:data]
    firsts = np.cumsum([0, *(prod(atom.type.shape) for atom in moved)])
    args = [
        np.asarray(first + _positions(atom)) for first, atom in zip(firsts, moved, strict=False)
    ]
    args += [point.frame.pair(atom).actual for atom in operation.inputs[len(moved) :]]
    results = dict[Atom, Array](zip(operation.outputs, move(operation, args), strict=True))
    found = int(results[point.atom].flat[point.place])
    number = int(np.searchsorted(firsts, found, side="right")) - 1
    return moved[number], found - int(firsts[number])
