"""One element of one value in a run, and the elements that it was computed from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from numlens._explain.precision import Precision, precision_of, relative_error
from numlens._explain.shadow import integers
from numlens._explain.shadow.backend import Pair
from numlens._explain.shadow.frames import ShadowFrame
from numlens._explain.shadow.indexing import OUTSIDE, gather_sources, scatter_targets
from numlens._explain.shadow.loops import Loop
from numlens._explain.shadow.moves import MOVES, move
from numlens._explain.shadow.primitives import (
    ACCUMULATIONS,
    ELEMENTWISE,
    REDUCTIONS,
    contraction_matrices,
)
from numlens._explain.thresholds import CARRY_ERROR_SHARE
from numlens._ir import Atom, Operation, Origin, Scan, Value

_NUMERIC = ("float", "complex", "bool", "int", "uint")


@dataclass(frozen=True)
class RunPoint:
    """The element at a flat position of a value, in one run of its graph.

    ``got`` is what the program computed there, and ``want`` is its shadow.
    """

    frame: ShadowFrame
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
    def precision(self) -> Precision:
        """The format that a float was computed in: its dtype, unless it is a coarser product."""
        product = self.frame.backend.product_precision(self.operation) if self.operation else None
        return product or precision_of(self.atom.type.dtype)

    @property
    def element(self) -> tuple[int, ...]:
        """The index in the value."""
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
        """The nearest expression of the user's that led here; failing that, a library's."""
        places = [operation.origin.own for operation in self.callers() if operation.origin]
        return next(
            (place for place in places if not place.installed), places[0] if places else None
        )

    def made(self, *, through_carries: bool = True) -> "RunPoint":
        """The same number at the primitive, input or constant that it comes from."""
        point = self
        while (through_carries or not _is_carry(point)) and (nearer := _crossed(point)):
            point = nearer
        return point

    def unmoved(self) -> "RunPoint":
        """As ``made``, but also back through the operations that only move it."""
        point = self.made()
        while point.primitive in MOVES and (operands := point.operands()):
            atom, places = operands[-1]
            point = RunPoint(point.frame, atom, int(places[0])).made()
        return point

    def operands(self) -> list[tuple[Atom, np.ndarray]]:
        """Each operand, with the flat positions of the elements that this one depends on."""
        operation = self.operation
        if operation is None:
            return []
        found = [*_operands(self, operation), *_wrong_indices(self, operation)]
        return [
            (atom, np.ravel(places))
            for atom, places in found
            if np.size(places) and atom.type.kind == "array" and atom.type.family in _NUMERIC
        ]

    def scalars(self) -> list["RunPoint"]:
        """The operands of an elementwise operation. Any other has none."""
        if self.primitive not in ELEMENTWISE:
            return []
        return [RunPoint(self.frame, atom, int(places[0])) for atom, places in self.operands()]


def _is_carry(point: RunPoint) -> bool:
    frame = point.frame
    loop = frame.parent.inner.get(frame.caller) if frame.parent and frame.caller else None
    return isinstance(loop, Loop) and point.atom in loop.view.body_carries


def _crossed(point: RunPoint) -> RunPoint | None:
    """The same number on the other side of one call, choice or loop. None if there is none."""
    frame, atom, operation = point.frame, point.atom, point.operation
    if not isinstance(atom, Value):
        return None
    if operation is None:
        return _outside(point, frame.graph.inputs.index(atom))
    inner, number = frame.inner.get(operation), operation.outputs.index(atom)
    if isinstance(inner, ShadowFrame):
        return RunPoint(inner, inner.graph.outputs[number], point.place)
    if inner is None:
        return None
    if number < len(inner.view.carries):
        return _carried(frame, inner, number, inner.length, point)
    row, place = divmod(point.place, prod(atom.type.shape[1:]))
    return RunPoint(inner.frame(inner.row(row)), inner.view.body.outputs[number], place)


def _outside(point: RunPoint, number: int) -> RunPoint | None:
    """What a graph's input stands for in its caller."""
    frame, parent = point.frame, point.frame.parent
    if parent is None or frame.caller is None:
        return None
    loop = parent.inner[frame.caller]
    if isinstance(loop, ShadowFrame) or frame.step is None:
        return RunPoint(parent, frame.arguments[number], point.place)
    view = loop.view
    if number < len(view.consts):
        return RunPoint(parent, view.consts[number], point.place)
    number -= len(view.consts)
    if not isinstance(view, Scan) or number < len(view.carries):
        return _carried(parent, loop, number, frame.step, point)
    row_start = view.row(frame.step) * prod(point.atom.type.shape)
    return RunPoint(parent, view.xs[number - len(view.carries)], row_start + point.place)


def _carried(parent: ShadowFrame, loop: Loop, number: int, step: int, point: RunPoint) -> RunPoint:
    """Where the carry with which ``step`` begins was made or, if it is wrong, first went wrong."""
    initial = RunPoint(parent, loop.view.carries[number], point.place)
    if step == 0:
        return initial
    output = loop.view.body.outputs[number]
    is_integer = integers.is_integer(point.atom.type)
    if point.atom.type.family != "float" and not (is_integer and point.error):
        return RunPoint(loop.frame(step - 1), output, point.place)

    def wrong_places(state: list[Pair]) -> np.ndarray:
        """The positions that are about as wrong as the point is."""
        got = np.ravel(state[number].actual).astype(np.float64)
        if not np.isfinite(point.got):
            alike = np.isnan(got) if np.isnan(point.got) else np.isinf(got)
            # A carry may begin as -inf on purpose, as a running maximum does.
            start = np.ravel(loop.state(0)[number].actual).astype(np.float64)
            return np.flatnonzero(alike & (got != start))
        here = slice(point.place, point.place + 1)
        shadow = np.ravel(state[number].shadow)[here]
        if is_integer:
            return point.place + np.flatnonzero(got[here] != shadow)
        error = relative_error(got[here], loop.system.view(shadow))
        alike = error >= point.error * CARRY_ERROR_SHARE if point.error else got[here] == point.got
        return point.place + np.flatnonzero(alike)

    if point.place in wrong_places(loop.state(0)) or not wrong_places(loop.state(step)).size:
        return initial
    first = loop.first_step(step - 1, lambda state: bool(wrong_places(state).size))
    places = wrong_places(loop.state(first + 1))
    return RunPoint(
        loop.frame(first), output, point.place if point.place in places else int(places[0])
    )


def _positions(atom: Atom, first: int = 0) -> np.ndarray:
    """Each element's flat position, counted from ``first``. Do not change it."""
    return _counting(first, prod(atom.type.shape)).reshape(atom.type.shape)


@lru_cache(maxsize=2)  # A walk through a model asks for the size of its weights again and again.
def _counting(first: int, count: int) -> np.ndarray:
    return np.arange(first, first + count)


def _operands(point: RunPoint, operation: Operation) -> Iterator[tuple[Atom, np.ndarray | int]]:
    """As ``RunPoint.operands``. An unknown primitive depends on every element of every operand."""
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
        summed: tuple[int | slice, ...] = (*index[:axis], span, *index[axis + 1 :])
        yield inputs[0], _positions(inputs[0])[summed]
    elif name == "dot_general":
        left, right = contraction_matrices(operation, *map(_positions, inputs))
        batch, row, column = np.unravel_index(point.place, (*left.shape[:2], right.shape[2]))
        yield inputs[0], left[batch, row]
        yield inputs[1], right[batch, :, column]
    elif name == "gather":
        source = gather_sources(operation, point.frame.pair(inputs[1]).actual)
        if source.flat[point.place] != OUTSIDE:
            yield inputs[0], source.flat[point.place]
    elif name.startswith("scatter"):
        targets = scatter_targets(operation, point.frame.pair(inputs[1]).actual)
        updates = np.flatnonzero(targets == point.place)
        yield inputs[2], updates
        if name != "scatter" or not updates.size:
            yield inputs[0], point.place
    else:
        yield from ((atom, _positions(atom)) for atom in inputs)


def _wrong_indices(point: RunPoint, operation: Operation) -> Iterator[tuple[Atom, np.ndarray]]:
    """The elements of an index that are not the true integers, if the point depends on them."""
    pairs = [point.frame.pair(atom) for atom in operation.inputs]
    spoilt = integers.badly_indexed(operation, pairs)
    if spoilt is not None and spoilt.flat[point.place]:
        for atom, pair in zip(operation.inputs[1:], pairs[1:], strict=True):
            if integers.is_wrong(pair):
                yield atom, np.flatnonzero(pair.actual != pair.shadow)


def _broadcast_place(index: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """The flat position, in an operand of this shape, that is broadcast to ``index``."""
    place = 0
    for position, size in zip(index, shape, strict=False):
        place = place * size + min(position, size - 1)
    return place


def _moved(point: RunPoint, operation: Operation) -> tuple[Atom, int]:
    """The operand and position that a move took the point from, found by moving the positions."""
    # These take indices after their data.
    data = {"dynamic_slice": 1, "dynamic_update_slice": 2}.get(operation.primitive)
    moved = operation.inputs[:data]
    firsts = np.cumsum([0, *(prod(atom.type.shape) for atom in moved)])
    args = [_positions(atom, int(first)) for first, atom in zip(firsts, moved, strict=False)]
    args += [point.frame.pair(atom).actual for atom in operation.inputs[len(moved) :]]
    results = dict[Atom, np.ndarray](zip(operation.outputs, move(operation, args), strict=True))
    found = int(results[point.atom].flat[point.place])
    number = int(np.searchsorted(firsts, found, side="right")) - 1
    return moved[number], found - int(firsts[number])
