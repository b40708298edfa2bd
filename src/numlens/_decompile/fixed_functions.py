"""Telling whether a call passes the very function that a program was traced with.

Source can only check such a function's name, which two lambdas share. A ``Program`` still has the
function, so it compares the code too.
"""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import NamedTuple

import numpy as np

from numlens._jax.pytrees import KeyPath, flatten


class FixedFunction(NamedTuple):
    """A function at ``path`` in the argument that has this ``position`` and ``parameter``."""

    position: int
    parameter: str
    path: KeyPath
    function: FunctionType

    def check(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        """Raise ``ValueError`` if the call has another function there."""
        argument = args[self.position] if self.position < len(args) else kwargs.get(self.parameter)
        given = dict(flatten(argument)[0]).get(self.path, self.function)
        if not _same(given, self.function):
            code = self.function.__code__
            raise ValueError(
                f"traced with another function in {self.parameter}: "
                f"{code.co_name} at {code.co_filename}:{code.co_firstlineno}"
            )


def _same(first: object, second: object, depth: int = 4) -> bool:
    """Whether they are equal, or are functions with equal code that close over equal values."""
    if first is second:
        return True
    if not (isinstance(first, FunctionType) and isinstance(second, FunctionType)):
        return type(first) is type(second) and np.array_equal(first, second)  # type: ignore[arg-type]
    ours, theirs = _parts(first), _parts(second)
    alike = depth > 0 and len(ours) == len(theirs)  # A function may close over itself.
    return alike and all(_same(a, b, depth - 1) for a, b in zip(ours, theirs, strict=True))


def _parts(function: FunctionType) -> list[object]:
    code, cells = function.__code__, function.__closure__ or ()
    fixed = [*code.co_names, *code.co_consts, *(function.__defaults__ or ())]
    return [code.co_code, *fixed, *(cell.cell_contents for cell in cells)]
