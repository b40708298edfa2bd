"""One source of run-to-run variation, as ``lint``, ``trace`` and ``replay`` report it."""

from dataclasses import dataclass
from typing import Literal

Confidence = Literal["certain", "possible"]
Phase = Literal["forward", "backward", "both"]
DeterministicMode = Literal["fixed", "raises", "unaffected"]


@dataclass(frozen=True, kw_only=True)
class Note:
    """A remark on a finding, such as a caller or where a deciding value was set."""

    message: str
    path: str | None = None
    line: int | None = None
    cell: int | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A place in the user's source whose result can differ between runs.

    Lines and columns count from 1, columns count characters, and ``end_column`` is just past the
    last one. In a notebook, ``cell`` counts from 1 and lines count within it. A field that does not
    apply is None.

    Only a run gives the last three fields: how many ``calls`` could vary, their ``impact`` (the
    largest relative change that another summation order made), and the ``ranks`` of a distributed
    run that saw it.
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

    def __str__(self) -> str:
        from numlens._report.as_concise import line

        return line(self, colour=False)

    def _repr_html_(self) -> str:
        return Findings([self])._repr_html_()


class Findings(list[Finding]):
    """A list of findings that Jupyter shows with their source."""

    def _repr_html_(self) -> str:
        from numlens._report.as_html import fragment
        from numlens._report.report import Report
        from numlens._report.sources import Sources, read_running

        return fragment(Report(command="", findings=self, sources=Sources(read_running)))
