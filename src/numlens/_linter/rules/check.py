"""What a rule is given, and what it gives back."""

from typing import NamedTuple

from numlens._catalog import Version
from numlens._catalog.model import Mode, Phase
from numlens._linter.semantic.context import Modes
from numlens._linter.semantic.model import Model
from numlens._linter.semantic.project import Project, Scope
from numlens._linter.semantic.values import Constant
from numlens._linter.summary.terms import Span
from numlens._report import Note

_MOST_PLACES = 20


class Check(NamedTuple):
    project: Project
    model: Model
    modes: Modes
    version: Version
    devices: tuple[str, ...]


class Edit(NamedTuple):
    """Put ``text`` in the place of ``span``, which may be empty."""

    span: Span
    text: str


class Site(NamedTuple):
    """A finding, before it is placed in a cell and passed through suppressions."""

    scope: Scope
    span: Span
    code: str
    message: str
    help: str
    op: str | None = None
    doubts: tuple[str, ...] = ()  # Why it is only possible.
    devices: tuple[str, ...] | None = None
    phase: Phase | None = None
    mode: Mode | None = None
    notes: tuple[Note, ...] = ()
    fix: tuple[Edit, ...] = ()
    group: str = ""  # Of the sites in one group, only the first is reported.


def where_set(constant: Constant, what: str, scope: Scope, span: Span) -> tuple[Note, ...]:
    """A note on where a deciding value was set, unless that is in the finding itself."""
    if constant.scope is None:
        return ()
    if constant.scope.module is scope.module and span[0] <= constant.line <= span[2]:
        return ()
    return (constant.scope.module.note(constant.line, f"{what} is {constant.value!r} from here"),)


def some(places: list[Note]) -> tuple[Note, ...]:
    """The first of many places, and a count of the rest."""
    rest = len(places) - _MOST_PLACES
    if rest <= 1:
        return tuple(places)
    return (*places[:_MOST_PLACES], Note(message=f"and {rest:,} more places"))
