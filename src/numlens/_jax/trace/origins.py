"""From the Python stack that JAX stores with an equation to a place in the user's source."""

import ast
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import CodeType

import jax

from numlens._ir import Origin, Span
from numlens._jax import internals
from numlens._jax.versions.interface import TRACING_FUNCTIONS
from numlens._source.frames import Owner, owner_of

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
# Where JAX's frames lie. Those of its compiled parts have the paths of its build.
_JAX_FILES = (JAX_FOLDER, "external/")
# What JAX puts between a user's call and the function that was called.
_PLUMBING = frozenset({"reraise_with_filtered_traceback", "__call__", "op", "meth"})
_PRINTED_CODE = "<printed jaxpr>"  # The name of the code objects that ``made_at`` makes.

# A place, and the name of the JAX function that was called there.
_Found = tuple[Origin | None, str | None]
# The caller's origin, the id of a code object, and the offset of an instruction in it.
_PlaceKey = tuple[Origin | None, int, int]


class Origins:
    """Finds the origins of a program's equations, making one object for each distinct place."""

    def __init__(self) -> None:
        # Keyed by id, since hashing a code object is slow. The values keep the objects alive.
        self._owners: dict[int, tuple[Owner | None, CodeType]] = {}
        self._positions: dict[int, list[tuple[int | None, int | None, int | None, int | None]]] = {}
        self._places: dict[_PlaceKey, Origin] = {}
        self._found: dict[int, tuple[_Found, object]] = {}
        self._stacks: dict[tuple[int, ...], tuple[_Found, object]] = {}

    def of(self, traceback: object) -> _Found:
        """The place, and the name of the JAX function that was called there."""
        found = self._found.get(id(traceback))
        if found is None:
            codes, offsets = internals.frames(traceback)
            stack = (*map(id, codes), *offsets)  # A loop makes the same stack in each iteration.
            if stack not in self._stacks:
                self._stacks[stack] = self._find(codes, offsets), codes
            found = self._found[id(traceback)] = self._stacks[stack][0], traceback
        return found[0]

    def _find(self, codes: Sequence[CodeType], offsets: Sequence[int]) -> _Found:
        owners = self._owners
        outside = []
        innermost = True  # A stack that a hook of numlens's recorded begins with the hook's frames.
        for depth, code in enumerate(codes):
            if id(code) not in owners:
                owners[id(code)] = _owner_outside_jax(code.co_filename), code
            owner = owners[id(code)][0]
            innermost &= owner is Owner.NUMLENS
            if owner is Owner.NUMLENS and not innermost:
                break
            if owner is None and code.co_name in TRACING_FUNCTIONS:
                break
            if owner is Owner.USER or owner is Owner.LIBRARY:
                outside.append(depth)
        origin = None
        for depth in reversed(outside):
            key = origin, id(codes[depth]), offsets[depth]
            origin = self._places.get(key) or self._place(codes[depth], key)
        inside = reversed(codes[: outside[0] if outside else 0])
        names = (code.co_name for code in inside if owners[id(code)][0] is not Owner.NUMLENS)
        return origin, next((name for name in names if name not in _PLUMBING), None)

    def _place(self, code: CodeType, key: _PlaceKey) -> Origin:
        caller, _, offset = key
        if id(code) not in self._positions:
            self._positions[id(code)] = list(code.co_positions())
        line, *extent = self._positions[id(code)][offset // 2]  # An instruction has two bytes.
        self._places[key] = Origin(
            code.co_filename,
            Span(line or code.co_firstlineno, *extent),
            code.co_name,
            caller,
            installed=self._owners[id(code)][0] is Owner.LIBRARY,
            printed=code.co_name == _PRINTED_CODE,
            instruction=offset,
        )
        return self._places[key]


def made_at(origin: Origin) -> AbstractContextManager[None]:
    """A context in which new equations get an origin in a printed jaxpr.

    JAX takes a place only from the Python stack. So this compiles a call that claims to stand at
    the origin, and records the stack from within it.
    """
    line, end_line, offset, end_offset = origin.span
    tree = ast.parse("record()", mode="eval")
    for node in ast.walk(tree.body):
        if isinstance(node, ast.expr):
            node.lineno, node.end_lineno = line, end_line
            node.col_offset, node.end_col_offset = offset or 0, end_offset
    code = compile(tree, origin.path, "eval").replace(co_name=_PRINTED_CODE)
    return internals.made_under(eval(code, {"record": internals.stack_recorder()}))


def is_users(path: str) -> bool:
    """Whether a file is the user's own: not part of Python, numlens or an installed library."""
    return _owner_outside_jax(path) is Owner.USER


def _owner_outside_jax(path: str) -> Owner | None:
    """None for a file of JAX itself, wherever that is installed."""
    return None if path.startswith(_JAX_FILES) else owner_of(path)
