"""Moving what differentiation saved for the backward pass down to where that pass uses it."""

from numlens._ir import Atom, Graph, Operation, Value
from numlens._ir.rewrite import prune


def scheduled(graph: Graph) -> tuple[list[Operation], set[Operation]]:
    """The live operations in their new order, and those that were moved."""
    live = prune(graph.operations, graph.outputs)
    has_backward = not graph.is_scheduled and any(operation.backward for operation in live)
    late = _residuals(graph) if has_backward else set()
    if not late:
        return live, late
    waiting, ordered = set(late), []
    for operation in live:
        pending = [] if operation in late else [operation]
        while pending:
            producers = (atom.producer for atom in pending[-1].inputs if type(atom) is Value)
            first = next((producer for producer in producers if producer in waiting), None)
            if first is None:
                ordered.append(pending.pop())
            else:
                waiting.remove(first)
                pending.append(first)
    return ordered, late


def _residuals(graph: Graph) -> set[Operation]:
    """The forward operations that feed only the backward pass.

    The loss itself is still in the graph, though unused, and marks all that it needs as forward.
    """
    forward: set[Atom] = set(graph.outputs)
    backward: set[Atom] = set()
    residuals = set()
    for operation in reversed(graph.operations):
        results = operation.outputs
        saved = len(results) == 1 and results[0] in backward and results[0] not in forward
        if operation.backward:
            backward.update(operation.inputs)
        elif saved and not operation.effectful and not results[0].name and operation.origin:
            residuals.add(operation)
            backward.update(operation.inputs)
        else:
            forward.update(operation.inputs)
    return residuals
