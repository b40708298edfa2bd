"""What a rule is given, and what it gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from numlens._catalog import Entry, Version
from numlens._catalog.finding import Note
from numlens._catalog.model import DeterministicMode, Phase
from numlens._lint.semantic.catalog_calls import CatalogCalls
from numlens._lint.semantic.context import Modes
from numlens._lint.semantic.gradients import Gradients
from numlens._lint.semantic.model import Model
from numlens._lint.semantic.programs import Programs, ProgramSet
from numlens._lint.semantic.project import Project
from numlens._lint.semantic.values import KnownConstant
from numlens._lint.semantic.views import Occurrence
from numlens._source import Fix

_MOST_PLACES = 20  # In the notes of one finding. More would push it off the screen.


class Checker(NamedTuple):
    """All that a rule may ask, and the release and the devices to judge for."""

    project: Project
    model: Model
    programs: Programs
    modes: Modes
    gradients: Gradients
    catalog_calls: CatalogCalls
    version: Version
    devices: tuple[str, ...]

    @property
    def cuda_devices(self) -> tuple[str, ...]:
        """Those that PyTorch calls ``cuda``."""
        return tuple(name for name in self.devices if name in ("cuda", "rocm"))


class Violation(NamedTuple):
    """A finding, before it is merged with its like and passed through suppressions."""

    at: Occurrence
    code: str
    message: str
    help: str
    op: str | None = None
    doubts: tuple[str, ...] = ()
    """Why it is only possible."""
    devices: tuple[str, ...] | None = None
    phase: Phase | None = None
    mode: DeterministicMode | None = None
    notes: tuple[Note, ...] = ()
    fix: Fix | None = None
    fix_enables_mode: bool = False
    """Whether the fix turns deterministic mode on."""
    entry: Entry | None = None
    """The catalog's entry that it is a use of."""
    options: tuple[tuple[str, str], ...] = ()
    """The string arguments that select that entry, each after its name."""
    safe_with: str | None = None
    """The setting that cures it, by its name in ``settings``."""
    cured_in: ProgramSet = 0
    """The programs that it leaves unharmed, if it harms others."""


def where_set(constant: KnownConstant, what: str, at: Occurrence) -> tuple[Note, ...]:
    """A note on where a deciding value was set, unless that is in the finding itself."""
    if constant.scope is None:
        return ()
    if constant.scope.module is at.scope.module and at.line <= constant.line <= at.end_line:
        return ()
    return (constant.scope.module.note(constant.line, f"{what} is {constant.value!r} from here"),)


def notes_at(places: Sequence[Occurrence], message: str) -> tuple[Note, ...]:
    """The same note at each place or, if they are many, at the first ones and a count."""
    rest = len(places) - _MOST_PLACES
    if rest <= 1:
        return tuple(place.note(message) for place in places)
    return (*notes_at(places[:_MOST_PLACES], message), Note(message=f"and {rest:,} more places"))
