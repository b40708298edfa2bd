"""The sequences that a loop iterates over. Each feeds the body one or more of its inputs."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from numlens._decompile.emit.constants import LARGEST_INLINE
from numlens._decompile.emit.naming import element_of, label, leaf_of, plural_of
from numlens._decompile.rolling.common_names import shared_name
from numlens._decompile.rolling.containers import LEAF, Container, Part, TreeLayout, followed
from numlens._decompile.rolling.packing import as_list
from numlens._decompile.rolling.record import LoopRecord, Port
from numlens._decompile.rolling.repeat import Body, Column, Repeat
from numlens._decompile.rolling.selections import (
    as_range,
    counting,
    joined_runs,
    runs_among,
    sliced,
)
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.syntax import (
    ITEM,
    Code,
    bare,
    binary,
    call,
    comprehension,
    expression,
    index,
    method,
)
from numlens._ir import TREE, Atom, Constant, Value
from numlens._jax.path_labels import path_labels, word

_FEWEST_IN_A_WINDOW = 3  # Columns of one flat list. Fewer read better as a slice each.
_INPUT_COST = 0.3  # Of listing a parameter, in operations. Listing a result takes a statement too.
_COLLECTIVE_NAMES = frozenset({"args", "model", "params", "state", "tree", "variables", "weights"})


class Saved(NamedTuple):
    """Where an earlier loop has a value."""

    record: LoopRecord
    port: Port
    iteration: int
    iterations: int


class Feed(ABC):
    """``item`` is the loop's variable."""

    item: Value
    cost = 0.0  # Of writing the sequence out, in operations.

    @abstractmethod
    def sequence(self, store: ValueStore) -> Code:
        """The code to iterate over, in the function that has the loop."""

    def bind(self, inner: ValueStore) -> None:  # noqa: B027 - most items are the body's input itself
        """Say how the body finds its inputs in the item."""


def feeds_of(
    repeat: Repeat,
    columns: Sequence[Column],
    body: Body,
    store: ValueStore,
    saved: Mapping[Atom, Sequence[Saved]],
) -> list[Feed]:
    """As few feeds as give all these columns."""
    feeds: list[Feed] = []
    in_parts: dict[tuple[Part, ...], dict[Value, Part]] = {}
    in_loops: dict[Column, dict[tuple[LoopRecord, tuple[int, ...]], Saved]] = {}
    for column in columns:
        value = body.inputs[column]
        if column.is_literal:
            feeds.append(_Numbers(column, value, body))
        elif found := _saved_places(column, saved):
            in_loops[column] = found
        elif parts := enclosing_parts(column, store):
            in_parts.setdefault(parts[0], {})[value] = parts[1][repeat.model]
        else:
            feeds.append(_Listed(repeat, column, value, store))
    votes = Counter(key for found in in_loops.values() for key in found)
    in_records: dict[tuple[LoopRecord, tuple[int, ...]], dict[Value, Saved]] = {}
    for column, found in in_loops.items():
        key = max(found, key=votes.__getitem__)
        in_records.setdefault(key, {})[body.inputs[column]] = found[key]
    records = [_Records(iterations, fields) for (_, iterations), fields in in_records.items()]
    in_containers = list(_container_feeds(in_parts, repeat.model))
    _tell_apart([feed for feed in in_containers if isinstance(feed, _Parts)])
    return [*in_containers, *records, *feeds]


def _tell_apart(feeds: Sequence[_Parts]) -> None:
    """Items of one name get that of what they are parts of, or else of their first key."""
    for name in filter(None, dict.fromkeys(feed.item.name for feed in feeds)):
        alike = [feed for feed in feeds if feed.item.name == name]
        for place, feed in enumerate(alike if len(alike) > 1 else ()):
            if len({each.whole for each in alike}) == 1:
                feed.item.name = feed.first_key or name
            elif place:
                feed.item.name = f"{name}_{feed.whole}"


def _saved_places(
    column: Column, saved: Mapping[Atom, Sequence[Saved]]
) -> dict[tuple[LoopRecord, tuple[int, ...]], Saved]:
    """The ports that have all of a column, by their record and the iterations that do."""
    found = {}
    for first in saved.get(column.atoms[0], ()):
        places = [
            place.iteration
            for atom in column.atoms
            for place in saved.get(atom, ())
            if place.port == first.port and place.record is first.record
        ]
        if len(places) == len(column.atoms):
            found[first.record, tuple(places)] = first
    return found


def enclosing_parts(
    column: Column, store: ValueStore
) -> tuple[tuple[Part, ...], list[Part]] | None:
    """For each iteration, the largest part in which one path leads to its atom; and the leaves."""
    holders = [pair for pair in store.positions(column.atoms).items() if not pair[0].is_view]
    if not holders:
        return None
    container, positions = holders[-1]
    parts = leaves = [[*container.parts_around(position)][-1] for position in positions]
    while len({part.key for part in parts}) == 1 and all(part.parent for part in parts):
        parts = [part.parent for part in parts if part.parent]
    return tuple(parts), leaves


def _container_feeds(
    in_parts: Mapping[tuple[Part, ...], dict[Value, Part]], model: int
) -> Iterator[Feed]:
    """The columns of a flat list that keep their distance from each other share a slice of it."""
    abreast: dict[tuple[Part, tuple[int, ...]], list[tuple[Part, ...]]] = {}
    for parts, leaves in in_parts.items():
        parent = parts[0].parent
        if parent and parent.layout.is_flat and all(part.parent is parent for part in parts):
            steps = tuple(part.number - parts[0].number for part in parts)
            abreast.setdefault((parent, steps), []).append(parts)
        else:
            yield _Parts(parts, leaves, model)
    for (parent, steps), columns in abreast.items():
        width = int(np.diff(sorted(steps)).min())
        columns.sort(key=lambda parts: parts[0].number)
        while columns:
            first = columns[0][0].number
            near = [parts for parts in columns if parts[0].number - first < max(width, 1)]
            del columns[: len(near)]
            if len(near) < _FEWEST_IN_A_WINDOW:
                yield from (_Parts(parts, in_parts[parts], model) for parts in near)
            else:
                offsets = {x: parts[0].number - first for parts in near for x in in_parts[parts]}
                originals = {x: parts for parts in near for x in in_parts[parts]}
                yield _Windows(parent, [first + step for step in steps], offsets, originals)


def _name_after(value: Value, originals: Sequence[Atom | None]) -> None:
    """An index says nothing of an array, so one that has a name gets a variable."""
    value.name = shared_name(originals)
    value.hint = value.name or label(value, {})


class _Parts(Feed):
    """A subtree for each iteration, such as the parameters of a layer."""

    def __init__(self, parts: tuple[Part, ...], leaves: Mapping[Value, Part], model: int) -> None:
        self._parts, self._leaves, self._model = parts, leaves, parts[model]
        if self._model.layout is LEAF:
            (self.item,) = leaves
            self.item.hint = shared_name([part.leaves[0] for part in parts]) or self._name()
        elif self._model.layout.is_flat and all(
            x.layout.matches(self._model.layout) for x in parts
        ):
            self.item = Value(TREE, self._name())
            for value, leaf in leaves.items():
                _name_after(value, [part.leaves[leaf.number] for part in parts])
        else:
            self.item = Value(TREE, self._name())
            labels = path_labels(self._model.layout.key_paths())
            for value, leaf in leaves.items():
                value.hint = labels[leaf.start - self._model.start] or self.item.name
        starts = [part.start for part in parts]
        self._is_flattened = (
            all(part.layout is LEAF for part in parts)
            and len({part.parent for part in parts}) > 1
            and as_range(starts) is not None
        )
        self.cost = 0 if self._is_flattened else len(runs_among(parts)) - 1
        self.whole = (self._model.parent or self._model).name
        key = parts[0].key and parts[0].key.key
        self.first_key = word(key) if isinstance(key, str) else None

    def _name(self) -> str:
        keys = [part.key and part.key.key for part in self._parts]
        if all(isinstance(key, str) for key in keys):
            words = {word(str(key).rpartition("/")[2]) for key in keys}
            stems = {re.sub(r"_\d+|\d+\Z", "", each) for each in words}
            if len(stems) == 1 and all(stems):
                return (words if len(words) == 1 else stems).pop()
        parents = {part.parent for part in self._parts}
        whole = ((len(parents) == 1 and parents.pop()) or self._model.container.root).name
        if self._model.layout is LEAF:
            return "array" if whole == "args" else leaf_of(whole)
        is_plural = whole.endswith(("s", "_list")) and whole not in _COLLECTIVE_NAMES
        return element_of(whole) if is_plural else "layer"

    def sequence(self, store: ValueStore) -> Code:
        """A list that takes more than a slice to write gets a name, and serves later loops too."""
        parts, parent = self._parts, self._parts[0].parent
        runs = runs_among(parts, lazy=True)
        if len(runs) == 1 and parent and parent.layout.kind in (list, tuple):
            return runs[0][0]
        code = runs[0][0] if len(runs) == 1 else expression(joined_runs(runs))
        leaves = tuple(leaf for part in parts for leaf in part.leaves)
        if self._is_flattened:
            code = as_list(store, list(filter(None, leaves)))
        value = store.computed(code, plural_of(label(self.item, {})))
        layout = TreeLayout.listing([part.layout for part in parts])
        store.register(Container(value, layout, leaves, is_changed=parts[0].container.is_changed))
        return expression(value)

    def bind(self, inner: ValueStore) -> None:
        model = self._model
        if model.layout is LEAF:
            return
        if all(part.layout.matches(model.layout) for part in self._parts):
            places = {leaf.start - model.start: value for value, leaf in self._leaves.items()}
            leaves = tuple(map(places.get, range(model.layout.size)))
            inner.register(Container(self.item, model.layout, leaves), hides=True)
            return
        for value, leaf in self._leaves.items():
            inner.read(value, followed(expression(self.item), leaf.path[len(model.path) :]))


class _Windows(Feed):
    """A slice of a flat list for each iteration."""

    def __init__(
        self,
        whole: Part,
        starts: list[int],
        offsets: Mapping[Value, int],
        originals: Mapping[Value, Sequence[Part]],
    ) -> None:
        self._whole, self._starts, self._offsets = whole, starts, offsets
        self.item = Value(TREE, "layer" if whole.container.is_argument else element_of(whole.name))
        for value, parts in originals.items():
            _name_after(value, [part.leaves[0] for part in parts])

    def sequence(self, store: ValueStore) -> Code:
        width = max(self._offsets.values()) + 1
        first, numbers = min(self._starts), sorted(self._starts)
        if as_range(self._starts) or not (run := as_range(numbers)):
            start, source = ITEM, counting(self._starts)
        else:
            start = binary(run.step, "*", ITEM)
            start = binary(first, "+", start) if first else start
            source = counting([(number - first) // run.step for number in self._starts])
        window = index(self._whole.code, slice(start, binary(start, "+", width)))
        value = store.computed(comprehension(window, source), plural_of(str(self.item.name)))
        leaves = tuple(x for n in self._starts for x in self._whole.leaves[n : n + width])
        one = TreeLayout.of(
            tuple(range(width)) if self._whole.layout.kind is tuple else [0] * width
        )
        layout = TreeLayout.listing([one] * len(self._starts))
        store.register(Container(value, layout, leaves))
        return expression(value)

    def bind(self, inner: ValueStore) -> None:
        for value, offset in self._offsets.items():
            inner.read(value, index(self.item, offset))


class _Records(Feed):
    """What an earlier loop saved."""

    def __init__(self, iterations: Sequence[int], fields: Mapping[Value, Saved]) -> None:
        self._iterations, self._fields = iterations, fields
        self.item = Value(TREE, "record")

    def sequence(self, store: ValueStore) -> Code:
        for record, port, *_ in self._fields.values():
            record.fields.setdefault(port, "")
        record, _, _, length = next(iter(self._fields.values()))
        return sliced(expression(record.value), length, self._iterations, lazy=True)

    def bind(self, inner: ValueStore) -> None:
        for value, (record, port, *_) in self._fields.items():
            value.hint = record.fields[port]
            if len(record.fields) == 1:
                self.item.name = value.hint
            inner.read(value, record.field_of(expression(self.item), port))


class _Numbers(Feed):
    """A Python number for each iteration, which the body converts."""

    def __init__(self, column: Column, value: Value, body: Body) -> None:
        self._constants = [atom for atom in column.atoms if isinstance(atom, Constant)]
        self._value = value
        users = [op.primitive for op in body.operations if value in op.inputs]
        name = "salt" if "random_fold_in" in users else "number"
        name = "i" if value.type.family == "int" and name == "number" else name
        self.item = value if column.is_position else Value(TREE)
        self.item.name, value.hint = name, name
        self.cost = 0 if self._counts() else min(len(column.atoms), LARGEST_INLINE) * _INPUT_COST

    def _counts(self) -> list[int] | None:
        numbers = [constant.data.item() for constant in self._constants]
        return numbers if type(numbers[0]) is int and as_range(numbers) else None

    def sequence(self, store: ValueStore) -> Code:
        if numbers := self._counts():
            return counting(numbers)
        name, type_ = plural_of(str(self.item.name)), self._value.type
        if len(self._constants) <= LARGEST_INLINE:
            return expression(store.computed(expression(list(map(bare, self._constants))), name))
        data = np.array([constant.data for constant in self._constants])
        return method(Constant(type_._replace(shape=data.shape, weak=False), data, name), "tolist")

    def bind(self, inner: ValueStore) -> None:
        type_ = self._value.type
        if self.item is not self._value:
            is_bare = type_.weak or type_.family == "bool"
            convert = "jnp.asarray" if is_bare else expression(type_.dtype)
            inner.read(self._value, call(convert, self.item))


class _Listed(Feed):
    """Arrays that no container has in this order."""

    def __init__(self, repeat: Repeat, column: Column, value: Value, store: ValueStore) -> None:
        self._atoms = [repeat.operand(column, n) for n in range(len(repeat))]
        self.item, value.hint = value, shared_name(column.atoms)
        self.cost = sum(
            1 if isinstance(atom, Value) and atom.producer else _INPUT_COST
            for atom in column.atoms
            if atom not in store.hidden
        )

    def sequence(self, store: ValueStore) -> Code:
        return expression(
            store.computed(as_list(store, self._atoms), plural_of(label(self.item, {})))
        )
