"""The observer behind ``trace``: it assesses the calls that the catalog knows, site by site."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from numlens._catalog import show_version, wording
from numlens._catalog.finding import CALLED_FROM, Finding, Note, note_at
from numlens._catalog.model import Phase
from numlens._launch.outcome import RunOutcome
from numlens._phrases import few
from numlens._source import Location
from numlens._torch.catalog_match import CatalogMatcher, Match, torch_version
from numlens._torch.operators import DispatchedCall
from numlens._torch.risk import GRAIN, Risk, RiskAssessment, assess
from numlens._torch.setup import describe_setup
from numlens._torch.watcher import Watcher
from numlens._trace.settings import CONVOLUTIONS, SettingFindings

_CALLERS_SHOWN = 10  # A library's function can have hundreds.


@dataclass
class _SiteTally:
    """The calls of one operation at one site. ``match`` is that of the highest risk."""

    match: Match
    assessment: RiskAssessment
    calls: int = 0
    devices: set[str] = field(default_factory=set)
    phases: set[Phase] = field(default_factory=set)
    callers: dict[Location, None] = field(default_factory=dict)
    raises: bool = False


class Tracer:
    """An observer that collects findings. ``changed`` is called whenever there is a new finding."""

    def __init__(self, watcher: Watcher, changed: Callable[[], None] = lambda: None) -> None:
        self._watcher = watcher
        self._changed = changed
        self._matcher = CatalogMatcher(watcher.locator)
        self._tallies: dict[tuple[Location, str], _SiteTally] = {}
        self._dormant: dict[Location, None] = {}
        self._settings = SettingFindings(watcher, changed)

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with self._watcher.watching(self), self._settings.watching():
            yield

    def __call__(self, call: DispatchedCall) -> object:
        result = call.run()
        if call.operator.kernel in CONVOLUTIONS:
            self._settings.saw_convolution(call)
        for match in self._matcher.of(call):
            try:
                assessment = assess(match.active, call, result)
            except Exception as error:  # noqa: BLE001 - the finding and a remark say so
                self._watcher.unobserved.could_not_read(call, error)
                assessment = RiskAssessment(Risk.POSSIBLE, "its arguments could not be examined")
            if assessment is not None:
                self._count(match, assessment, call.backward)
        return result

    def findings(self) -> list[Finding]:
        found = [_finding(tally) for _, tally in sorted(self._tallies.copy().items())]
        return sorted(found + self._settings.findings(), key=lambda x: (x.path, x.line, x.column))

    def remarks(self) -> Iterator[str]:
        found = {site for site, _ in self._tallies.copy()}
        if dormant := [site.line_name for site in self._dormant.copy() if site not in found]:
            yield (
                f"repeated indices at {few(dormant)} did not race on the CPU, but will with "
                f"{GRAIN:,} elements or more and several threads."
            )
        judged_as = show_version(torch_version())
        if not f"{torch.__version__}.".startswith(f"{judged_as}."):
            yield f"the catalog lacks torch {torch.__version__}, so it was judged as {judged_as}."
        yield from self._watcher.unobserved.sentences()

    def outcome(self, *, complete: bool = True) -> RunOutcome:
        """What has been seen. Remarks are slow to gather, so only a ``complete`` one has them."""
        return RunOutcome(
            findings=self.findings(),
            remarks=list(self.remarks()) if complete else [],
            operations=self._watcher.operations,
            framework_version=show_version(torch_version()),
            setup=describe_setup() if complete else {},
            complete=complete,
        )

    def _count(self, match: Match, assessment: RiskAssessment, backward: bool) -> None:
        stack = match.origin.stack
        if assessment.risk is Risk.DORMANT:
            self._dormant[stack.site] = None
            return
        tally = self._tallies.setdefault((stack.site, match.name), _SiteTally(match, assessment))
        if assessment.risk > tally.assessment.risk:
            tally.match, tally.assessment = match, assessment
        tally.calls += 1
        tally.devices.update(match.active.entry.devices)
        tally.phases.add("backward" if backward else "forward")
        tally.callers.update(dict.fromkeys(stack.callers))
        tally.raises |= match.active.behaviour.mode == "raises"
        if tally.calls == 1:
            self._changed()


def _finding(tally: _SiteTally) -> Finding:
    (entry, behaviour), origin, name, subject = tally.match
    mode = "raises" if tally.raises else behaviour.mode
    callers = list(tally.callers)
    notes = [Note(message=tally.assessment.reason)] if tally.assessment.reason else []
    notes += [note_at(caller, CALLED_FROM) for caller in callers[:_CALLERS_SHOWN]]
    if len(callers) > _CALLERS_SHOWN:
        notes.append(Note(message=f"and from {len(callers) - _CALLERS_SHOWN} more places"))
    return Finding(
        **origin.stack.site._asdict(),
        code=entry.code,
        op=name,
        message=f"{subject} {entry.why}",
        help=wording.cure(entry.cure, mode),
        confidence="certain" if tally.assessment.risk is Risk.CERTAIN else "possible",
        devices=tuple(sorted(tally.devices)),
        phase="both" if len(tally.phases) > 1 else next(iter(tally.phases), None),
        deterministic_mode=mode,
        notes=tuple(notes),
        calls=tally.calls,
    )
