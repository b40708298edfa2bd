"""One operation as JAX code, made from the source that the decompiler writes for it.

That source is the definition of what an operation means. ``execute`` runs operations by it, and
``type_check`` compares the types that it gives with those that a text declares.
"""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache

import jax

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.options import Options
from numlens._decompile.emit.primitives import spell
from numlens._ir import Graph, Operation, Value, fingerprint, frozen, subgraphs
from numlens._jax.dtypes import needs_x64
from numlens._jax.trace.live import read_function

_CACHED_OPERATIONS = 4096  # A large model has a few hundred distinct ones.


def alone(operation: Operation) -> Graph:
    """A graph of a copy of the operation, with an input for each operand."""
    inputs = [Value(atom.type) for atom in operation.inputs]
    outputs = [Value(value.type) for value in operation.outputs]
    copy = Operation(
        operation.primitive,
        list(inputs),
        outputs,
        operation.params,
        operation.origin,
        effectful=operation.effectful,
        printed=operation.printed,
    )
    return Graph(inputs, [copy], list(outputs))


def as_function(graph: Graph, literal: bool = True) -> Callable[..., object]:
    """The graph's source, compiled. It takes the inputs, and gives one result or a tuple.

    All of the source comes through the checked constructors of ``syntax``, so it is safe to run.
    """
    module = Module(Options(literal=literal), spell)
    graph = graph if literal else module.prepared(graph)
    name = module.names.claim("operation")
    main = module.render(module.flat(graph, graph.outputs), name)
    constants = [f"{key} = {module.text(code)}" for key, code in module.constants.inline]
    lines = [*constants, *(line for lines in module.definitions for line in lines), *main]
    namespace = module.keywords | {
        free.text: free.value() for free in module.free_names if free.kind != "local"
    }
    exec("\n".join(lines), namespace)
    function = namespace[name]
    assert callable(function)
    return function


def plain_graph(operation: Operation) -> Graph:
    """The trace of an operation's source: a graph in which each operation has an equation."""
    # A graph's operations may be replaced in place, so its identity alone is no key.
    params = frozen(operation.params, lambda graph: (graph, fingerprint(graph)))
    types = [tuple(atom.type for atom in side) for side in (operation.inputs, operation.outputs)]
    # An equation records this setting, and draws other random numbers under each value of it.
    partitionable = jax.threefry_partitionable.value
    return _traced(_Keyed((operation.primitive, params, *types, partitionable), operation))


@dataclass(frozen=True)
class _Keyed:
    """An operation that a cache compares by ``key``."""

    key: Hashable
    operation: Operation = field(compare=False)


@lru_cache(_CACHED_OPERATIONS)
def _traced(keyed: _Keyed) -> Graph:
    operation = keyed.operation
    graph = alone(operation)
    # Text has no derivative rules. JAX's own functions get theirs back by being called by name.
    literal = not (operation.printed and any(subgraphs(operation)))
    with jax.enable_x64(needs_x64(graph)), warnings.catch_warnings(action="ignore"):
        with jax.core.eval_context():  # The constants must outlive any trace that is going on.
            function = as_function(graph, literal)
        return read_function(function, [value.type for value in graph.inputs])
