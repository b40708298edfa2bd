"""The report of ``lint``, which leads with what to do first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from numlens._catalog.finding import Finding
from numlens._catalog.report import FindingReport, diagnostic_of
from numlens._catalog.rules import rules
from numlens._lint.outcome import CommonCause
from numlens._report import Diagnostic, Group, SharedCause


@dataclass(frozen=True, kw_only=True)
class LintReport(FindingReport):
    """Formats for programs keep the findings in the order of their files."""

    groups = {
        "data": Group(
            "changes the data",
            "Change the data or the model",
            "Runs differ from the start, and by more than rounding. Mend these first.",
            "red",
        ),
        "raises": FindingReport.groups["raises"],
        "unaffected": FindingReport.groups["unaffected"],
        "fixed": Group(
            "one line cures it",
            "Cured by one line",
            "Deterministic mode, or another setting, cures each of these. It may cost speed.",
            "green",
        ),
    }

    common: dict[Finding, CommonCause] = field(default_factory=dict)
    is_folded: bool = True

    def diagnostics(self) -> Iterator[Diagnostic]:
        for finding in self.findings:
            cause = self.common.get(finding)
            diagnostic = diagnostic_of(finding, self.fixes.get(finding))
            yield replace(diagnostic, group=_group(finding), identity=cause.name if cause else "")

    def causes(self) -> Sequence[SharedCause]:
        """By group, and within one the certain first."""
        by_cause: dict[tuple[object, ...], list[Diagnostic]] = {}
        for finding, each in zip(self.findings, self.diagnostics(), strict=True):
            notes = each.rows if each.group == "data" else finding.help  # They show the seeds.
            key = (each.group, each.code, each.headline, notes) if self.is_folded else (id(each),)
            by_cause.setdefault(key, []).append(each)
        order = list(self.groups)
        causes = [SharedCause(first.group, first, others) for first, *others in by_cause.values()]
        return sorted(
            causes, key=lambda c: (order.index(c.group), c.first.headline != c.first.message)
        )


def _group(finding: Finding) -> str:
    return rules()[finding.code].group or finding.deterministic_mode or "unaffected"
