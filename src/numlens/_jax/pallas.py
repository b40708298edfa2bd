"""The parameters of a ``pallas_call``, as plain data and graphs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from numlens._ir import Atom, Graph, Operation, Type, subgraphs
from numlens._ir.rewrite import copied, inline, map_graphs


class BlockAxis(NamedTuple):
    """One axis of a block: the name of its class in Pallas, and that class's arguments."""

    kind: str
    arguments: tuple[object, ...]


class KernelBlock(NamedTuple):
    """How an operand or a result is cut into blocks, with further ``options`` of ``BlockSpec``."""

    axes: tuple[BlockAxis, ...]
    array: Type
    options: tuple[tuple[str, object], ...]


class KernelScratch(NamedTuple):
    type: Type
    memory_space: object


def with_grid_axes(kernel: Graph, axes: Sequence[int]) -> Graph:
    """A kernel that asks for ``axes[n]`` of the grid where it asked for axis ``n``.

    ``vmap`` adds axes to the grid, which the kernel does not count.
    """
    operations: list[Operation] = []

    def add(operation: Operation, operands: list[Atom]) -> Sequence[Atom]:
        copy = copied(operation, operands)
        if copy.primitive in ("program_id", "num_programs"):
            copy.params = {"axis": axes[copy.params["axis"]]}
        elif any(subgraphs(copy)):
            copy.params = map_graphs(copy.params, lambda graph: with_grid_axes(graph, axes))
        operations.append(copy)
        return copy.outputs

    outputs = inline(kernel, kernel.inputs, add)
    return replace(kernel, operations=operations, outputs=outputs)
