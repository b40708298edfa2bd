"""What one process found, in a form that can be sent to another, and the merging of ranks."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from numlens._catalog.evidence import ResultEvidence
from numlens._catalog.finding import Finding, finding_from_data, finding_to_data
from numlens._report import Failure


@dataclass(kw_only=True)
class RunOutcome:
    findings: list[Finding] = field(default_factory=list)
    secondary: list[Finding] = field(default_factory=list)
    """Findings that are only the effect of something on another rank."""
    errors: list[Failure] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    operations: int = 0
    framework_version: str = ""
    setup: dict[str, str] = field(default_factory=dict)
    results: list[ResultEvidence] = field(default_factory=list)
    differs: bool = False
    """For runs that are compared: whether they fail that."""
    complete: bool = True
    """False in what a job saves along the way, in case the script's process ends without notice."""

    def to_json(self) -> str:
        nested = {
            "findings": [finding_to_data(finding) for finding in self.findings],
            "secondary": [finding_to_data(finding) for finding in self.secondary],
            "errors": [vars(error) for error in self.errors],
        }
        return json.dumps(vars(self) | nested)

    @classmethod
    def from_json(cls, text: str) -> "RunOutcome":
        data = json.loads(text)
        for name in ("findings", "secondary"):
            data[name] = [finding_from_data(fields) for fields in data[name]]
        data["errors"] = [Failure(**fields) for fields in data["errors"]]
        data["results"] = [ResultEvidence(*fields) for fields in data["results"]]
        return cls(**data)


def merge(outcomes: Sequence[tuple[int | None, RunOutcome]]) -> RunOutcome:
    """One outcome from those of the ranks, each given with its number. The order is kept.

    For the processes of one rank, the number is None.
    """
    return RunOutcome(
        findings=_merged((rank, outcome.findings) for rank, outcome in outcomes),
        secondary=_merged((rank, outcome.secondary) for rank, outcome in outcomes),
        errors=[
            error if rank is None else replace(error, message=f"on rank {rank}, {error.message}")
            for rank, outcome in outcomes
            for error in outcome.errors
        ],
        remarks=list(dict.fromkeys(text for _, outcome in outcomes for text in outcome.remarks)),
        operations=sum(outcome.operations for _, outcome in outcomes),
        framework_version=max(outcome.framework_version for _, outcome in outcomes),
        setup=max((outcome for _, outcome in outcomes), key=lambda each: each.operations).setup,
        results=[
            result
            if rank is None
            else result._replace(process=f"{result.process} rank {rank}".strip())
            for rank, outcome in outcomes
            for result in outcome.results
        ],
        differs=any(outcome.differs for _, outcome in outcomes),
        complete=all(outcome.complete for _, outcome in outcomes),
    )


def combined(findings: list[Finding]) -> list[Finding]:
    """One finding for each place, operation and code."""
    return _merged([(None, findings)])


def _merged(by_rank: Iterable[tuple[int | None, list[Finding]]]) -> list[Finding]:
    """One finding for each place, operation and code, with the ranks that saw it."""
    merged: dict[tuple[object, ...], Finding] = {}
    for rank, findings in by_rank:
        for finding in findings:
            key = (finding.path, finding.line, finding.column, finding.op, finding.code)
            finding = finding if rank is None else replace(finding, ranks=(rank,))
            merged[key] = _as_one(merged[key], finding) if key in merged else finding
    return list(merged.values())


def _as_one(one: Finding, other: Finding) -> Finding:
    surer = other if other.confidence == "certain" and one.confidence != "certain" else one
    placed = [note for note in (*one.notes, *other.notes) if note.path]
    impacts = [impact for impact in (one.impact, other.impact) if impact is not None]
    return replace(
        surer,
        phase=one.phase if one.phase == other.phase else "both",
        notes=tuple(dict.fromkeys([*surer.notes, *placed])),
        calls=((one.calls or 0) + (other.calls or 0)) or None,
        impact=max(impacts, default=None),
        ranks=tuple(sorted({*(one.ranks or ()), *(other.ranks or ())})) or None,
        reaches=tuple(dict.fromkeys([*(one.reaches or ()), *(other.reaches or ())]))
        or surer.reaches,
    )
