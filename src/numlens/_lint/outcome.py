"""What the rules find in a set of files, and its form for the cache."""

from typing import NamedTuple

from numlens._catalog.finding import Finding, finding_from_data, finding_to_data
from numlens._report import Failure
from numlens._source import Edit, Fix, Location

_PackedFix = tuple[str, list[tuple[str, int, int, int, int, str]]]  # A title, and the edits.
_PackedCause = tuple[str, list[tuple[str, int, int, int, int, int | None]]]
_PackedFinding = tuple[dict[str, object], _PackedFix | None, _PackedCause | None]
PackedOutcome = tuple[list[_PackedFinding], list[tuple[str, str]], list[str], int]


class CommonCause(NamedTuple):
    """Of a finding that is reported once: the catalog's entry, and the uses that it stands for."""

    name: str
    others: list[Location]


class Outcome(NamedTuple):
    """The findings of every rule, before any are selected or matched with a baseline."""

    findings: list[Finding]
    fixes: dict[Finding, Fix]
    common: dict[Finding, CommonCause]
    failures: list[Failure]
    remarks: list[str]
    silenced: int
    """How many findings comments have silenced."""

    def packed(self) -> PackedOutcome:
        """The same in built-in types, which are all that ``marshal`` stores."""
        findings = [
            (finding_to_data(f), _pack_fix(self.fixes.get(f)), _pack_cause(self.common.get(f)))
            for f in self.findings
        ]
        failures = [(failure.path, failure.message) for failure in self.failures]
        return findings, failures, self.remarks, self.silenced

    @staticmethod
    def unpack(packed: PackedOutcome) -> "Outcome":
        stored, reasons, remarks, silenced = packed
        findings, fixes, common = [], {}, {}
        for fields, fix, cause in stored:
            findings.append(finding := finding_from_data(fields))
            if fix is not None:
                fixes[finding] = _unpack_fix(fix)
            if cause is not None:
                common[finding] = CommonCause(cause[0], list(map(Location._make, cause[1])))
        failures = [Failure(path=path, message=message) for path, message in reasons]
        return Outcome(findings, fixes, common, failures, remarks, silenced)


def _pack_cause(cause: CommonCause | None) -> _PackedCause | None:
    return None if cause is None else (cause.name, [place[:] for place in cause.others])


def _pack_fix(fix: Fix | None) -> _PackedFix | None:
    if fix is None:
        return None
    edits = [
        (at.path, at.line, at.column, at.end_line, at.end_column, new) for at, new in fix.edits
    ]
    return fix.title, edits


def _unpack_fix(packed: _PackedFix) -> Fix:
    title, edits = packed
    return Fix(title, tuple(Edit(Location(*edit[:-1]), edit[-1]) for edit in edits))
