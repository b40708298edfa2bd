"""Functions with a rule of their own: ``custom_jvp``, ``custom_vjp`` and ``custom_vmap``."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np

from numlens._decompile.emit.comments import comment
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.naming import label
from numlens._decompile.emit.primitives.calls import call_of
from numlens._decompile.emit.primitives.registry import spells
from numlens._decompile.emit.scope import indented
from numlens._decompile.emit.steps import Function, Parameter, Step, packed
from numlens._decompile.syntax import Code, as_array, attribute, call, dotted, method, named
from numlens._errors import Unsupported
from numlens._ir import Graph, Operation, Value, fingerprint
from numlens._jax import internals
from numlens._jax.trace.custom_derivatives import Derivative, DerivativeRule
from numlens._jax.trace.rule_equality import DEEPEST_RULE, differentiate_alike

_LOST = Derivative(failure="a printed jaxpr does not show it")
_TOO_DEEP = Derivative(failure=f"rules nest more than {DEEPEST_RULE} deep")


@dataclass
class _RuledFunction:
    """A function that the module defines with a rule."""

    call: Operation  # The first call that needed it.
    name: str
    cut_short: bool  # Whether its rule raises because it lies too deep within other rules.
    refused: tuple[int, ...] = ()  # The inputs by which it refuses to differentiate.


@dataclass
class _Definitions:
    """A module's functions with rules."""

    by_body: dict[Hashable, list[_RuledFunction]] = field(default_factory=dict)
    depth: int = 0  # How many rules are being written, one within another.


@spells("custom_jvp_call", "custom_vjp_call")
def _custom_call(
    module: Module, op: Operation, graph: Graph, num_consts: int, rule: DerivativeRule | None = None
) -> Code | Step:
    if not any(value.type.inexact for value in op.outputs):  # There is nothing to differentiate.
        return call_of(module, op, graph)
    if not module.options.derivative_rules:
        return call(
            module.define(graph, op.inputs, [_values_only(module)]), *map(as_array, op.inputs)
        )
    defined = _definition(module, op, graph, rule)
    operands = [
        call(_guard(module), atom)
        if place in defined.refused and type(atom) is Value
        else as_array(atom)
        for place, atom in enumerate(op.inputs)
    ]
    return call(named(defined.name), *operands)


def _values_only(module: Module) -> Code:
    """A decorator for the functions whose rules are left out."""

    def write(name: str) -> list[list[str]]:
        body = [
            '"""A function whose derivative rule is left out."""',
            "",
            "def refuse(primals, tangents):",
            '    raise NotImplementedError(f"{function.__name__} has lost its derivative rule")',
            "",
            f"wrapped = {module.text(dotted('jax.custom_jvp'))}(function)",
            "wrapped.defjvp(refuse)",
            "return wrapped",
        ]
        return [[f"def {name}(function):", *indented(body)]]

    module.note("Custom derivative rules are left out. Differentiating through one raises.")
    return module.defined(("values only",), "values_only", write)


def _definition(
    module: Module, op: Operation, graph: Graph, rule: DerivativeRule | None
) -> _RuledFunction:
    """The function for a call: an earlier one that provably does the same, or else a new one."""
    known = module.once(("rules",), _Definitions)
    key = op.primitive, graph.name, op.params["num_consts"], fingerprint(graph)
    namesakes = known.by_body.setdefault(key, [])
    too_deep = known.depth >= DEEPEST_RULE
    for other in namesakes:
        if too_deep if other.cut_short else differentiate_alike(other.call, op):
            return other
    derivative = _LOST if rule is None else _TOO_DEEP if too_deep else rule.derivative
    function = module.flat(graph, graph.outputs)
    defined = _RuledFunction(op, module.names.claim(function.name), too_deep, derivative.refused)
    namesakes.append(defined)
    known.depth += 1
    try:
        _define(module, op, function, defined.name, derivative)
    finally:
        known.depth -= 1
    return defined


@spells("custom_vmap_call")
def _custom_vmap(module: Module, op: Operation, /, **params: object) -> Code | Step:
    """A ``vmap`` rule depends on the batch, so it cannot be traced. Only JAX's own is written."""
    graph: Graph = op.params["call"]
    if internals.is_sequential_vmap(params.get("rule")):
        sequential = dotted("jax.custom_batching.sequential_vmap")
        return call(module.define(graph, op.inputs, [sequential]), *map(as_array, op.inputs))
    function = module.flat(graph, graph.outputs)

    def write(name: str) -> list[list[str]]:
        reason = f"{name} had a custom_vmap rule, which has no source here. "
        return [
            module.render(function, name, [dotted("jax.custom_batching.custom_vmap")]),
            [
                f"@{name}.def_vmap",
                f"def {module.names.claim(f'{name}_vmap')}(axis_size, in_batched, *args):",
                *indented(comment(f"{reason}Copy it in, or decompile under vmap.", indent=8)),
                f'    raise NotImplementedError("{name} has lost its custom_vmap rule")',
            ],
        ]

    defined = module.defined(("custom_vmap", graph), function.name, write)
    return call(defined, *map(as_array, op.inputs))


def _guard(module: Module) -> Code:
    """An identity that raises when differentiated, for an input that a rule refuses."""

    def write(name: str) -> list[list[str]]:
        return [
            [f"@{module.text(dotted('jax.custom_jvp'))}", f"def {name}(x):", "    return x"],
            [
                f"@{name}.defjvp",
                f"def {module.names.claim(f'{name}_jvp')}(primals, tangents):",
                '    raise NotImplementedError("the derivative rule refuses this input")',
            ],
        ]

    return module.defined(("refused input",), "not_differentiable", write)


def _define(
    module: Module, op: Operation, function: Function, name: str, derivative: Derivative
) -> None:
    kind = op.primitive.removesuffix("_call")
    if derivative.graphs:
        try:
            rule = (_jvp if kind == "custom_jvp" else _vjp)(module, op, name, derivative)
        except Unsupported as error:
            derivative = Derivative(failure=f"it uses {error.primitive or 'what has no source'}")
    if not derivative.graphs:
        kind, rule = "custom_jvp", [_refusing(module, name, derivative.failure)]
    labels = dict(zip(op.params["graph"].inputs, _parameter_names(op), strict=True))
    module.definitions += [module.render(function, name, [dotted(f"jax.{kind}")], labels), *rule]


def _refusing(module: Module, name: str, failure: str) -> list[str]:
    reason = f"The derivative rule of {name} could not be recovered: {failure.rstrip('.')}."
    return [
        f"@{name}.defjvp",
        f"def {module.names.claim(f'{name}_jvp')}(primals, tangents):",
        *indented(comment(reason, indent=8)),
        f'    raise NotImplementedError("{name} has lost its derivative rule")',
    ]


def _rule_graph(module: Module, graph: Graph, names: Sequence[str | None]) -> Graph:
    prepared = module.prepared(graph)
    for value, name in zip(prepared.inputs, names, strict=True):
        value.name = name
    return prepared


def _rule_function(
    module: Module, graph: Graph, name: str, parameters: Sequence[Parameter], result: object
) -> Function:
    """Under ``jit``, JAX hands a rule a weak scalar that it knows as a Python number."""
    function = module.laid_out(graph, name, parameters, result)
    computed_with = {
        atom for operation in graph.operations for atom in operation.inputs
    } & function.used
    function.steps[:0] = [
        Step(value, call("jnp.asarray", value))
        for value in graph.inputs
        if value.type.weak and not value.type.shape and value in computed_with
    ]
    return function


def _parameter_names(op: Operation) -> list[str]:
    graph: Graph = op.params["graph"]
    return [
        value.name or label(atom, {}) for value, atom in zip(graph.inputs, op.inputs, strict=True)
    ]


def _jvp(module: Module, op: Operation, name: str, derivative: Derivative) -> list[list[str]]:
    names, count, results = _parameter_names(op), len(op.inputs), len(op.outputs)
    tangent_names = [f"{names[place]}_dot" for place in derivative.active]
    graph = _rule_graph(module, derivative.graphs[0], names + tangent_names)
    tangents = dict(zip(derivative.active, graph.inputs[count:], strict=True))
    parameters = [
        Parameter("primals", tuple(graph.inputs[:count])),
        Parameter("tangents", tuple(map(tangents.get, range(count)))),
    ]
    given = iter(graph.outputs[results:])
    changes = [
        next(given)
        if value.type.inexact
        else call("np.zeros", value.type.shape, np.dtype(jax.dtypes.float0))
        for value in op.outputs
    ]
    result = packed(graph.outputs[:results]), packed(changes)
    function = _rule_function(module, graph, "", parameters, result)
    rule_name = module.names.claim(f"{name}_jvp")
    return [module.render(function, rule_name, [attribute(named(name), "defjvp")])]


def _vjp(module: Module, op: Operation, name: str, derivative: Derivative) -> list[list[str]]:
    results = len(op.outputs)
    forward = _rule_graph(module, derivative.graphs[0], _parameter_names(op))
    residuals = forward.outputs[results:]
    inexact = [value for value in op.outputs if value.type.inexact]
    names = [label(atom, {}) for atom in residuals] + ["cotangent"] * len(inexact)
    backward = _rule_graph(module, derivative.graphs[1], names)

    parameters = [Parameter("", value) for value in forward.inputs]
    saved = packed(forward.outputs[:results]), packed(residuals)
    given = dict(zip(inexact, backward.inputs[len(residuals) :], strict=True))
    cotangents = packed([given.get(value) for value in op.outputs])
    incoming = [
        Parameter("residuals", packed(backward.inputs[: len(residuals)])),
        Parameter("cotangents", cotangents),
    ]
    pulled = dict(zip(derivative.active, backward.outputs, strict=True))
    functions = (
        _rule_function(module, forward, "fwd", parameters, saved),
        _rule_function(
            module, backward, "bwd", incoming, tuple(map(pulled.get, range(len(op.inputs))))
        ),
    )
    rule_names = [module.names.claim(f"{name}_{function.name}") for function in functions]
    registration = method(named(name), "defvjp", *map(named, rule_names))
    return [*map(module.render, functions, rule_names), [module.text(registration)]]
