"""One source of run-to-run variation, as ``lint``, ``trace`` and ``replay`` report it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from numlens._catalog.model import DeterministicMode, Phase
from numlens._source import Location

Confidence = Literal["certain", "possible"]

CALLED_FROM = "called from here"
"""The message of a note on a caller."""


@dataclass(frozen=True, kw_only=True)
class Note:
    """A remark on a finding, such as a caller or where a deciding value was set."""

    message: str
    path: str | None = None
    line: int | None = None
    cell: int | None = None


def note_at(location: Location, message: str) -> Note:
    """A note on the line at which ``location`` starts."""
    return Note(message=message, path=location.path, line=location.line, cell=location.cell)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A place in the user's source whose result can differ between runs.

    Lines and columns count from 1, columns count characters, and ``end_column`` is just past the
    last one. In a notebook, ``cell`` counts from 1 and lines count within it. A field that does not
    apply is None.

    Only a run gives the last four fields: how many ``calls`` could vary, their ``impact`` (the
    largest relative change that another summation order made), the ``ranks`` of a distributed run
    that saw it, and the results that a difference ``reaches``.
    """

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    code: str
    op: str | None = None
    message: str
    help: str
    confidence: Confidence = "certain"
    devices: tuple[str, ...] | None = None
    phase: Phase | None = None
    deterministic_mode: DeterministicMode | None = None
    cell: int | None = None
    notes: tuple[Note, ...] = ()
    calls: int | None = None
    impact: float | None = None
    ranks: tuple[int, ...] | None = None
    reaches: tuple[str, ...] | None = None

    def __str__(self) -> str:
        from numlens._catalog.report import diagnostic_of
        from numlens._report.as_concise import line

        return line(diagnostic_of(self), colour=False)

    def _repr_html_(self) -> str:
        return Findings([self])._repr_html_()


def location_of(finding: Finding) -> Location:
    start, end = (finding.line, finding.column), (finding.end_line, finding.end_column)
    return Location(finding.path, *start, *end, finding.cell)


class Findings(list[Finding]):
    """A list of findings that Jupyter shows with their source."""

    def _repr_html_(self) -> str:
        from numlens._catalog.report import FindingReport
        from numlens._report.as_html import fragment

        return fragment(FindingReport(command="", findings=self), summary=len(self) != 1)


def finding_to_data(finding: Finding) -> dict[str, object]:
    """A finding's fields as built-in values, which ``json`` and ``marshal`` can both store."""
    return vars(finding) | {"notes": [dict(vars(note)) for note in finding.notes]}


def finding_from_data(data: Mapping[str, Any]) -> Finding:
    """The finding that ``finding_to_data`` was given, even if JSON made lists of its tuples."""
    tuples = {name: tuple(value) for name, value in data.items() if isinstance(value, list)}
    notes = tuple(Note(**note) for note in data["notes"])
    return Finding(**{**data, **tuples, "notes": notes})
