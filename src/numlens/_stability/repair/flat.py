"""A copy of a program with its calls opened, so that a rewrite can reach across them.

A call in which nothing was changed is closed again at the end, and is written as the user wrote it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numlens._decompiler.simplify.dead_code import live_operations
from numlens._ir import Atom, Graph, Operation, Origin, Value, subgraphs
from numlens._stability.repair.lifting import is_determinant

_OPENED = ("jit", "closed_call", "remat2")
_NESTING = ("scan", "while", "cond")


@dataclass
class _Call:
    """A call that was opened: as it would be written, and what now stands for it."""

    operation: Operation
    results: list[Atom]
    members: list[Operation]


@dataclass(frozen=True)
class Body:
    """The main graph, or one inside loops and branches, with the operations that lead to it."""

    graph: Graph
    path: tuple[tuple[Operation, Graph], ...]
    active: frozenset[Atom]  # The values that are differentiated.


class Flat:
    """The opened program. ``Value.producer`` is not kept up in it."""

    def __init__(self, graph: Graph) -> None:
        self._calls: list[_Call] = []
        self.replaced: set[Operation] = set()
        self.repaired: set[Atom] = set()  # The values that now come from a rewrite.
        self.graph = self._copy(graph, None)

    def bodies(self, active: Sequence[Atom]) -> Iterator[Body]:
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
        for holder in (*new[1:], *(call.operation for call in self._calls[first_call:])):
            holder.outputs[:] = [result if value is made else value for value in holder.outputs]
            holder.inputs[:] = [result if atom is made else atom for atom in holder.inputs]
        for call in self._calls[first_call:]:
            call.results[:] = [result if atom is made else atom for atom in call.results]
        if not any(result in operation.outputs for operation in new):
            new.append(Operation("copy", [made], [result], origin=root.origin))
        place = graph.operations.index(root)
        graph.operations[place : place + 1] = new
        self.replaced.add(root)
        self.repaired.add(result)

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
        after: dict[Operation, list[_Call]] = {}
        for call in self._calls:
            if call.members and changed.isdisjoint(call.members):
                after.setdefault(call.members[-1], []).append(call)
        return _closed(self.graph, after)

    def _copy(self, graph: Graph, origin: Origin | None) -> Graph:
        inputs = [_fresh(value) for value in graph.inputs]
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
        atoms: dict[Atom, Atom] = dict(zip(graph.inputs, args, strict=True))
        for operation in graph.operations:
            own = operation.origin if keep_origins else None
            origin = own if own and not (outer and own.own.installed) else outer
            inputs = [atoms.get(atom, atom) for atom in operation.inputs]
            copy = replace(
                operation,
                inputs=inputs,
                outputs=list(map(_fresh, operation.outputs)),
                origin=origin,
            )
            results: Sequence[Atom] = copy.outputs
            if _is_opened(operation):
                first = len(into)
                results = self._inline(
                    operation.params["graph"], inputs, into, origin, keep_origins
                )
                self._calls.append(_Call(copy, list(results), into[first:]))
                for value, result in zip(copy.outputs, results, strict=True):
                    if isinstance(result, Value) and result not in inputs:
                        result.name = value.name or result.name
            else:
                if _nests(operation):
                    copy.params = _each_graph(operation, lambda g, o=origin: self._copy(g, o))
                into.append(copy)
            atoms.update(zip(operation.outputs, results, strict=True))
        return [atoms.get(atom, atom) for atom in graph.outputs]


def _is_opened(operation: Operation) -> bool:
    if operation.effectful or is_determinant(operation):
        return False
    graph: Any = operation.params.get("graph")
    softmax = (
        operation.primitive == "custom_jvp_call"
        and graph.library
        and "softmax" in (graph.name or "")
    )
    return softmax or operation.primitive in _OPENED


def _fresh(value: Value) -> Value:
    return Value(value.type, value.name, hint=value.hint)


def _each_graph(operation: Operation, change: Callable[..., Graph]) -> dict[str, Any]:
    params = dict(operation.params)
    params |= {key: change(params[key]) for key in ("graph", "cond", "body") if key in params}
    if "branches" in params:
        params["branches"] = tuple(map(change, params["branches"]))
    return params


def _nests(operation: Operation) -> bool:
    return operation.primitive in _NESTING and "branches_platforms" not in operation.params


def _bodies(
    graph: Graph, path: tuple[tuple[Operation, Graph], ...], active: set[Atom]
) -> Iterator[Body]:
    inner = []
    for operation in graph.operations:
        touched = not active.isdisjoint(operation.inputs)
        if touched and operation.primitive != "stop_gradient":
            active.update(value for value in operation.outputs if value.type.inexact)
        for nested in subgraphs(operation) if _nests(operation) else ():
            # The last operands are the graph's inputs. A carry may become active in any step.
            first = operation.params.get("num_consts", 0)
            carries = nested.inputs[first : first + operation.params.get("num_carry", 0)]
            pairs = zip(reversed(nested.inputs), reversed(operation.inputs), strict=False)
            given: set[Atom] = {value for value, atom in pairs if atom in active}
            given.update(
                (nested.inputs if operation.primitive == "while" else carries) if touched else ()
            )
            inner.append((nested, (*path, (operation, nested)), given))
    yield Body(graph, path, frozenset(active))
    for arguments in inner:
        yield from _bodies(*arguments)


def _closed(graph: Graph, after: dict[Operation, list[_Call]]) -> Graph:
    atoms: dict[Atom, Atom] = {value: _fresh(value) for value in graph.inputs}
    inputs = [value for value in atoms.values() if isinstance(value, Value)]
    operations = []

    def emit(operation: Operation, stands_for: Sequence[Atom]) -> None:
        params = (
            _each_graph(operation, lambda g: _closed(g, after))
            if _nests(operation)
            else operation.params
        )
        args = [atoms.get(atom, atom) for atom in operation.inputs]
        outputs = [
            Value(v.type, getattr(s, "name", None) or v.name, hint=v.hint)
            for v, s in zip(operation.outputs, stands_for, strict=True)
        ]
        operations.append(replace(operation, inputs=args, outputs=outputs, params=params))
        pairs = zip(stands_for, outputs, strict=True)
        atoms.update(
            {
                old: new
                for old, new in pairs
                if isinstance(old, Value) and old not in operation.inputs
            }
        )

    for operation in graph.operations:
        emit(operation, operation.outputs)
        for call in after.get(operation, ()):
            emit(call.operation, call.results)
    outputs = [atoms.get(atom, atom) for atom in graph.outputs]
    return Graph(inputs, live_operations(operations, outputs), outputs, graph.name, graph.library)
