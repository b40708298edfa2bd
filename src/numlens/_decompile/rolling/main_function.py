"""Rolling up the main function, whose arguments and results are the user's pytrees."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix

import jax

from numlens._decompile.emit.entry import MainGraph
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.rolled import python_operation
from numlens._decompile.emit.result_names import suggest_result_names
from numlens._decompile.emit.signature import MainSignature
from numlens._decompile.emit.trees import holds_plain_array
from numlens._decompile.rolling import views
from numlens._decompile.rolling.containers import Container, Part, TreeLayout
from numlens._decompile.rolling.nested import finished, is_small
from numlens._decompile.rolling.packing import as_list, as_tree, code_of
from numlens._decompile.rolling.repeat import Atoms
from numlens._decompile.rolling.roller import Roller
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.rolling.thresholds import FEWEST_LEAVES, MOST_SEPARATE_ARRAYS
from numlens._decompile.syntax import Code, call
from numlens._ir import TREE, Atom, Graph, Operation, Value
from numlens._ir.rewrite import prune
from numlens._jax.pytrees import containers_in, flatten, is_variable, key_of, level_of
from numlens._jax.trace.arguments import ArgumentPart
from numlens._jax.trace.traced import ArgumentUpdate, StaticLeaf, Traced, TreeTemplate


@dataclass(eq=False)
class _ResultLeaf:
    """A leaf of a result. As no pytree, it can stand in any container."""

    content: Atom | StaticLeaf | ArgumentPart


def rolled(
    module: Module, traced: Traced, graph: Graph, signature: MainSignature
) -> MainGraph | None:
    """The main function with its repeats rolled up. None if it is best left as it is."""
    is_narrow = len(graph.outputs) <= MOST_SEPARATE_ARRAYS
    if is_narrow and is_small(graph):
        return None
    return _MainRoller(module, traced, graph, signature).rolled()


class _MainRoller:
    def __init__(
        self, module: Module, traced: Traced, graph: Graph, signature: MainSignature
    ) -> None:
        self._module, self._traced, self._signature = module, traced, signature
        self._roller, self._store = Roller(module.simplifier), ValueStore()
        self._graph = self._roller.expanded(graph)
        self._arguments: dict[int, Container] = {}
        self._array_views: dict[Container, Container] = {}
        self._state_views: dict[int, list[views.StateView]] = {}
        self._outputs: list[Atom] = []
        self._changed = False
        self._output_places = {atom: n for n, atom in enumerate(self._graph.outputs)}

    def rolled(self) -> MainGraph | None:
        graph, traced, store = self._graph, self._traced, self._store
        if traced.function is None:
            self._add_flat_arguments()
            flat = tuple(range(len(graph.outputs)))
            structure = jax.tree.structure(flat[0] if len(flat) == 1 else flat or None)
            returned = TreeTemplate(structure, list(flat))
        else:
            self._add_arguments()
            suggest_result_names(traced, graph, self._signature.leaves)
            assert traced.returned is not None
            returned = traced.returned
        result = self._sample(returned)
        wanted = [atoms for _, node in containers_in(result) if (atoms := _atoms(node))]
        if self._roller.add_operations(graph, store, True, wanted, self._result_name):
            self._changed = True

        store.model = Operation("", [], [], backward=store.model.backward)
        returned = self._template(result)
        updates, statements = self._updates()
        for statement in statements:
            store.add(statement)
        if not self._changed:
            return None
        roots = [container.value for container in self._arguments.values()]
        graph = finished(graph, [*graph.inputs, *roots], store, self._outputs)
        read = {atom for op in prune(graph.operations, graph.outputs) for atom in op.inputs}
        is_variadic = traced.function is None and not read.isdisjoint(roots)
        return MainGraph(graph, returned, updates, list(self._arguments), is_variadic)

    def _add_flat_arguments(self) -> None:
        """Many arguments may be taken as one tuple, of which loops and maps take slices."""
        inputs = tuple(self._graph.inputs)
        if len(inputs) > MOST_SEPARATE_ARRAYS:
            layout = TreeLayout.of((0,) * len(inputs))
            container = Container(Value(TREE, "args"), layout, inputs, is_argument=True)
            self._arguments[0] = self._store.register(container)
            return
        for value, leaf in zip(inputs, self._signature.leaves, strict=True):
            value.name = leaf.label

    def _add_arguments(self) -> None:
        """A number or a NumPy array is left out of an argument that cannot be converted whole."""
        traced, store = self._traced, self._store
        inputs = iter(zip(self._graph.inputs, self._signature.leaves, strict=True))
        changed = {update.part.position for update in traced.updates}
        for position, argument in enumerate(traced.arguments):
            leaves: list[Atom | None] = [None] * len(argument.traced)
            for place in (place for place, is_traced in enumerate(argument.traced) if is_traced):
                value, leaf = next(inputs)
                value.name = leaf.label
                is_usable = value.type.kind == "array" and not (
                    leaf.on_host and position in self._signature.unconverted
                )
                leaves[place] = value if is_usable else None
            if sum(map(bool, leaves)) < 2:
                continue
            root, layout = Value(TREE, argument.name), TreeLayout.of(argument.value)
            container = Container(root, layout, tuple(leaves), True, is_changed=position in changed)
            self._arguments[position] = store.register(container)
            if view := views.add_array_view(self._module, store, container):
                self._array_views[container] = view
            self._state_views[position] = list(
                views.add_state_views(self._module, store, container)
            )

    def _result_name(self, atoms: Atoms, parts: Sequence[Part]) -> str | None:
        """A result that is made from a part of an argument, and has its place, is the new one."""
        paths = self._traced.outputs
        if not paths or not all(atom in self._output_places for atom in atoms):
            return None
        owner, path = paths[self._output_places[atoms[0]]]
        keys = [key_of(entry) for entry in reversed(path)]
        inputs = dict(zip(self._graph.inputs, self._signature.leaves, strict=True))

        def likeness(part: Part) -> int:
            leaf = inputs.get(part.leaves[0])  # type: ignore[arg-type]
            ours = (
                [key_of(entry) for entry in reversed(leaf.part.path)] if leaf and leaf.part else []
            )
            return len(commonprefix([list(map(str, keys)), list(map(str, ours))]))

        best = max(parts, key=likeness, default=None)
        return f"new_{best.name}" if best and likeness(best) else owner and f"new_{owner}"

    def _sample(self, template: TreeTemplate) -> object:
        outputs = self._graph.outputs
        leaves = [_ResultLeaf(outputs[x] if isinstance(x, int) else x) for x in template.leaves]
        return template.structure.unflatten(leaves)

    def _template(self, sample: object) -> TreeTemplate:
        """A template in which each subtree that can be written as a whole is one output."""
        leaves, structure = jax.tree.flatten(self._with_wholes(sample))
        contents: list[int | StaticLeaf | ArgumentPart] = []
        for content in (leaf.content for leaf in leaves):
            if isinstance(content, (StaticLeaf, ArgumentPart)):
                contents.append(content)
            else:
                contents.append(len(self._outputs))
                self._outputs.append(self._store.available(content))
        return TreeTemplate(structure, contents)

    def _with_wholes(self, node: object) -> object:
        level = level_of(node)
        if level is None or len(leaves := jax.tree.leaves(node)) < FEWEST_LEAVES:
            return node
        atoms = [x.content for x in leaves if isinstance(x.content, Atom)]
        hidden = sum(atom in self._store.hidden for atom in atoms)
        passed_on = sum(bool(self._store.homes(atom)) for atom in atoms)
        if hidden < FEWEST_LEAVES - 1 and passed_on <= MOST_SEPARATE_ARRAYS:
            return node
        if (whole := self._whole(node, leaves, atoms)) is not None:
            self._changed = True
            return _ResultLeaf(whole)
        return level.structure.unflatten(self._with_wholes(child) for _, child in level.children)

    def _whole(
        self, node: object, leaves: Sequence[_ResultLeaf], atoms: Sequence[Atom]
    ) -> Value | None:
        """A tuple of a few trees, as most results are, is left to be written by its items."""
        store, layout = self._store, TreeLayout.of(node)
        found: Part | Code | None = None
        is_at_hand = atoms and any(x.layout.matches(layout) for x in store.parts_with(atoms))
        if len(atoms) < len(leaves):
            found = self._combined(layout, leaves, atoms)
        elif not (isinstance(node, tuple) and len(node) <= MOST_SEPARATE_ARRAYS) or is_at_hand:
            found = as_tree(store, layout, atoms)
        if found is None:
            return None
        if isinstance(found, Part) and not found.parent:
            return found.container.value
        value = store.computed(code_of(found))
        is_gradient = all(isinstance(x, Value) and x.primal for x in atoms)
        example = next((x for x in store.subtrees(layout.size) if x.layout.matches(layout)), None)
        value.hint = f"{'d' if is_gradient else 'new'}_{example.name}" if example else "result"
        value.name = value.hint if self._traced.updates else None  # So it precedes the updates.
        return value

    def _combined(
        self, layout: TreeLayout, leaves: Sequence[_ResultLeaf], atoms: Sequence[Atom]
    ) -> Code | None:
        """An Equinox model that has the structure and the settings of an argument."""
        settings = [x.content.value if isinstance(x.content, StaticLeaf) else None for x in leaves]
        for argument, view in self._array_views.items():
            own = zip(jax.tree.leaves(argument.layout.sample), argument.leaves, strict=True)
            fixed = [None if atom else leaf for leaf, atom in own]
            is_same = layout.matches(argument.layout) and len(atoms) == view.layout.size
            if is_same and all(a is b for a, b in zip(fixed, settings, strict=True)):
                arrays = as_tree(self._store, view.layout, atoms)
                return views.combined(self._module, code_of(arrays), argument) if arrays else None
        return None

    def _updates(self) -> tuple[list[ArgumentUpdate], list[Operation]]:
        """The updates that stay apart, and the statements that make the others together."""
        store, statements = self._store, []
        left = {update.part: update.value for update in self._traced.updates}
        for position, state_views in self._state_views.items():
            argument = self._arguments[position]
            paths = [ArgumentPart(position, path) for path, _ in flatten(argument.layout.sample)[0]]
            variables = jax.tree.leaves(argument.layout.sample, is_leaf=is_variable)
            if not all(holds_plain_array(x) for x in variables if is_variable(x)):
                continue
            for view, positions in state_views:
                new = [self._new_array(left.get(paths[n]), argument.leaves[n]) for n in positions]
                atoms = list(filter(None, new))
                if (
                    len(atoms) == len(new)
                    and len(store.hidden.intersection(atoms)) >= FEWEST_LEAVES
                ):
                    structure = call("jax.tree.structure", view.value)
                    code = call("jax.tree.unflatten", structure, as_list(store, atoms))
                    state = store.computed(code, f"new_{view.value.hint}")
                    code = views.updating(self._module, argument, state)
                    statements.append(python_operation(code, None, store.model))
                    for place in positions:
                        del left[paths[place]]
        return [
            ArgumentUpdate(k, self._template(self._sample(v))) for k, v in left.items()
        ], statements

    def _new_array(self, template: TreeTemplate | None, old: Atom | None) -> Atom | None:
        """What an update stores, if that is one array of the same type as the old."""
        if template is None or old is None or template.structure.node_data() is not None:
            return None
        place = template.leaves[0]
        new = self._graph.outputs[place] if isinstance(place, int) else None
        return new if new and new.type.dtype_shape_weak == old.type.dtype_shape_weak else None


def _atoms(node: object) -> Atoms:
    leaves = jax.tree.leaves(node)
    return tuple(leaf.content for leaf in leaves if isinstance(leaf.content, Atom))
