"""What a JAX program calls: its own compiled functions, and single operations."""

import ast
import re
import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, takewhile
from types import FrameType

from jax.extend.core import ClosedJaxpr

from numlens._jax import internals
from numlens._jax.internals import CallPlace, CompiledCall
from numlens._jax.pytrees import flatten, leaf_name
from numlens._jax.trace.origins import JAX_FOLDER
from numlens._jax.versions.parameters import is_observable
from numlens._source.expressions import expression_at
from numlens._source.frames import Owner, owner_of

# Called eagerly, these run a function of the user's.
_CONTROL = ("scan", "while", "cond", "shard_map")
_NNX_VALUE = re.compile(r"\.(raw_)?value$")
_LONGEST_NAME = 40  # Characters. A longer argument is called by its number.


@dataclass(eq=False)
class Callee:
    """A compiled function, or one eager operation at one place in the source.

    Within an eager ``grad``, a function runs in parts, and each part counts as an operation.
    """

    name: str
    is_function: bool
    is_users: bool
    """Whether the user's own source defines the function, or has the operation."""
    may_iterate: bool
    """Whether it makes an iteration if it is given its own result."""
    jaxpr: ClosedJaxpr | None = None
    """Set if the function has a backward pass in it."""
    has_effects: bool = False
    donates: bool = False
    calls: int = 0
    result_paths: Sequence[str] = ()
    _names: dict[int, list[str]] = field(default_factory=dict)  # By the number of arrays.

    def name_arguments(self, seen: CompiledCall, places: Sequence[int]) -> None:
        """Learn what the user calls the arrays at ``places``. Call this during the call."""
        if self.is_function and len(places) not in self._names:
            self._names[len(places)] = _array_names(seen, [seen.leaves[n] for n in places])

    def result_path(self, index: int) -> str:
        """Where in what the function returns a result lies, such as ``[1]["loss"]``."""
        path = self.result_paths[index] if index < len(self.result_paths) else ""
        return path.removeprefix("result").replace("'", '"')

    def argument_name(self, count: int, number: int) -> str:
        """The name of one of a call's ``count`` arrays, or nothing."""
        return self._names[count][number] if count in self._names else ""


class Callees:
    """Gives the same ``Callee`` for each call of the same thing."""

    def __init__(self) -> None:
        self.known: dict[Hashable, Callee] = {}

    def of(self, seen: CompiledCall, place: CallPlace) -> Callee:
        """Call this during the call."""
        name, _, path = seen.source.partition(" at ")
        is_part = bool(place.name_stack.stack) and place.is_under("jvp")
        is_named = bool(path) and not path.startswith(JAX_FOLDER) and not is_part
        site = None if is_named else _calling_site()
        key = "" if is_part else seen.source, len(seen.results), site
        if (callee := self.known.get(key)) is None:
            is_function = is_named or not is_part and _has_control(seen.jaxpr)
            title = name if is_named or name in _CONTROL else "the function"
            own = owner_of(site[0] if site else path) is Owner.USER
            callee = self.known[key] = Callee(title, is_function, own, not is_part)
        callee.donates |= bool(seen.copies)
        if seen.jaxpr is not None:
            callee.has_effects |= any(map(is_observable, seen.jaxpr.effects))
            if callee.is_function and callee.jaxpr is None and _differentiates(seen.jaxpr):
                callee.jaxpr = seen.jaxpr
            if is_named and not _is_wrapped():
                callee.result_paths = seen.jaxpr.jaxpr.debug_info.result_paths or ()
        return callee


@lru_cache(maxsize=64)
def _differentiates(jaxpr: ClosedJaxpr) -> bool:
    return internals.differentiates(jaxpr)


def _has_control(jaxpr: ClosedJaxpr | None) -> bool:
    """Whether the jaxpr is that of an eager loop or choice, or of a ``pmap``."""
    equations = jaxpr.eqns if jaxpr else []
    names = [equation.primitive.name for equation in equations]
    return "shard_map" in names or len(names) == 1 and names[0] in _CONTROL


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_wrapped() -> bool:
    """Whether a library such as Flax makes the call, and returns its results in another form."""
    paths = (frame.f_code.co_filename for frame in _frames())
    outside = (owner_of(path) for path in paths if not path.startswith(JAX_FOLDER))
    return next((each for each in outside if each is not Owner.NUMLENS), None) is Owner.LIBRARY


def _calling_site() -> tuple[str, int, int] | None:
    """The innermost instruction outside JAX and numlens."""
    for frame in _frames():
        path = frame.f_code.co_filename
        if not path.startswith(JAX_FOLDER) and owner_of(path) in (Owner.USER, Owner.LIBRARY):
            return path, frame.f_code.co_firstlineno, frame.f_lasti
    return None


def _array_names(seen: CompiledCall, arrays: Sequence[object]) -> list[str]:
    """Each array as a path from an argument, as that is written in the user's call.

    The frame that the user's line called has the arguments as they were given, before a wrapper
    such as ``nnx.jit`` took them apart.
    """
    called = None
    for caller in _frames():
        if owner_of(caller.f_code.co_filename) is Owner.USER:
            break
        called = caller
    own = called.f_locals if called and owner_of(called.f_code.co_filename) is Owner.LIBRARY else {}
    args, kwargs = own.get("args"), own.get("kwargs", {})
    if not isinstance(args, tuple) or not isinstance(kwargs, dict):
        args, kwargs = seen.arguments or ((), {})
    texts = _argument_texts(caller, len(args))
    leaves = [
        (leaf, _NNX_VALUE.sub("", leaf_name(stem, path)))
        for stem, value in (*zip(texts, args, strict=True), *sorted(kwargs.items()))
        for path, leaf in flatten(value)[0]
        if hasattr(leaf, "shape")
    ]
    by_identity = {id(leaf): name for leaf, name in reversed(leaves)}
    # A wrapper such as pmap may pass copies on.
    by_place = [name for _, name in leaves] if len(leaves) == len(arrays) else [""] * len(arrays)
    return [by_identity.get(id(x), name) for x, name in zip(arrays, by_place, strict=True)]


def _argument_texts(caller: FrameType, count: int) -> list[str]:
    """The source of the positional arguments of the call that a frame is making."""
    code = caller.f_code
    position = next(islice(code.co_positions(), max(caller.f_lasti, 0) // 2, None))
    node = expression_at(code.co_filename, *position)
    written = node.args if isinstance(node, ast.Call) else []
    plain = list(takewhile(lambda argument: not isinstance(argument, ast.Starred), written))
    fits = len(plain) == count or len(plain) < min(len(written), count)  # Not so for a method.
    texts = ([ast.unparse(argument) for argument in plain if fits] + [""] * count)[:count]
    return [
        text if 0 < len(text) <= _LONGEST_NAME else f"args[{number}]"
        for number, text in enumerate(texts)
    ]
