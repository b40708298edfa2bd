"""Repairing a script: run it to its fault, and again with each patch, until it runs clean."""

from collections.abc import Callable
from typing import NamedTuple

from numlens._explain.faults import Fault, Repair
from numlens._explain.report import line_of
from numlens._launch.launcher import Launcher, launching
from numlens._launch.ranks import Ranks
from numlens._launch.script import Script
from numlens._stabilize import thresholds
from numlens._stabilize.patch.changes import Changes
from numlens._stabilize.patch.overlay import Versions
from numlens._stabilize.report import SourceRepair
from numlens._stabilize.script.candidates import Candidates
from numlens._stabilize.script.job import RepairJob, saved_candidates
from numlens._watch.command import outcome_of
from numlens._watch.outcome import WatchOutcome

_NOT_JAX = "numlens patches only JAX code. For PyTorch, make the change that the help names."


class _PatchedRun(NamedTuple):
    versions: Versions
    outcome: WatchOutcome
    candidates: Candidates | None
    interrupted: bool


class ScriptRepair(NamedTuple):
    """``outcome`` is that of the script with the repairs made."""

    source: SourceRepair
    outcome: WatchOutcome
    interrupted: bool


def repair_script(
    script: Script, ranks: Ranks, seconds: float, tell: Callable[[str], None]
) -> ScriptRepair:
    """Each search may take ``seconds``. Only the script itself writes files."""
    changes, repairs, interrupted = Changes(), list[Repair](), False
    with launching(script, ranks, spare_stdout=True, reruns=True) as launcher:
        best = _run(launcher, {}, seconds)
        untried = list(best.candidates.patches if best.candidates else ())
        while untried and not (interrupted or best.interrupted):
            repair, path, data, prepares = untried.pop(0)
            changes.current(path)  # Reads the original now, so that a later edit is noticed.
            tell(f"running the script again, with a change at {line_of(repair.fault)}.")
            run = _run(launcher, {**best.versions, path: data}, seconds)
            interrupted = run.interrupted
            is_prepared = prepares and run.candidates is not None and bool(run.candidates.patches)
            if is_prepared or _has_mended(run.outcome, repair.fault, best.outcome):
                best, repairs = run, [*repairs, repair]
                goes_on = len(repairs) < thresholds.MOST_SCRIPT_REPAIRS
                untried = list(run.candidates.patches) if run.candidates and goes_on else []
    changes.take(best.versions)
    outcome, found = best.outcome, best.candidates or Candidates()
    if outcome.faults and best.candidates is None and not best.interrupted:
        outcome.remarks.append(_NOT_JAX)
    timeout = seconds if found.timed_out else None
    source = SourceRepair(changes, repairs, outcome.faults, found.unwritten, timeout)
    return ScriptRepair(source, outcome, interrupted or best.interrupted)


def _run(launcher: Launcher, versions: Versions, seconds: float) -> _PatchedRun:
    run = launcher.run(RepairJob(versions=versions, seconds=seconds))
    return _PatchedRun(versions, outcome_of(run), saved_candidates(run.folder), run.interrupted)


def _has_mended(after: WatchOutcome, fault: Fault, before: WatchOutcome) -> bool:
    """Whether a run got past the fault: to its end, to a later step, or to another fault."""
    step = fault.step or 0
    if not after.faults:
        return not after.errors or after.steps > max(before.steps, step + 1)
    later = [each.step or 0 for each in after.faults]
    is_gone = all(_expression(each) != _expression(fault) for each in after.faults)
    return is_gone and min(later) >= step


def _expression(fault: Fault) -> tuple[str | None, str]:
    """What stays the same of a fault's place when lines move."""
    start, end = (fault.column or 1) - 1, fault.end_column and fault.end_column - 1
    return fault.path, (fault.source or "")[start:end]
