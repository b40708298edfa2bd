"""Primitives that are not JAX's own."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jax.extend.core import JaxprEqn, Primitive

from numlens._ir import Graph, Value, all_operations, frozen
from numlens._ir.rewrite import dependents
from numlens._jax import internals
from numlens._jax.trace.custom_derivatives import DerivativeRule, Trace
from numlens._jax.types import type_of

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

    equation: JaxprEqn
    owner: str  # The package that defines it, or nothing if that is unknown.
    trace: Trace

    @property
    def name(self) -> str:
        return str(self.equation.primitive.name)

    @cached_property
    def rule(self) -> DerivativeRule:
        """Its forward rule, unless only its owner knows how to transpose that."""
        forward = DerivativeRule(self.equation, "custom_jvp_call", 0, self.trace)
        count = len(self.equation.invars)
        if any(_is_foreign_in(graph, graph.inputs[count:]) for graph in forward.derivative.graphs):
            reverse = DerivativeRule(self.equation, "custom_vjp_call", 0, self.trace)
            return reverse if reverse.derivative.graphs else forward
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
        results = [type_of(var.aval).dtype_shape for var in equation.outvars]
        if results != [atom.type.dtype_shape for atom in graph.outputs]:
            return "it gives other types than the primitive declares"
        graph.name = self.name if self.name.isidentifier() else None
        return graph


def _is_foreign_in(graph: Graph, tangents: Sequence[Value]) -> bool:
    """Whether a foreign primitive acts on something that depends on the tangents."""
    reached = Graph([], list(dependents(graph.operations, tangents)), [])
    return any(operation.primitive == "foreign" for operation in all_operations(reached))


class ThirdPartyPrimitives:
    """Finds the foreign primitives of one program. Equal uses share one ``Foreign``."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._owners: dict[Primitive, str | None] = {}
        self._found: dict[Hashable, Foreign] = {}

    def of(self, equation: JaxprEqn) -> Foreign | None:
        primitive = equation.primitive
        if primitive not in self._owners:
            owner = internals.owner_of(primitive)
            spelt = primitive.name.startswith(_SPELT.get(owner, ()))
            self._owners[primitive] = None if owner == "jax" or spelt else owner
        if (known := self._owners[primitive]) is None:
            return None
        key = primitive, frozen(equation.params), *(var.aval for var in equation.invars)
        return self._found.setdefault(key, Foreign(equation, known, self._trace))
