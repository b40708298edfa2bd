"""``--find-pins``: leaving out one pin at a time, to learn which of them a program needs."""

from collections.abc import Callable
from dataclasses import replace

from numlens._catalog.evidence import RunReport
from numlens._catalog.finding import Finding, Note
from numlens._launch.outcome import RunOutcome
from numlens._launch.ranks import Ranks
from numlens._phrases import counted
from numlens._pins.advice import line_to_add
from numlens._pins.pins import Pin, Pins
from numlens._replay.causes import CLOCK_HELP
from numlens._replay.session import ReplaySession
from numlens._trace.command import TraceJob, traced_outcome

# A race shows only some of the time, so a traced run decides on these, by its findings.
_SETTINGS: dict[Pin, Callable[[Finding], bool]] = {
    Pin.DETERMINISTIC: lambda finding: finding.deterministic_mode == "fixed",
    Pin.CUDNN: lambda finding: finding.code == "ND301",
}
_NOT_ENOUGH = "The runs differ under all the pins. Mend that first, and then look for the pins."
_CHANCE = (
    "the runs differ with only the pins that are named, so another is needed too, without which "
    "they agreed by chance. Keep all of them, or search again."
)


class PinSearch:
    """The session's first run, under all of ``pins``, is the reference."""

    def __init__(
        self, session: ReplaySession, pins: Pins, ranks: Ranks, tell: Callable[[str], None]
    ) -> None:
        self._session = session
        self._pins = pins
        self._ranks = ranks
        self._tell = tell
        self._needed: list[Pin] | None = None
        self._frameworks: list[str] = []

    def outcome(self, pinned: RunOutcome) -> RunOutcome:
        """From the outcome under all the pins, one with a finding for each pin that is needed."""
        agree = bool(pinned.results) and all(result.agrees for result in pinned.results)
        if self._any(bool(pinned.errors) or (pinned.differs and not agree)):
            return pinned
        self._frameworks = pinned.setup.get("frameworks", "").split(", ")
        found = replace(pinned, findings=[], secondary=[], errors=[])
        needed = []
        seeds = [pin for pin in self._pins.in_order() if pin not in _SETTINGS]
        for pin in seeds:
            self._tell(f"a run without the pin '{pin}'")
            trial = self._session.run(self._pins.without(pin))
            if self._has_failed(trial, found):
                return found
            if self._any(self._differs(trial, pinned)):
                needed.append(pin)
                found.findings += self._advised(pin, _new_findings(trial, pinned)[:1])
        if len(unneeded := [pin for pin in seeds if pin not in needed]) > 1:
            self._tell("a run without all those that made no difference")
            trial = self._session.run(self._pins.without(*unneeded))
            if self._has_failed(trial, found):
                return found
            if self._any(self._differs(trial, pinned)):
                found.remarks.append(_CHANCE)
        needed += self._needed_settings(found)
        self._needed = None if self._any(bool(found.errors)) else needed
        found.differs = bool(needed)
        return found

    def concluded(self, report: RunReport) -> RunReport:
        """The report, with the lines to add."""
        if self._needed is None:
            return report if report.errors else replace(report, conclusion=_NOT_ENOUGH)
        lines = list(dict.fromkeys(map(self._line, self._needed)))
        conclusion = (
            f"To repeat without numlens, add {'; '.join(lines)}." if lines else "It needs no pin."
        )
        pins = {**(report.pins or {}), "needed": list(self._needed), "add": lines}
        return replace(report, conclusion=conclusion, pins=pins)

    def _needed_settings(self, found: RunOutcome) -> list[Pin]:
        if not (settings := [pin for pin in self._pins.in_order() if pin in _SETTINGS]):
            return []
        self._tell("a traced run without PyTorch's settings")
        launcher = self._session.launcher
        run = launcher.run(TraceJob(), participants=[self._pins.without(*settings)])
        if run.interrupted:
            raise KeyboardInterrupt
        traced = traced_outcome(run, launcher.script)
        found.errors += traced.errors
        needed = []
        for pin in settings:
            cured = sorted(filter(_SETTINGS[pin], traced.findings), key=lambda x: x.confidence)
            if self._any(bool(cured)):
                needed.append(pin)
            if len(cured) > 1:
                more = Note(
                    message=f"`numlens trace` lists {counted(len(cured) - 1, 'more such line')}"
                )
                cured[0] = replace(cured[0], notes=(*cured[0].notes, more))
            found.findings += self._advised(pin, cured[:1])
        return needed

    def _differs(self, trial: RunOutcome, pinned: RunOutcome) -> bool:
        if not all(result.agrees for result in trial.results):
            return True
        return not self._session.by_results and bool(_new_findings(trial, pinned))

    def _advised(self, pin: Pin, findings: list[Finding]) -> list[Finding]:
        return [
            replace(
                each,
                message=f"without the pin '{pin}', {each.message}",
                help=f"Add {self._line(pin)}.",
            )
            for each in findings
        ]

    def _line(self, pin: Pin) -> str:
        return line_to_add(pin, self._pins.seed, self._frameworks)

    def _has_failed(self, trial: RunOutcome, found: RunOutcome) -> bool:
        found.errors += trial.errors
        return self._any(bool(trial.errors))

    def _any(self, holds: bool) -> bool:
        return any(self._ranks.share(holds))


def _new_findings(trial: RunOutcome, pinned: RunOutcome) -> list[Finding]:
    """Those that the pinned runs lack, with any that reach the results first."""
    known = {(each.path, each.line) for each in (*pinned.findings, *pinned.secondary)}
    new = [
        each
        for each in (*trial.findings, *trial.secondary)
        if each.reaches or ((each.path, each.line) not in known and each.help != CLOCK_HELP)
    ]
    return sorted(new, key=lambda finding: not finding.reaches)
