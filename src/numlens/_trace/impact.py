"""``--impact``: how far a script's results move when one site's sums are reordered."""

import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

from numlens._catalog.finding import Finding, Note
from numlens._launch.jobs import JobContext, writing_temporary_files
from numlens._launch.launcher import FinishedRun, Launcher
from numlens._launch.outcome import RunOutcome
from numlens._launch.process_log import followed
from numlens._launch.ranks import Ranks
from numlens._launch.starts import ProcessKind
from numlens._pins.pins import Pin, Pins
from numlens._report import Failure
from numlens._torch.job import TorchJob
from numlens._trace.target import ReorderTarget

if TYPE_CHECKING:
    from numlens._torch.differences import Floats

_RESULTS = "results"
_REORDERED = "reordered"
_PLAIN_RUNS = 2  # The baseline, and a second one that shows whether the script repeats at all.
_UNSTEADY = (
    "no impact was measured: two plain runs gave different results, even with fixed seeds. "
    "`numlens replay` finds where."
)
_NO_RESULTS = "no impact was measured: the script computed no floating-point result."


@dataclass(frozen=True)
class ReorderJob(TorchJob):
    """Saves a script's results, with everything fixed but the order of the sums at ``target``."""

    target: ReorderTarget | None = None

    follows = frozenset({ProcessKind.PYTHON})  # A pool's results come in any order.

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        from numlens._torch.watcher import Watcher
        from numlens._trace.reorder import Reorderer
        from numlens._trace.results import capturing_results

        watcher = Watcher(context.home, on_error=context.give_up)
        reorderer = Reorderer(watcher, self.target)
        with capturing_results(context.folder / _RESULTS, watcher, reorderer):
            yield
        if reorderer.reordered:
            with writing_temporary_files():
                (context.folder / _REORDERED).touch()


def measure_impact(
    outcome: RunOutcome, launcher: Launcher, ranks: Ranks, tell: Callable[[str], None]
) -> None:
    """Give each finding its impact. All ranks rerun together, for the sites of any of them."""
    if any(ranks.share(bool(outcome.errors))):
        return
    by_rank = ranks.share([_target(finding) for finding in outcome.findings])
    targets = sorted({ReorderTarget(*target) for own in by_rank for target in own})
    if not targets:
        return
    pins = Pins().without(Pin.DETERMINISTIC)

    def rerun(target: ReorderTarget | None, number: int) -> FinishedRun:
        what = f"{target.path}:{target.line} in another order" if target else "a baseline"
        tell(f"impact run {number} of {len(targets) + _PLAIN_RUNS}: {what}")
        run = launcher.run(ReorderJob(target), participants=[pins])
        if run.interrupted:
            raise KeyboardInterrupt
        return run

    def any_rank_stops(reason: str | None) -> bool:
        if reason := next(filter(None, ranks.share(reason)), None):
            outcome.errors.append(Failure(path=launcher.script.name, message=reason))
        return reason is not None

    baseline, control = rerun(None, 1), rerun(None, 2)
    if any_rank_stops(_why_unmeasurable(baseline, control)):
        return
    for number, target in enumerate(targets, _PLAIN_RUNS + 1):
        run = rerun(target, number)
        if any_rank_stops(run.own_error.message if run.own_error else None):
            return
        outcome.findings = [
            _with_impact(finding, baseline, run) if _target(finding) == target else finding
            for finding in outcome.findings
        ]
        shutil.rmtree(run.folder)


def _target(finding: Finding) -> ReorderTarget:
    return ReorderTarget(finding.path, finding.line, finding.column, finding.op or "")


def _why_unmeasurable(baseline: FinishedRun, control: FinishedRun) -> str | None:
    if errors := baseline.errors + control.errors:
        return f"no impact was measured: {errors[0].message}"
    if next(_results(baseline), None) is None:
        return _NO_RESULTS
    return _UNSTEADY if _largest_change(baseline, control) else None


def _with_impact(finding: Finding, baseline: FinishedRun, run: FinishedRun) -> Finding:
    """The finding with its impact, or with a note on why that is not known."""
    if run.script_error:
        reason = f"in another order, {run.script_error.message}"
    elif not any((each.folder / _REORDERED).exists() for each in followed(run.folder)):
        reason = "numlens cannot imitate another order for it, so its impact is not known"
    else:
        return replace(finding, impact=_largest_change(baseline, run))
    return replace(finding, notes=(Note(message=reason), *finding.notes))


def _largest_change(baseline: FinishedRun, run: FinishedRun) -> float:
    """The largest relative change of any result; 1 if the results do not even correspond."""
    from numlens._torch.differences import relative_change

    pairs = zip_longest(_results(baseline), _results(run))
    return max((relative_change(one, other) for one, other in pairs), default=0.0)


def _results(run: FinishedRun) -> Iterator["Floats"]:
    for process in followed(run.folder):
        if (path := process.folder / _RESULTS).exists():
            with open(path, "rb") as file:
                while file.peek(1):
                    yield pickle.load(file)
