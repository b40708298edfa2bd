"""Where in the user's source an operation was made."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Span(NamedTuple):
    """An expression's extent, as ``ast`` gives it: lines from 1, UTF-8 offsets from 0."""

    line: int
    end_line: int | None = None
    offset: int | None = None
    end_offset: int | None = None


@dataclass(eq=False, slots=True)
class Origin:
    """An expression outside JAX, and the calls that led to it. Equal origins are one object."""

    path: str
    span: Span
    function: str = ""
    caller: Origin | None = field(default=None, repr=False)
    installed: bool = False  # In an installed library such as Flax, not in the user's own files.
    printed: bool = False  # In the text of a printed jaxpr, not in Python source.
    instruction: int | None = None  # Its offset in the bytecode, which gives the order of a run.

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def own(self) -> Origin:
        """The innermost place in the user's own files or, failing that, this one."""
        return next((origin for origin in self.outwards() if not origin.installed), self)

    def outwards(self) -> Iterator[Origin]:
        origin: Origin | None = self
        while origin is not None:
            yield origin
            origin = origin.caller

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"
