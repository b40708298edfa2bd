"""A copy of a program with its calls opened, so that a rewrite can reach across them.

A call in which nothing was changed is closed again at the end, and is written as the user wrote it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from numlens._explain.shadow.devices import expanded
from numlens._ir import (
    Atom,
    Call,
    Cond,
    Graph,
    Operation,
    Origin,
    Scan,
    Type,
    Value,
    While,
    all_operations,
    control_of,
)
from numlens._ir.rewrite import (
    copied,
    dependents,
    fresh,
    inline,
    prune,
    splice,
    substitute,
    with_subgraphs,
)
from numlens._stabilize.search.lifting import is_determinant, is_elementwise

_OPENED = ("jit", "closed_call", "remat2")
_OPENED_RULES = ("logit", "_logsumexp_impl")  # Beside those of softmax.


@dataclass
class _InlinedCall:
    """A call that was opened: as it would be written, and what now stands for it."""

    operation: Operation
    results: list[Atom]
    members: list[Operation]


@dataclass(frozen=True)
class NestedGraph:
    """The main graph, or one inside loops and branches, with the operations that lead to it."""

    graph: Graph
    path: tuple[tuple[Operation, Graph], ...]
    active: frozenset[Atom]  # The values that are differentiated.


class InlinedProgram:
    """The opened program. ``Value.producer`` is not kept up in it."""

    def __init__(self, graph: Graph, for_source: bool = False) -> None:
        """A program ``for_source`` only shows where to patch, and is never closed.

        So a ``shard_map`` in it is opened too, and of a gradient only the forward pass is changed.
        """
        self._for_source = for_source
        self.skips_backward = for_source and differentiates(graph)
        self._calls: list[_InlinedCall] = []
        self.replaced: set[Operation] = set()
        self.repaired: set[Atom] = set()  # The values that now come from a rewrite.
        self.graph = self._copy(graph, None)

    def bodies(self, active: Sequence[Atom]) -> Iterator[NestedGraph]:
        """The main graph and each nested one. ``active`` are the differentiated inputs."""
        return _bodies(self.graph, (), set(active))

    def splice(
        self, graph: Graph, root: Operation, make: Callable[[Value], tuple[Graph, list[Atom]]]
    ) -> None:
        """Give ``root``'s result from another graph. ``make`` is told where the old one now is."""
        [result] = root.outputs
        old = replace(root, outputs=[Value(result.type)])
        new: list[Operation] = [old]
        first_call = len(self._calls)
        [made] = self._inline(*make(old.outputs[0]), new, root.origin, keep_origins=False)
        splice(graph, root, new, made)
        for call in self._calls[first_call:]:
            substitute([call.operation], made, result)
            call.results[:] = [result if atom is made else atom for atom in call.results]
        self.replaced.add(root)
        self.repaired.add(result)

    def copy_operand(self, graph: Graph, user: Operation, operand: Atom) -> Operation:
        """Have ``user`` take a copy of an operand, and give the operation that makes the copy.

        If the user is elementwise, the copy has the shape of its result.
        """
        type_, rank = operand.type, len(operand.type.shape)
        copy = Operation("copy", [operand], [Value(type_)], origin=user.origin)
        if is_elementwise(user) and type_.shape != (shape := user.type.shape):
            axes = tuple(range(len(shape) - rank, len(shape)))
            params = {"shape": shape, "broadcast_dimensions": axes}
            widened = Value(Type(type_.dtype, shape))
            copy = Operation("broadcast_in_dim", [operand], [widened], params, user.origin)
        operands = [copy.outputs[0] if atom is operand else atom for atom in user.inputs]
        place = graph.operations.index(user)
        graph.operations[place : place + 1] = [copy, replace(user, inputs=operands)]
        self.replaced.add(user)
        return copy

    def replace(self, graph: Graph, old: Operation, new: Graph) -> None:
        """Give all results of an operation from a graph that takes the same operands."""
        operations: list[Operation] = []
        made = self._inline(new, list(old.inputs), operations, old.origin, keep_origins=False)
        for atom, result in zip(made, old.outputs, strict=True):
            operations.append(Operation("copy", [atom], [result], origin=old.origin))
        place = graph.operations.index(old)
        graph.operations[place : place + 1] = operations
        self.replaced.add(old)
        self.repaired.update(old.outputs)

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes all splices from now on."""
        lists = [(body.graph, list(body.graph.operations)) for body in self.bodies(())]
        before = list(self._calls), set(self.replaced), set(self.repaired)

        def undo() -> None:
            self._calls, self.replaced, self.repaired = before
            for graph, operations in lists:
                graph.operations = operations

        return undo

    def closed(self) -> Graph:
        """A fresh graph, in which the calls that were not changed are calls again."""
        changed = set(self.replaced)
        for body in self.bodies(()):
            if not self.repaired.isdisjoint(v for op in body.graph.operations for v in op.outputs):
                changed.update(operation for operation, _ in body.path)
        after: dict[Operation, list[_InlinedCall]] = {}
        for call in self._calls:
            if call.members and changed.isdisjoint(call.members):
                after.setdefault(call.members[-1], []).append(call)
        return _closed(self.graph, after)

    def _copy(self, graph: Graph, origin: Origin | None) -> Graph:
        inputs = list(map(fresh, graph.inputs))
        operations: list[Operation] = []
        outputs = self._inline(graph, list(inputs), operations, origin)
        return Graph(inputs, operations, outputs, graph.name, graph.library)

    def _inline(
        self,
        graph: Graph,
        args: list[Atom],
        into: list[Operation],
        outer: Origin | None,
        keep_origins: bool = True,
    ) -> list[Atom]:
        """Copy a graph's operations ``into`` a list, opening calls, and give its outputs.

        What a library does inside a call is put at ``outer``, the user's line of that call.
        """

        def add(operation: Operation, operands: list[Atom]) -> Sequence[Atom]:
            own = operation.origin if keep_origins else None
            copy = copied(operation, operands)
            origin = copy.origin = own if own and not (outer and own.own.installed) else outer
            is_mapped = self._for_source and operation.primitive == "shard_map"
            if is_mapped and (written_out := expanded(operation)):
                return self._inline(written_out, operands, into, origin, keep_origins)
            if not _is_opened(operation):
                if _nests(operation):
                    copy = with_subgraphs(copy, lambda inner: self._copy(inner, origin))
                into.append(copy)
                return copy.outputs
            first = len(into)
            results = self._inline(Call(operation).body, operands, into, origin, keep_origins)
            self._calls.append(_InlinedCall(copy, list(results), into[first:]))
            for value, result in zip(copy.outputs, results, strict=True):
                if isinstance(result, Value) and result not in operands:
                    result.name = value.name or result.name
            return results

        return inline(graph, args, add)


def differentiates(graph: Graph) -> bool:
    """Whether a gradient is taken inside the graph."""
    return any(operation.backward for operation in all_operations(graph))


def _is_opened(operation: Operation) -> bool:
    """Whether it is a call whose body may be rewritten. Only a few of JAX's custom rules may go."""
    if operation.effectful or is_determinant(operation):
        return False
    if operation.primitive == "custom_jvp_call":
        body = Call(operation).body
        return body.library and ("softmax" in (body.name or "") or body.name in _OPENED_RULES)
    return operation.primitive in _OPENED


def _nests(operation: Operation) -> bool:
    """Whether it is a loop or a choice, whose graphs are repaired in place."""
    view = control_of(operation)
    return isinstance(view, (Scan, While)) or isinstance(view, Cond) and not view.by_platform


def _bodies(
    graph: Graph, path: tuple[tuple[Operation, Graph], ...], active: set[Atom]
) -> Iterator[NestedGraph]:
    def passes_slope(operation: Operation) -> bool:
        inexact = any(value.type.inexact for value in operation.outputs)
        return inexact and operation.primitive != "stop_gradient"

    users = list(dependents(graph.operations, active, passes_slope))
    active = active | {value for user in users for value in user.outputs if value.type.inexact}
    yield NestedGraph(graph, path, frozenset(active))
    for operation in filter(_nests, graph.operations):
        for inner, given in _active_inputs(operation, [x in active for x in operation.inputs]):
            yield from _bodies(inner, (*path, (operation, inner)), given)


def _active_inputs(operation: Operation, active: list[bool]) -> Iterator[tuple[Graph, set[Atom]]]:
    """Each graph of a loop or a choice, with those of its inputs that are differentiated.

    ``active`` says that of each operand. A carry may become so in any step.
    """
    match control_of(operation):
        case Scan() as scan:
            carries = scan.body_carries if any(active) else []
            yield scan.body, {*compress(scan.body.inputs, active), *carries}
        case While() as loop:
            for graph in (loop.test, loop.body):
                yield graph, set(graph.inputs if any(active) else ())
        case Cond() as cond:
            for branch in cond.branches:
                yield branch, set(compress(branch.inputs, cond.split_operands(active)[1]))


def _closed(graph: Graph, after: dict[Operation, list[_InlinedCall]]) -> Graph:
    """A copy in which each call of ``after`` follows its last operation, and replaces them all."""
    inputs = list(map(fresh, graph.inputs))
    atoms: dict[Atom, Atom] = dict(zip(graph.inputs, inputs, strict=True))
    operations = []

    def emit(operation: Operation, stands_for: Sequence[Atom]) -> None:
        copy = copied(operation, [atoms.get(atom, atom) for atom in operation.inputs])
        if _nests(operation):
            copy = with_subgraphs(copy, lambda inner: _closed(inner, after))
        operations.append(copy)
        for old, new in zip(stands_for, copy.outputs, strict=True):
            new.name = old.name or new.name
            if isinstance(old, Value) and old not in operation.inputs:
                atoms[old] = new

    for operation in graph.operations:
        emit(operation, operation.outputs)
        for call in after.get(operation, ()):
            emit(call.operation, call.results)
    outputs = [atoms.get(atom, atom) for atom in graph.outputs]
    return Graph(inputs, prune(operations, outputs), outputs, graph.name, graph.library)
