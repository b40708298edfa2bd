"""One run of a graph: each value as the program computes it, and its shadow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from numlens._explain.precision import precision_of
from numlens._explain.shadow import integers
from numlens._explain.shadow.arithmetic import COMPARISONS, Arithmetic
from numlens._explain.shadow.backend import Backend, Pair
from numlens._explain.shadow.devices import expanded
from numlens._explain.shadow.loops import CompiledLoops, Loop, ScanLoop, WhileLoop
from numlens._explain.shadow.moves import MOVES, move
from numlens._explain.shadow.primitives import in_shadow, only_tells
from numlens._ir import (
    Atom,
    Call,
    Cond,
    Constant,
    Graph,
    Operation,
    Scan,
    While,
)
from numlens._ir.interpreter import Interpreter

# JAX's own functions in which integers wrap around by design.
_WRAP_ON_PURPOSE = ("_randint", "randint")


class ShadowFrame(Interpreter[Pair]):
    """The values of one run of a graph. Making it runs the graph.

    ``caller`` is the operation, in ``parent``, that ran it, and ``step`` the step if that is a
    loop. ``inner`` has the run of each call, choice and loop in the graph. ``endless`` has each
    loop of the whole run that was left because it would never end, and ``no_more_precise`` each
    float64 operation whose shadow is float64 too.
    """

    def __init__(
        self,
        backend: Backend,
        system: Arithmetic,
        graph: Graph,
        args: Sequence[Pair],
        parent: ShadowFrame | None = None,
        caller: Operation | None = None,
        step: int | None = None,
    ) -> None:
        self.backend, self.system, self.graph = backend, system, graph
        self.parent, self.caller, self.step = parent, caller, step
        # What all the frames of one run share.
        self.compiled: CompiledLoops = parent.compiled if parent else {}
        self.expansions: dict[Operation, Graph | None] = parent.expansions if parent else {}
        self.endless: list[tuple[ShadowFrame, Operation]] = parent.endless if parent else []
        self.no_more_precise: dict[Operation, None] = parent.no_more_precise if parent else {}
        self.inner: dict[Operation, ShadowFrame | Loop] = {}
        self.arguments: list[Atom] = []  # For a call: what stands for each input, in the parent.
        self._values: dict[Atom, Pair] = {}
        self.results = self.run(graph, args, self._values)

    def pair(self, atom: Atom) -> Pair:
        return self.constant(atom) if isinstance(atom, Constant) else self._values[atom]

    def views(self, atom: Atom, places: ArrayLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The elements at flat ``places``, or all, and their shadows: flat, and in float64.

        A complex number is seen as its magnitude.
        """
        actual, shadow = (_flat(array, places) for array in self.pair(atom))
        if _is_float(atom):
            return actual.astype(np.float64), self.system.view(shadow)
        if atom.type.family == "complex":
            actual = shadow = np.where(np.isnan(actual), np.nan, np.abs(actual))
        return actual.astype(np.float64), shadow.astype(np.float64)

    def release(self) -> None:
        """Free the values now. Frames refer to each other, so Python would do that only later."""
        for inner in self.inner.values():
            if isinstance(inner, ShadowFrame):
                inner.release()
        self._values.clear()
        self.inner.clear()
        self.results = []

    def outwards(self) -> Iterator[ShadowFrame]:
        """This frame, its parent, and so on."""
        frame: ShadowFrame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def constant(self, constant: Constant) -> Pair:
        if constant not in self._values:
            held = self.system.holds(constant.type)
            shadow = self.system.constant(constant) if held else constant.data
            self._values[constant] = Pair(constant.data, shadow)
        return self._values[constant]

    def operation(self, operation: Operation, args: list[Pair]) -> Sequence[Pair]:
        if only_tells(operation):
            return []
        if all(atom.type.kind == "array" for atom in (*operation.inputs, *operation.outputs)):
            return super().operation(operation, args)
        # References and tokens stand for effects, which must happen only once.
        results = self.backend.apply(operation, [arg.actual for arg in args])
        return self._unshadowed(operation, results)

    def call(self, call: Call, args: list[Pair]) -> Sequence[Pair]:
        return self._call(call.operation, call.body, call.operands)

    def cond(self, cond: Cond, args: list[Pair]) -> Sequence[Pair]:
        index, _ = cond.split_operands(args)
        return self._call(cond.operation, cond.branch(int(index.actual)), cond.operands)

    def scan(self, scan: Scan, args: list[Pair]) -> Sequence[Pair]:
        run = self.inner[scan.operation] = ScanLoop(self, scan, args)
        return run.run()

    def while_(self, loop: While, args: list[Pair]) -> Sequence[Pair]:
        run = self.inner[loop.operation] = WhileLoop(self, loop, args)
        return run.run()

    def primitive(self, operation: Operation, args: list[Pair]) -> Sequence[Pair]:
        if operation.primitive == "shard_map" and (graph := self._expanded(operation)):
            return self._call(operation, graph, operation.inputs)
        actuals = [arg.actual for arg in args]
        if operation.primitive in MOVES and all(isinstance(a, np.ndarray) for a in actuals):
            results = move(operation, actuals)  # The backend would compile each new shape.
        else:
            results = self.backend.apply(operation, actuals)
        too_large = any(_is_float(v) and not self.system.holds(v.type) for v in operation.outputs)
        if operation.effectful or too_large or not results:
            return self._unshadowed(operation, results)
        pairs = self._shadowed(operation, args, results)
        if (spoilt := integers.badly_indexed(operation, args)) is not None:
            nan = self.system.lift(np.nan) if _is_float(operation.outputs[0]) else np.nan
            if operation.type.family in ("float", "int", "uint"):
                return [Pair(results[0], np.where(spoilt, nan, pairs[0].shadow))]
        return pairs

    def enter(
        self, caller: Operation, graph: Graph, args: Sequence[Pair], step: int | None = None
    ) -> ShadowFrame:
        """Run a graph that one of this frame's operations holds."""
        return ShadowFrame(self.backend, self.system, graph, args, self, caller, step)

    def note_float64_shadow(self, operation: Operation) -> None:
        """Note that an operation's shadow is computed by the backend, and not in the system."""
        if any(value.type.dtype == np.float64 for value in operation.outputs):
            self.no_more_precise[operation] = None

    def _call(self, caller: Operation, graph: Graph, arguments: list[Atom]) -> list[Pair]:
        frame = self.inner[caller] = self.enter(caller, graph, list(map(self.pair, arguments)))
        frame.arguments = arguments
        return frame.results

    def _expanded(self, shard_map: Operation) -> Graph | None:
        if shard_map not in self.expansions:
            self.expansions[shard_map] = expanded(shard_map)
        return self.expansions[shard_map]

    def _shadowed(
        self, operation: Operation, args: list[Pair], results: list[np.ndarray]
    ) -> list[Pair]:
        """A primitive's results, each with its shadow."""
        is_integer = all(integers.is_integer(value.type) for value in operation.outputs)
        checked = is_integer and self.graph.name not in _WRAP_ON_PURPOSE
        if checked and (shadows := integers.integer_shadows(operation, args, results)):
            return list(map(Pair, results, shadows))
        if operation.primitive != "convert_element_type" or not _is_float(operation.outputs[0]):
            args = [Pair(arg.actual, arg.actual) if integers.is_wrong(arg) else arg for arg in args]
        if (shadows := self._shadows(operation, args, results)) is None:
            return self._unshadowed(operation, results)
        # The shadow's factors are right only with its own pivots.
        keeps_all = len(results) == 1 or operation.primitive == "lu"
        return [
            Pair(result, shadow if _is_float(value) or keeps_all else result)
            for result, shadow, value in zip(results, shadows, operation.outputs, strict=True)
        ]

    def _shadows(
        self, operation: Operation, args: list[Pair], results: list[np.ndarray]
    ) -> list[np.ndarray] | None:
        """The shadows of a primitive's results. None if they are just the results."""
        shadows = [arg.shadow for arg in args]
        is_cast = operation.primitive == "convert_element_type" and _is_float(operation.outputs[0])
        if is_cast and integers.is_integer(operation.inputs[0].type):  # It may lose digits.
            return [self.system.lift(shadows[0])]
        differ = any(actual is not shadow for actual, shadow in args)
        if not any(map(_is_float, operation.inputs)):
            return self.backend.in_float64(self.system, operation, shadows) if differ else None
        if operation.primitive in COMPARISONS:
            return [self._decision(operation, shadows, results[0])] if differ else None
        if not any(map(_is_float, operation.outputs)):
            return None
        shadows = [
            self.system.lift(shadow) if _is_float(atom) and actual is shadow else shadow
            for (actual, shadow), atom in zip(args, operation.inputs, strict=True)
        ]
        if (precise := in_shadow(self.system, operation, shadows)) is not None:
            return precise
        self.note_float64_shadow(operation)
        try:
            return self.backend.in_float64(self.system, operation, shadows)
        except Exception:  # noqa: BLE001 - another library's primitive may refuse float64 in any way
            return None

    def _decision(
        self, operation: Operation, shadows: list[np.ndarray], actual: np.ndarray
    ) -> np.ndarray:
        """The shadow of a comparison: the actual result, unless an operand left its dtype's range.

        A near tie may fall either way, and neither is wrong.
        """
        own = self.system.compare(operation.primitive, *shadows)
        if np.array_equal(own, actual):
            return actual
        lost = np.zeros(own.shape, bool)
        for atom in operation.inputs:
            got, want = (view.reshape(atom.type.shape) for view in self.views(atom))
            tiny = precision_of(atom.type.dtype).tiny
            lost |= np.isfinite(want) & ~np.isfinite(got)
            lost |= (got == 0) & (want != 0) & (np.abs(want) < tiny)
        return np.where(lost, own, actual) if lost.any() else actual

    def _unshadowed(self, operation: Operation, results: Sequence[np.ndarray]) -> list[Pair]:
        pairs = zip(results, operation.outputs, strict=True)
        return [paired(self.system, result, value) for result, value in pairs]


def _is_float(atom: Atom) -> bool:
    return atom.type.family == "float" and atom.type.kind == "array"


def _flat(array: np.ndarray, places: ArrayLike | None) -> np.ndarray:
    return np.asarray(array.ravel() if places is None else array.flat[np.asarray(places)])


def paired(system: Arithmetic, value: np.ndarray, atom: Atom) -> Pair:
    """A value with a shadow that is equal to it."""
    return Pair(value, system.lift(value) if system.holds(atom.type) else value)


def given(argument: ArrayLike, atom: Atom) -> np.ndarray:
    """An argument as an array of its input's dtype. Keys and references stay as they are."""
    if atom.type.kind != "array" or atom.type.family == "key":
        return argument  # type: ignore[return-value]
    return np.asarray(argument).astype(atom.type.dtype, copy=False)
