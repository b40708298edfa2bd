"""Reading a live jaxpr into a graph. JAX's objects are never changed."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import jax
from jax.extend import core

from numlens._ir import Atom, Graph, Operation, Scan, Type, Value
from numlens._jax import internals
from numlens._jax.trace.custom_derivatives import CUSTOM_CALLS, DerivativeRule
from numlens._jax.trace.origins import JAX_FOLDER, Origins
from numlens._jax.trace.third_party import ThirdPartyPrimitives
from numlens._jax.trace.variables import Naming, declared_parameters, name_inputs
from numlens._jax.types import abstract, constant, type_of
from numlens._jax.versions.parameters import is_observable, normalise
from numlens._jax.versions.slices import as_plain_slice

_JAXPRS = (core.Jaxpr, core.ClosedJaxpr)
# The primitives whose results depend on the setting jax_threefry_partitionable.
DRAWING = ("random_bits", "random_split", "random_gamma", "random_poisson")
# The kinds of parameter that may hold a jaxpr.
_NESTING = (*_JAXPRS, tuple, list)


def read_jaxpr(
    jaxpr: core.Jaxpr | core.ClosedJaxpr, consts: Sequence[object] | None = None
) -> Graph:
    """The graph of a jaxpr. Constants that have no value become its first inputs."""
    return Reader().graph(jaxpr, consts)


def read_function(function: Callable[..., object], types: Sequence[Type]) -> Graph:
    """The graph of a function of flat arguments with the given types."""
    return Reader().trace(function, types)


class Reader:
    """Reads the jaxprs of one program, each of them once."""

    def __init__(self) -> None:
        self._origins = Origins()
        self._naming = Naming()
        self._third_party = ThirdPartyPrimitives(self.trace)
        self._places: dict[Graph, str] = {}  # Where the user defined each function.
        # Keyed by id. The values keep the objects alive.
        self._graphs: dict[tuple[int, bool], tuple[Graph, object]] = {}
        self._types: dict[int, tuple[Type, object]] = {}

    def trace(self, function: Callable[..., object], types: Sequence[Type]) -> Graph:
        with _context_of(types):
            return self.graph(jax.make_jaxpr(function)(*map(abstract, types)))

    def graph(
        self,
        closed: core.Jaxpr | core.ClosedJaxpr,
        consts: Sequence[object] | None = None,
        backward: bool = False,
    ) -> Graph:
        jaxpr = closed.jaxpr if isinstance(closed, core.ClosedJaxpr) else closed
        consts = getattr(closed, "consts", ()) if consts is None else consts
        atoms: dict[core.Var, Atom] = {
            var: constant(data, self._type(var.aval))
            for var, data in zip(jaxpr.constvars, consts, strict=False)
        }
        unbound = jaxpr.constvars[len(atoms) :]
        inputs = [Value(self._type(var.aval)) for var in (*unbound, *jaxpr.invars)]
        atoms.update(zip((*unbound, *jaxpr.invars), inputs, strict=True))

        def atom(var: core.Var | core.Literal) -> Atom:
            if isinstance(var, core.Literal):
                return constant(var.val, self._type(var.aval))
            return atoms[var]

        operations = []
        for equation in jaxpr.eqns:
            outputs = [Value(self._type(var.aval)) for var in equation.outvars]
            operands = [atom(var) for var in equation.invars]
            operation = self._operation(equation, operands, outputs, backward)
            operations.append(as_plain_slice(operation) or operation)
            atoms.update(zip(equation.outvars, outputs, strict=True))

        name, _, place = (jaxpr.debug_info.func_src_info or "").partition(" at ")
        graph = Graph(inputs, operations, [atom(var) for var in jaxpr.outvars])
        graph.name = name if name.isidentifier() else None
        graph.library = place.startswith(JAX_FOLDER) and not _wraps_users_rule(graph)
        if not graph.library:
            self._places[graph] = place
        if not graph.library or jaxpr.debug_info.traced_for in ("jit", "custom_jvp fun"):
            name_inputs(inputs[len(unbound) :], jaxpr.debug_info.arg_names, place)
        self._naming.name_values(graph)
        return graph

    def _type(self, aval: jax.core.AbstractValue) -> Type:
        known = self._types.get(id(aval))
        if known is None:
            known = self._types[id(aval)] = type_of(aval), aval
        return known[0]

    def _operation(
        self, equation: core.JaxprEqn, inputs: list[Atom], outputs: list[Value], backward: bool
    ) -> Operation:
        backward = backward or internals.is_transposed(equation)
        primitive, params = equation.primitive.name, equation.params
        if foreign := self._third_party.of(equation):
            primitive, params = "foreign", {"foreign": foreign}  # Its name may be one of JAX's.
        elif primitive == "call_exported":
            from numlens._jax.hlo.reader import exported_graph  # It reads with this module.

            types = [atom.type for atom in inputs]
            primitive, params = (
                "jit",
                {"graph": exported_graph(params["exported"], types, self.trace)},
            )
        elif primitive.startswith("call_hi_primitive"):
            primitive, params = "custom_jvp_call", {"graph": self._expanded(equation, inputs)}
        elif params:
            params = {
                key: self._nested(value, backward) if isinstance(value, _NESTING) else value
                for key, value in params.items()
            }
        if primitive == "pallas_call":
            params = internals.kernel_parameters(params, self.graph)
        primitive, params = normalise(primitive, params, inputs, outputs)
        if "graph" in params and not backward:
            self._restore_names(params)
        elif primitive == "scan":
            scan = Scan(Operation(primitive, inputs, [], params))
            self._naming.pair_cotangents(scan.body, scan.body_carries)
        if primitive in DRAWING:
            with internals.context(equation):
                setting = jax.threefry_partitionable.value
            if setting != jax.threefry_partitionable.value:
                params["threefry_partitionable"] = setting
        if primitive in CUSTOM_CALLS:
            rule = DerivativeRule(equation, primitive, params["num_consts"], self.trace)
            params["rule"], body = rule, params["graph"]
            if body.library and not rule.is_jax_own(body.name):
                params["graph"] = replace(body, library=False)
        origin, callee = self._origins.of(equation.source_info.traceback)
        effectful = any(map(is_observable, equation.effects))
        return Operation(
            primitive,
            inputs,
            outputs,
            params,
            origin,
            callee,
            backward,
            effectful,
            equation,
            (primitive, params),
        )

    def _restore_names(self, params: dict[str, Any]) -> None:
        """Differentiation drops a function's parameter names. Its definition still has them."""
        graph = params["graph"]
        if graph not in self._places or any(value.name or value.hint for value in graph.inputs):
            return
        own = graph.inputs[params.get("num_consts", 0) :]
        names = declared_parameters(self._places.pop(graph))
        if len(names) == len(own) and params.get("num_carry", 1) == 1:
            for value, name in zip(own, names, strict=True):
                value.name = name

    def _nested(self, value: object, backward: bool) -> object:
        """A parameter, with graphs in place of its jaxprs."""
        if isinstance(value, _JAXPRS):
            key = id(value), backward
            if key not in self._graphs:
                self._graphs[key] = self.graph(value, backward=backward), value
            return self._graphs[key][0]
        if isinstance(value, (tuple, list)) and value and isinstance(value[0], _JAXPRS):
            return tuple(self._nested(item, backward) for item in value)
        return value

    def _expanded(self, equation: core.JaxprEqn, inputs: list[Atom]) -> Graph:
        """A high-level primitive in terms of ordinary ones. Its derivative is traced apart."""
        types = [abstract(atom.type) for atom in inputs]
        with _context_of([atom.type for atom in inputs]):
            graph = self.graph(
                internals.lowered(lambda *args: internals.bind(equation, *args), *types)
            )
        owner = type(next(iter(equation.params.values()), None))
        graph.name, graph.library = owner.__name__.lower(), owner.__module__.startswith("jax.")
        return graph


def _wraps_users_rule(graph: Graph) -> bool:
    """Whether a graph has the name of a JAX function only because the user gave that one a rule."""
    bodies = (op.params["graph"] for op in graph.operations if op.primitive in CUSTOM_CALLS)
    return any(body.name == graph.name and not body.library for body in bodies)


def _context_of(types: Sequence[Type]) -> AbstractContextManager[None]:
    return internals.inside_shard_map(dict(type_.placement) for type_ in types)
