"""Which sizes of its arguments a program's source depends on."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import cycle
from math import prod

import numpy as np

from numlens._decompile.guards.axes import AxisGroup, InputAxis, axis_groups, ungrouped_axes
from numlens._decompile.guards.prober import Prober, ProbeResult
from numlens._ir import Constant, Graph, Type, all_operations

_FACTORS = (2, 3, 5, 7)  # Groups grow by different ones, so that their ratios change too.
# A larger size grows by a multiple of ``_STEP``, which keeps it divisible into heads or blocks.
_LARGEST_MULTIPLIED, _STEP = 32, 8
_SIZE_IN_SOURCE = re.compile(r"(?<=[( :])\d+(?=[,)\]])")  # An argument, or the end of a slice.
_DOCSTRING = re.compile(r'""".*?"""', re.DOTALL)


def sizes_that_matter(prober: Prober, data: Collection[int]) -> list[AxisGroup]:
    """The groups of axes to check. ``data`` are the places of the inputs that are no weights.

    Users change the sizes of their data most, so the probes go there first.
    """
    if prober.probes_left <= 1:
        return _all_but_the_batch(prober, data)
    groups = axis_groups(prober.traced.graph)
    of_data = [group for group in groups if any(place in data for place, _ in group.axes)]
    free = [group for group in groups if not group.pinned]
    if len(free) > 1 and _is_free(prober, free):
        groups = [group for group in groups if group.pinned]
    results = {group: _probe(prober, [group]) for group in of_data if group in groups}
    others = [group for group in groups if group not in results]
    if len(others) == 1 or not _is_free(prober, others):
        results |= {group: _probe(prober, [group]) for group in others}
    matter = [group for group, result in results.items() if result is ProbeResult.DIFFERENT]
    # Where a constant has the size too, the source fails for any other.
    unpinned = {group: result for group, result in results.items() if not group.pinned}
    matter += [group for group, result in unpinned.items() if result is ProbeResult.NOT_TRIED]
    rejected = [group for group, result in unpinned.items() if result is ProbeResult.REJECTED]
    return matter + _rejected_that_matter(prober, rejected)


def _probe(prober: Prober, groups: Sequence[AxisGroup]) -> ProbeResult:
    return prober.with_types(_resized(prober.traced.graph, groups))


def _is_free(prober: Prober, groups: Sequence[AxisGroup]) -> bool:
    return not groups or _probe(prober, groups) is ProbeResult.SAME


def _all_but_the_batch(prober: Prober, data: Collection[int]) -> list[AxisGroup]:
    """For a large program: one probe of the data's first axes, unless the source shows them."""
    graph = prober.traced.graph
    firsts = {InputAxis(place, 0) for place in data if graph.inputs[place].type.shape}
    visible = visible_sizes(graph, prober.draft.source)
    if all(graph.inputs[place].type.shape[0] in visible for place, _ in firsts):
        return ungrouped_axes(graph)  # Grouping takes a tenth of the time, and would free nothing.
    groups = [group for group in axis_groups(graph) if not group.pinned]
    batch = [g for g in groups if g.size not in visible and not firsts.isdisjoint(g.axes)]
    batch = [group for group in batch if all(axis == 0 for _, axis in group.axes)]
    prober.probes_left = int(bool(batch))
    return [group for group in groups if group not in batch] if _is_free(prober, batch) else groups


def _rejected_that_matter(prober: Prober, rejected: Sequence[AxisGroup]) -> list[AxisGroup]:
    """Of the groups that the function does not let change alone, those to check."""
    graph = prober.traced.graph
    matter: list[AxisGroup] = []
    refused: list[list[AxisGroup]] = []
    for size in dict.fromkeys(group.size for group in rejected):
        alike = [group for group in rejected if group.size == size]
        result = _probe(prober, [_merged(alike)]) if len(alike) > 1 else ProbeResult.REJECTED
        if result is not ProbeResult.REJECTED:
            matter += alike if result is not ProbeResult.SAME else []
        elif not all(_is_raw_key(graph, group) for group in alike):
            refused.append(alike)
    # One size needs no check if the source fails too. Two may change together, as n and n + 1 do.
    if len(refused) == 1 and prober.source_rejects(_resized(graph, [_merged(refused[0])])):
        return matter
    return matter + [group for alike in refused for group in alike]


def _merged(groups: Sequence[AxisGroup]) -> AxisGroup:
    return AxisGroup(groups[0].size, tuple(axis for group in groups for axis in group.axes))


def _is_raw_key(graph: Graph, group: AxisGroup) -> bool:
    """Whether the axis holds the two words of a ``jax.random.PRNGKey``."""
    place, axis = group.axes[0]
    found = graph.inputs[place].type
    return found.dtype == np.uint32 and found.shape[axis:] == (2,)


def _resized(graph: Graph, groups: Iterable[AxisGroup]) -> dict[int, Type]:
    """The types of the inputs that have these groups' axes, with each group at another size."""
    types: dict[int, Type] = {}
    for group, factor in zip(groups, cycle(_FACTORS)):
        small = 0 < group.size <= _LARGEST_MULTIPLIED
        size = group.size * factor if small else group.size + _STEP * factor
        for place, axis in group.axes:
            old = types.get(place, graph.inputs[place].type)
            types[place] = old._replace(shape=(*old.shape[:axis], size, *old.shape[axis + 1 :]))
    return types


def visible_sizes(graph: Graph, source: str) -> set[int]:
    """The sizes that the source spells out, and those that a mean seems to divide by."""
    found = set(map(int, _SIZE_IN_SOURCE.findall(_DOCSTRING.sub("", source)))) - {0, 1}
    operations = list(all_operations(graph))
    atoms = (atom for operation in operations for atom in operation.inputs)
    numbers = {atom.data.item() for atom in atoms if type(atom) is Constant and atom.is_scalar}
    for operation in operations:
        if operation.primitive.startswith(("reduce_", "arg")) and operation.inputs:
            axes = [axis for axis in operation.params.get("axes", ()) if isinstance(axis, int)]
            sizes = [operation.inputs[0].type.shape[axis] for axis in axes]
            is_mean = operation.primitive == "reduce_sum" and prod(sizes) in numbers
            # Over one element, a reduction is written as no more than an index.
            found.update(size for size in sizes if is_mean or size == 1)
    return found
