"""The one sweep that simplifies a graph: which rules run, and which calls are inlined."""

from collections.abc import Sequence
from typing import Any

from numlens._decompiler.simplify import arithmetic, contractions, folding, indexing, layout
from numlens._decompiler.simplify.builder import Builder, Rule
from numlens._decompiler.simplify.dead_code import live_operations
from numlens._decompiler.simplify.inlining import should_inline
from numlens._ir import Atom, Graph, Operation, Value

_RULES: dict[str, list[Rule]] = {}
for _table in (folding.RULES, layout.RULES, arithmetic.RULES, contractions.RULES, indexing.RULES):
    for _primitives, _rule in _table:
        for _primitive in _primitives:
            _RULES.setdefault(_primitive, []).append(_rule)


class Simplifier:
    """Simplifies the graphs of one program, each of them once. The originals are not changed."""

    def __init__(self) -> None:
        # For a result of one of JAX's own functions that was inlined, the call that gave it.
        self.inlined: dict[Atom, Operation] = {}
        self._done: dict[Graph, Graph] = {}

    def simplify(self, graph: Graph) -> Graph:
        if graph not in self._done:
            builder = Builder(_RULES)
            inputs = [Value(value.type, value.name, hint=value.hint) for value in graph.inputs]
            outputs = self._replay(graph, inputs, builder, inlining=False)
            operations = live_operations(builder.operations, outputs)
            self._done[graph] = Graph(inputs, operations, outputs, graph.name, graph.library)
        return self._done[graph]

    def _replay(
        self, graph: Graph, inputs: Sequence[Atom], builder: Builder, inlining: bool
    ) -> list[Atom]:
        """Add a graph's operations to ``builder``, and return what its outputs became."""
        atoms: dict[Atom, Atom] = dict(zip(graph.inputs, inputs, strict=True))
        for operation in live_operations(graph.operations, graph.outputs):
            if not inlining:
                builder.model = operation
            operands = [atoms.get(atom, atom) for atom in operation.inputs]
            results = self._add(operation, operands, builder)
            for old, new in zip(operation.outputs, results, strict=True):
                atoms[old] = new
                if isinstance(new, Value) and new.producer:
                    new.name = new.name or old.name
                    new.hint = new.hint or old.hint
                    if old.primal and not new.primal and new.producer.backward:
                        primal = atoms.get(old.primal)
                        new.primal = primal if isinstance(primal, Value) else old.primal
        return [atoms.get(atom, atom) for atom in graph.outputs]

    def _add(self, operation: Operation, operands: list[Atom], builder: Builder) -> Sequence[Atom]:
        params = operation.params
        if params and any(map(_holds_graphs, params.values())):
            params = {key: self._nested(value) for key, value in params.items()}
            if should_inline(operation.primitive, params):
                results = self._replay(operation.params["graph"], operands, builder, inlining=True)
                if len(results) == 1 and not builder.model.backward:
                    call = Operation(
                        operation.primitive, operands, [Value(results[0].type)], params
                    )
                    self.inlined[results[0]] = call
                return results
        types = [value.type for value in operation.outputs]
        return builder.add_all(operation.primitive, operands, types, params, operation.effectful)

    def _nested(self, value: Any) -> Any:
        if isinstance(value, Graph):
            return self.simplify(value)
        return tuple(map(self._nested, value)) if _holds_graphs(value) else value


def _holds_graphs(value: Any) -> bool:
    return type(value) is Graph or (
        type(value) is tuple and bool(value) and type(value[0]) is Graph
    )
