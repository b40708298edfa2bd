"""``numlens replay``: record runs of a script in fresh processes, and compare them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from numlens._catalog.evidence import RunReport
from numlens._catalog.finding import Note
from numlens._launch.launcher import launching
from numlens._launch.outcome import RunOutcome
from numlens._launch.ranks import Ranks
from numlens._launch.script import Script
from numlens._phrases import counted
from numlens._pins.pins import Pin, Pins
from numlens._replay import saved
from numlens._replay.causes import CLOCK_HELP
from numlens._replay.job import RecordJob
from numlens._replay.needed_pins import PinSearch
from numlens._replay.records import RecordingHeader
from numlens._replay.session import ReplaySession, followed_by
from numlens._replay.wording import NO_REACH
from numlens._torch.job import report_of

_NO_PROOF = (
    "agreement is no proof: a race shows only some of the time, and a GPU has more. "
    "`numlens trace` lists what could still vary."
)
_NEVER_SEEN = (
    "not seen: printed text, and files that are not saved with torch.save, NumPy, pickle or "
    "safetensors."
)


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    runs: int
    max_ops: int | None = None
    save: Path | None = None
    against: Path | None = None
    by_results: bool = False
    pins: Pins | None = None
    finds_pins: bool = False
    spare_stdout: bool = False
    """Whether the script's output goes to standard error."""


def replay(
    script: Script, options: ReplayOptions, ranks: Ranks, tell: Callable[[str], None]
) -> RunReport:
    """Run the script until a run differs or fails. ``tell`` is given each step of progress."""
    if options.runs > 1:
        ranks.require_reruns("--runs", "Record one job with --save, and the next with --against.")
    against = saved.load(options.against, ranks) if options.against else None
    bounds = [options.max_ops, against[0].header.max_ops if against else None]
    bound = min(filter(None, bounds), default=None)
    header = RecordingHeader(
        ranks.rank, ranks.size, bound, against[0].header.regions if against else True
    )
    outcome, search = RunOutcome(), None
    with launching(script, ranks, spare_stdout=options.spare_stdout, reruns=True) as launcher:
        job = RecordJob(header, halts=not ranks.merging)
        session = ReplaySession(launcher, job, against, options.by_results)
        for number in range(1, options.runs + 1):
            if options.runs > 1:
                tell(f"run {number} of {options.runs}")
            outcome = followed_by(outcome, session.run(options.pins))
            differs = outcome.differs and (number > 1 or against is not None)
            if any(ranks.share(differs or bool(outcome.errors))):
                break
        compared = session.runs + (1 if against else 0)
        if options.save and not any(ranks.share(bool(outcome.errors))):
            session.save_first(ranks.own(options.save), outcome)
        if options.finds_pins and options.pins:
            search = PinSearch(session, options.pins, ranks, tell)
            outcome, compared = search.outcome(outcome), session.runs
        outcome = _causes_first(ranks.merged(outcome))
    agree = not outcome.differs and all(result.agrees for result in outcome.results)
    if compared > 1 and agree and not outcome.errors:
        outcome.remarks += [_NEVER_SEEN, _NO_PROOF, *_hash_seed_remark(options.pins)]
    on_ranks = f" on {ranks.size} ranks" if ranks.merging else ""
    report = report_of(
        "replay", outcome, [script], scope=f"of {counted(compared, 'run')}{on_ranks}"
    )
    report = replace(report, runs=compared, fails=outcome.differs)
    report = options.pins.noted_in(report) if options.pins else report
    return search.concluded(report) if search else report


def _causes_first(outcome: RunOutcome) -> RunOutcome:
    """Put certain findings first. What a process only received from another becomes a note."""
    causes = sorted(outcome.findings, key=lambda finding: finding.confidence != "certain")
    sources = [n for n, each in enumerate(causes) if each.help != CLOCK_HELP]
    if not sources or not outcome.secondary:
        return replace(outcome, findings=causes + outcome.secondary, secondary=[])
    source = causes[sources[0]]
    reached = {rank for finding in outcome.secondary for rank in finding.ranks or ()}
    whom = counted(len(reached), "other rank") if reached else "another process"
    results = [name for each in (source, *outcome.secondary) for name in each.reaches or ()]
    notes = [note for note in source.notes if not (results and note.message == NO_REACH)]
    causes[sources[0]] = replace(
        source,
        notes=(*notes, Note(message=f"the difference then reaches {whom}")),
        reaches=tuple(dict.fromkeys(results)) or source.reaches,
    )
    return replace(outcome, findings=causes, secondary=[])


def _hash_seed_remark(pins: Pins | None) -> list[str]:
    if os.environ.get("PYTHONHASHSEED", "random") in ("", "random") or (
        pins and Pin.HASHES in pins.chosen
    ):
        return []
    return ["PYTHONHASHSEED is set, which hides any order that is taken from a set of strings."]
