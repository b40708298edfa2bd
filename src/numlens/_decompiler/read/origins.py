"""From the Python stack that JAX stores with an equation to a place in the user's source."""

import os
import sysconfig
from types import CodeType
from typing import Any

import jax

from numlens._decompiler.read import internals
from numlens._ir import Origin, Span

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_PATHS = sysconfig.get_paths()
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
# What JAX puts between a user's call and the function that was called.
_PLUMBING = frozenset({"reraise_with_filtered_traceback", "__call__", "op", "meth"})

_JAX, _NUMLENS, _PYTHON, _INSTALLED, _USER = range(5)


class Origins:
    """Finds the origins of a program's equations, making one object for each distinct place."""

    def __init__(self) -> None:
        # Keyed by id, since hashing a code object is slow. The values keep the objects alive.
        self._owners: dict[int, tuple[int, CodeType]] = {}
        self._positions: dict[int, list[Any]] = {}
        self._places: dict[tuple[Origin | None, int, int], Origin] = {}
        self._found: dict[int, tuple[tuple[Origin | None, str | None], Any]] = {}

    def of(self, traceback: Any) -> tuple[Origin | None, str | None]:
        """The place, and the name of the JAX function that was called there."""
        found = self._found.get(id(traceback))
        if found is None:
            found = self._found[id(traceback)] = self._find(traceback), traceback
        return found[0]

    def _find(self, traceback: Any) -> tuple[Origin | None, str | None]:
        codes, offsets = internals.frames(traceback)
        owners = self._owners
        outside = []
        for depth, code in enumerate(codes):
            if id(code) not in owners:
                owners[id(code)] = _owner(code.co_filename), code
            owner = owners[id(code)][0]
            if owner == _NUMLENS:
                break
            if owner >= _INSTALLED:
                outside.append(depth)
        origin = None
        for depth in reversed(outside):
            key = origin, id(codes[depth]), offsets[depth]
            origin = self._places.get(key) or self._place(codes[depth], key)
        names = (codes[depth].co_name for depth in reversed(range(outside[0] if outside else 0)))
        return origin, next((name for name in names if name not in _PLUMBING), None)

    def _place(self, code: CodeType, key: tuple[Origin | None, int, int]) -> Origin:
        caller, _, offset = key
        if id(code) not in self._positions:
            self._positions[id(code)] = list(code.co_positions())
        line, *extent = self._positions[id(code)][offset // 2]
        span = Span(line or code.co_firstlineno, *extent)
        installed = self._owners[id(code)][0] == _INSTALLED
        self._places[key] = Origin(code.co_filename, span, code.co_name, caller, installed)
        return self._places[key]


def _owner(path: str) -> int:
    if path.startswith(JAX_FOLDER) or path.startswith("external/"):
        return _JAX
    if path.startswith(_OWN_FOLDER):
        return _NUMLENS
    if any(folder in path.split(os.sep) for folder in _PACKAGE_FOLDERS):
        return _INSTALLED
    return _PYTHON if path.startswith((_PATHS["stdlib"], "<frozen ")) else _USER


def is_users(path: str) -> bool:
    """Whether a file is the user's own: not part of Python, numlens or an installed library."""
    return _owner(path) == _USER
