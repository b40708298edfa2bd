"""Primitives that are not JAX's own."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numlens._decompiler.read import internals
from numlens._decompiler.read.rules import Rule
from numlens._decompiler.read.types import type_of
from numlens._ir import Atom, Graph, Type, Value, all_operations, frozen

Trace = Callable[[Callable[..., Any], Sequence[Type]], Graph]

# The primitives that are written as a call of their owner's public function, or that do not vary.
_SPELT = {
    "equinox": (
        "nonbatchable",
        "nondifferentiable_backward",
        "nontraceable",
        "select_if_vmap",
        "unvmap_",
    ),
    "mpi4jax": ("",),
}


@dataclass(eq=False)
class Foreign:
    """One primitive, with its parameters and its operands' types."""

    equation: Any
    owner: str  # The package that defines it, or nothing if that is unknown.
    trace: Trace

    @property
    def name(self) -> str:
        return str(self.equation.primitive.name)

    @cached_property
    def rule(self) -> Rule:
        """Its forward rule, unless only its owner knows how to transpose that."""
        forward = Rule(self.equation, "custom_jvp_call", 0, self.trace)
        count = len(self.equation.invars)
        if any(_is_foreign_in(graph, graph.inputs[count:]) for graph in forward().graphs):
            reverse = Rule(self.equation, "custom_vjp_call", 0, self.trace)
            return reverse if reverse().graphs else forward
        return forward

    @cached_property
    def implementation(self) -> Graph | str:
        """The graph of what the primitive does when it runs eagerly, or why there is none."""
        equation = self.equation
        try:
            graph = self.trace(
                internals.implementation(equation), [type_of(v.aval) for v in equation.invars]
            )
        except Exception as error:  # noqa: BLE001 - it is another library's code
            return f"tracing it raises {type(error).__name__}"
        if any(op.params.get("foreign") is self for op in all_operations(graph)):
            return "it only calls itself"
        results = [type_of(var.aval)[:2] for var in equation.outvars]
        if results != [atom.type[:2] for atom in graph.outputs]:
            return "it gives other types than the primitive declares"
        graph.name = self.name if self.name.isidentifier() else None
        return graph


def _is_foreign_in(graph: Graph, tangents: Sequence[Value]) -> bool:
    """Whether a foreign primitive acts on something that depends on the tangents."""
    reached: set[Atom] = set(tangents)
    for op in graph.operations:
        if not reached.isdisjoint(op.inputs):
            if any(each.primitive == "foreign" for each in all_operations(Graph([], [op], []))):
                return True
            reached.update(op.outputs)
    return False


class Foreigners:
    """Finds the foreign primitives of one program. Equal uses share one ``Foreign``."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._owners: dict[Any, str | None] = {}
        self._found: dict[Hashable, Foreign] = {}

    def of(self, equation: Any) -> Foreign | None:
        primitive = equation.primitive
        if primitive not in self._owners:
            owner = internals.owner_of(primitive)
            spelt = primitive.name.startswith(_SPELT.get(owner, ()))
            self._owners[primitive] = None if owner == "jax" or spelt else owner
        if (known := self._owners[primitive]) is None:
            return None
        key = primitive, frozen(equation.params), *(var.aval for var in equation.invars)
        return self._found.setdefault(key, Foreign(equation, known, self._trace))
