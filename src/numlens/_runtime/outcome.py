"""What one process found, in a form that can travel to another, and the merging of ranks."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from numlens._report import Failure, Finding, Note


@dataclass(kw_only=True)
class Outcome:
    findings: list[Finding] = field(default_factory=list)
    errors: list[Failure] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    operations: int = 0
    torch_version: str = ""

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str) -> "Outcome":
        data = json.loads(text)
        data["findings"] = [_finding(fields) for fields in data["findings"]]
        data["errors"] = [Failure(**fields) for fields in data["errors"]]
        return cls(**data)


def merge(outcomes: Sequence[tuple[int, Outcome]]) -> Outcome:
    """One outcome from those of the ranks, each given with its number. The order is kept."""
    findings: dict[tuple[object, ...], Finding] = {}
    for rank, outcome in outcomes:
        for finding in outcome.findings:
            key = (finding.path, finding.line, finding.column, finding.op, finding.code)
            finding = replace(finding, ranks=(rank,))
            findings[key] = _both(findings[key], finding) if key in findings else finding
    return Outcome(
        findings=list(findings.values()),
        errors=[
            replace(error, message=f"on rank {rank}, {error.message}")
            for rank, outcome in outcomes
            for error in outcome.errors
        ],
        remarks=list(dict.fromkeys(text for _, outcome in outcomes for text in outcome.remarks)),
        operations=sum(outcome.operations for _, outcome in outcomes),
        torch_version=max(outcome.torch_version for _, outcome in outcomes),
    )


def _both(one: Finding, other: Finding) -> Finding:
    surer = other if other.confidence == "certain" and one.confidence != "certain" else one
    placed = [note for note in (*one.notes, *other.notes) if note.path]
    return replace(
        surer,
        phase=one.phase if one.phase == other.phase else "both",
        notes=tuple(dict.fromkeys([*surer.notes, *placed])),
        calls=sum(_given([one.calls, other.calls])) or None,
        impact=max(_given([one.impact, other.impact]), default=None),
        ranks=tuple(sorted({*(one.ranks or ()), *(other.ranks or ())})),
    )


def _given(numbers: Iterable[Any]) -> list[Any]:
    return [number for number in numbers if number is not None]


def _finding(fields: dict[str, Any]) -> Finding:
    fields["notes"] = [Note(**note) for note in fields["notes"]]
    tuples: dict[str, Any] = {k: tuple(v) for k, v in fields.items() if isinstance(v, list)}
    return Finding(**fields | tuples)
