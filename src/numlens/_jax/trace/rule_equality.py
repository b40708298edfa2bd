"""Proving that calls which compute alike also differentiate alike, to every order.

A rule may call further functions with rules, or its own function, so tracing alone never comes to
an end. The proof ends where both sides have one Python source, or at a pair of sources that is
already being compared. What cannot be proved counts as different.
"""

from collections.abc import Hashable, Iterator, Sequence

from numlens._ir import Graph, Operation, subgraphs
from numlens._jax.trace.custom_derivatives import CUSTOM_CALLS, DerivativeRule

# How many rules within rules are followed. Only a rule that makes a new function each time that it
# runs nests without end, and each level may multiply the rules to trace.
DEEPEST_RULE = 4


def differentiate_alike(first: Operation, second: Operation) -> bool:
    """Whether two operations with equal fingerprints have the same rules, at any depth.

    A printed call has no rule, so there only what the text shows of the function is compared.
    """
    return _calls_agree([first], [second], set(), 0)


def _custom_calls(operations: Sequence[Operation]) -> Iterator[Operation]:
    """The calls with a rule, at any depth, in an order that equal fingerprints share."""
    for operation in operations:
        if operation.primitive in CUSTOM_CALLS:
            yield operation
        for graph in subgraphs(operation):
            yield from _custom_calls(graph.operations)


def _calls_agree(
    first: Sequence[Operation], second: Sequence[Operation], assumed: set[Hashable], depth: int
) -> bool:
    pairs = zip(_custom_calls(first), _custom_calls(second), strict=True)
    return all(_rules_agree(one, other, assumed, depth) for one, other in pairs)


def _rules_agree(first: Operation, second: Operation, assumed: set[Hashable], depth: int) -> bool:
    """``assumed`` has the pairs of sources met so far. Any difference fails the whole proof."""
    bodies: tuple[Graph, Graph] = first.params["graph"], second.params["graph"]
    one: DerivativeRule | None = first.params.get("rule")
    other: DerivativeRule | None = second.params.get("rule")
    names = {body.name for body in bodies}
    if one is None or other is None:
        return _print_alike(*bodies)
    if all(body.library for body in bodies):  # JAX has one rule for each of its functions.
        return len(names) == 1
    if one is other or one.source == other.source or (one.source, other.source) in assumed:
        return True
    if depth >= DEEPEST_RULE or one.derivative.first_order != other.derivative.first_order:
        return False
    assumed.add((one.source, other.source))
    graphs = zip(one.derivative.graphs, other.derivative.graphs, strict=True)
    return all(_calls_agree(a.operations, b.operations, assumed, depth + 1) for a, b in graphs)


def _print_alike(first: Graph, second: Graph) -> bool:
    """Whether two bodies have one name and are both JAX's or both not. Old texts show neither."""
    if first.name is None or second.name is None:
        return True
    return (first.name, first.library) == (second.name, second.library)
