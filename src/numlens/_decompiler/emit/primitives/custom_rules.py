"""Functions with a derivative rule of their own: ``custom_jvp`` and ``custom_vjp``."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from numlens._decompiler.emit.comments import comment
from numlens._decompiler.emit.describe import label
from numlens._decompiler.emit.primitives.calls import call_of
from numlens._decompiler.emit.primitives.registry import (
    spells,
)
from numlens._decompiler.emit.scope import indented
from numlens._decompiler.emit.steps import Function, Parameter, Step, packed
from numlens._decompiler.read.rules import Derivative, Rule
from numlens._decompiler.syntax import (
    Code,
    as_array,
    attribute,
    call,
    dotted,
    method,
    named,
)
from numlens._errors import Unsupported
from numlens._ir import Graph, Operation, Value, fingerprint

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module

# A rule may call a function with a rule, and so on without end.
_DEEPEST = 4
_DEPTH = "custom rule depth"
_REFUSED = "refused inputs"
_LOST = Derivative(failure="a printed jaxpr does not show it")
_TOO_DEEP = Derivative(failure=f"rules nest more than {_DEEPEST} deep")


@spells("custom_jvp_call", "custom_vjp_call")
def _custom_call(
    module: Module, op: Operation, graph: Graph, num_consts: int, rule: Rule | None = None
) -> Code | Step:
    if not any(value.type.inexact for value in op.outputs):  # There is nothing to differentiate.
        return call_of(module, op, graph)
    key: Hashable = op.primitive, graph.name, num_consts, fingerprint(graph)
    if not graph.library:  # Two of the user's functions may differ in nothing but their rules.
        key = key, *map(fingerprint, rule().graphs if rule else ())
    if key not in module.memo:
        depth = module.memo.get(_DEPTH, 0)
        derivative = _LOST if rule is None else rule() if depth < _DEEPEST else _TOO_DEEP
        key = (key, _DEPTH) if derivative is _TOO_DEEP else key
        if key not in module.memo:
            function = module.flat(graph, graph.outputs)
            module.memo[key] = name = module.names.claim(function.name)
            module.memo[_DEPTH] = depth + 1
            _define(module, op, function, name, derivative)
            module.memo[_DEPTH] = depth
            module.memo[name, _REFUSED] = derivative.refused
    name = module.memo[key]
    refused = module.memo.get((name, _REFUSED), ())
    operands = [
        call(_guard(module), atom) if place in refused and type(atom) is Value else as_array(atom)
        for place, atom in enumerate(op.inputs)
    ]
    return call(named(name), *operands)


def _guard(module: Module) -> Code:
    """An identity that raises when differentiated, for an input that a rule refuses."""
    if _REFUSED not in module.memo:
        module.memo[_REFUSED] = name = module.names.claim("not_differentiable")
        module.definitions += [
            [f"@{module.text(dotted('jax.custom_jvp'))}", f"def {name}(x):", "    return x"],
            [
                f"@{name}.defjvp",
                f"def {module.names.claim(f'{name}_jvp')}(primals, tangents):",
                '    raise NotImplementedError("the derivative rule refuses this input")',
            ],
        ]
    return named(module.memo[_REFUSED])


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
    module: Module, graph: Graph, name: str, parameters: Sequence[Parameter], result: Any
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
    incoming = [
        Parameter("residuals", packed(backward.inputs[: len(residuals)])),
        Parameter("cotangents", packed([given.get(value) for value in op.outputs])),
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
