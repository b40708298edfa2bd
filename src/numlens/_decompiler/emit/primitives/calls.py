"""Calls of functions that keep their boundary: ``jit`` and ``checkpoint``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numlens._decompiler.emit.primitives.meshes import placements
from numlens._decompiler.emit.primitives.pmap import as_pmap
from numlens._decompiler.emit.primitives.registry import (
    spells,
)
from numlens._decompiler.read.internals import policy_recipe
from numlens._decompiler.syntax import (
    Code,
    as_array,
    call,
    dotted,
)
from numlens._ir import Graph, Operation

if TYPE_CHECKING:
    from numlens._decompiler.emit.module import Module


def decorator(function: str, **options: Any) -> Code:
    """``function`` as a decorator, with the options that are not None."""
    given = {key: value for key, value in options.items() if value is not None}
    return call("partial", dotted(function), **given) if given else dotted(function)


def call_of(module: Module, op: Operation, graph: Graph, *decorators: Code) -> Code:
    """Outside ``jit``, a Python number would bring Python's arithmetic into the function."""
    jitted = op.primitive == "jit"
    operands = op.inputs if jitted else map(as_array, op.inputs)
    return call(module.define(graph, op.inputs, decorators), *operands)


@spells("jit")
def _jit(
    module: Module,
    op: Operation,
    graph: Graph,
    compiler_options_kvs: Any = (),
    in_shardings: Any = (),
    out_shardings: Any = (),
) -> Code:
    options = {
        "in_shardings": placements(module, in_shardings),
        "out_shardings": placements(module, out_shardings),
        "compiler_options": dict(compiler_options_kvs) or None,
    }
    return as_pmap(module, op, graph) or call_of(module, op, graph, decorator("jax.jit", **options))


@spells("closed_call")
def _closed_call(module: Module, op: Operation, graph: Graph) -> Code:
    return call_of(module, op, graph)


@spells("remat2")
def _checkpoint(
    module: Module,
    op: Operation,
    graph: Graph,
    prevent_cse: Any = True,
    differentiated: bool = False,
    policy: Any = None,
) -> Code:
    options = {
        "policy": policy and _policy(module, policy),
        "prevent_cse": None if prevent_cse is True else prevent_cse,
    }
    return call_of(module, op, graph, decorator("jax.checkpoint", **options))


@spells("name")
def _name(module: Module, op: Operation, name: str) -> Code:
    return call("checkpoint_name", *op.inputs, name)


def _policy(module: Module, policy: Any) -> Code | None:
    """One of JAX's policies by its name. The user's own has no source, so it is a parameter."""
    written = _stock_policy(policy)
    if written is None and not callable(policy):
        module.note("A checkpoint policy was not in the text. It affects memory, not results.")
        return None
    return written or module.keyword("checkpoint_policy", policy)


def _stock_policy(policy: Any) -> Code | None:
    name, arguments = policy_recipe(policy)
    if name is None:
        return None
    function = dotted(f"jax.checkpoint_policies.{name}")
    if arguments is None:
        return function
    parts = [part if isinstance(part, str) else _stock_policy(part) for part in arguments]
    return None if None in parts else call(function, *parts)
