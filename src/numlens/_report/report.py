"""All that one run of ``lint``, ``trace`` or ``replay`` has to say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from numlens._report.finding import Finding
from numlens._report.sources import Sources


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A part of the job that could not be done. The message does not repeat the path."""

    path: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Report:
    """Findings, in the order to show them, and what a reader needs beside them."""

    command: str
    findings: Sequence[Finding] = ()
    errors: Sequence[Failure] = ()
    scope: str = ""
    """What was examined, to follow "3 findings in": ``"12 files"``, ``"1,204 operations"``."""
    torch_version: str = ""
    """The version judged by, and perhaps why: ``"2.13"``, ``"2.1 (from requirements.txt)"``."""
    remarks: Sequence[str] = ()
    """Sentences on the run as a whole, such as what it could not see."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """A one-line title for each code."""
    sources: Sources = field(default_factory=Sources)
