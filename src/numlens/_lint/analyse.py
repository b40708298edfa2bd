"""Running the rules over the linked summaries, and turning their violations into findings."""

from collections.abc import Iterator

from numlens._catalog import Version
from numlens._catalog.finding import Finding, Note
from numlens._catalog.wording import remark
from numlens._collector import collector_paused
from numlens._lint.config import MODES, Settings
from numlens._lint.outcome import Outcome
from numlens._lint.rules import CHECKS, Checker, Violation
from numlens._lint.rules.backend_flags import cudnn_is_deterministic
from numlens._lint.semantic.catalog_calls import CatalogCalls
from numlens._lint.semantic.context import Modes
from numlens._lint.semantic.model import Model
from numlens._lint.semantic.project import Project
from numlens._lint.summary.terms import Span
from numlens._lint.workers import FileSummary, deep_recursion
from numlens._phrases import counted
from numlens._report import Failure
from numlens._source.location import format_place
from numlens._source.suppressions import is_silenced

_RECURSION_LIMIT = 12_000  # Enough for the deepest term that a summary can hold.


def analyse(files: list[FileSummary], settings: Settings, version: Version) -> Outcome:
    """Link the files into one project, and run every rule on it."""
    failures = [Failure(path=f.path, message=f.result) for f in files if isinstance(f.result, str)]
    devices = ("cpu", "cuda") if settings.device == "any" else (settings.device,)
    with deep_recursion(_RECURSION_LIMIT), collector_paused():
        project = Project((f.path, f.result) for f in files if not isinstance(f.result, str))
        model = Model(project)
        modes = Modes(model, MODES.index(settings.deterministic))
        checker = Checker(project, model, modes, CatalogCalls(model), version, devices)
        return _judge(checker, failures)


def _judge(checker: Checker, failures: list[Failure]) -> Outcome:
    found = [violation for check in CHECKS for violation in check(checker)]
    if any(each.mode == "raises" for each in found):  # Code that runs today would then raise.
        found = [each._replace(fix=None) if each.fix_enables_mode else each for each in found]
    if cudnn_is_deterministic(checker):
        found = [v for v in found if not (v.entry and v.entry.safe_with == "cudnn-deterministic")]
    found = _merged(sorted(found, key=_place))
    kept = [violation for violation in found if not _is_silenced(violation)]
    findings = list(map(_finding, kept))
    fixes = {
        finding: violation.fix
        for finding, violation in zip(findings, kept, strict=True)
        if violation.fix is not None and finding.cell is None  # Notebooks are not changed.
    }
    remarks = [*_warnings(checker.project), *_uncovered(checker, kept)]
    return Outcome(findings, fixes, failures, remarks, len(found) - len(kept))


def _place(violation: Violation) -> tuple[str, Span, str]:
    return violation.at.scope.module.path, violation.at.span, violation.code


def _merged(violations: list[Violation]) -> list[Violation]:
    """One violation for each place and code, and one for each entry that is reported once."""
    groups: dict[object, list[Violation]] = {}
    for each in violations:
        key = each.entry.id if each.entry and each.entry.report_once else _place(each)
        groups.setdefault(key, []).append(each)
    firsts = []
    for first, *rest in groups.values():
        if rest and first.entry and first.entry.report_once:
            count = Note(message=f"this also stands for {counted(len(rest), 'other use')}")
            first = first._replace(notes=(count, *first.notes))
        firsts.append(first)
    return firsts


def _is_silenced(violation: Violation) -> bool:
    at = violation.at
    return is_silenced(at.scope.module.summary.suppressions, violation.code, at.line, at.end_line)


def _finding(violation: Violation) -> Finding:
    doubts = [Note(message=doubt) for doubt in dict.fromkeys(violation.doubts)]
    return Finding(
        **violation.at.location._asdict(),
        code=violation.code,
        op=violation.op,
        message=violation.message,
        help=violation.help,
        confidence="possible" if doubts else "certain",
        devices=violation.devices,
        phase=violation.phase,
        deterministic_mode=violation.mode,
        notes=(*doubts, *violation.notes),
    )


def _warnings(project: Project) -> Iterator[str]:
    for module in project.modules:
        yield from (remark(module.note(*warning)) for warning in module.summary.warnings)


def _uncovered(checker: Checker, violations: list[Violation]) -> Iterator[str]:
    """Say why findings remain that a switch somewhere else may well cover."""
    switches = [switch.call for switch in checker.modes.switches if switch.state]
    switched = {call.scope.module for call in switches}
    elsewhere = any(v.mode == "fixed" and v.at.scope.module not in switched for v in violations)
    if switches and elsewhere and not checker.modes.declared:
        at = switches[0].location
        yield (
            f"{format_place(at.path, at.cell, at.line)} turns deterministic mode on. "
            "If that holds for all this code, set deterministic = true in [tool.numlens]."
        )
