"""What linking the summaries gives, in a form that the cache can hold."""

from typing import Any, NamedTuple

from numlens._report import Failure, Finding, Note

Edits = tuple[tuple[tuple[int, int, int, int], str], ...]


class Outcome(NamedTuple):
    """The findings of every rule, before any are selected or matched with a baseline."""

    findings: list[Finding]
    fixes: dict[Finding, Edits]
    failures: list[Failure]
    remarks: list[str]
    silenced: int

    def packed(self) -> tuple[Any, ...]:
        findings = [
            (
                vars(finding) | {"notes": list(map(vars, finding.notes))},
                tuple(map(tuple, self.fixes.get(finding, ()))),
            )
            for finding in self.findings
        ]
        return findings, list(map(vars, self.failures)), self.remarks, self.silenced

    @staticmethod
    def unpack(packed: tuple[Any, ...]) -> "Outcome":
        stored, failures, remarks, silenced = packed
        outcome = Outcome([], {}, [Failure(**fields) for fields in failures], remarks, silenced)
        for fields, edits in stored:
            notes = tuple(Note(**note) for note in fields["notes"])
            outcome.findings.append(Finding(**fields | {"notes": notes}))
            if edits:
                outcome.fixes[outcome.findings[-1]] = edits
        return outcome
