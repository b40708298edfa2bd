"""Whether two graphs do the same, in whatever order."""

from numlens._decompile.simplify.simplifier import Simplifier
from numlens._ir import Graph, Operation, Value, all_operations, fingerprint
from numlens._jax.trace.rule_equality import differentiate_alike


def compute_alike(first: Graph, second: Graph, rules_too: bool = True) -> bool:
    """Whether both simplify to the same operations. Graphs with effects never count as alike."""
    if any(op.effectful for graph in (first, second) for op in all_operations(graph)):
        return False
    one, other = _in_order_of_use(first), _in_order_of_use(second)
    if fingerprint(one) != fingerprint(other):
        return False
    return not rules_too or all(map(differentiate_alike, one.operations, other.operations))


def _in_order_of_use(graph: Graph) -> Graph:
    graph = Simplifier().simplify(graph)
    ordered: dict[Operation, None] = {}
    pending = [atom.producer for atom in graph.outputs if isinstance(atom, Value)]
    while pending:
        operation = pending[-1]
        operands = operation.inputs if operation and operation not in ordered else ()
        producers = (atom.producer for atom in operands if isinstance(atom, Value))
        if missing := [each for each in producers if each and each not in ordered]:
            pending += missing
        elif done := pending.pop():
            ordered[done] = None
    return Graph(graph.inputs, list(ordered), graph.outputs)
