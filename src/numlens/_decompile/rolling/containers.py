"""The Python containers that a function has at hand, and which arrays are in them."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

import jax
from jax.tree_util import GetAttrKey, PyTreeDef

from numlens._decompile.emit.naming import label
from numlens._decompile.emit.trees import holds_plain_array, reach
from numlens._decompile.syntax import Code, attribute, call, expression, index, named
from numlens._ir import Atom, Value
from numlens._jax.path_labels import word
from numlens._jax.pytrees import is_variable, key_of, level_of

_PLAIN = (tuple, list, dict, type(None))


class Key(NamedTuple):
    """The way from a container to a child. A ``leaf`` is counted among all that it holds."""

    kind: Literal["item", "attribute", "leaf"]
    key: Hashable

    def within(self, container: Code) -> Code:
        if self.kind == "attribute":
            return attribute(container, str(self.key))
        return index(
            call("jax.tree.leaves", container) if self.kind == "leaf" else container, self.key
        )


@dataclass(eq=False)
class TreeLayout:
    """A pytree's structure, with the way to each part. ``kind`` is None for a leaf."""

    kind: type | None
    sample: object  # A pytree of this structure.
    keys: Sequence[Key] = ()
    children: Sequence[TreeLayout] = ()

    @classmethod
    def of(cls, sample: object) -> TreeLayout:
        level = None if isinstance(sample, jax.Array) else level_of(sample)
        if level is None:
            return LEAF
        found = list(filter(None, (_reached(sample, *pair) for pair in level.children)))
        if len(found) == len(level.children):
            return cls(
                type(sample), sample, [key for key, _ in found], [cls.of(x) for _, x in found]
            )
        count = len(jax.tree.leaves(sample))
        return cls(type(sample), sample, [Key("leaf", n) for n in range(count)], [LEAF] * count)

    @classmethod
    def listing(cls, children: Sequence[TreeLayout]) -> TreeLayout:
        keys = [Key("item", n) for n in range(len(children))]
        return cls(list, [child.sample for child in children], keys, children)

    @cached_property
    def starts(self) -> list[int]:
        """The number of each child's first leaf, and then the number of leaves."""
        return list(accumulate((child.size for child in self.children), initial=0))

    @cached_property
    def size(self) -> int:
        return 1 if self.kind is None else self.starts[-1]

    @cached_property
    def structure(self) -> PyTreeDef:
        return jax.tree.structure(self.sample)

    @cached_property
    def is_plain(self) -> bool:
        """Whether literals can build it."""
        if self.kind is None:
            return True
        return self.kind in _PLAIN and all(
            key.kind == "item" and child.is_plain
            for key, child in zip(self.keys, self.children, strict=True)
        )

    @cached_property
    def is_flat(self) -> bool:
        """Whether it is a list or a tuple of leaves."""
        return self.kind in (list, tuple) and all(child is LEAF for child in self.children)

    @cached_property
    def has_variables(self) -> bool:
        return any(map(is_variable, jax.tree.leaves(self.sample, is_leaf=is_variable)))

    def key_paths(self) -> list[tuple[Hashable, ...]]:
        """For each leaf, the keys that are worth naming it after."""
        if self.kind is None:
            return [()]
        return [
            path if key.key is ... else (key.key, *path)
            for key, child in zip(self.keys, self.children, strict=True)
            for path in child.key_paths()
        ]

    def matches(self, other: TreeLayout) -> bool:
        try:
            return self is other or (self.size == other.size and self.structure == other.structure)
        except (TypeError, ValueError):  # A class keeps an array in its structure.
            return False


LEAF = TreeLayout(None, 0)


def _reached(node: object, entry: Hashable, child: object) -> tuple[Key, object] | None:
    """The key of a child, and what it gives. NNX's ``State`` wraps each dict that it hands out."""
    if is_variable(node):
        return (Key("item", ...), child) if holds_plain_array(node) else None
    found = reach(named("node"), node, (entry,))
    if found is None or (found.value is not child and _ids(found.value) != _ids(child)):
        return None
    return Key("attribute" if isinstance(entry, GetAttrKey) else "item", key_of(entry)), found.value


def _ids(tree: object) -> list[int]:
    return list(map(id, jax.tree.leaves(tree)))


@dataclass(eq=False)
class Container:
    """A pytree in a variable. A leaf that is no array of the graph is None."""

    value: Value
    layout: TreeLayout
    leaves: tuple[Atom | None, ...]
    is_argument: bool = False
    is_view: bool = False  # Whether it only shows the arrays of an argument in another structure.
    is_changed: bool = False  # Whether the function changes it in place.

    @cached_property
    def root(self) -> Part:
        return Part(self, self.layout, 0)

    def parts_around(self, position: int) -> Iterator[Part]:
        """The whole, each container on the way to the leaf at ``position``, and that leaf."""
        part = self.root
        yield part
        while part.layout.kind is not None:
            part = part.child(bisect(part.layout.starts, position - part.start) - 1)
            yield part


@dataclass(eq=False)
class Part:
    """A subtree of a container, whose leaves are the container's from ``start`` on."""

    container: Container
    layout: TreeLayout
    start: int
    parent: Part | None = None
    number: int = 0  # Among its parent's children.
    _children: dict[int, Part] = field(default_factory=dict)

    def child(self, number: int) -> Part:
        if number not in self._children:
            layout, start = self.layout.children[number], self.start + self.layout.starts[number]
            self._children[number] = Part(self.container, layout, start, self, number)
        return self._children[number]

    @property
    def key(self) -> Key | None:
        return self.parent.layout.keys[self.number] if self.parent else None

    @property
    def path(self) -> tuple[Key, ...]:
        return (*self.parent.path, self.parent.layout.keys[self.number]) if self.parent else ()

    @property
    def leaves(self) -> tuple[Atom | None, ...]:
        return self.container.leaves[self.start : self.start + self.layout.size]

    @property
    def code(self) -> Code:
        return followed(expression(self.container.value), self.path)

    @property
    def name(self) -> str:
        """The last word on the way to it."""
        words = (word(key.key) for key in reversed(self.path) if isinstance(key.key, str))
        return next(filter(None, words), label(self.container.value, {}))


def followed(container: Code, path: Sequence[Key]) -> Code:
    for key in path:
        container = key.within(container)
    return container
