"""Whether two graphs do the same, in whatever order."""

from numlens._decompile.simplify.simplifier import Simplifier
from numlens._ir import Graph, all_operations, fingerprint
from numlens._ir.rewrite import in_order_of_use
from numlens._jax.trace.rule_equality import differentiate_alike


def compute_alike(first: Graph, second: Graph, rules_too: bool = True) -> bool:
    """Whether both simplify to the same operations. Graphs with effects never count as alike."""
    if any(op.effectful for graph in (first, second) for op in all_operations(graph)):
        return False
    one, other = (in_order_of_use(Simplifier().simplify(graph)) for graph in (first, second))
    if fingerprint(one) != fingerprint(other):
        return False
    return not rules_too or all(map(differentiate_alike, one.operations, other.operations))
