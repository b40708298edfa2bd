"""Checks of the arrays among the arguments: sizes, numbers of axes, and integer dtypes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from math import prod

import jax
import numpy as np

from numlens._decompile.emit.signature import InputLeaf, MainSignature
from numlens._decompile.guards.axes import AxisGroup, InputAxis, axis_groups
from numlens._decompile.guards.prober import Prober, ProbeResult
from numlens._decompile.guards.sizes import sizes_that_matter, visible_sizes
from numlens._decompile.guards.statement import Check
from numlens._decompile.syntax import attribute, binary, call, dotted, index
from numlens._ir import Graph, Type

_NEW_AXIS = 11  # The size of an added axis. Few programs have it, so it broadcasts with none.
# A pytree with more arrays is taken for weights, which are tried and checked as a whole.
_FEW_LEAVES = 3


def type_checks(prober: Prober, signature: MainSignature) -> list[Check]:
    """The checks of a traced function's arrays."""
    graph, leaves = prober.traced.graph, signature.leaves
    plain = (place for place, value in enumerate(graph.inputs) if _is_plain(value.type))
    arguments = [list(found) for _, found in groupby(plain, lambda place: _position(leaves, place))]
    data = [place for places in arguments if len(places) <= _FEW_LEAVES for place in places]
    sized = sizes_that_matter(prober, set(data))
    checked = {_representative(group, leaves).place for group in sized}
    ranked = _ranks_that_matter(prober, arguments, data, checked, leaves)
    return [*_shape_checks(signature, sized, ranked), *_dtype_checks(prober, leaves)]


def jaxpr_checks(graph: Graph, signature: MainSignature, body: Sequence[str]) -> list[Check]:
    """The checks of a jaxpr's inputs. It cannot be traced again, so sizes are looked for in it."""
    visible = visible_sizes(graph, "\n".join(body))
    groups = [g for g in axis_groups(graph) if g.size in visible and not g.pinned]
    if not signature.variadic:
        return list(_shape_checks(signature, groups, set()))
    (root,), count = signature.roots, len(signature.leaves)
    total = _total_size_check(signature, None) if groups else None
    return [
        Check(binary(call("len", root), "!=", count), root, f": {count} arrays"),
        *filter(None, [total]),
    ]


def _is_plain(type_: Type) -> bool:
    return type_.kind == "array" and type_.family != "key" and not type_.placement


def _is_whole(leaf: InputLeaf) -> bool:
    """Whether the array is an argument by itself, as data mostly is, and not in a pytree."""
    return not (leaf.part and leaf.part.path)


def _ranks_that_matter(
    prober: Prober,
    arguments: list[list[int]],
    data: list[int],
    checked: set[int],
    leaves: Sequence[InputLeaf],
) -> set[int]:
    """The places of the arrays, beside those ``checked``, that must keep their number of axes.

    ``arguments`` has the places of each argument's arrays. Those in ``data`` are tried one by one.
    """
    inputs = prober.traced.graph.inputs

    def matters(places: Sequence[int]) -> bool:
        olds = {place: inputs[place].type for place in places}
        more = {n: old._replace(shape=(_NEW_AXIS, *old.shape)) for n, old in olds.items()}
        if not all(_is_whole(leaves[place]) for place in places):
            return prober.with_types(more, second_look=True) is ProbeResult.DIFFERENT
        fewer = {n: old._replace(shape=old.shape[1:]) for n, old in olds.items() if old.shape}
        results = (prober.with_types(types, second_look=True) for types in (more, fewer) if types)
        return any(result in (ProbeResult.DIFFERENT, ProbeResult.NOT_TRIED) for result in results)

    whole_first = sorted(data, key=lambda place: not _is_whole(leaves[place]))
    ranked = {place for place in whole_first if place not in checked and matters([place])}
    # Arrays that only fit together change together: inputs and their labels, or all the weights.
    whole = [place for place in data if _is_whole(leaves[place]) and inputs[place].type.shape]
    for places in (whole, *arguments):
        if len(places) > 1 and (ranked | checked).isdisjoint(places) and matters(places):
            ranked.add(places[0])
    return ranked


def _representative(group: AxisGroup, leaves: Sequence[InputLeaf]) -> InputAxis:
    """The axis that is checked for its group."""
    return min(group.axes, key=lambda axis: not _is_whole(leaves[axis.place]))


def _shape_checks(
    signature: MainSignature, groups: Iterable[AxisGroup], ranked: Collection[int]
) -> Iterator[Check]:
    leaves = signature.leaves
    axes: dict[int, list[int]] = {place: [] for place in ranked}
    for place, axis in (_representative(group, leaves) for group in groups):
        axes.setdefault(place, []).append(axis)
    for position, found in groupby(sorted(axes), lambda place: _position(leaves, place)):
        places = list(found)
        if len(places) > _FEW_LEAVES and (check := _total_size_check(signature, position)):
            yield check
        else:
            for place in places:
                yield from _leaf_checks(leaves[place], sorted(axes[place]))


def _position(leaves: Sequence[InputLeaf], place: int) -> int:
    """That of the argument that holds an input."""
    part = leaves[place].part
    return part.position if part else place


def _leaf_checks(leaf: InputLeaf, axes: list[int]) -> Iterator[Check]:
    """That the array has as many axes as it had, and the same sizes along these."""
    shape, traced = leaf.value.type.shape, f": {leaf.value.type}"
    if not axes:  # A scalar may be passed as a Python number, which has no such attribute.
        found = attribute(leaf.code, "ndim") if shape else call("jnp.ndim", leaf.code)
        yield Check(binary(found, "!=", len(shape)), leaf.code, traced)
    for _, run in groupby(enumerate(axes), lambda pair: pair[1] - pair[0]):
        neighbours = [axis for _, axis in run]
        # Counted from both ends, a slice also has another length if the number of axes changes.
        part = slice(neighbours[0] or None, neighbours[-1] + 1 - len(shape) or None)
        found = attribute(leaf.code, "shape")
        found = found if len(neighbours) == len(shape) else index(found, part)
        yield Check(binary(found, "!=", shape[part]), leaf.code, traced)


def _total_size_check(signature: MainSignature, position: int | None) -> Check | None:
    """One test for all the arrays of a pytree or of ``*args``, unless their sizes are symbolic."""
    own = [x.value.type.shape for x in signature.leaves if (x.part and x.part.position) == position]
    fixed = [x.value for x in signature.static_leaves if x.part.position == position]
    total = sum(map(prod, own)) + sum(getattr(value, "size", 1) for value in fixed)
    if jax.export.is_symbolic_dim(total):
        return None
    root = signature.roots[position or 0]
    found = call("sum", call("map", dotted("np.size"), call("jax.tree.leaves", root)))
    return Check(binary(found, "!=", total), root, f": {total} elements")


def _dtype_checks(prober: Prober, leaves: Sequence[InputLeaf]) -> Iterator[Check]:
    """A float may be passed where an integer was, and tracing drops ``floor`` of an integer."""
    floats = np.dtype(jax.dtypes.canonicalize_dtype(float))
    for place, leaf in enumerate(leaves):
        old = leaf.value.type
        if old.family in ("int", "uint", "bool") and _is_plain(old) and _is_whole(leaf):
            result = prober.with_types({place: old._replace(dtype=floats)}, second_look=True)
            if result is ProbeResult.DIFFERENT:
                dtype = call("jnp.result_type", leaf.code)
                is_float = call("jnp.issubdtype", dtype, dotted("jnp.inexact"))
                yield Check(is_float, leaf.code, f": {old}")
