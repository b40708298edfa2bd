"""Turning a ``jit`` around the whole program into a decorator of the main function."""

from collections.abc import Sequence
from typing import NamedTuple

from numlens._decompile.emit.module import Module
from numlens._decompile.syntax import Code, attribute, dotted
from numlens._ir import Atom, Graph, Operation, Value
from numlens._ir.rewrite import copied, inline, prune
from numlens._jax import internals
from numlens._jax.pytrees import containers_in, is_equinox_module, is_nnx_object
from numlens._jax.trace.traced import Traced


class JitDecorator(NamedTuple):
    code: Code
    traces_numbers: bool  # Whether it makes arrays of all leaves, so keywords must be static.


def without_outer_jit(module: Module, traced: Traced) -> tuple[Graph, JitDecorator | None]:
    """The graph to write and, if that is the body of one ``jit``, the decorator."""
    graph = traced.graph
    live = graph.operations if module.options.literal else prune(graph.operations, graph.outputs)
    if len(live) != 1:
        return graph, None
    (op,) = live
    if op.primitive != "jit" or len(op.params) > 1 or op.params["graph"].library:
        return graph, None
    if not module.options.literal and (jit := _library_jit(module, traced)):
        return _inlined(graph, op), jit
    whole = op.inputs == graph.inputs and op.outputs == graph.outputs
    if whole and traced.is_pure and _all_traced(traced):
        return op.params["graph"], JitDecorator(dotted("jax.jit"), True)
    return graph, None


def _all_traced(traced: Traced) -> bool:
    return all(all(each.traced) and not each.static for each in traced.arguments)


def _library_jit(module: Module, traced: Traced) -> JitDecorator | None:
    """``nnx.jit`` or ``filter_jit``, if the function has it and is given that library's modules."""
    library = internals.jit_library(traced.function)
    nodes = (node for each in traced.arguments for _, node in containers_in(each.value))
    if library == "flax" and _all_traced(traced) and any(map(is_nnx_object, nodes)):
        return JitDecorator(attribute(module.imported("flax", "nnx"), "jit"), True)
    if library == "equinox" and any(map(is_equinox_module, nodes)):
        return JitDecorator(attribute(module.imported("equinox"), "filter_jit"), False)
    return None


def _inlined(graph: Graph, call: Operation) -> Graph:
    """A graph that is one call, with the call's operations in its place."""
    operations: list[Operation] = []
    became: dict[Atom, Atom] = {}

    def add(operation: Operation, operands: list[Atom]) -> Sequence[Atom]:
        operations.append(copied(operation, operands))
        return operations[-1].outputs

    body: Graph = call.params["graph"]
    results = dict(zip(call.outputs, inline(body, call.inputs, add, became), strict=True))
    for old in (value for operation in body.operations for value in operation.outputs):
        new, primal = became[old], became.get(old.primal, old.primal) if old.primal else None
        if isinstance(new, Value) and isinstance(primal, Value):
            new.primal = primal
    outputs = [
        results.get(atom, atom) if isinstance(atom, Value) else atom for atom in graph.outputs
    ]
    return Graph(graph.inputs, operations, outputs, graph.name)
