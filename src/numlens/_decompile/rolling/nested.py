"""Rolling up the functions that an operation holds, and passing them their arrays as pytrees."""

from collections.abc import Callable, Sequence
from collections.abc import Container as Holds
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from numlens._decompile.idioms.library import could_name
from numlens._decompile.rolling.containers import LEAF, Container, Part, TreeLayout
from numlens._decompile.rolling.packing import as_list, as_tree, code_of
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.rolling.thresholds import FEWEST_LEAVES, MOST_SEPARATE_ARRAYS
from numlens._ir import TREE, Atom, Graph, Operation, Scan, Value, all_operations, subgraphs
from numlens._ir.rewrite import is_sharded, map_graphs
from numlens._jax.path_labels import path_labels

_SMALLEST_GRAPH = 10  # Operations. Fewer have no repeat that is worth rolling up.
_CALLS = ("jit", "remat2", "closed_call")
# Their graphs are compared with each other or with JAX's own, so they must stay as they are.
_COMPARED = ("custom_jvp_call", "custom_vjp_call", "custom_linear_solve")


class _Bundle(NamedTuple):
    """Operands that are passed as one: the places of its leaves, or of one lone array."""

    places: list[int]
    layout: TreeLayout
    part: Part | None = None


class NestedGraphs:
    """``expand`` gives a private copy of a graph, and ``roll`` moves its operations to a store."""

    def __init__(
        self, expand: Callable[[Graph], Graph], roll: Callable[[Graph, ValueStore], bool]
    ) -> None:
        self._expand, self._roll = expand, roll
        self._rolled: dict[Graph, Graph] = {}

    def add(self, op: Operation, store: ValueStore, used: Holds[Atom]) -> bool:
        """Add the operation with its graphs rolled up. False if that would change nothing."""
        graphs = list(subgraphs(op)) if op.params else []
        if not graphs or op.primitive in _COMPARED or any(_is_jax_own(op, x) for x in graphs):
            return False
        is_plain = not is_sharded(op) and not any(type(x) is tuple for x in op.params.values())
        is_wide = max(len(op.inputs), len(op.outputs)) > MOST_SEPARATE_ARRAYS
        if is_plain and is_wide and all(x.type.kind == "array" for x in op.inputs):
            if op.primitive in _CALLS:
                return self._add_call(op, store, used)
            if op.primitive == "scan":
                return self._add_scan(Scan(op), store)
        if all(self._alone(graph) is graph for graph in graphs):
            return False
        op.params = map_graphs(op.params, self._alone)
        store.add(op)
        return True

    def _alone(self, graph: Graph) -> Graph:
        """A graph that takes and gives its arrays one by one."""
        if graph not in self._rolled:
            self._rolled[graph] = graph
            if not is_small(graph):
                copy, store = self._expand(graph), ValueStore()
                if self._roll(copy, store):
                    outputs = [store.available(atom) for atom in copy.outputs]
                    self._rolled[graph] = finished(copy, copy.inputs, store, outputs)
        return self._rolled[graph]

    def _add_call(self, op: Operation, store: ValueStore, used: Holds[Atom]) -> bool:
        copy, inner = self._expand(op.params["graph"]), ValueStore()
        kept = [n for n, value in enumerate(op.outputs) if value in used]
        copy.outputs, results = [copy.outputs[n] for n in kept], [op.outputs[n] for n in kept]
        bundles = _bundles(store, op.inputs, range(len(op.inputs)))
        inputs = [_received(bundle, copy.inputs, inner) for bundle in bundles]
        self._roll(copy, inner)
        operands = [_passed(bundle, op.inputs, store) for bundle in bundles]
        returned = _one_list(range(len(results)))
        outputs = [_returned(bundle, copy.outputs, inner) for bundle in returned]
        params = op.params | {"graph": finished(copy, inputs, inner, outputs)}
        name = "cotangents" if op.backward else "results"
        values = [_given(bundle, results, store, name) for bundle in returned]
        store.add(replace(op, inputs=operands, outputs=values, params=params))
        return True

    def _add_scan(self, scan: Scan, store: ValueStore) -> bool:
        op, copy, inner = scan.operation, self._expand(scan.body), ValueStore()
        roles = scan.split_operands(range(len(op.inputs)))
        consts, carries, xs = (_bundles(store, op.inputs, places) for places in roles)
        inputs = [_received(bundle, copy.inputs, inner) for bundle in (*consts, *carries, *xs)]
        self._roll(copy, inner)
        operands = [_passed(bundle, op.inputs, store) for bundle in (*consts, *carries, *xs)]
        shift = len(scan.consts)
        returned = [x._replace(places=[n - shift for n in x.places]) for x in carries]
        returned += _one_list(range(len(scan.carries), len(op.outputs)))
        outputs = [_returned(bundle, copy.outputs, inner) for bundle in returned]
        graph = finished(copy, inputs, inner, outputs)
        params = op.params | {"graph": graph, "num_consts": len(consts), "num_carry": len(carries)}
        values = [_given(bundle, op.outputs, store, "results") for bundle in returned]
        store.add(replace(op, inputs=operands, outputs=values, params=params))
        return True


def is_small(graph: Graph) -> bool:
    return len(list(islice(all_operations(graph), _SMALLEST_GRAPH))) < _SMALLEST_GRAPH


def finished(
    copy: Graph, inputs: Sequence[Value], store: ValueStore, outputs: Sequence[Atom]
) -> Graph:
    """The graph of what has been added to ``store`` for ``copy``."""
    operations = store.operations()
    return Graph(
        list(inputs), operations, list(outputs), copy.name, copy.library, is_scheduled=True
    )


def _is_jax_own(op: Operation, graph: Graph) -> bool:
    """Whether an idiom may stand for the function. A text does not say whose a function is."""
    return (graph.library or op.printed) and could_name(graph)


def _bundles(store: ValueStore, operands: Sequence[Atom], places: Sequence[int]) -> list[_Bundle]:
    """The subtrees whose leaves are all among these operands, then the other operands."""
    left: dict[Atom | None, int] = {operands[place]: place for place in reversed(places)}
    found: list[_Bundle] = []
    taken: set[int] = set()
    for atom in (operands[place] for place in places):
        homes = store.homes(atom) if atom in left else ()
        around = (part for container, n in homes for part in container.parts_around(n))
        fitting = (x for x in around if _fits(x, left))
        if part := max(fitting, key=lambda x: x.layout.size, default=None):
            found.append(_Bundle([left.pop(leaf) for leaf in part.leaves], part.layout, part))
            taken.update(found[-1].places)
    rest = [place for place in places if place not in taken]
    arrays = [place for place in rest if isinstance(operands[place], Value)]
    lone = _one_list(arrays) + [_Bundle([place], LEAF) for place in rest if place not in arrays]
    return sorted(found + lone, key=lambda bundle: min(bundle.places))


def _fits(part: Part, left: dict[Atom | None, int]) -> bool:
    """A variable of NNX or a container that is changed in place cannot be passed as data."""
    if not FEWEST_LEAVES <= part.layout.size <= len(left) or part.layout.has_variables:
        return False
    leaves = part.leaves
    is_whole = all(leaf in left for leaf in leaves) and len(set(leaves)) == len(leaves)
    return is_whole and not part.container.is_changed


def _one_list(places: Sequence[int]) -> list[_Bundle]:
    """One bundle for many arrays, or else one for each."""
    if len(places) > MOST_SEPARATE_ARRAYS:
        return [_Bundle(list(places), TreeLayout.listing([LEAF] * len(places)))]
    return [_Bundle([place], LEAF) for place in places]


def _passed(bundle: _Bundle, operands: Sequence[Atom], store: ValueStore) -> Atom:
    atoms = [operands[place] for place in bundle.places]
    if bundle.layout is LEAF:
        return atoms[0]
    if bundle.part and not bundle.part.parent:
        return bundle.part.container.value
    value = store.computed(bundle.part.code if bundle.part else as_list(store, atoms))
    value.hint = bundle.part.name if bundle.part else "arrays"
    return value


def _received(bundle: _Bundle, inputs: Sequence[Value], inner: ValueStore) -> Value:
    values = tuple(inputs[place] for place in bundle.places)
    if bundle.layout is LEAF:
        return values[0]
    tree = Value(TREE, bundle.part.name if bundle.part else "arrays")
    if bundle.part:
        for value, name in zip(values, path_labels(bundle.layout.key_paths()), strict=True):
            value.name, value.hint = None, name or tree.name
    inner.register(Container(tree, bundle.layout, values, is_argument=True), hides=True)
    return tree


def _returned(bundle: _Bundle, outputs: Sequence[Atom], inner: ValueStore) -> Atom:
    atoms = [outputs[place] for place in bundle.places]
    if bundle.layout is LEAF:
        return inner.available(atoms[0])
    found = as_tree(inner, bundle.layout, atoms)
    assert found is not None  # A carry's layout is that of the tree that the body received.
    value = inner.computed(code_of(found))
    value.hint = f"new_{bundle.part.name}" if bundle.part else "results"
    return value


def _given(bundle: _Bundle, results: Sequence[Value], store: ValueStore, name: str) -> Value:
    values = tuple(results[place] for place in bundle.places)
    if bundle.layout is LEAF:
        return values[0]
    tree = Value(TREE, f"final_{bundle.part.name}" if bundle.part else name)
    store.register(Container(tree, bundle.layout, values), hides=True)
    return tree
