"""Running the rules over the linked summaries, and turning their sites into findings."""

from collections.abc import Iterator

from numlens._catalog import Version
from numlens._linter.outcome import Edits, Outcome
from numlens._linter.rules import FAMILIES, Check, Site
from numlens._linter.rules.settings import cudnn_is_deterministic
from numlens._linter.semantic.context import Modes
from numlens._linter.semantic.model import Model
from numlens._linter.semantic.project import Project
from numlens._linter.settings import MODES, Settings
from numlens._linter.source import locate
from numlens._linter.suppressions import is_silenced
from numlens._linter.workers import Read, room_to_work
from numlens._report import Failure, Finding, Note
from numlens._report.wording import counted, place, remark

_RECURSION_LIMIT = 12_000  # Enough for the deepest term that a summary can hold.


def link(reads: list[Read], settings: Settings, version: Version) -> Outcome:
    failures = [Failure(path=r.path, message=r.result) for r in reads if isinstance(r.result, str)]
    devices = ("cpu", "cuda") if settings.device == "any" else (settings.device,)
    with room_to_work(_RECURSION_LIMIT):
        project = Project((r.path, r.result) for r in reads if not isinstance(r.result, str))
        model = Model(project)
        modes = Modes(model, MODES.index(settings.deterministic))
        return _judge(Check(project, model, modes, version, devices), failures)


def _judge(check: Check, failures: list[Failure]) -> Outcome:
    sites = [site for family in FAMILIES for site in family(check)]
    if cudnn_is_deterministic(check):
        sites = [site for site in sites if site.group != "convolution"]
    sites = _collapsed(sorted(sites, key=lambda s: (s.scope.module.path, s.span, s.code)))
    kept = [site for site in sites if not _is_silenced(site)]
    findings = list(map(_finding, kept))
    fixes: dict[Finding, Edits] = {f: s.fix for f, s in zip(findings, kept, strict=True) if s.fix}
    remarks = [*_warnings(check.project), *_uncovered(check, kept)]
    return Outcome(findings, fixes, failures, remarks, len(sites) - len(kept))


def _collapsed(sites: list[Site]) -> list[Site]:
    """One site for each place and code, and one for each group."""
    groups: dict[object, list[Site]] = {}
    for site in sites:
        groups.setdefault(site.group or (site.scope.module, site.span, site.code), []).append(site)
    firsts = []
    for first, *rest in groups.values():
        count = Note(message=f"this also stands for {counted(len(rest), 'other use')}")
        firsts.append(
            first._replace(notes=(count, *first.notes)) if first.group and rest else first
        )
    return firsts


def _is_silenced(site: Site) -> bool:
    suppressions = site.scope.module.summary.suppressions
    return is_silenced(suppressions, site.code, site.span[0], site.span[2])


def _finding(site: Site) -> Finding:
    module = site.scope.module
    cell, line = locate(module.summary.cells, site.span[0])
    doubts = [Note(message=doubt) for doubt in dict.fromkeys(site.doubts)]
    return Finding(
        path=module.path,
        cell=cell,
        line=line,
        column=site.span[1],
        end_line=line + site.span[2] - site.span[0],
        end_column=site.span[3],
        code=site.code,
        op=site.op,
        message=site.message,
        help=site.help,
        confidence="possible" if doubts else "certain",
        devices=site.devices,
        phase=site.phase,
        deterministic_mode=site.mode,
        notes=(*doubts, *site.notes),
    )


def _warnings(project: Project) -> Iterator[str]:
    for module in project.modules:
        yield from (remark(module.note(*warning)) for warning in module.summary.warnings)


def _uncovered(check: Check, sites: list[Site]) -> Iterator[str]:
    """Say why findings remain that a switch somewhere else may well cover."""
    switches = [switch.call for switch in check.modes.switches if switch.state]
    switched = {call.scope.module for call in switches}
    elsewhere = any(s.mode == "fixed" and s.scope.module not in switched for s in sites)
    if switches and elsewhere and not check.modes.declared:
        note = switches[0].scope.module.note(switches[0].span[0], "")
        yield (
            f"{place(note.path or '', note.cell, note.line)} turns deterministic mode on. If that "
            "holds for all this code, set deterministic = true in [tool.numlens]."
        )
