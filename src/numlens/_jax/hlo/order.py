"""Putting the instructions of HLO back in about the order in which they were made.

XLA prints each result with all that it needs, which tears the iterations of a loop apart. But it
numbers the instructions of each name as they are made, so ``add.7`` came before ``add.8``.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import count, pairwise

from numlens._jax.hlo.locations import instruction_in
from numlens._jax.hlo.tree import MlirModule, MlirRegion, Node

_HAS_EFFECTS = frozenset({"infeed", "outfeed", "recv", "rng", "send"})
_MOST_USES = 3  # What more instructions share comes first, and not within one iteration.
_LONGEST_WAIT = 16  # Instructions in a row. A longer chain is a computation of its own.


def restore_order(module: MlirModule) -> None:
    """Reorder each function in place. One whose numbers say nothing, once optimised, stays."""
    for region in (region for node in module.functions.values() for region in node.regions):
        for each in (region, *(inner for node in region.all_nodes() for inner in node.regions)):
            if not any(
                x.name in _HAS_EFFECTS or x.attributes.get("has_side_effect") for x in each.nodes
            ):
                with suppress(CycleError):
                    each.nodes = _ordered(each)


def _ordered(region: MlirRegion) -> list[Node]:
    """Of the instructions that may come next, take the one that reads the newest result.

    One that depends on no more than one argument waits until it is needed.
    """
    made_by = {result.number: node for node in region.nodes for result in node.results}
    operands = {node: list(filter(None, map(made_by.get, _read_by(node)))) for node in region.nodes}
    waiting: set[Node] = set()
    sources: dict[Node, set[int]] = {}  # The arguments that each waiting instruction depends on.
    lengths: dict[Node, int] = {}
    for node in region.nodes:
        sources[node] = {number for number in _read_by(node) if number not in made_by}
        if waiting.issuperset(operands[node]):
            sources[node].update(*map(sources.__getitem__, operands[node]))
            lengths[node] = 1 + max(map(lengths.__getitem__, operands[node]), default=0)
            if len(sources[node]) < 2 and lengths[node] <= _LONGEST_WAIT:
                waiting.add(node)
    sorter = TopologicalSorter(
        {node: set(operands[node]) - waiting for node in region.nodes if node not in waiting}
    )
    for first, second in _successive(node for node in region.nodes if node not in waiting):
        sorter.add(second, first)
    sorter.prepare()
    places: dict[Node, int] = {}

    def place(node: Node) -> None:
        for operand in operands[node]:
            if operand not in places:
                place(operand)
        places.setdefault(node, len(places))

    uses = Counter(operand for node in region.nodes for operand in set(operands[node]))
    for node in (each for each in region.nodes if each in waiting and uses[each] > _MOST_USES):
        place(node)
    ready: list[tuple[int, str, int, Node]] = []
    counter, met = count(), set[str]()
    while sorter.is_active():
        for node in sorter.get_ready():
            newest = max(
                (places[each] for each in operands[node] if each not in waiting), default=-1
            )
            # The first of a name starts a new part of the program, so the old one ends first.
            is_new = instruction_in(node.location).rpartition(".")[0] not in met
            heappush(ready, (0 if is_new else -newest, node.name, next(counter), node))
        place(node := heappop(ready)[-1])
        met.add(instruction_in(node.location).rpartition(".")[0])
        sorter.done(node)
    for node in region.nodes:
        place(node)
    return list(places)


def _successive(nodes: Iterable[Node]) -> Iterator[tuple[Node, Node]]:
    """The pairs of instructions that have one name, and follow each other in its numbers."""
    by_name: dict[str, list[tuple[int, Node]]] = {}
    for node in nodes:
        name, _, number = instruction_in(node.location).rpartition(".")
        if number.isdigit() and node.name != "get_tuple_element":
            by_name.setdefault(name, []).append((int(number), node))
    for chain in by_name.values():
        yield from pairwise(node for _, node in sorted(chain, key=lambda pair: pair[0]))


def _read_by(node: Node) -> Iterator[int]:
    yield from node.operands
    for region in node.regions:
        yield from region.results
        for inner in region.nodes:
            yield from _read_by(inner)
