"""The observer behind ``trace``: it judges each suspect call, and keeps one tally a site."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from numlens._catalog import show_version
from numlens._report import Finding, Note, wording
from numlens._report.finding import Phase
from numlens._runtime.outcome import Outcome
from numlens._runtime.sites import Site
from numlens._runtime.tracing import suspects
from numlens._runtime.tracing.charges import Charge, Charges
from numlens._runtime.tracing.judge import Risk, Verdict, judge
from numlens._runtime.watch.blind import few
from numlens._runtime.watch.operators import Call
from numlens._runtime.watch.watcher import Watcher

_CALLERS_SHOWN = 10


@dataclass
class _Tally:
    charge: Charge
    verdict: Verdict
    calls: int = 0
    devices: set[str] = field(default_factory=set)
    phases: set[Phase] = field(default_factory=set)
    callers: dict[Site, None] = field(default_factory=dict)
    raises: bool = False


class Tracer:
    """Observes calls. ``changed`` is told whenever there is a new finding."""

    def __init__(self, watcher: Watcher, changed: Callable[[], None] = lambda: None) -> None:
        self._watcher = watcher
        self._changed = changed
        self._charges = Charges(watcher)
        self._tallies: dict[tuple[Site, str], _Tally] = {}
        self._dormant: dict[Site, None] = {}

    def __call__(self, call: Call) -> Any:
        result = call.run()
        for charge in self._charges.of(call):
            try:
                verdict = judge(charge.suspect, call, result)
            except Exception as error:  # noqa: BLE001 - watching must not stop the user's program
                self._watcher.blind.could_not_read(call, error)
                verdict = Verdict(Risk.POSSIBLE, "its arguments could not be examined")
            if verdict is not None:
                self._count(charge, verdict, call.backward)
        return result

    def findings(self) -> list[Finding]:
        return [_finding(tally) for _, tally in sorted(self._tallies.copy().items())]

    def remarks(self) -> Iterator[str]:
        found = {site for site, _ in self._tallies.copy()}
        if dormant := [str(site) for site in self._dormant.copy() if site not in found]:
            yield (
                f"repeated indices at {few(dormant)} did not race on the CPU, but will with 32,768 "
                "elements or more and several threads."
            )
        judged_as = show_version(suspects.torch_version())
        if not f"{torch.__version__}.".startswith(f"{judged_as}."):
            yield f"the catalog lacks torch {torch.__version__}, so it was judged as {judged_as}."
        yield from self._watcher.blind.sentences()

    def outcome(self, *, final: bool = True) -> Outcome:
        return Outcome(
            findings=self.findings(),
            remarks=list(self.remarks()) if final else [],
            operations=self._watcher.operations,
            torch_version=show_version(suspects.torch_version()),
        )

    def _count(self, charge: Charge, verdict: Verdict, backward: bool) -> None:
        stack = charge.origin.stack
        if verdict.risk is Risk.DORMANT:
            self._dormant[stack.site] = None
            return
        tally = self._tallies.setdefault((stack.site, charge.name), _Tally(charge, verdict))
        if verdict.risk > tally.verdict.risk:
            tally.charge, tally.verdict = charge, verdict
        tally.calls += 1
        tally.devices.update(charge.suspect.operation.devices)
        tally.phases.add("backward" if backward else "forward")
        tally.callers.update(dict.fromkeys(stack.callers))
        tally.raises |= charge.suspect.behaviour.mode == "raises"
        if tally.calls == 1:
            self._changed()


def _finding(tally: _Tally) -> Finding:
    (operation, behaviour), origin, name, subject = tally.charge
    mode = "raises" if tally.raises else behaviour.mode
    callers = list(tally.callers)
    notes = [Note(message=tally.verdict.reason)] if tally.verdict.reason else []
    notes += [caller.note("called from here") for caller in callers[:_CALLERS_SHOWN]]
    if len(callers) > _CALLERS_SHOWN:
        notes.append(Note(message=f"and from {len(callers) - _CALLERS_SHOWN} more places"))
    return Finding(
        **origin.stack.site.fields(),
        code=operation.code,
        op=name,
        message=f"{subject} {operation.why}",
        help=wording.cure(operation.cure, mode),
        confidence="certain" if tally.verdict.risk is Risk.CERTAIN else "possible",
        devices=tuple(sorted(tally.devices)),
        phase="both" if len(tally.phases) > 1 else next(iter(tally.phases), None),
        deterministic_mode=mode,
        notes=tuple(notes),
        calls=tally.calls,
    )
