"""The one pass that simplifies a graph: which rules run, and which calls are inlined."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from numlens._decompile.simplify import arithmetic, contractions, folding, indexing, layout, varying
from numlens._decompile.simplify.builder import Builder, Rule
from numlens._decompile.simplify.inlining import forwarded, should_inline
from numlens._decompile.simplify.schedule import scheduled
from numlens._ir import Atom, Graph, Operation, Value, subgraphs
from numlens._ir.rewrite import map_graphs, prune

_RULES: dict[str, list[Rule]] = {}
for _family in (folding, layout, arithmetic, contractions, indexing, varying):
    for _primitives, _rule in _family.RULES:
        for _primitive in _primitives:
            _RULES.setdefault(_primitive, []).append(_rule)

# What to call the results of inlined functions whose last operation says little about them.
_NAMED_AFTER_FUNCTION = {
    "_one_hot": "one_hot",
    "argsort": "order",
    "clip": "clipped",
    "floor_divide": "quotient",
    "remainder": "remainder",
    "tril": "lower_triangle",
    "triu": "upper_triangle",
}


class Simplifier:
    """Simplifies the graphs of one program, each of them once. The originals are not changed.

    With ``literal`` it only copies them.
    """

    def __init__(self, literal: bool = False) -> None:
        # For a result of one of JAX's own functions that was inlined: the call, and all it gave.
        self.inlined: dict[Atom, tuple[Operation, list[Value]]] = {}
        self._literal = literal
        self._done: dict[Hashable, Graph] = {}

    def simplify(self, graph: Graph, sharing: tuple[int, ...] = ()) -> Graph:
        """``sharing`` may give, for each input, the first input that always has the same value."""
        key = graph, sharing
        if key not in self._done:
            builder = Builder(None if self._literal else _RULES)
            inputs = [replace(value) for value in graph.inputs]
            sources = [inputs[place] for place in sharing] or inputs
            outputs = self._replay(graph, sources, builder, inlining=False)
            operations = builder.operations
            if not self._literal:
                operations = prune(operations, outputs)
            self._done[key] = replace(graph, inputs=inputs, operations=operations, outputs=outputs)
        return self._done[key]

    def _replay(
        self, graph: Graph, inputs: Sequence[Atom], builder: Builder, inlining: bool
    ) -> list[Atom]:
        """Add a graph's operations to ``builder``, and return what its outputs became."""
        atoms: dict[Atom, Atom] = dict(zip(graph.inputs, inputs, strict=True))
        operations, late = (graph.operations, set()) if self._literal else scheduled(graph)
        for operation in operations:
            if not inlining:
                builder.model, builder.moved = operation, operation.moved or operation in late
                builder.backward = operation.backward or builder.moved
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
        params, primitive = operation.params, operation.primitive
        types = [value.type for value in operation.outputs]
        if not params or not any(subgraphs(operation)):
            return builder.add_all(primitive, operands, types, params, operation.effectful)
        params = map_graphs(params, self.simplify)
        if self._literal or primitive not in ("jit", "closed_call"):
            return builder.add_all(primitive, operands, types, params, operation.effectful)
        if should_inline(primitive, params):
            results = self._replay(operation.params["graph"], operands, builder, inlining=True)
            values = [result for result in results if isinstance(result, Value)]
            if values and values == results and not builder.backward:
                call = Operation(primitive, operands, [Value(type_) for type_ in types], params)
                self.inlined[values[0]] = call, values
                if values[0].producer and params["graph"].name in _NAMED_AFTER_FUNCTION:
                    values[0].hint = values[0].hint or _NAMED_AFTER_FUNCTION[params["graph"].name]
            return results
        if not params["graph"].library or len(params) > 1:
            return builder.add_all(primitive, operands, types, params, operation.effectful)
        if builder.backward:
            sharing = tuple([operands.index(atom) for atom in operands])
            params["graph"] = self.simplify(operation.params["graph"], sharing)
        given = builder.add_all(primitive, operands, types, params, operation.effectful)
        return forwarded(builder, params["graph"], operands, given)
