"""Running the rules over the linked summaries, and turning their violations into findings."""

from collections.abc import Iterator

from numlens._catalog import Version
from numlens._catalog.finding import Finding, Note
from numlens._catalog.wording import remark
from numlens._collector import collector_paused
from numlens._lint.config import MODES, Settings
from numlens._lint.folding import fold, is_common, is_ignored
from numlens._lint.outcome import CommonCause, Outcome
from numlens._lint.rules import CHECKS, Checker, Violation
from numlens._lint.rules.settings import programs_with
from numlens._lint.semantic.catalog_calls import CatalogCalls
from numlens._lint.semantic.context import Modes
from numlens._lint.semantic.gradients import Gradients
from numlens._lint.semantic.model import Model
from numlens._lint.semantic.programs import Programs
from numlens._lint.semantic.project import Project
from numlens._lint.summary.terms import Span
from numlens._lint.workers import FileSummary, deep_recursion
from numlens._report import Failure
from numlens._source.location import format_place

_RECURSION_LIMIT = 12_000  # Enough for the deepest term that a summary can hold.
_LACKS_IT = "this program runs it without the setting, though another has that"


def analyse(
    files: list[FileSummary], settings: Settings, version: Version, focus: str | None = None
) -> Outcome:
    """Link the files into one project, and run every rule on it, or only on the file ``focus``."""
    failures = [
        Failure(path=file.path, message=message)
        for file in files
        for message in ([file.result] if isinstance(file.result, str) else file.result.errors)
    ]
    devices = ("cpu", "cuda") if settings.device == "any" else (settings.device,)
    with deep_recursion(_RECURSION_LIMIT), collector_paused():
        summaries = ((f.path, f.result) for f in files if not isinstance(f.result, str))
        project = Project(summaries, focus)
        model = Model(project)
        modes, programs = Modes(model, MODES.index(settings.deterministic)), Programs(model)
        gradients, calls = Gradients(model, programs), CatalogCalls(model, devices)
        checker = Checker(project, model, programs, modes, gradients, calls, version, devices)
        return _judge(checker, failures)


def _judge(checker: Checker, failures: list[Failure]) -> Outcome:
    found = [violation for check in CHECKS for violation in check(checker)]
    if any(each.fix and each.fix_enables_mode for each in found) and _mode_raises(checker, found):
        found = [each._replace(fix=None) if each.fix_enables_mode else each for each in found]
    by_place = {_place(each): each for each in reversed(list(_not_cured(checker, found)))}
    folded = fold([by_place[place] for place in sorted(by_place)], checker.programs)
    folded = [each for each in folded if checker.project.is_judged(each.violation.at.scope.module)]
    kept = [each for each in folded if not is_ignored(each.violation)]
    kept.sort(key=lambda each: _place(each.violation))
    findings, fixes, common = [], {}, {}
    for violation, others in kept:
        findings.append(finding := _finding(violation))
        if violation.fix is not None and finding.cell is None:  # Notebooks are not changed.
            fixes[finding] = violation.fix
        if violation.entry and is_common(violation):
            common[finding] = CommonCause(violation.entry.id, [use.at.location for use in others])
    remarks = [*_warnings(checker.project), *_uncovered(checker, [v for v, _ in kept])]
    return Outcome(findings, fixes, common, failures, remarks, len(folded) - len(kept))


def _mode_raises(checker: Checker, found: list[Violation]) -> bool:
    """Whether code that runs today, in any file, would raise an error in deterministic mode."""
    project, focus = checker.project, checker.project.focus
    if focus is not None:
        project.focus = None
        found = [violation for check in CHECKS for violation in check(checker)]
        project.focus = focus
    return any(each.mode == "raises" for each in found)


def _place(violation: Violation) -> tuple[str, Span, str]:
    return violation.at.scope.module.path, violation.at.span, violation.code


def _not_cured(checker: Checker, violations: list[Violation]) -> Iterator[Violation]:
    """Those for which some program that runs them lacks the setting that would cure them."""
    names = {violation.safe_with for violation in violations if violation.safe_with}
    cured = {name: programs_with(checker, name) for name in sorted(names)}
    for violation in violations:
        cured_in = cured.get(violation.safe_with or "", 0)
        programs = checker.programs.responsible(violation.at) if cured_in else 0
        if not programs & cured_in:
            yield violation
        elif lacking := (programs & checker.programs.training or programs) & ~cured_in:
            scripts = list(checker.programs.entry_points(lacking).values())[:1]
            notes = [e.scope.module.note(e.scope.line, _LACKS_IT) for e in scripts]
            yield violation._replace(cured_in=programs & ~lacking, notes=(*notes, *violation.notes))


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
    for module in project.judged_modules:
        yield from (remark(module.note(*warning)) for warning in module.summary.warnings)


def _uncovered(checker: Checker, violations: list[Violation]) -> Iterator[str]:
    """Say why findings remain that a switch somewhere else may well cover."""
    switches = [s.call for s in checker.modes.switches if s.state and not s.call.scope.is_test]
    switched = {call.scope.module for call in switches}
    elsewhere = any(v.mode == "fixed" and v.at.scope.module not in switched for v in violations)
    if switches and elsewhere and not checker.modes.declared:
        at = switches[0].location
        yield (
            f"{format_place(at.path, at.cell, at.line)} turns deterministic mode on. "
            "If that holds for all this code, set deterministic = true in [tool.numlens]."
        )
