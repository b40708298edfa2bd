"""The report of ``lint``, ``trace`` and ``replay``."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields

from numlens._catalog import wording
from numlens._catalog.finding import Finding, location_of
from numlens._catalog.rules import rules
from numlens._phrases import counted
from numlens._report import CodeHelp, Diagnostic, Filter, Group, Related, Report, Row, Severity
from numlens._source import Fix

JSON_VERSION = 1

_SEVERITIES = {"certain": Severity.WARNING, "possible": Severity.POSSIBLE}
_SARIF_PROPERTIES = (
    *("op", "confidence", "devices", "phase", "deterministic_mode"),
    *("cell", "calls", "impact", "ranks", "reaches"),
)
# Indenting would leave the encoder that is written in C, and be several times slower.
_encode = json.JSONEncoder(default=vars, allow_nan=False).encode


@dataclass(frozen=True, kw_only=True)
class FindingReport(Report):
    """Findings in the order to show them, grouped by what deterministic mode does about each."""

    noun = "finding"
    topic = "reproducibility"
    footer = "`numlens rule CODE` explains a rule."
    groups = {
        "fixed": Group(
            "the mode fixes it",
            "Fixed by deterministic mode",
            "One line cures these: `torch.use_deterministic_algorithms(True)`. It may cost speed.",
            "green",
        ),
        "raises": Group(
            "the mode raises",
            "Would raise an error",
            "Deterministic mode refuses these. Replace them before turning it on.",
            "red",
        ),
        "unaffected": Group(
            "change the code",
            "Need a change of code",
            "Deterministic mode is no cure for these. Each finding says what to do.",
            "yellow",
        ),
    }

    findings: Sequence[Finding] = ()
    fixes: Mapping[Finding, Fix] = field(default_factory=dict)
    scope: str = ""
    """What was examined, to follow "3 findings in": ``"12 files"``, ``"1,204 operations"``."""
    torch_version: str = ""
    """The version judged by, and perhaps why: ``"2.13"``, ``"2.1 (from requirements.txt)"``."""

    def count(self) -> int:
        return len(self.findings)

    def diagnostics(self) -> Iterator[Diagnostic]:
        return (diagnostic_of(finding, self.fixes.get(finding)) for finding in self.findings)

    def title(self) -> str:
        if self.findings:
            observed = self.command in ("replay", "compare")
            return "The runs differ" if observed else "Results can differ from run to run"
        if self.errors:
            return "The check could not be completed"
        return "No source of variation was found"

    def tally(self) -> str:
        """``3 findings (1 possible) in 12 files, for torch 2.13.``"""
        possible = sum(finding.confidence == "possible" for finding in self.findings)
        text = counted(len(self.findings), "finding") if self.findings else "No findings"
        text += f" ({possible:,} possible)" if possible else ""
        text += f" in {self.scope}" if self.scope else ""
        text += f", for torch {self.torch_version}." if self.torch_version else "."
        return f"{text} Incomplete: {counted(len(self.errors), 'error')}." if self.errors else text

    def advice(self) -> str:
        """What deterministic mode would make of the findings."""
        if not self.findings:
            return ""
        counts = Counter(map(_group, self.findings))
        verbs = {"fixed": "fix", "raises": "raise an error at"}
        effects = [f"{verb} {counts[group]:,}" for group, verb in verbs.items() if counts[group]]
        text = f"Deterministic mode would {' and '.join(effects) or 'fix none'}"
        if rest := counts["unaffected"]:
            text += f"; {rest:,} {'needs' if rest == 1 else 'need'} a change of code"
        return f"{text}."

    def code_help(self, code: str) -> CodeHelp:
        more = f"Run `numlens rule {code}` for the reason, an example and the cure."
        return CodeHelp(rules()[code].summary, more)

    def filters(self) -> Sequence[Filter]:
        devices = sorted({device for finding in self.findings for device in finding.devices or ()})
        return (
            Filter("confidence", {word: word.capitalize() for word in _SEVERITIES}),
            Filter("device", {device: device.upper() for device in devices}),
        )

    def to_json(self) -> str:
        """Every field of every finding, one finding a line."""
        members = {
            "version": str(JSON_VERSION),
            "findings": _array(self.findings),
            "errors": _array(self.errors),
            **{name: _encode(value) for name, value in self.more_json().items()},
        }
        return "{\n" + ",\n".join(f'  "{name}": {text}' for name, text in members.items()) + "\n}\n"

    def more_json(self) -> Mapping[str, object]:
        """The members of the JSON that follow the errors."""
        return {"remarks": list(self.remarks)} if self.remarks else {}

    def table(self) -> tuple[Sequence[str], Iterable[Iterable[object]]]:
        rows = (
            (vars(finding) | {"notes": tuple(map(wording.remark, finding.notes))}).values()
            for finding in self.findings
        )
        return [column.name for column in fields(Finding)], rows


def diagnostic_of(finding: Finding, fix: Fix | None = None) -> Diagnostic:
    """A finding in the form that the formats show."""
    seen = wording.observed(finding.calls, finding.ranks, finding.impact)
    rows = [
        Row("note", wording.behaviour(finding.devices, finding.phase, finding.deterministic_mode)),
        Row("seen", seen),
        *(Row("note", wording.remark(note)) for note in finding.notes),
        Row("help", finding.help),
    ]
    return Diagnostic(
        location=location_of(finding),
        code=finding.code,
        severity=_SEVERITIES[finding.confidence],
        message=finding.message,
        rows=tuple(row for row in rows if row.text),
        related=tuple(
            Related(note.message, note.path, note.line, note.cell)
            for note in finding.notes
            if note.path is not None
        ),
        fix=fix,
        aside=seen,
        group=_group(finding),
        facets={"confidence": (finding.confidence,), "device": finding.devices or ()},
        properties={name: getattr(finding, name) for name in _SARIF_PROPERTIES},
    )


def _group(finding: Finding) -> str:
    return finding.deterministic_mode or "unaffected"


def _array(records: Iterable[object]) -> str:
    rows = ",\n    ".join(map(_encode, records))
    return f"[\n    {rows}\n  ]" if rows else "[]"
