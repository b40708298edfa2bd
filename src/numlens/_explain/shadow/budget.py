"""How much work and memory a run takes, and which shadow it can therefore afford."""

import os
from collections.abc import Collection, Iterator
from math import prod, sqrt

import numpy as np

from numlens._errors import NumlensError
from numlens._explain.shadow.arithmetic import EXACT, Arithmetic, Wide
from numlens._explain.shadow.double_double.system import SPECIAL, DoubleDoubleSystem
from numlens._explain.thresholds import (
    EXACT_WORK,
    MEMORY_SHARE,
    SHADOWED_ELEMENTS,
    SHORT_LOOP,
    SPECIAL_WORK,
)
from numlens._ir import Call, Graph, Type, all_operations, control_of, subgraphs

# Their results share the memory of their operands.
_VIEWS = ("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "copy", "stop_gradient")
_BYTES_IN_GB = 1e9


def system_for(graph: Graph) -> Arithmetic:
    """mpmath for a small program, since float64 often fails as float32 does; else wider floats."""
    if work(graph) <= EXACT_WORK:
        return EXACT
    largest = _largest_shadowed(graph)
    if has_float64(graph):
        return DoubleDoubleSystem(largest, special=work(graph, SPECIAL) <= SPECIAL_WORK)
    return Wide(largest)


def has_float64(graph: Graph) -> bool:
    return any(v.type.dtype == np.float64 for op in all_operations(graph) for v in op.outputs)


def _largest_shadowed(graph: Graph) -> float:
    """The size up to which all values together fit the budget for shadows."""
    types = [*(value.type for value in graph.inputs), *_kept(graph)]
    sizes = np.sort([prod(type_.shape) for type_ in types if type_.family == "float"])
    beyond = sizes[np.cumsum(sizes) > SHADOWED_ELEMENTS]
    return int(beyond[0]) - 1 if beyond.size else np.inf


def require_room(graph: Graph, title: str) -> None:
    """Raise ``NumlensError`` if the values of one run would not fit this machine's memory."""
    if not hasattr(os, "sysconf"):
        return
    allowed = MEMORY_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    needed = sum(prod(t.shape) * t.dtype.itemsize for t in _kept(graph) if t.kind == "array")
    if needed > allowed:
        raise NumlensError(
            f"cannot explain {title}: its values take {needed / _BYTES_IN_GB:,.1f} GB, and numlens "
            f"uses at most {allowed / _BYTES_IN_GB:,.1f} GB of this machine's memory. Use a "
            "smaller batch, or explain a part of the function."
        )


def _kept(graph: Graph) -> Iterator[Type]:
    """The type of each value that a run keeps. Of a loop, it keeps one step at a time."""
    for operation in graph.operations:
        for inner in subgraphs(operation):
            yield from _kept(inner)
        if operation.primitive not in _VIEWS and not isinstance(control_of(operation), Call):
            yield from (value.type for value in operation.outputs)


def work(graph: Graph, only: Collection[str] = ()) -> int:
    """About how many operations on single numbers a run takes, or ``only`` some primitives."""
    total = 0
    for operation in graph.operations:
        if inner := [work(graph, only) for graph in subgraphs(operation)]:
            is_while = operation.primitive == "while"
            total += sum(inner) * (SHORT_LOOP if is_while else operation.params.get("length", 1))
            continue
        if only and operation.primitive not in only:
            continue
        sizes = [prod(atom.type.shape) for atom in (*operation.inputs, *operation.outputs)]
        # The sizes of a matrix product are m * k, k * n and m * n, and its work is m * k * n.
        is_product = operation.primitive == "dot_general"
        total += int(sqrt(prod(sizes))) if is_product else max(sizes, default=0)
    return total


def steps_within(graph: Graph) -> int:
    """The most steps that the loops in a graph take, counting those of nested loops. At least 1."""
    most = 1
    for operation in graph.operations:
        if inner := [steps_within(graph) for graph in subgraphs(operation)]:
            is_while = operation.primitive == "while"
            steps = SHORT_LOOP if is_while else operation.params.get("length", 1)
            most = max(most, steps * max(inner))
    return most
