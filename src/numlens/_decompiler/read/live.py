"""Reading a live jaxpr into a graph. JAX's objects are never changed."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from numlens._decompiler.read import internals
from numlens._decompiler.read.foreign import Foreigners
from numlens._decompiler.read.origins import JAX_FOLDER, Origins
from numlens._decompiler.read.params import normalise
from numlens._decompiler.read.rules import Rule
from numlens._decompiler.read.types import abstract, constant, type_of
from numlens._decompiler.read.variables import Naming, declared_parameters, name_inputs
from numlens._ir import Atom, Graph, Operation, Type, Value

_JAXPRS = (core.Jaxpr, core.ClosedJaxpr)
# The primitives whose results depend on the setting jax_threefry_partitionable.
DRAWING = ("random_bits", "random_split", "random_gamma", "random_poisson")
_CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")
# The kinds of parameter that may hold a jaxpr.
_NESTING = (*_JAXPRS, tuple, list)


def read_jaxpr(jaxpr: Any, consts: Sequence[Any] | None = None) -> Graph:
    """The graph of a jaxpr. Constants that have no value become its first inputs."""
    return Reader().graph(jaxpr, consts)


def read_function(function: Callable[..., Any], types: Sequence[Type]) -> Graph:
    """The graph of a function of flat arguments with the given types."""
    return Reader().trace(function, types)


class Reader:
    """Reads the jaxprs of one program, each of them once."""

    def __init__(self) -> None:
        self._origins = Origins()
        self._naming = Naming()
        self._foreigners = Foreigners(self.trace)
        self._places: dict[Graph, str] = {}  # Where the user defined each function.
        # Keyed by id. The values keep the objects alive.
        self._graphs: dict[tuple[int, bool], tuple[Graph, Any]] = {}
        self._types: dict[int, tuple[Type, Any]] = {}

    def trace(self, function: Callable[..., Any], types: Sequence[Type]) -> Graph:
        with _context_of(types):
            return self.graph(jax.make_jaxpr(function)(*map(abstract, types)))

    def graph(
        self, closed: Any, consts: Sequence[Any] | None = None, backward: bool = False
    ) -> Graph:
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = getattr(closed, "consts", ()) if consts is None else consts
        atoms: dict[Any, Atom] = {
            var: constant(data, self._type(var.aval))
            for var, data in zip(jaxpr.constvars, consts, strict=False)
        }
        unbound = jaxpr.constvars[len(atoms) :]
        inputs = [Value(self._type(var.aval)) for var in (*unbound, *jaxpr.invars)]
        atoms.update(zip((*unbound, *jaxpr.invars), inputs, strict=True))

        def atom(var: Any) -> Atom:
            if isinstance(var, core.Literal):
                return constant(var.val, self._type(var.aval))
            return atoms[var]

        operations = []
        for equation in jaxpr.eqns:
            outputs = [Value(self._type(var.aval)) for var in equation.outvars]
            operands = [atom(var) for var in equation.invars]
            operations.append(self._operation(equation, operands, outputs, backward))
            atoms.update(zip(equation.outvars, outputs, strict=True))

        name, _, place = (jaxpr.debug_info.func_src_info or "").partition(" at ")
        graph = Graph(inputs, operations, [atom(var) for var in jaxpr.outvars])
        graph.name = name if name.isidentifier() else None
        graph.library = place.startswith(JAX_FOLDER)
        if not graph.library:
            self._places[graph] = place
        if not graph.library or jaxpr.debug_info.traced_for in ("jit", "custom_jvp fun"):
            name_inputs(inputs[len(unbound) :], jaxpr.debug_info.arg_names, place)
        self._naming.name_values(graph)
        return graph

    def _type(self, aval: Any) -> Type:
        known = self._types.get(id(aval))
        if known is None:
            known = self._types[id(aval)] = type_of(aval), aval
        return known[0]

    def _operation(
        self, equation: Any, inputs: list[Atom], outputs: list[Value], backward: bool
    ) -> Operation:
        backward = backward or internals.is_transposed(equation)
        primitive, params = equation.primitive.name, equation.params
        if foreign := self._foreigners.of(equation):
            primitive, params = "foreign", {"foreign": foreign}  # Its name may be one of JAX's.
        elif primitive.startswith("call_hi_primitive"):
            primitive, params = "custom_jvp_call", {"graph": self._expanded(equation, inputs)}
        elif params:
            params = {
                key: self._nested(value, backward) if isinstance(value, _NESTING) else value
                for key, value in params.items()
            }
        primitive, params = normalise(primitive, params, inputs, outputs)
        if "graph" in params and not backward:
            self._restore_names(params)
        elif primitive == "scan":
            carries = params["graph"].inputs[params["num_consts"] :][: params["num_carry"]]
            self._naming.pair_cotangents(params["graph"], carries)
        if primitive in DRAWING:
            with internals.context(equation):
                setting = jax.threefry_partitionable.value
            if setting != jax.threefry_partitionable.value:
                params["threefry_partitionable"] = setting
        if primitive in _CUSTOM_CALLS:
            params["rule"] = Rule(equation, primitive, params["num_consts"], self.trace)
        origin, callee = self._origins.of(equation.source_info.traceback)
        effectful = any(map(_is_observable, equation.effects))
        return Operation(
            primitive, inputs, outputs, params, origin, callee, backward, effectful, equation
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

    def _nested(self, value: Any, backward: bool) -> Any:
        """A parameter, with graphs in place of its jaxprs."""
        if isinstance(value, _JAXPRS):
            key = id(value), backward
            if key not in self._graphs:
                self._graphs[key] = self.graph(value, backward=backward), value
            return self._graphs[key][0]
        if isinstance(value, (tuple, list)) and value and isinstance(value[0], _JAXPRS):
            return tuple(self._nested(item, backward) for item in value)
        return value

    def _expanded(self, equation: Any, inputs: list[Atom]) -> Graph:
        """A high-level primitive in terms of ordinary ones. Its derivative is traced apart."""
        types = [abstract(atom.type) for atom in inputs]
        with _context_of([atom.type for atom in inputs]):
            graph = self.graph(
                internals.lowered(lambda *args: internals.bind(equation, *args), *types)
            )
        owner = type(next(iter(equation.params.values()), None))
        graph.name, graph.library = owner.__name__.lower(), owner.__module__.startswith("jax.")
        return graph


def _context_of(types: Sequence[Type]) -> Any:
    return internals.inside_shard_map(dict(type_.placement) for type_ in types)


def _is_observable(effect: Any) -> bool:
    """JAX also records as an effect the mere use of a mesh axis."""
    return type(effect).__name__ != "NamedAxisEffect"
