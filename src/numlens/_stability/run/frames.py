"""One run of a graph: each value as JAX computes it, and its shadow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from numlens._decompiler.evaluate import apply
from numlens._ir import Atom, Constant, Graph, Operation, all_operations, subgraphs
from numlens._stability.precision import precision_of
from numlens._stability.run.arithmetic import EXACT, MP, WIDE, Arithmetic, Array, Wide
from numlens._stability.run.loops import SHORT, Loop, Pair
from numlens._stability.run.moves import MOVES, move
from numlens._stability.run.shadow import COMPARISONS, approximately, host, precisely
from numlens._stability.run.traceable import called

_EXACT_BUDGET = 40_000  # Elementary operations: about half a second of mpmath.
_SHADOW_BITS = 1600


class Frame:
    """The values of one run of a graph. ``caller`` is the operation, in ``parent``, that ran it."""

    def __init__(
        self,
        system: Arithmetic,
        graph: Graph,
        args: Sequence[Pair],
        parent: Frame | None = None,
        caller: Operation | None = None,
        step: int | None = None,
    ) -> None:
        self.system, self.graph = system, graph
        self.parent, self.caller, self.step = parent, caller, step
        self.inner: dict[Operation, Frame | Loop] = {}
        self.arguments: list[Atom] = []  # For a call: what stands for each input, in the parent.
        self._values: dict[Atom, Pair] = dict(zip(graph.inputs, args, strict=True))
        for operation in graph.operations:
            self._values.update(zip(operation.outputs, self._run(operation), strict=True))

    def pair(self, atom: Atom) -> Pair:
        if isinstance(atom, Constant) and atom not in self._values:
            shadow = self.system.constant(atom) if _is_float(atom) else atom.data
            self._values[atom] = Pair(atom.data, shadow)
        return self._values[atom]

    def results(self) -> list[Pair]:
        return [self.pair(atom) for atom in self.graph.outputs]

    def views(self, atom: Atom, places: Any = slice(None)) -> tuple[Array, Array]:
        """Some elements, by flat position, and their shadows, in float64."""
        actual, shadow = (_flat(array, places) for array in self.pair(atom))
        if _is_float(atom):
            return actual.astype(np.float64), self.system.view(shadow)
        if atom.type.family == "complex":
            actual = shadow = np.where(np.isnan(actual), np.nan, np.abs(actual))
        return actual.astype(np.float64), shadow.astype(np.float64)

    def outwards(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def _run(self, operation: Operation) -> Sequence[Pair]:
        args = [self.pair(atom) for atom in operation.inputs]
        if any(atom.type.kind != "array" for atom in (*operation.inputs, *operation.outputs)):
            return self._unshadowed(operation, apply(operation, [arg.actual for arg in args]))
        call = called(operation)
        if operation.primitive == "cond":
            branches = operation.params["branches"]
            call = branches[np.clip(args[0].actual, 0, len(branches) - 1)], operation.inputs[1:]
        if call:
            frame = Frame(self.system, call[0], [self.pair(a) for a in call[1]], self, operation)
            frame.arguments, self.inner[operation] = call[1], frame
            return frame.results()
        if operation.primitive in ("scan", "while"):

            def enter(graph: Graph, inputs: Sequence[Pair], step: int) -> Frame:
                return Frame(self.system, graph, inputs, self, operation, step)

            loop = self.inner[operation] = Loop(self.system, operation, args, enter)
            return loop.run()
        return self._primitive(operation, args)

    def _primitive(self, operation: Operation, args: list[Pair]) -> list[Pair]:
        actuals, shadows = [arg.actual for arg in args], [arg.shadow for arg in args]
        if operation.primitive in MOVES and all(isinstance(a, np.ndarray) for a in actuals):
            results = move(operation, actuals)  # JAX would compile each new shape.
        else:
            results = [host(result) for result in apply(operation, actuals)]
        if not any(map(_is_float, operation.inputs)) or operation.effectful:
            decided = any(a is not b for a, b in args)
            precise = approximately(self.system, operation, shadows) if decided else None
        elif operation.primitive in COMPARISONS:
            precise = [self._decision(operation, shadows, results[0])]
        elif any(map(_is_float, operation.outputs)):
            precise = precisely(self.system, operation, shadows) or _attempt(
                self.system, operation, shadows
            )
        else:
            precise = None
        if precise is None or operation.effectful:
            return self._unshadowed(operation, results)
        return [
            Pair(result, shadow if _is_float(value) or len(results) == 1 else result)
            for result, shadow, value in zip(results, precise, operation.outputs, strict=True)
        ]

    def _decision(self, operation: Operation, shadows: list[Array], actual: Array) -> Array:
        """The shadow takes the run's own branch, unless an overflow or an underflow chose it.

        A near tie may fall either way, and neither is wrong.
        """
        own = np.asarray(COMPARISONS[operation.primitive](*shadows), bool)
        if np.array_equal(own, actual):
            return actual
        lost = np.zeros(own.shape, bool)
        for atom in operation.inputs:
            got, want = (view.reshape(atom.type.shape) for view in self.views(atom))
            tiny = precision_of(atom.type.dtype).tiny
            lost |= np.isfinite(want) & ~np.isfinite(got)
            lost |= (got == 0) & (want != 0) & (np.abs(want) < tiny)
        return np.where(lost, own, actual) if lost.any() else actual

    def _unshadowed(self, operation: Operation, results: Sequence[Any]) -> list[Pair]:
        pairs = zip(map(host, results), operation.outputs, strict=True)
        return [paired(self.system, result, value) for result, value in pairs]


def _attempt(system: Arithmetic, operation: Operation, args: list[Array]) -> list[Array] | None:
    try:
        return approximately(system, operation, args)
    except Exception:  # noqa: BLE001 - another library's primitive may refuse float64 in any way
        return None


def _is_float(atom: Atom) -> bool:
    return atom.type.family == "float" and atom.type.kind == "array"


def _flat(array: Array, places: Any) -> Array:
    return np.asarray(array.ravel() if isinstance(places, slice) else array.flat[places])


def paired(system: Arithmetic, value: Array, atom: Atom) -> Pair:
    """A value that has no error yet."""
    return Pair(value, system.lift(value) if _is_float(atom) else value)


def start(graph: Graph, args: Sequence[Any], system: Arithmetic | None = None) -> Frame:
    """Run a whole program. Call this, and use the frame, inside ``undisturbed()``."""
    system = system or system_for(graph)
    inputs = list(zip(args, graph.inputs, strict=True))
    return Frame(system, graph, [paired(system, given(arg, v), v) for arg, v in inputs])


def given(argument: Any, atom: Atom) -> Array:
    """An argument as the graph's input takes it."""
    if atom.type.kind != "array" or atom.type.family == "key":
        return argument
    return np.asarray(argument).astype(atom.type.dtype, copy=False)


def system_for(graph: Graph) -> Arithmetic:
    """mpmath where the program is small enough, since float64 often fails as float32 does."""
    if work(graph) <= _EXACT_BUDGET:
        return EXACT
    doubles = (v.type.dtype == np.float64 for op in all_operations(graph) for v in op.outputs)
    return Wide(np.longdouble) if any(doubles) else WIDE


def work(graph: Graph) -> int:
    """About how many operations on single numbers a run takes."""
    total = 0
    for operation in graph.operations:
        if inner := [work(graph) for graph in subgraphs(operation)]:
            steps = SHORT if operation.primitive == "while" else operation.params.get("length", 1)
            total += sum(inner) * steps
            continue
        sizes = [int(np.prod(a.type.shape)) for a in (*operation.inputs, *operation.outputs)]
        dense = operation.primitive == "dot_general"
        total += int(np.prod(sizes, dtype=float) ** 0.5) if dense else max(sizes, default=0)
    return total


@contextmanager
def undisturbed() -> Iterator[None]:
    """NaNs are expected here, so neither NumPy nor JAX may warn or stop at one."""
    with np.errstate(all="ignore"), jax.debug_nans(False), jax.debug_infs(False):  # noqa: SIM117
        with MP.workprec(_SHADOW_BITS):
            yield
