"""Going through the operations of one function, and rolling up those that repeat."""

from collections.abc import Collection, Sequence
from itertools import accumulate

from numlens._decompile.emit.naming import label, plural_of
from numlens._decompile.emit.primitives.rolled import python_operation
from numlens._decompile.rolling import thresholds
from numlens._decompile.rolling.completion import complete_backward_passes
from numlens._decompile.rolling.containers import LEAF, Container, TreeLayout
from numlens._decompile.rolling.expand import expanded
from numlens._decompile.rolling.feeds import Saved
from numlens._decompile.rolling.likeness import Likeness
from numlens._decompile.rolling.loops import RolledLoop
from numlens._decompile.rolling.maps import Mapper, NamesResult, could_be_map
from numlens._decompile.rolling.nested import NestedGraphs
from numlens._decompile.rolling.packing import as_list
from numlens._decompile.rolling.repeat import Atoms, Column, Repeat
from numlens._decompile.rolling.search import find_repeats, is_worth_a_loop
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.simplify import Simplifier
from numlens._decompile.syntax import call
from numlens._ir import Atom, Graph, Operation, Value
from numlens._ir.rewrite import is_sharded, prune, repeat_key

_FEWEST_LISTED = 8  # Operands that are joined, or results that are split. Fewer stay apart.


class Roller:
    """Rolls up the functions of one program."""

    def __init__(self, simplifier: Simplifier) -> None:
        self._simplifier = simplifier
        self.nested = NestedGraphs(self.expanded, self.add_operations)

    def expanded(self, graph: Graph) -> Graph:
        return expanded(graph, self._simplifier)

    def add_operations(
        self,
        graph: Graph,
        store: ValueStore,
        searches: bool = True,
        results: Collection[Atoms] = (),
        names_result: NamesResult = lambda atoms, parts: None,
    ) -> bool:
        """Move a private graph's operations to ``store``. False if they are all as they were.

        ``results`` are the outputs that make up one tree, and ``names_result`` may name such a one.
        """
        function = _FunctionRoller(self, graph, store)
        return function.add_operations(searches, results, names_result)


class _FunctionRoller:
    def __init__(self, roller: Roller, graph: Graph, store: ValueStore) -> None:
        self._roller, self._store, self._operations = roller, store, list(graph.operations)
        self._outputs = set(graph.outputs)
        self._live = set(prune(graph.operations, graph.outputs))
        self._last_uses = self._find_last_uses()
        self._saved: dict[Atom, list[Saved]] = {}
        self._same: dict[Atom, Atom] = {}  # For a value that every iteration made, the first's.
        self._repeats: list[Repeat] = []
        self._changed = False

    def add_operations(
        self, searches: bool, results: Collection[Atoms], names_result: NamesResult
    ) -> bool:
        if searches:
            self._repeats = find_repeats(self._operations, Likeness(self._last_uses))
            if added := complete_backward_passes(self._operations, self._repeats):
                self._live.update(added)
                self._last_uses = self._find_last_uses()
        maps = [repeat for repeat in self._repeats if could_be_map(repeat)]
        wanted = [*(column.atoms for repeat in maps for column in repeat.items), *results]
        is_long = sum(repeat.saving for repeat in maps) >= thresholds.LEAST_MAP_SAVING
        mapper = Mapper(self._store, wanted, self._operations, names_result) if is_long else None
        done = 0
        for repeat in self._repeats:
            self._add_each(self._operations[done : repeat.start])
            self._add_repeat(repeat, mapper)
            done = repeat.end
        self._add_each(self._operations[done:])
        return self._changed

    def _find_last_uses(self) -> dict[Atom, int]:
        """The place of the last operation that needs each value. An output's is past them all."""
        live = (pair for pair in enumerate(self._operations) if pair[1] in self._live)
        last_uses = {atom: place for place, operation in live for atom in operation.inputs}
        return last_uses | dict.fromkeys(self._outputs, len(self._operations))

    def _add_repeat(self, found: Repeat, mapper: Mapper | None) -> None:
        repeat = self._without_invariants(self._updated(found))
        escaping = self._escaping(repeat, found.end)
        if not escaping and not repeat.is_effectful:
            return
        self._store.model = repeat.iterations[repeat.model][-1]
        if mapper and could_be_map(repeat) and mapper.add(repeat, escaping):
            self._changed = True
            return
        if is_worth_a_loop(repeat):
            loop = RolledLoop(
                repeat, escaping, self._store, self._saved, self._roller.add_operations
            )
            if is_worth_a_loop(repeat, loop.cost):
                loop.add()
                self._changed = True
                return
        self._add_each([operation for each in repeat.iterations for operation in each])

    def _escaping(self, repeat: Repeat, end: int) -> dict[int, list[Value]]:
        """The values that are read from the place ``end`` on, by their slot."""
        read = (
            [x for x in values if self._last_uses.get(x, 0) >= end] for values in repeat.results
        )
        return {slot: values for slot, values in enumerate(read) if values}

    def _updated(self, repeat: Repeat) -> Repeat:
        """The repeat, after earlier loops have given up the values that they made alike."""
        if all(self._same.keys().isdisjoint(column.atoms) for column in repeat.columns):
            return repeat
        for operation in (operation for each in repeat.iterations for operation in each):
            self._update(operation)
        return repeat.with_iterations(repeat.iterations)

    def _update(self, operation: Operation) -> None:
        if self._same:
            operation.inputs = [self._same.get(atom, atom) for atom in operation.inputs]

    def _without_invariants(self, repeat: Repeat) -> Repeat:
        """Compute before the loop what each iteration would compute and save alike."""
        if not repeat.has_one_signature or not is_worth_a_loop(repeat):
            return repeat
        first, moves = repeat.iterations[0], repeat.moves or {}
        starts = accumulate((len(operation.outputs) for operation in first), initial=0)
        invariant: dict[int, Operation] = {}
        for place, (operation, slot) in enumerate(zip(first, starts, strict=False)):
            is_pure = len(operation.outputs) == 1 and repeat_key(operation, ()) is not None
            if (
                is_pure
                and place not in moves
                and all(
                    each.is_shared if isinstance(each, Column) else each in invariant
                    for each in repeat.operands[place]
                )
            ):
                is_final = not self._outputs.isdisjoint(repeat.results[slot])
                invariant |= {} if is_final else {slot: operation}
        read = [repeat.results[n][0] for n in self._escaping(repeat, repeat.end) if n in invariant]
        moved = prune(list(invariant.values()), read)
        if not moved or len(moved) == len(first):
            return repeat
        self._live.update(moved)
        self._add_each(moved)
        for slot in (slot for slot, operation in invariant.items() if operation in moved):
            self._same.update(dict.fromkeys(repeat.results[slot], repeat.results[slot][0]))
        places = [place for place, operation in enumerate(first) if operation not in moved]
        iterations = [[each[place] for place in places] for each in repeat.iterations]
        for operation in (operation for each in iterations for operation in each):
            self._update(operation)
        return repeat.with_iterations(iterations)

    def _add_each(self, operations: Sequence[Operation]) -> None:
        store = self._store
        for operation in filter(self._live.__contains__, operations):
            self._update(operation)
            store.model = operation
            if self._add_joining(operation) or self._add_splitting(operation):
                continue
            if self._roller.nested.add(operation, store, self._last_uses):
                self._changed = True
            else:
                store.add(operation)

    def _add_joining(self, op: Operation) -> bool:
        """A stack or a concatenation of what a loop or a map has made."""
        if op.primitive not in ("stack", "concatenate") or op.type.weak or is_sharded(op):
            return False
        if sum(atom in self._store.hidden for atom in op.inputs) < thresholds.FEWEST_LEAVES:
            return False
        axis = op.params.get("axis", op.params.get("dimension"))
        code = call(f"jnp.{op.primitive}", as_list(self._store, op.inputs), axis=axis or None)
        op.outputs[0].hint = op.outputs[0].hint or (
            "stacked" if op.primitive == "stack" else "joined"
        )
        self._store.add(python_operation(code, op.outputs[0], op))
        return True

    def _add_splitting(self, op: Operation) -> bool:
        """A split whose parts a repeat reads gives them as a list."""
        if op.primitive not in ("unstack", "split") or len(op.outputs) < _FEWEST_LISTED:
            return False
        place = self._last_uses.get(op.outputs[len(op.outputs) // 2], -1)
        if is_sharded(op) or not any(x.start <= place < x.end for x in self._repeats):
            return False
        whole, axis = self._store.code(op.inputs[0]), op.params["axis"] or None
        if op.primitive == "unstack":
            code = call("list", call("jnp.unstack", whole, axis=axis))
        elif len(set(op.params["sizes"])) == 1:
            code = call("jnp.split", whole, len(op.outputs), axis=axis)
        else:
            return False
        value = self._store.computed(code)
        value.hint = plural_of(
            f"{label(op.inputs[0], {})}_{'row' if op.primitive == 'unstack' else 'part'}"
        )
        layout = TreeLayout.listing([LEAF] * len(op.outputs))
        self._store.register(Container(value, layout, tuple(op.outputs)), hides=True)
        return True
