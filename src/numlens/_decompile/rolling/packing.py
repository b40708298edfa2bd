"""Code that puts arrays into a list or a pytree, taking them from containers as wholes."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, takewhile

from numlens._decompile.rolling.containers import LEAF, Container, Part, TreeLayout
from numlens._decompile.rolling.selections import (
    as_range,
    children_of,
    joined_runs,
    keyed,
    runs_among,
    sliced,
)
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.syntax import ITEM, Code, call, comprehension, expression, mapping
from numlens._ir import Atom

_FEWEST_TAKEN_TOGETHER = 3  # Leaves or items. Fewer read better one by one.


def as_list(store: ValueStore, atoms: Sequence[Atom]) -> Code:
    """A list of the atoms."""
    runs = list(flat_runs(store, atoms))
    return runs[0][0] if len(runs) == 1 and runs[0][1] else expression(joined_runs(runs))


def flat_runs(store: ValueStore, atoms: Sequence[Atom]) -> Iterator[tuple[Code, bool]]:
    """Code for the atoms in order, each piece with whether it is a list of several."""
    _collect_from_loops(store, atoms)
    done = 0
    while done < len(atoms):
        runs = (_run_at(atoms, done, *home) for home in store.homes(atoms[done]))
        container, positions = max(runs, key=lambda run: len(run[1]), default=(None, range(0)))
        is_whole = container and len(positions) == len(container.leaves) > 1
        if container and (is_whole or len(positions) >= _FEWEST_TAKEN_TOGETHER):
            yield _leaves_at(container, positions), True
            done += len(positions)
        else:
            yield store.code(atoms[done]), False
            done += 1


def _collect_from_loops(store: ValueStore, atoms: Sequence[Atom]) -> None:
    """Have each loop collect the atoms that it makes, in an item for each iteration."""
    makers = [(atom, store.in_loops.get(atom)) for atom in atoms]
    for loop, run in groupby(makers, lambda pair: pair[1] and pair[1][0]):
        places = [place for atom, place in run if place and not store.homes(atom)]
        if loop and len(places) >= _FEWEST_TAKEN_TOGETHER:
            for iteration, own in groupby(places, lambda place: place[2]):
                slots = tuple(slot for _, slot, _ in own)
                layout = LEAF if len(slots) == 1 else TreeLayout.listing([LEAF] * len(slots))
                loop.collected(slots, layout, iteration)


def _run_at(
    atoms: Sequence[Atom], start: int, container: Container, first: int
) -> tuple[Container, range]:
    """The evenly spaced leaves of a container that are the atoms from ``start`` on."""
    leaves, best = container.leaves, range(first, first + 1)
    following = atoms[start + 1 : start + 2]
    nearby = range(max(first - 16, 0), min(first + 17, len(leaves)))
    for step in (n - first for n in nearby if n != first and [leaves[n]] == list(following)):
        positions = range(first, len(leaves) if step > 0 else -1, step)[: len(atoms) - start]
        same = takewhile(
            lambda pair: leaves[pair[1]] is atoms[pair[0]], enumerate(positions, start)
        )
        best = max(best, positions[: len(list(same))], key=len)
    return container, best


def _leaves_at(container: Container, positions: range) -> Code:
    """A list of the leaves at these positions, from the smallest subtree that has them all."""
    low, high = min(positions), max(positions)
    around = [x for x in container.parts_around(low) if high < x.start + x.layout.size]
    part = next(x for x in around if x.layout.size == around[-1].layout.size)
    inner, numbers = around[-1], [position - part.start for position in positions]
    if part.layout.is_flat:
        code = sliced(part.code, part.layout.size, numbers)
        return code if part.layout.kind is list else call("list", code)
    starts = inner.layout.starts
    is_slice = positions.step == 1 and {numbers[0], numbers[-1] + 1} <= set(starts)
    if is_slice and inner.layout.kind in (list, tuple) and len(numbers) < part.layout.size:
        children = range(starts.index(numbers[0]), starts.index(numbers[-1] + 1))
        return call("jax.tree.leaves", children_of(inner, children))
    return sliced(call("jax.tree.leaves", part.code), part.layout.size, numbers)


def as_tree(store: ValueStore, layout: TreeLayout, atoms: Sequence[Atom]) -> Part | Code | None:
    """A pytree of the atoms. None if it has a class of which there is no example at hand."""
    if layout is LEAF:
        return _leaf(store, atoms[0])
    for part in store.parts_with(atoms) if atoms else ():
        if part.layout.matches(layout) and not part.container.is_changed:
            return part
    in_list = [x for x in atoms if x in store.hidden and _is_in_flat_list(store, x)]
    if atoms and (not layout.is_plain or (2 * len(in_list) > len(atoms) and not layout.is_flat)):
        examples = (x for x in store.subtrees(layout.size) if x.layout.matches(layout))
        if example := next(examples, None):
            structure = call("jax.tree.structure", example.code)
            return call("jax.tree.unflatten", structure, as_list(store, atoms))
    if not layout.is_plain:
        return None
    places = [store.in_loops.get(atom) for atom in atoms]
    if (first := places[0] if places else None) and all(
        place and place[0] is first[0] and place[2] == first[2] for place in places
    ):
        slots = tuple(place[1] for place in places if place)
        return first[0].collected(slots, layout, first[2])
    return _literal(store, layout, atoms)


def code_of(found: Part | Code) -> Code:
    return found.code if isinstance(found, Part) else found


def _is_in_flat_list(store: ValueStore, atom: Atom) -> bool:
    return any(container.layout.is_flat for container, _ in store.homes(atom)[:1])


def _leaf(store: ValueStore, atom: Atom) -> Part | Code:
    if atom not in store.hidden:
        return store.code(atom)
    if not store.homes(atom):
        loop, slot, iteration = store.in_loops[atom]
        loop.collected((slot,), LEAF, iteration)
    container, position = store.homes(atom)[0]
    return [*container.parts_around(position)][-1]


def _literal(store: ValueStore, layout: TreeLayout, atoms: Sequence[Atom]) -> Code:
    if layout.kind is type(None):
        return expression(None)
    if layout.is_flat:
        runs, is_list = list(flat_runs(store, atoms)), True
    else:
        pairs = zip(layout.children, layout.starts, strict=False)
        found = (as_tree(store, child, atoms[n : n + child.size]) for child, n in pairs)
        children = [child for child in found if child is not None]
        if layout.kind is dict:
            return _dictionary([key.key for key in layout.keys], children)
        runs = runs_among(children)
        parents = (x.parent for x in children if isinstance(x, Part) and x.parent)
        is_list = all(x.layout.kind is not tuple and not x.container.is_argument for x in parents)
    if len(runs) == 1 and runs[0][1]:
        kind = "list" if layout.kind is list else "tuple"
        return runs[0][0] if is_list and kind == "list" else call(kind, runs[0][0])
    items = joined_runs(runs)
    return expression(items if layout.kind is list else tuple(items))


def _dictionary(keys: Sequence[Hashable], children: Sequence[Part | Code]) -> Code:
    """A dict, in which the children that are siblings elsewhere are zipped with their keys."""
    siblings: dict[Part, list[tuple[int, Hashable]]] = {}
    for key, child in zip(keys, children, strict=True):
        if isinstance(child, Part) and child.parent:
            siblings.setdefault(child.parent, []).append((child.number, key))
    zipped, covered = [], set[Hashable]()
    for parent, pairs in siblings.items():
        pairs.sort(key=lambda pair: pair[0])
        numbers, own = [number for number, _ in pairs], [key for _, key in pairs]
        if len(pairs) >= _FEWEST_TAKEN_TOGETHER and (
            as_range(numbers) or parent.layout.kind is dict
        ):
            key, source = keyed(own)
            names = source if key is ITEM else comprehension(key, source)
            zipped.append(
                call("dict", call("zip", names, children_of(parent, numbers), strict=True))
            )
            covered.update(own)
    rest = [(k, code_of(x)) for k, x in zip(keys, children, strict=True) if k not in covered]
    return zipped[0] if len(zipped) == 1 and not rest else mapping(rest, zipped)
