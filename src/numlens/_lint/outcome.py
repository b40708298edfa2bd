"""What the rules find in a set of files, and its form for the cache."""

from typing import NamedTuple

from numlens._catalog.finding import Finding, finding_from_data, finding_to_data
from numlens._report import Failure
from numlens._source import Edit, Fix, Location

_PackedFix = tuple[str, list[tuple[str, int, int, int, int, str]]]  # A title, and the edits.
PackedOutcome = tuple[
    list[tuple[dict[str, object], _PackedFix | None]], list[tuple[str, str]], list[str], int
]


class Outcome(NamedTuple):
    """The findings of every rule, before any are selected or matched with a baseline."""

    findings: list[Finding]
    fixes: dict[Finding, Fix]
    failures: list[Failure]
    remarks: list[str]
    silenced: int
    """How many findings comments have silenced."""

    def packed(self) -> PackedOutcome:
        """The same in built-in types, which are all that ``marshal`` stores."""
        findings = [(finding_to_data(f), _pack_fix(self.fixes.get(f))) for f in self.findings]
        failures = [(failure.path, failure.message) for failure in self.failures]
        return findings, failures, self.remarks, self.silenced

    @staticmethod
    def unpack(packed: PackedOutcome) -> "Outcome":
        stored, reasons, remarks, silenced = packed
        findings = [(finding_from_data(fields), fix) for fields, fix in stored]
        fixes = {finding: _unpack_fix(fix) for finding, fix in findings if fix is not None}
        failures = [Failure(path=path, message=message) for path, message in reasons]
        return Outcome([finding for finding, _ in findings], fixes, failures, remarks, silenced)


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
