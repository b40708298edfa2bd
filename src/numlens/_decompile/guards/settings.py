"""Checks of the values that were not traced: static arguments, their fields, a layer's mode."""

import copy
import dataclasses
import enum
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

import jax
import numpy as np

from numlens._decompile.emit.signature import MainSignature
from numlens._decompile.emit.trees import reach
from numlens._decompile.guards.prober import Prober, ProbeResult
from numlens._decompile.guards.statement import Check, unless_left_out
from numlens._decompile.syntax import (
    Code,
    NoLiteral,
    attribute,
    binary,
    call,
    expression,
    index,
    is_identifier,
    negation,
)
from numlens._jax.pytrees import KeyPath, containers_in, is_variable, level_of
from numlens._jax.trace.arguments import TracedArgument
from numlens._jax.trace.origins import is_users

# What users change on a library's layer once it is built, as ``model.eval()`` does.
_LIBRARY_SETTINGS = frozenset({"deterministic", "use_running_average", "decode", "rate", "p"})
_MOST_ALIKE = 3  # Layers of one class in which the same setting is checked.
_DEEPEST = 4  # Levels of attributes within a static object. Deeper ones are likely no settings.
_LARGEST_ARRAY = 64  # Elements of a static array that are written out to be compared.


class _Setting(NamedTuple):
    """A check of one value, and a function that gives the argument with another value there."""

    check: Check
    replaced: Callable[[object], object]


class _Untouchable:
    """Stands for a setting. A trace that takes it without an error has not looked at it."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the setting is used")

    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = __format__ = __getattr__ = _refuse


def setting_checks(prober: Prober, signature: MainSignature) -> Iterator[Check]:
    """A check for each fixed value, unless the function is seen to do without it."""
    for position, argument in enumerate(prober.traced.arguments):
        found = [*_in_leaves(argument, signature, position)]
        found += _in_containers(argument, signature.roots[position])
        for setting in found:
            if not _is_unused(prober, position, setting):
                yield unless_left_out(setting.check, signature, position)


def _is_unused(prober: Prober, position: int, setting: _Setting) -> bool:
    if not prober.probes_left:
        return False
    argument = prober.traced.arguments[position]
    try:
        value = setting.replaced(_Untouchable())
        same_leaves = len(jax.tree.leaves(value)) == len(argument.traced)
    except (AttributeError, TypeError, ValueError):  # The user's class does not allow it.
        return False
    changed = {position: replace(argument, value=value)}
    return same_leaves and prober.with_arguments(changed) is ProbeResult.SAME


def _in_leaves(
    argument: TracedArgument, signature: MainSignature, position: int
) -> Iterator[_Setting]:
    for leaf in signature.static_leaves:
        if leaf.part.position == position:
            put = partial(_with_part, argument.value, leaf.part.path)
            yield from _settings(leaf.code, leaf.value, put, _DEEPEST)


def _in_containers(argument: TracedArgument, root: Code) -> Iterator[_Setting]:
    """The attributes that a registered class keeps in its structure, and not among its leaves."""
    seen = Counter[tuple[type, str]]()
    for path, node in containers_in(argument.value):
        if is_variable(node) or not (names := _attributes(node)):
            continue
        home = sys.modules.get(type(node).__module__)
        is_library = bool(file := getattr(home, "__file__", None)) and not is_users(str(file))
        for name in (name for name in names if name in _LIBRARY_SETTINGS or not is_library):
            seen[type(node), name] += 1
            if seen[type(node), name] > _MOST_ALIKE or not _is_in_structure(node, name):
                continue
            if part := reach(root, argument.value, path):
                put = _inside(partial(_with_part, argument.value, path), node, name)
                yield from _settings(attribute(part.code, name), getattr(node, name), put, _DEEPEST)


def _is_in_structure(node: object, name: str) -> bool:
    try:
        before, after = level_of(node), level_of(_with_attribute(node, name, object()))
        return bool(before and after and before.structure != after.structure)
    except (AttributeError, TypeError, ValueError):
        return False


def _settings(
    code: Code, value: object, put: Callable[[object], object], depth: int
) -> Iterator[_Setting]:
    """The checks of one fixed value. ``put`` gives the argument with another in its place."""
    if check := _comparison(code, value):
        yield _Setting(check, put)
    elif depth and isinstance(value, (list, tuple)):
        yield _Setting(Check(binary(call("len", code), "!=", len(value)), code, " fixed"), put)
        for place, item in enumerate(value):
            found = _settings(index(code, place), item, put, depth - 1)
            yield from (setting._replace(replaced=put) for setting in found)
    elif depth:
        for name in _attributes(value):
            inner = attribute(code, name), getattr(value, name), _inside(put, value, name)
            yield from _settings(*inner, depth - 1)


def _comparison(code: Code, value: object) -> Check | None:
    """A check that compares the value as a whole, if source can hold it or its name."""
    if value is None or isinstance(value, bool):
        differs = binary(code, "is not", None) if value is None else code
        return Check(negation(code) if value else differs, code, f"={value}")
    if isinstance(value, (np.ndarray, jax.Array)) and value.size <= _LARGEST_ARRAY:
        same = call("np.array_equal", code, value.tolist(), equal_nan=value.dtype.kind == "f")
        return Check(negation(same), code, f"={value.tolist()}")
    try:
        literal = expression(value)
        differs = binary(code, "!=", literal) if value == value else binary(code, "==", code)
        return Check(differs, code, f"={getattr(value, '__name__', None) or repr(value)}")
    except NoLiteral:
        field = "name" if isinstance(value, enum.Enum) else "__name__"
    if isinstance(name := getattr(value, field, None), str):
        if isinstance(value, jax.stages.Wrapped) and repr(name) in repr(value.__getstate__()):
            # A jitted function that ``deepcopy`` has copied has its name only in its state.
            state = call("repr", call(attribute(code, "__getstate__")))
            return Check(binary(repr(name), "not in", state), code, f"={name}")
        return Check(binary(attribute(code, field), "!=", name), code, f"={name}")
    return None


def _attributes(value: object) -> list[str]:
    """The names of an object's public data."""
    if isinstance(value, partial):
        return ["func", "args", "keywords"]
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    names = [field.name for field in fields] or list(getattr(value, "__dict__", {}))
    return [n for n in names if is_identifier(n) and not n.startswith("_") and hasattr(value, n)]


def _inside(
    put: Callable[[object], object], owner: object, name: str
) -> Callable[[object], object]:
    return lambda value: put(_with_attribute(owner, name, value))


def _with_attribute(owner: object, name: str, value: object) -> object:
    changed = copy.copy(owner)
    object.__setattr__(changed, name, value)
    return changed


def _with_part(tree: object, path: KeyPath, value: object) -> object:
    """A copy of a pytree with ``value`` at ``path``."""
    if not path or (level := level_of(tree)) is None:
        return value
    return level.structure.unflatten(
        _with_part(child, path[1:], value) if key == path[0] else child
        for key, child in level.children
    )
