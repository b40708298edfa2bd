"""One thing to tell the user about a place in their source, in a form that every format takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from numlens._source import Fix, Location


class Severity(Enum):
    """How a diagnostic is shown: its style in a terminal, and its level in SARIF and on GitHub."""

    ERROR = ("bold red", "error", "error")
    """A result is wrong."""
    WARNING = ("bold red", "warning", "warning")
    """A result can be wrong, or can differ."""
    POSSIBLE = ("bold yellow", "note", "notice")
    """The same, if something holds that numlens could not check."""
    RESOLVED = ("bold green", "none", "notice")
    """Something was wrong, and numlens has repaired it."""

    def __init__(self, style: str, sarif_level: str, github_level: str) -> None:
        self.style = style
        self.sarif_level = sarif_level
        self.github_level = github_level


class Row(NamedTuple):
    """A sentence under the message, after a label such as ``cause`` or ``help``."""

    label: str
    text: str


class Related(NamedTuple):
    """Another place that bears on a diagnostic. Only its file need be known."""

    message: str
    path: str
    line: int | None = None
    cell: int | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnostic:
    """What a ``Finding``, a ``Fault`` or a ``Repair`` becomes in order to be shown."""

    location: Location | None
    code: str
    severity: Severity
    message: str
    rows: tuple[Row, ...] = ()
    related: tuple[Related, ...] = ()
    """For formats that link to places. The others show only ``rows``, so say it there too."""
    fix: Fix | None = None
    heading: str = ""
    """What a terminal shows before the message, if not the code."""
    aside: str = ""
    """A few words that the ``concise`` format adds in brackets."""
    source_line: str | None = None
    """The first line of ``location`` as it ran, if that was kept. The file may have changed."""
    group: str = ""
    """The key of one of the report's groups."""
    identity: str = ""
    """What it is known by from run to run, if not by its source text."""
    facets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Its values for the report's filters. Without any, it matches every choice."""
    properties: Mapping[str, object] = field(default_factory=dict)
    """Further fields for SARIF, as plain data."""

    @property
    def headline(self) -> str:
        """The message, marked if it is not certain."""
        return f"{self.message} (possible)" if self.severity is Severity.POSSIBLE else self.message

    def row_lines(self) -> list[str]:
        """Each row as ``label: text``."""
        return [f"{label}: {text}" for label, text in self.rows]
