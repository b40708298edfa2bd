"""A repeat over the leaves of pytrees as ``jax.tree.map``, or as ``jax.tree.reduce``."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from numlens._decompile.emit.naming import is_cotangent, label, leaf_of, plural_of
from numlens._decompile.emit.primitives.rolled import LeafChoice
from numlens._decompile.rolling import thresholds
from numlens._decompile.rolling.bodies import named_body
from numlens._decompile.rolling.common_names import collective_name, shared_name
from numlens._decompile.rolling.containers import LEAF, Container, Part, TreeLayout
from numlens._decompile.rolling.expand import RESHAPING
from numlens._decompile.rolling.feeds import enclosing_parts
from numlens._decompile.rolling.packing import as_list, as_tree, code_of
from numlens._decompile.rolling.repeat import Atoms, Body, Column, Repeat
from numlens._decompile.rolling.store import ValueStore
from numlens._ir import TREE, Atom, Graph, Operation, Value
from numlens._ir.rewrite import prune

# Gives a name for the leaves that a map makes, from those and from the subtrees that it reads.
NamesResult = Callable[[Atoms, Sequence[Part]], str | None]
_CHOOSABLE = frozenset({"add", "sub", "mul", "div", "neg", "max", "min", "convert_element_type"})


class _Leaves(NamedTuple):
    """What a map reads and makes. One that leaves some leaves alone has a ``choice``."""

    operands: Mapping[Column, Atoms]
    results: Mapping[int, Atoms]
    choice: tuple[bool, ...] = ()  # For each leaf, whether the body applies.
    kept: Column | None = None  # Whose leaf the result has where it does not.


def could_be_map(repeat: Repeat) -> bool:
    """Whether the operations allow it, wherever their operands are."""
    items = repeat.items
    if repeat.is_effectful or repeat.moves or len(repeat) < thresholds.FEWEST_LEAVES:
        return False
    if repeat.carries:
        (carry, *others) = repeat.carries
        is_sum = [op.primitive for op in repeat.iterations[0]] in (["add"], ["add_any"])
        is_scalar = not carry.atoms[0].type.shape
        if (
            others
            or len(items) > 1
            or not isinstance(carry.source, int)
            or not (is_scalar or is_sum)
        ):
            return False
    return 0 < len(items) <= thresholds.MOST_MAPPED_TREES and not any(
        column.is_literal or column.atoms[0].type.kind != "array" for column in items
    )


class Mapper:
    """Makes the maps of one function."""

    def __init__(
        self,
        store: ValueStore,
        wanted: Collection[Atoms],
        operations: Sequence[Operation],
        names_result: NamesResult,
    ) -> None:
        """``wanted`` are the lists of atoms that its ``operations`` read together."""
        self._store, self._wanted, self._operations = store, wanted, operations
        self._names_result = names_result

    def add(self, repeat: Repeat, escaping: Mapping[int, Sequence[Value]]) -> bool:
        """Add the repeat as maps, or as a reduction. False if its operands are no trees.

        ``escaping`` has the values that later operations read, by their slot.
        """
        if repeat.carries:
            return self._add_reduction(repeat, escaping)
        operands = {column: self._atoms(repeat, column) for column in repeat.items}
        leaves = _Leaves(operands, {slot: repeat.results[slot] for slot in escaping})
        leaves = self._widened(repeat, leaves) or leaves
        if not leaves.choice and not self._are_trees(repeat):
            return False
        layout, parts = self._layout(list(leaves.operands.values()))
        trees: dict[int | Column, Value] = {
            column: self._tree(atoms, layout) for column, atoms in leaves.operands.items()
        }
        for slot, atoms in leaves.results.items():
            trees[slot] = self._add_map(repeat, slot, trees, leaves)
            own = shared_name(atoms) or collective_name(atoms) or trees[slot].name
            trees[slot].name = self._names_result(atoms, parts) or own
            self._store.register(Container(trees[slot], layout, atoms))
            self._store.hidden.update(repeat.results[slot])
        return True

    def _atoms(self, repeat: Repeat, column: Column) -> Atoms:
        return tuple(repeat.operand(column, n) for n in range(len(repeat)))

    def _are_trees(self, repeat: Repeat) -> bool:
        """Whether the operands are all of a tree or a list, and not one array of each layer."""
        store = self._store
        if any(next(store.parts_with(column.atoms), None) for column in repeat.items):
            return True
        found = [enclosing_parts(column, store) for column in repeat.items]
        if any(each and each[0][0].layout is not LEAF and _is_layers(each[0]) for each in found):
            return False
        held = any(found) or any(not store.hidden.isdisjoint(c.atoms) for c in repeat.items)
        is_gradient = any(self._like_argument(column.atoms) for column in repeat.items)
        return held or is_gradient or repeat.saving >= len(repeat) * (len(repeat.items) + 1)

    def _like_argument(self, atoms: Atoms) -> Part | None:
        """For gradients, the part of an argument whose leaves have the same shapes."""
        if not _are_gradients(atoms):
            return None
        shapes = [atom.type.shape for atom in atoms]
        parts = self._arguments(len(atoms))
        return next((x for x in parts if [y and y.type.shape for y in x.leaves] == shapes), None)

    def _arguments(self, size: int) -> list[Part]:
        parts = (part for part in self._store.subtrees(size) if part.container.is_argument)
        return sorted((part for part in parts if all(part.leaves)), key=lambda x: len(x.path))

    def _layout(self, operands: Sequence[Atoms]) -> tuple[TreeLayout, list[Part]]:
        """A structure that all the operands' trees have, or else a list; and those trees."""
        found = [parts for atoms in operands if (parts := list(self._store.parts_with(atoms)))]
        candidates = [*filter(None, map(self._like_argument, operands))]
        if found:  # The outermost part of the first argument is the structure that the user used.
            candidates = [*self._arguments(len(operands[0])), *found[0]]
        for layout in (part.layout for part in candidates):
            fitting = [
                next((x for x in parts if x.layout.matches(layout)), None) for parts in found
            ]
            if all(fitting):
                return layout, list(filter(None, fitting))
        return TreeLayout.listing([LEAF] * len(operands[0])), [parts[0] for parts in found]

    def _tree(self, atoms: Atoms, layout: TreeLayout) -> Value:
        """A variable, or an expression, with these leaves in this layout."""
        store = self._store
        parts = list(store.parts_with(atoms))
        if part := next((x for x in parts if x.layout.matches(layout)), None):
            if part.parent is None:
                return part.container.value
            value = Value(TREE, hint=part.name)
            store.read(value, part.code)
            return value
        is_list = layout.is_flat and layout.kind is list
        found = as_list(store, atoms) if is_list else as_tree(store, layout, atoms)
        assert found is not None  # The layout is that of a container at hand.
        value = store.computed(code_of(found))
        if parts:
            value.hint = f"{parts[0].name}_leaves" if is_list else parts[0].name
        elif _are_gradients(atoms):
            value.name = "grads"
        else:
            value.hint = collective_name(atoms) or plural_of(shared_name(atoms) or "array")
        store.register(Container(value, layout, atoms))
        return value

    def _add_map(
        self, repeat: Repeat, slot: int, trees: Mapping[int | Column, Value], leaves: _Leaves
    ) -> Value:
        """One result of the body, which reads earlier ones from their trees if that is safe."""
        body = named_body(repeat, {})
        is_elementwise = RESHAPING.isdisjoint(op.primitive for op in body.operations)
        cut = [
            port
            for port in trees
            if isinstance(port, Column) or repeat.has_one_signature or is_elementwise
            if (made := body.value(port).producer) is None or len(made.outputs) == 1
        ]
        given = {body.value(port) for port in cut}
        others = [op for op in body.operations if given.isdisjoint(op.outputs)]
        operations = prune(others, [body.slots[slot]])
        read = {atom for operation in operations for atom in operation.inputs}
        ports = [x for x in cut if body.value(x) in read or x is leaves.kept] or cut[:1]
        for port in ports:
            value = body.value(port)
            value.name, value.producer = leaf_of(label(trees[port], {})), None
        result = Value(TREE, label(body.slots[slot], {}))
        body.slots[slot].name = None
        choice = None
        if leaves.kept:
            shapes = [atom.type.shape for atom in leaves.operands[leaves.kept]]
            choice = LeafChoice(ports.index(leaves.kept), leaves.choice, tuple(map(len, shapes)))
        inputs = {body.value(port): trees[port] for port in ports}
        graph = Graph(list(inputs), operations, [body.slots[slot]])
        self._add(repeat, body, "tree_map", graph, list(inputs.values()), result, choice=choice)
        return result

    def _add(
        self,
        repeat: Repeat,
        body: Body,
        primitive: str,
        graph: Graph,
        operands: Sequence[Atom],
        result: Value,
        **params: object,
    ) -> None:
        """What the leaves share follows the other inputs and operands."""
        read = {atom for operation in graph.operations for atom in operation.inputs}
        shared = [column for column in repeat.shared if body.inputs[column] in read]
        params |= {"graph": graph, "shared": len(shared)}
        graph.inputs += [body.inputs[column] for column in shared]
        graph.is_scheduled = True
        model = repeat.iterations[repeat.model][-1]
        operands = [*operands, *(column.atoms[0] for column in shared)]
        self._store.add(
            Operation(primitive, operands, [result], params, model.origin, None, model.backward)
        )

    def _add_reduction(self, repeat: Repeat, escaping: Mapping[int, Sequence[Value]]) -> bool:
        (carry,), (column,), store = repeat.carries, repeat.items, self._store
        assert isinstance(carry.source, int)
        result = repeat.results[carry.source][-1]
        if escaping != {carry.source: [result]}:
            return False
        atoms, start = self._atoms(repeat, column), [repeat.operand(carry, 0)]
        if next(store.parts_with((*start, *atoms)), None):
            atoms, start = (*start, *atoms), []
        elif not self._are_trees(repeat):
            return False
        tree = self._tree(atoms, self._layout([atoms])[0])
        body = named_body(repeat, {})
        total, leaf, following = body.inputs[carry], body.inputs[column], body.slots[carry.source]
        total.name, leaf.name = following.name or "total", leaf_of(label(tree, {}))
        result.hint, following.name = result.hint or total.name, None
        graph = Graph([total, leaf], prune(body.operations, [following]), [following])
        self._add(repeat, body, "tree_reduce", graph, [tree, *start], result)
        return True

    def _widened(self, repeat: Repeat, leaves: _Leaves) -> _Leaves | None:
        """For a body that changes only some leaves of a tree, as a masked weight decay does."""
        if len(leaves.results) > 1 or any(
            op.primitive not in _CHOOSABLE for op in repeat.iterations[0]
        ):
            return None
        ((slot, made),) = leaves.results.items()
        own = set(made)
        merged = next((x for x in self._wanted if len(x) > len(made) and own <= set(x)), ())
        places = [place for place, atom in enumerate(merged) if atom in own]
        if tuple(merged[place] for place in places) != made:
            return None
        choice = tuple(atom in own for atom in merged)
        found = {c: self._tree_around(x, places, len(merged)) for c, x in leaves.operands.items()}
        later = {value for op in self._operations[repeat.start :] for value in op.outputs}
        for kept, atoms in leaves.operands.items():
            given = iter(atoms)
            base = tuple(next(given) if atom in own else atom for atom in merged)
            operands = found | {kept: base}
            shapes = {tuple(x.type.dtype_shape for x in each) for each in operands.values()}
            if found[kept] in (base, ()) and len(shapes) == 1 and later.isdisjoint(base):
                return _Leaves(operands, {slot: merged}, choice, kept)
        return None

    def _tree_around(self, atoms: Atoms, places: Sequence[int], size: int) -> Atoms:
        """The leaves of a subtree of this size that has the atoms at these places, or none."""
        for container, position in self._store.homes(atoms[0]):
            start = position - places[0]
            leaves = tuple(filter(None, container.leaves[max(start, 0) : start + size]))
            if len(leaves) == size and tuple(leaves[place] for place in places) == atoms:
                return leaves
        return ()


def _is_layers(parts: Sequence[Part]) -> bool:
    return len({part.parent for part in parts}) == 1


def _are_gradients(atoms: Atoms) -> bool:
    """Whether most are. The gradient of an unused weight is made apart from the backward pass."""
    return 2 * sum(isinstance(atom, Value) and is_cotangent(atom) for atom in atoms) > len(atoms)
