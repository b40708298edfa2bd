"""Keys that are equal only for Python objects which are sure to behave alike."""

from collections.abc import Hashable
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, FunctionType

import numpy as np
from jax.tree_util import PyTreeDef

from numlens._ir import frozen

# How many containers and closures deep to look. It ends the walk at a function that closes over
# itself, and is enough for a rule's static arguments and the closures of the functions among them.
_DEEPEST = 8
# A longer container is more likely data than options, and is not worth the walk.
_LONGEST = 64


class _SameObject:
    """A key that is equal only for the very same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and self._value is other._value


def identity(value: object) -> Hashable:
    """A key for ``value``.

    Numbers, strings and plain containers count by content, functions by their code and what they
    close over, and anything else by being the same object.
    """
    return _identity(value, ())


def _identity(value: object, within: tuple[object, ...]) -> Hashable:
    if value is None or isinstance(value, (int, float, complex, np.generic)):
        return type(value).__name__, frozen(value)
    if isinstance(value, (str, bytes, Enum, np.dtype)):
        return type(value), value
    if isinstance(value, PyTreeDef):
        with suppress(TypeError):  # A node's own data need not be hashable.
            hash(value)
            return (value,)
    is_cycle = any(value is outer for outer in within)
    parts = None if is_cycle or len(within) >= _DEEPEST else _parts(value)
    if parts is None or len(parts) > _LONGEST:
        return _SameObject(value)
    return type(value), *[_identity(part, (*within, value)) for part in parts]


def _parts(value: object) -> list[object] | None:
    """All that decides how a container or a function behaves. None for any other object."""
    if isinstance(value, (tuple, list)) and not hasattr(value, "__dict__"):
        return list(value)
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) is partial:
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        cells = [_content(cell) for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, _module_of(value), *cells]
    return None


def _module_of(function: FunctionType) -> int:
    """Stands for a function's globals. The rule that holds the function keeps them alive."""
    return id(function.__globals__)


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value.
        return cell
