"""Tracing a Python function, and recording how it takes, changes and returns its arguments."""

import linecache
from collections.abc import Sequence
from functools import partial

import jax

from numlens._errors import NumlensError
from numlens._ir import Atom, Graph, Value, fingerprint
from numlens._jax import internals
from numlens._jax.invocation import Function, Invocation
from numlens._jax.pytrees import KeyPath, flatten, is_data, is_nnx_object
from numlens._jax.trace.arguments import (
    ArgumentCopies,
    ArgumentPart,
    TracedArgument,
    arguments_of,
    call_with,
    is_copied,
)
from numlens._jax.trace.closures import name_constants
from numlens._jax.trace.failures import tracing_failure
from numlens._jax.trace.live import Reader
from numlens._jax.trace.numbers import numbers_in_modules, trace_most_numbers
from numlens._jax.trace.outer_state import OuterState, tracers_in
from numlens._jax.trace.traced import ArgumentUpdate, OutputPath, StaticLeaf, Traced, TreeTemplate
from numlens._jax.trace.updates import ArgumentChange, ArgumentWatch
from numlens._jax.transforms import describe
from numlens._phrases import listed

_PASS_IT = "Pass that state as an argument (a dict or an NNX module), or return the new value."
_MOST_NAMES = 3  # To list in one sentence.


def trace_function(call: Invocation) -> Traced:
    """Trace a call, leaving its objects as they were. Leaves that are not data are static."""
    function = call.function
    if not callable(function):
        raise NumlensError(f"expected a function, but got a {type(function).__name__}.")
    linecache.checkcache()  # The user may have edited a file and loaded it again.
    traced = trace_most_numbers(function, arguments_of(call), partial(trace_arguments, function))
    name_constants(traced.graph, function)
    return traced


def trace_arguments(
    function: Function,
    arguments: Sequence[TracedArgument],
    inputs: Sequence[object] | None = None,
) -> Traced:
    """Trace the leaves that ``arguments`` say, or ``inputs`` in their place."""
    state = OuterState([("self", function), *((each.name, each.value) for each in arguments)])
    try:
        traced = _CallTracer(function, arguments, state).trace(inputs)
        changed = [change.name for change in state.changes()]
        if changed and not traced.obstacle:
            names = listed(changed[:_MOST_NAMES])
            again = _CallTracer(function, arguments, state).trace(inputs)
            if fingerprint(again.graph) == fingerprint(traced.graph):
                traced.notes.append(f"The original also changes {names}, which this does not.")
            else:
                traced.obstacle = f"it changes {names}, which alters its next call. {_PASS_IT}"
        return traced
    finally:
        state.restore()


class _CallTracer:
    """Traces one call, and makes an output of each array that it returns or stores."""

    def __init__(
        self, function: Function, arguments: Sequence[TracedArgument], state: OuterState
    ) -> None:
        name, title, transformed = describe(function)
        self._function, self._state = function, state
        self._traced = Traced(
            Graph([], [], []), name, title, [], transformed, function, list(arguments)
        )
        self._arrays: list[object] = []
        self._changes: list[tuple[ArgumentChange, TreeTemplate]] = []

    def trace(self, inputs: Sequence[object] | None) -> Traced:
        traced = self._traced
        try:
            jaxpr = jax.make_jaxpr(self._run)(*(traced.leaves() if inputs is None else inputs))
        except Exception as error:
            internals.recover_from_failed_trace()
            if isinstance(error, NumlensError):
                raise
            raise tracing_failure(error, traced.title) from error
        graph = traced.graph = Reader().graph(jaxpr)
        graph.name, graph.library = traced.name, False
        for value in graph.inputs:
            value.name = value.hint = None  # They came from ``_run``.
        self._keep_real_changes()
        return traced

    def _run(self, *inputs: object) -> list[object]:
        traced, arguments = self._traced, self._traced.arguments
        copies = ArgumentCopies(arguments, inputs)
        watch = ArgumentWatch(copies, [n for n, each in enumerate(arguments) if is_copied(each)])
        result = call_with(self._function, arguments, copies.values)
        changes = watch.changes()
        traced.ties = copies.ties

        whole = self._template(result, None, ())
        traced.result = whole.structure
        traced.returned = _with_arguments(result, whole, watch, changes)
        for change in changes:
            owner = arguments[change.part.position].name
            self._changes.append((change, self._template(change.value, owner, change.part.path)))
        for name, value in self._state.changes():
            for way, tracer in tracers_in(name, value):
                self._refuse(f"it stores an array in {name}, which is no argument. {_PASS_IT}")
                if internals.is_being_traced(tracer):
                    self._output(tracer, OutputPath(way, ()))
        return self._arrays

    def _template(self, tree: object, owner: str | None, root: KeyPath) -> TreeTemplate:
        pairs, structure = flatten(tree)
        leaves: list[int | StaticLeaf | ArgumentPart] = []
        for (path, leaf), fixed in zip(pairs, numbers_in_modules(tree), strict=True):
            if is_data(leaf) and not fixed:
                leaves.append(self._output(leaf, OutputPath(owner, (*root, *path))))
                continue
            if tracers_in("", leaf) or tracers_in("", getattr(leaf, "__dict__", None)):
                raise NumlensError(
                    f"cannot trace {self._traced.title}: it makes a {type(leaf).__name__} that "
                    "holds arrays, but is no pytree. Register the class, or use the arrays alone."
                )
            leaves.append(StaticLeaf(leaf))
        return TreeTemplate(structure, leaves)

    def _output(self, array: object, path: OutputPath) -> int:
        self._arrays.append(array)
        self._traced.outputs.append(path)
        return len(self._arrays) - 1

    def _refuse(self, obstacle: str) -> None:
        self._traced.obstacle = self._traced.obstacle or obstacle

    def _keep_real_changes(self) -> None:
        """``nnx.jit`` stores every array anew, also those that it only hands through."""
        traced, graph = self._traced, self._traced.graph
        parts = [
            ArgumentPart(position, path)
            for position, argument in enumerate(traced.arguments)
            for path, _ in argument.inputs()
        ]
        inputs = dict(zip(parts, graph.inputs, strict=True))
        dropped: set[int] = set()
        for change, (structure, leaves) in self._changes:
            only = leaves[0] if structure.node_data() is None else None
            if isinstance(only, int) and _source(graph.outputs[only]) is inputs.get(change.part):
                dropped.add(only)
            elif change.obstacle:
                self._refuse(
                    f"it changes {change.part.text(traced.arguments)} in place, and "
                    f"{change.obstacle}. Do that outside the function, or return the new value."
                )
            else:
                moved = [x - len(dropped) if isinstance(x, int) else x for x in leaves]
                traced.updates.append(ArgumentUpdate(change.part, TreeTemplate(structure, moved)))
        graph.outputs = [atom for n, atom in enumerate(graph.outputs) if n not in dropped]
        traced.outputs = [path for n, path in enumerate(traced.outputs) if n not in dropped]


def _with_arguments(
    result: object, whole: TreeTemplate, watch: ArgumentWatch, changes: Sequence[ArgumentChange]
) -> TreeTemplate:
    """A result's template, with one leaf for each NNX object or changed container passed in."""
    containers = watch.mutable_containers()

    def is_argument(node: object) -> bool:
        part = containers.get(id(node))
        return bool(part and (is_nnx_object(node) or any(part.holds(c.part) for c in changes)))

    pairs, structure = flatten(result, is_argument)
    remaining = iter(whole.leaves)
    leaves: list[int | StaticLeaf | ArgumentPart] = []
    for _, node in pairs:
        own = [next(remaining) for _ in jax.tree.leaves(node)]
        leaves += [containers[id(node)]] if is_argument(node) else own
    return TreeTemplate(structure, leaves)


def _source(atom: Atom) -> Atom:
    """The value that ``atom`` is, looking through any ``jit`` that returns its own argument."""
    while isinstance(atom, Value) and (op := atom.producer) and op.primitive == "jit":
        body: Graph = op.params["graph"]
        inner = _source(body.outputs[op.outputs.index(atom)])
        if inner not in body.inputs:
            break
        atom = op.inputs[body.inputs.index(inner)]
    return atom
