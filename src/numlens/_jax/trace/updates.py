"""Finding what a function changed in place in its arguments."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from jax import tree_util

from numlens._jax.pytrees import (
    TreeLevel,
    containers_in,
    is_data,
    is_nnx_object,
    is_variable,
    key_of,
    level_of,
)
from numlens._jax.trace.arguments import ArgumentCopies, ArgumentPart


class ArgumentChange(NamedTuple):
    """``part`` now holds ``value``. ``obstacle`` says why no assignment does that, if none does."""

    part: ArgumentPart
    value: object
    obstacle: str | None = None


class _Snapshot(NamedTuple):
    node: object
    level: TreeLevel | None
    children: dict[Hashable, "_Snapshot"]


class ArgumentWatch:
    """Remembers copies of the arguments as they are now, to compare them after a call."""

    def __init__(self, copies: ArgumentCopies, positions: Sequence[int]) -> None:
        self._repeated = copies.repeated
        self._tied = {later for later, _ in copies.ties}
        self._before = {ArgumentPart(n): _snapshot(copies.values[n]) for n in positions}

    def changes(self) -> list[ArgumentChange]:
        return [
            change
            for part, before in self._before.items()
            for change in self._changes(before, before.node, part)
        ]

    def mutable_containers(self) -> dict[int, ArgumentPart]:
        """Where each container that can be changed in place first occurs, by its id."""
        found: dict[int, ArgumentPart] = {}
        pending = list(self._before.items())
        for part, snapshot in pending:
            if snapshot.children and not isinstance(snapshot.node, tuple):
                found.setdefault(id(snapshot.node), part)
            pending += [(part.child(key), child) for key, child in snapshot.children.items()]
        return found

    def _changes(
        self, before: _Snapshot, node: object, part: ArgumentPart
    ) -> Iterator[ArgumentChange]:
        if part in self._tied or (before.level is None and _same_leaf(before.node, node)):
            return
        level = level_of(node)
        if before.level is None or level is None:
            yield ArgumentChange(part, node, "no attribute or index leads to it")
            return
        now = dict(level.children)
        grew = isinstance(node, dict) and now.keys() > before.children.keys()
        if _differ(level, before.level) and not grew:
            alike = now.keys() == before.children.keys()
            obstacle = "its settings change" if alike else "it gains or loses items"
            yield ArgumentChange(part, node, obstacle)
            return
        for key, child in level.children:
            old = before.children.get(key)
            if old and not (_is_replaced(old, child) and _is_assignable(node, key, child)):
                yield from self._changes(old, child, part.child(key))
            elif part in self._repeated:
                yield ArgumentChange(part.child(key), child, "its container is passed twice")
            elif any(is_nnx_object(inner) for _, inner in containers_in(child)):
                yield ArgumentChange(part.child(key), child, "it is given another NNX object")
            else:
                yield ArgumentChange(part.child(key), child)


def _snapshot(node: object) -> _Snapshot:
    level = level_of(node)
    return _Snapshot(node, level, {k: _snapshot(x) for k, x in level.children} if level else {})


def _differ(first: TreeLevel, second: TreeLevel) -> bool:
    return bool(first.structure != second.structure)


def _same_leaf(old: object, new: object) -> bool:
    plain = isinstance(old, (str, bytes, int, float)) and type(old) is type(new)
    return old is new or (plain and old == new)


def _is_replaced(before: _Snapshot, node: object) -> bool:
    """Whether ``node`` is another value. A container rebuilt around the same contents is not."""
    if _same_leaf(before.node, node):
        return False
    level = None if is_data(node) and not is_variable(node) else level_of(node)
    if before.level is None or level is None or is_nnx_object(node) or _differ(level, before.level):
        return True
    return any(_is_replaced(before.children[key], child) for key, child in level.children)


def _is_assignable(node: object, key: Hashable, child: object) -> bool:
    """Whether ``node[key] = ...`` or ``node.key = ...`` would replace ``child``."""
    if is_variable(node) or isinstance(node, (dict, list)):
        return True
    if isinstance(key, tree_util.GetAttrKey) and not isinstance(node, tuple):
        return getattr(node, key.name, None) is child
    try:
        return hasattr(node, "__setitem__") and node[key_of(key)] is child  # type: ignore[index]
    except (LookupError, TypeError):
        return False
