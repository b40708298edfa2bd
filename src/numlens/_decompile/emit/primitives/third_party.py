"""Primitives of other libraries, and JAX's own hooks for rules that have no source.

Each is written as a call of its owner's wrapper or, failing that, as its traced implementation.
"""

from collections.abc import Sequence
from copy import copy

import numpy as np

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.calls import call_of
from numlens._decompile.emit.primitives.registry import SPELLINGS, Spelt, call_with, refusal, spells
from numlens._decompile.emit.steps import Step, packed
from numlens._decompile.syntax import Code, call
from numlens._ir import Graph, Operation
from numlens._jax import internals
from numlens._jax.trace.third_party import Foreign

# How Equinox's own error messages begin. Its wrappers supply them again.
_STOCK_MESSAGES = ("Nonconstant batch.", "Unexpected batch tracer.", "Unexpected cotangent.")
# Their derivatives are those of their implementations.
_TRANSPARENT = {("equinox", "maybe_set")}
# What each of JAX's hooks customises, and the parameter that holds its body.
_HOOKS = {
    "composite": ("graph", "The compiler no longer sees this as one composite operation."),
    "custom_partitioning": ("call", "Its partitioning rule has no source, so JAX shards it."),
}


@spells("foreign")
def _foreign(module: Module, op: Operation, foreign: Foreign) -> Spelt:
    """Another library's primitive that has no wrapper here."""
    graph = foreign.implementation
    if isinstance(graph, str):
        owner = f"{foreign.owner}'s" if foreign.owner not in ("", "__main__") else "a custom"
        raise refusal(
            Operation(foreign.name, [], [], origin=op.origin),
            f"it is {owner} primitive, and its implementation cannot be read: {graph}. "
            "Give it one in terms of jax.numpy, or decompile the code around it.",
        )
    graph = module.prepared(graph)
    comment = f"The traced implementation of {foreign.name}. It may differ under vmap."
    if (foreign.owner, foreign.name) in _TRANSPARENT:
        return call_of(module, op, graph)._replace(comment=comment)
    params = {"graph": graph, "num_consts": 0, "rule": foreign.rule}
    as_custom = copy(op)
    as_custom.primitive, as_custom.params = foreign.rule.primitive, params
    spelt = SPELLINGS[as_custom.primitive](module, as_custom, **params)
    assert not isinstance(spelt, list)
    step = spelt if isinstance(spelt, Step) else Step(packed(op.outputs), spelt)
    return step._replace(comment=comment)


@spells(*_HOOKS)
def _hook(module: Module, op: Operation, /, **params: object) -> Step:
    key, comment = _HOOKS[op.primitive]
    graph: Graph = op.params[key]
    return call_of(module, op, graph)._replace(comment=comment)


@spells("unvmap_all", "unvmap_any", "unvmap_max", "nontraceable")
def _equinox_wrapper(module: Module, op: Operation, name: str | None = None) -> Code:
    return call(module.imported("equinox.internal", op.primitive), *op.inputs, name=name)


@spells("nonbatchable", "nondifferentiable_backward")
def _equinox_guard(
    module: Module,
    op: Operation,
    msg: str = "",
    allow_constant_across_batch: bool = False,
    symbolic: bool = True,
) -> Code:
    return call(
        module.imported("equinox.internal", op.primitive),
        *op.inputs,
        msg=None if msg.startswith(_STOCK_MESSAGES) else msg or None,
        allow_constant_across_batch=allow_constant_across_batch or None,
        symbolic=None if symbolic else False,
    )


@spells("select_if_vmap")
def _select_if_vmap(module: Module, op: Operation) -> Code:
    """Equinox skips this select where its loop's test must hold: everywhere but under ``vmap``."""
    return call("lax.select", *op.inputs)


@spells("ffi_call")
def _ffi_call(
    module: Module,
    op: Operation,
    target_name: str,
    result_avals: object,
    attributes: Sequence[tuple[str, object]],
    input_layouts: Sequence[Sequence[int]],
    output_layouts: Sequence[Sequence[int]],
    input_output_aliases: Sequence[tuple[int, int]],
    **options: object,
) -> Code:
    module.note(f"It calls the foreign function {target_name!r}, which must be registered first.")
    types = [call("jax.ShapeDtypeStruct", v.type.shape, v.type.dtype) for v in op.outputs]
    for key, layouts in (("input_layouts", input_layouts), ("output_layouts", output_layouts)):
        # The equation lists axes from minor to major, and the function from major to minor.
        given = [tuple(reversed(layout)) for layout in layouts]
        if any(layout != tuple(range(len(layout))) for layout in given):
            options[key] = given if key == "input_layouts" else packed(given)
    aliases = dict(input_output_aliases) or None
    function = call_with(
        op, "jax.ffi.ffi_call", target_name, packed(types), input_output_aliases=aliases, **options
    )
    return call(
        function, *op.inputs, **{key: _attribute(module, key, value) for key, value in attributes}
    )


def _attribute(module: Module, key: str, value: object) -> object:
    """A foreign function is strict about the dtypes of its attributes."""
    if isinstance(value, np.generic) and hasattr(np, value.dtype.name):
        return call(f"np.{value.dtype.name}", value.item())
    if isinstance(value, (bool, int, float, str, bytes)):
        return value
    return module.keyword(key, internals.ffi_attribute(value))
