"""Calls of functions that keep their boundary: ``jit`` and ``checkpoint``."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.meshes import placements
from numlens._decompile.emit.primitives.pmap import as_pmap
from numlens._decompile.emit.primitives.registry import spells
from numlens._decompile.emit.steps import Step, packed, values_in
from numlens._decompile.syntax import Code, as_array, call, dotted
from numlens._ir import Graph, Operation, frozen
from numlens._jax.internals import policy_recipe
from numlens._jax.trace.live import read_function


def decorator(function: str, **options: object) -> Code:
    """``function`` as a decorator, with the options that are not None."""
    given = {key: value for key, value in options.items() if value is not None}
    return call("partial", dotted(function), **given) if given else dotted(function)


def call_of(module: Module, op: Operation, graph: Graph, *decorators: Code) -> Step:
    """A call that gets only the results that are used.

    A function that JAX made also loses its unused parameters. One with an option for each operand
    or result stays whole.
    """
    whole = module.options.literal or any(type(value) is tuple for value in op.params.values())
    pairs = zip(op.outputs, graph.outputs, strict=True)
    results = {value: atom for value, atom in pairs if whole or module.is_used(value)}
    trimmed = (graph.library or op.backward) and not whole
    function = module.flat(graph, list(results.values()), trimmed)
    given = dict(zip(graph.inputs, op.inputs, strict=True))
    operands = [given[value] for _, pattern in function.parameters for value in values_in(pattern)]
    # Outside `jit`, a Python number would bring Python's arithmetic into the function.
    args = operands if op.primitive == "jit" else map(as_array, operands)
    return Step(
        packed(list(results)), call(module.reference(function, operands, decorators), *args)
    )


def expansion(module: Module, op: Operation, name: str, function: Callable[..., object]) -> Step:
    """For a primitive with no public function: a call of ``function``, itself decompiled."""
    types = [atom.type for atom in op.inputs]

    def trace() -> Graph:
        return module.prepared(replace(read_function(function, types), name=name))

    return call_of(module, op, module.once(("expansion", name, frozen(op.params), *types), trace))


@spells("jit")
def _jit(
    module: Module,
    op: Operation,
    graph: Graph,
    compiler_options_kvs: Sequence[tuple[str, object]] = (),
    in_shardings: Sequence[object] = (),
    out_shardings: Sequence[object] = (),
) -> Code | Step:
    options = {
        "in_shardings": placements(module, in_shardings),
        "out_shardings": placements(module, out_shardings),
        "compiler_options": dict(compiler_options_kvs) or None,
    }
    return as_pmap(module, op, graph) or call_of(module, op, graph, decorator("jax.jit", **options))


@spells("closed_call")
def _closed_call(module: Module, op: Operation, graph: Graph) -> Step:
    return call_of(module, op, graph)


@spells("remat2")
def _checkpoint(
    module: Module,
    op: Operation,
    graph: Graph,
    prevent_cse: bool | tuple[bool, ...] = True,
    differentiated: bool = False,
    policy: object = None,
) -> Step:
    options = {
        "policy": policy and _policy(module, policy),
        "prevent_cse": None if prevent_cse is True else prevent_cse,
    }
    return call_of(module, op, graph, decorator("jax.checkpoint", **options))


@spells("name")
def _name(module: Module, op: Operation, name: str) -> Code:
    return call("checkpoint_name", *op.inputs, name)


def _policy(module: Module, policy: object) -> Code | None:
    """One of JAX's policies by its name. The user's own has no source, so it is a parameter."""
    written = _stock_policy(policy)
    if written is None and not callable(policy):
        module.note("A checkpoint policy was not in the text. It affects memory, not results.")
        return None
    return written or module.keyword("checkpoint_policy", policy)


def _stock_policy(policy: object) -> Code | None:
    name, arguments = policy_recipe(policy)
    if name is None:
        return None
    function = dotted(f"jax.checkpoint_policies.{name}")
    if arguments is None:
        return function
    parts = [part if isinstance(part, str) else _stock_policy(part) for part in arguments]
    return None if None in parts else call(function, *parts)
