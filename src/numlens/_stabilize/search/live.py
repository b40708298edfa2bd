"""The operations of a graph that a repair may change, and how their values are used."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from numlens._ir import Atom, Graph, Operation, Value
from numlens._ir.rewrite import dependents, first_equals, prune
from numlens._stabilize.search.inlined import differentiates
from numlens._stabilize.search.lifting import Lifting, operator_of


class LiveGraph:
    """``operations`` are those that the results need.

    With ``forward_only``, a backward pass is left out, and so are the slopes that only it uses.
    """

    def __init__(self, graph: Graph, forward_only: bool = False) -> None:
        self.graph = graph
        self.operations = (
            _forward(graph) if forward_only else prune(graph.operations, graph.outputs)
        )
        self.producers: dict[Atom, Operation] = {
            value: operation for operation in self.operations for value in operation.outputs
        }

    @cached_property
    def first(self) -> dict[Value, Value]:
        """For each value that can be lifted, the first that is computed in the same way."""
        return first_equals(filter(operator_of, self.operations))

    def twins(self, operation: Operation) -> list[Operation]:
        """A liftable operation, and all others that compute the same."""
        first = self.first[operation.outputs[0]]
        return [self.producers[value] for value, equal in self.first.items() if equal is first]

    @cached_property
    def users(self) -> defaultdict[Atom, list[Operation]]:
        users = defaultdict[Atom, list[Operation]](list)
        for operation in self.operations:
            for atom in dict.fromkeys(operation.inputs):
                users[atom].append(operation)
        return users

    def is_end(self, atom: Atom) -> bool:
        """Whether it is a result, or a loss of which only the gradient is."""
        return atom in self.graph.outputs or not self.users[atom]

    def following(self, sources: Iterable[Atom]) -> set[Atom]:
        """Some values, and all that depend on them."""
        sources = list(sources)
        later = dependents(self.operations, sources)
        return {*sources, *(value for operation in later for value in operation.outputs)}

    def before_backward(self) -> list[Operation]:
        """Without those that use a gradient, as an optimizer does."""
        backward = {x for x in self.graph.operations if differentiates(Graph([], [x], []))}
        later = set(dependents(self.operations, (x for each in backward for x in each.outputs)))
        return [each for each in self.operations if each not in later and each not in backward]

    def lifting(self, chosen: Iterable[Operation]) -> Lifting:
        return Lifting(self.graph, set(chosen), self.producers, self.first)


def _forward(graph: Graph) -> list[Operation]:
    """A loss whose value is dropped is still in the graph, where nothing uses it."""
    used = {atom for operation in graph.operations for atom in operation.inputs}
    forward = [operation for operation in graph.operations if not operation.backward]
    ends = (value for operation in forward for value in operation.outputs if value not in used)
    return prune(forward, [*graph.outputs, *ends])
