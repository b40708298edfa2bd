"""A repeat as a Python ``for`` loop. A long body becomes a function that the loop calls."""

from collections.abc import Collection, Hashable, Sequence
from itertools import cycle
from typing import NamedTuple, Protocol

from numlens._decompile.emit.naming import element_of, is_cotangent, label, plural_of
from numlens._decompile.emit.primitives.rolled import python_operation
from numlens._decompile.rolling import thresholds
from numlens._decompile.rolling.bodies import function_name, named_body, needed_columns
from numlens._decompile.rolling.containers import LEAF, Container, Part, TreeLayout
from numlens._decompile.rolling.feeds import Saved, feeds_of
from numlens._decompile.rolling.packing import as_tree, code_of
from numlens._decompile.rolling.record import LoopRecord, Port
from numlens._decompile.rolling.repeat import Atoms, Column, Repeat
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.syntax import Code, call, expression, index, method
from numlens._ir import TREE, Atom, Graph, Operation, Value
from numlens._ir.rewrite import fresh, made_by, prune


class RollsBody(Protocol):
    def __call__(self, graph: Graph, store: ValueStore, searches: bool) -> object:
        """Add a body's operations to ``store``. With ``searches``, its repeats are rolled up."""


class _Collection(NamedTuple):
    """A list that the loop fills, whose items hold these slots in this layout."""

    container: Container
    slots: tuple[int, ...]
    layout: TreeLayout


class RolledLoop:
    """A loop that is planned when it is made, and changes ``store`` only once it is added."""

    def __init__(
        self,
        repeat: Repeat,
        escaping: Collection[int],
        store: ValueStore,
        saved: dict[Atom, list[Saved]],
        roll_body: RollsBody,
    ) -> None:
        """``escaping`` are the slots that later operations read."""
        self._repeat, self._escaping, self._store = repeat, escaping, store
        self._saved, self._roll_body = saved, roll_body
        self._model = repeat.iterations[repeat.model][-1]
        self._body = named_body(repeat, store.stand_ins)
        needed = needed_columns(repeat, self._body, escaping)
        self._carries = [column for column in repeat.carries if column in needed]
        self._shared = [column for column in repeat.shared if column in needed]
        items = [column for column in repeat.items if column in needed]
        self._feeds = feeds_of(repeat, items, self._body, store, saved)
        self._record = LoopRecord()
        self._collections: dict[Hashable, _Collection] = {}
        self._finals: list[Value] = []
        self._operands: list[Atom] = []
        self.cost = sum(feed.cost for feed in self._feeds)

    def add(self) -> None:
        """Put the loop in place of the repeat. Its results stay hidden until they are asked for."""
        repeat, store = self._repeat, self._store
        sequences = [feed.sequence(store) for feed in self._feeds]
        if len(sequences) > 1:
            sequences = [call("zip", *sequences, strict=True)]
        sequence = Value(TREE)
        store.read(sequence, sequences[0] if sequences else call("range", len(repeat)))
        self._operands = [
            sequence,
            *(store.available(column.atoms[0]) for column in self._shared),
            *(store.available(repeat.operand(column, 0)) for column in self._carries),
        ]
        self._name_inputs()
        for slot in self._escaping:
            for iteration, value in enumerate(repeat.results[slot]):
                store.in_loops[value] = self, slot, iteration
            store.hidden.update(repeat.results[slot])
        ports: list[tuple[Port, Atoms]] = [(column, column.atoms) for column in self._carries]
        ports += [(slot, repeat.results[slot]) for slot in self._escaping]
        for port, atoms in ports:
            for iteration, atom in enumerate(atoms):
                place = Saved(self._record, port, iteration, len(repeat))
                self._saved.setdefault(atom, []).append(place)
        self._finals = [self._final(column) for column in self._carries]
        if not self._model.backward:
            self._note_stand_ins()
        store.add(self)

    def _name_inputs(self) -> None:
        body = self._body
        for column in self._shared:
            body.inputs[column].hint = label(column.atoms[0], {})
        for column, letter in zip(self._carries, cycle("xyz"), strict=False):
            name = self._carry_name(column, letter)
            is_older = isinstance(column.source, Column)
            body.inputs[column].name = f"previous_{name}" if is_older else name

    def _carry_name(self, carry: Column, letter: str) -> str:
        following, first = self._following(carry), carry.atoms[0]
        if following.name or following.primal or (following.hint and not first.name):
            return label(following, {})
        if isinstance(first, Value) and (first.name or first.primal):
            return label(first, {})
        return (
            f"d_{letter}"
            if is_cotangent(following)
            else letter
            if following.type.shape
            else "total"
        )

    def _following(self, carry: Column) -> Value:
        assert carry.source is not None
        return self._body.value(carry.source)

    def _final(self, carry: Column) -> Value:
        """The variable that holds a carry after the loop, which is its last value if it can be."""
        source, name = carry.source, self._body.inputs[carry].name
        last = self._repeat.results[source][-1] if isinstance(source, int) else None
        if last is None or last not in self._store.hidden:
            return Value(self._following(carry).type, name)
        self._store.hidden.remove(last)
        last.name = name
        return last

    def _note_stand_ins(self) -> None:
        """Let the backward loop name its cotangents after this body's values."""
        stand_ins, body = self._store.stand_ins, self._body
        for value, originals in zip(body.slots, self._repeat.results, strict=True):
            stand_ins.update(dict.fromkeys(originals, value))
        for column in self._repeat.items:
            originals = tuple(atom for atom in column.atoms if isinstance(atom, Value))
            stand_ins.update(dict.fromkeys(originals, body.inputs[column]))
        for column in self._carries:
            originals = tuple(atom for atom in column.atoms if isinstance(atom, Value))
            last = (
                self._repeat.results[column.source][-1:] if isinstance(column.source, int) else ()
            )
            stand_ins.update(dict.fromkeys((*originals, *last), body.inputs[column]))

    def saved(self, slot: int, iteration: int) -> Code:
        place = -1 if iteration == len(self._repeat) - 1 else iteration
        return self._record.field_of(index(self._record.value, place), slot)

    def collected(self, slots: tuple[int, ...], layout: TreeLayout, iteration: int) -> Part:
        """A backward loop fills its lists from the front, so they are in the layers' order."""
        count, key = len(self._repeat), (slots, layout.structure)
        order = range(count)[:: -1 if self._model.backward else 1]
        if key not in self._collections:
            leaves = tuple(self._repeat.results[slot][n] for n in order for slot in slots)
            value = Value(TREE, plural_of(self._item_name(slots)))
            container = self._store.register(
                Container(value, TreeLayout.listing([layout] * count), leaves)
            )
            self._collections[key] = _Collection(container, slots, layout)
        return self._collections[key].container.root.child(order.index(iteration))

    def _item_name(self, slots: Sequence[int]) -> str:
        if len(slots) == 1:
            return label(self._body.slots[slots[0]], {})
        if not self._model.backward:
            return f"{self._stem}_output"
        primals = [x for slot in slots if (x := self._repeat.results[slot][0].primal)]
        parts = self._store.parts_with(primals) if len(primals) == len(slots) else ()
        lists = [x.parent for x in parts if x.parent and not x.container.is_argument]
        return f"d_{element_of(lists[-1].name) if lists else self._stem}"

    @property
    def _stem(self) -> str:
        """What an iteration is called. Of many trees, each is only a part of it."""
        trees = (feed.item.name for feed in self._feeds if feed.item.type == TREE)
        names = [x for x in trees if x and x not in ("record", "i", "number", "salt")]
        return next(iter(names), "step") if len(names) <= 2 else "layer"

    def operations(self) -> list[Operation]:
        body, record = self._body, self._record
        inner = ValueStore()
        inner.model = self._model
        for feed in self._feeds:
            feed.bind(inner)
        carried = [body.inputs[column] for column in self._carries]
        following = [self._following(column) for column in self._carries]
        record.settle(body, {*carried, *following})
        collected = [body.slots[n] for each in self._collections.values() for n in each.slots]
        wanted: list[Atom] = [*following, *collected, *map(body.value, record.fields)]
        self._roll_body(Graph([], body.operations, wanted), inner, self._repeat.has_one_signature)

        lists = self._items(inner)
        results = [*map(inner.available, following), *lists.values()]
        shared = [body.inputs[column] for column in self._shared]
        items = [feed.item for feed in self._feeds]
        graph = Graph([*items, *shared, *carried], prune(inner.operations(), results), results)
        if self._repeat.weight > thresholds.LONGEST_INLINE_BODY:
            graph = self._calling(graph, len(carried))
        return self._loop(graph, list(lists))

    def _items(self, inner: ValueStore) -> dict[Value, Atom]:
        """For each list, what an iteration adds to it."""
        body, record, items = self._body, self._record, {}
        if fields := [inner.available(body.value(port)) for port in record.fields]:
            is_one = len(fields) == 1
            record.value.name = plural_of(*record.fields.values()) if is_one else "saved"
            items[record.value] = (
                fields[0] if is_one else inner.computed(record.item(body), hint="record")
            )
        for container, slots, layout in self._collections.values():
            atoms = [body.slots[slot] for slot in slots]
            for gradient in (value for value in atoms if value.primal and layout is not LEAF):
                gradient.name = label(gradient, {})
            if layout is LEAF:
                items[container.value] = inner.available(atoms[0])
            elif found := as_tree(inner, layout, atoms):
                items[container.value] = inner.computed(code_of(found), hint=self._item_name(slots))
        return items

    def _calling(self, body: Graph, carries: int) -> Graph:
        """A body that only calls ``body``, which becomes a function."""
        items = len(self._feeds)
        order = [*body.inputs[:items], *body.inputs[len(body.inputs) - carries :]]
        order += [value for value in body.inputs if value not in order]
        own = function_name(self._repeat)
        if self._model.backward:
            name = f"{own or self._stem}_backward"
        elif self._record.fields:
            name = f"{own or self._stem}_forward"
        else:
            name = own if own and own != self._stem else f"apply_{self._stem}"
        inputs = {value: fresh(value) for value in body.inputs}
        results = [Value(atom.type, label(atom, {})) for atom in body.outputs]
        for atom in body.outputs[:carries]:
            if isinstance(atom, Value) and atom.producer:
                atom.name, atom.hint, atom.primal = None, f"new_{label(atom, {})}", None
        function = Graph(order, body.operations, body.outputs, name, is_scheduled=True)
        operands: list[Atom] = [inputs[value] for value in order]
        operation = self._made("function_call", operands, results, graph=function)
        return Graph(list(inputs.values()), [operation], list(results))

    def _loop(self, body: Graph, lists: Sequence[Value]) -> list[Operation]:
        """Each list is one more carry. It starts empty, and gets each item once that is made."""
        carries, operations = len(self._carries), list(body.operations)
        inner, empty = [fresh(value) for value in lists], [Value(TREE) for _ in lists]
        for outer, target, item in reversed(
            list(zip(lists, inner, body.outputs[carries:], strict=True))
        ):
            is_prepended = self._model.backward and outer is not self._record.value
            code = (
                method(target, "insert", 0, item)
                if is_prepended
                else method(target, "append", item)
            )
            steps = [python_operation(code, None, self._model)]
            if (packing := made_by(item, "python")) and item.type == TREE:
                operations.remove(packing)
                steps.insert(0, packing)
            ready = [
                n + 1 for n, op in enumerate(operations) if set(op.outputs) & set(steps[0].inputs)
            ]
            place = max(ready, default=0)
            operations[place:place] = steps
        outputs = [*body.outputs[:carries], *inner]
        graph = Graph([*body.inputs, *inner], operations, outputs, is_scheduled=True)
        loop = self._made(
            "for",
            [*self._operands, *empty],
            [*self._finals, *lists],
            graph=graph,
            items=len(self._feeds),
        )
        return [*(python_operation(expression([]), value, self._model) for value in empty), loop]

    def _made(
        self, primitive: str, operands: list[Atom], results: list[Value], **params: object
    ) -> Operation:
        model, effectful = self._model, self._repeat.is_effectful
        return Operation(
            primitive, operands, results, params, model.origin, None, model.backward, effectful
        )
