"""Watching the Python state that a function can reach other than through its traced arguments.

That is its closure, its globals, its ``self`` and its static arguments. Tracing runs the function,
so it may change them, and may leave tracers there.
"""

import inspect
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import (
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import NamedTuple

import jax

from numlens._jax.pytrees import HOST_TYPES, is_nnx_object
from numlens._jax.trace.origins import is_users

# Bounds on the search, which keep it to a fraction of a second beside a data set held in lists.
_MOST_OBJECTS = 50_000
_MOST_ITEMS = 1_000  # Of one container, to look into. All of its own entries are still watched.
_ATOMS = (*HOST_TYPES, str, bytes, type(None))
_ABSENT = object()


class StateChange(NamedTuple):
    """``name``, as the user would write it, now holds ``value``."""

    name: str
    value: object


class _Globals(NamedTuple):
    """Some entries of a module's globals. The rest are not the function's concern."""

    namespace: dict[str, object]
    names: frozenset[str]


class _Attributes(NamedTuple):
    owner: object


_Holder = (dict[Hashable, object] | list[object] | set[object] | deque[object] | CellType) | (
    _Globals | _Attributes
)


class OuterState:
    """What can be reached from ``roots`` now, which are pairs of a name and an object."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self._saved = [
            (name, holder, _entries(holder))
            for name, value in _reachable(roots)
            for holder in _holders(value)
        ]

    def changes(self) -> list[StateChange]:
        """Each entry that was added, replaced or removed since."""
        found = {}
        for name, holder, saved in self._saved:
            now = _entries(holder)
            for key in _changed(saved, now):
                text = _entry_name(name, holder, key)
                found[text] = StateChange(text, now.get(key))
        return list(found.values())

    def restore(self) -> None:
        """Undo the changes."""
        for _, holder, saved in self._saved:
            if keys := _changed(saved, _entries(holder)):
                _put_back(holder, saved, keys)


def tracers_in(name: str, value: object) -> list[tuple[str, object]]:
    """The tracers that can be reached from ``value``, each with the way to it."""
    found = _reachable([(name, value)], pytrees=True)
    return [(way, item) for way, item in found if isinstance(item, jax.core.Tracer)]


def _reachable(
    roots: Iterable[tuple[str, object]], pytrees: bool = False
) -> Iterator[tuple[str, object]]:
    """Each object once, nearest first. With ``pytrees``, also the leaves of any library's tree."""
    pending, seen = deque(roots), dict[int, object]()
    while pending and len(seen) < _MOST_OBJECTS:
        name, value = pending.popleft()
        if id(value) not in seen and type(value) not in _ATOMS:
            seen[id(value)] = value
            yield name, value
            pending += islice(_neighbours(name, value), _MOST_ITEMS)
            if pytrees:
                with suppress(RecursionError, TypeError, ValueError):
                    leaves = jax.tree.leaves_with_path(value)
                    pending += [(name + jax.tree_util.keystr(path), x) for path, x in leaves]


def _neighbours(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, jax.Array):
        return
    for holder in _holders(value):
        for key, item in _entries(holder).items():
            yield _entry_name(name, holder, key), item
            if isinstance(holder, _Globals) and isinstance(item, ModuleType) and _is_own(item):
                yield f"{key}.", _Globals(vars(item), holder.names)
    if isinstance(value, tuple) and not isinstance(value, _Globals):
        yield from ((f"{name}[{n}]", item) for n, item in enumerate(value))
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), ("", value.__func__))
    elif isinstance(value, partial):
        yield from ((name, value.func), (f"{name}.args", value.args), *value.keywords.items())
    elif isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        if _is_own(value):
            yield from cells
            yield f"{value.__name__}.__defaults__", value.__defaults__
        else:  # A library's state is its own affair, but it may wrap one of the user's functions.
            held = (item for _, cell in cells for item in _entries(cell).values())
            yield from ((name, item) for item in held if callable(item))
    elif not isinstance(value, (type, ModuleType)):
        yield from ((kind.__name__, kind) for kind in type(value).__mro__ if _is_own(kind))
    if callable(value) and not isinstance(value, type):
        yield name, getattr(value, "__wrapped__", None)


def _holders(value: object) -> Iterator[_Holder]:
    """The parts of an object that can be changed in place."""
    if isinstance(value, (dict, list, set, deque, CellType, _Globals)):
        yield value
    elif isinstance(value, FunctionType):
        if _is_own(value):
            yield _Globals(value.__globals__, frozenset(_names_in(value.__code__)))
            yield _Attributes(value)
    elif isinstance(value, type):
        if _is_own(value):
            yield _Attributes(value)
    elif isinstance(value, SimpleNamespace) or is_nnx_object(value) or _is_own(type(value)):
        yield _Attributes(value)


def _is_own(value: type | FunctionType | ModuleType) -> bool:
    """Whether the user wrote it. What has no file was typed at a prompt, or is built in."""
    if isinstance(value, FunctionType):
        return is_users(value.__code__.co_filename)
    home = inspect.getmodule(value)
    if path := getattr(home, "__file__", None):
        return is_users(path) and not path.endswith((".so", ".pyd"))
    return getattr(home, "__spec__", None) is None and isinstance(value, type)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _entries(holder: _Holder) -> dict[Hashable, object]:
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, _Globals):
        return {n: holder.namespace[n] for n in sorted(holder.names) if n in holder.namespace}
    if isinstance(holder, _Attributes):
        return _attributes(holder.owner)
    if isinstance(holder, CellType):
        with suppress(ValueError):  # The variable has no value.
            return {None: holder.cell_contents}
        return {}
    return {id(x): x for x in holder} if isinstance(holder, set) else dict(enumerate(holder))


def _attributes(owner: object) -> dict[Hashable, object]:
    """Those in the object's ``__dict__`` and its slots, except Python's own."""
    found = dict(getattr(owner, "__dict__", {}))
    for kind in type(owner).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):  # The slot has no value.
                    found[name] = slot.__get__(owner)
    return {
        name: item
        for name, item in found.items()
        if not str(name).endswith("__") or isinstance(item, FunctionType)
    }


def _entry_name(name: str, holder: _Holder, key: Hashable) -> str:
    if isinstance(holder, _Globals):
        return f"{name}{key}" if name.endswith(".") else str(key)
    if isinstance(holder, _Attributes):
        return f"{name}.{key}"
    return name if isinstance(holder, (CellType, set)) else f"{name}[{key!r}]"


def _changed(saved: dict[Hashable, object], now: dict[Hashable, object]) -> list[Hashable]:
    return [key for key in now | saved if saved.get(key, _ABSENT) is not now.get(key, _ABSENT)]


def _put_back(holder: _Holder, saved: dict[Hashable, object], keys: list[Hashable]) -> None:
    if isinstance(holder, dict):
        holder.clear()
        holder.update(saved)
    elif isinstance(holder, set):
        holder.clear()
        holder.update(saved.values())
    elif isinstance(holder, (list, deque)):
        holder.clear()
        holder.extend(saved.values())
    else:
        for key in keys:
            _put_entry(holder, str(key), saved.get(key, _ABSENT))


def _put_entry(holder: CellType | _Globals | _Attributes, name: str, value: object) -> None:
    if isinstance(holder, _Globals):
        holder.namespace[name] = value
        if value is _ABSENT:
            del holder.namespace[name]
        return
    owner, name = (holder, "cell_contents") if isinstance(holder, CellType) else (holder[0], name)
    # The class's own __setattr__ may refuse, or do more.
    if isinstance(owner, type):
        type.__delattr__(owner, name) if value is _ABSENT else type.__setattr__(owner, name, value)
    elif value is _ABSENT:
        object.__delattr__(owner, name)
    else:
        object.__setattr__(owner, name, value)
