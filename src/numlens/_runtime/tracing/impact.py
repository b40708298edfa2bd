"""``--impact``: how far a script's results move when one site's sums are reordered."""

import os
import pickle
import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from numlens._report import Failure, Finding, Note
from numlens._runtime.launch.jobs import Job
from numlens._runtime.launch.launcher import Launcher, Run
from numlens._runtime.launch.ranks import Ranks
from numlens._runtime.outcome import Outcome

Target = tuple[str, int, int, str]
"""A finding's path, line, column and operation."""

_RESULTS = "results"
_REORDERED = "reordered"
_UNSTEADY = (
    "no impact was measured: two plain runs gave different results, even with fixed seeds. "
    "`numlens replay` finds where."
)
_NO_RESULTS = "no impact was measured: the script computed no floating-point result."


@dataclass(frozen=True)
class Reorder(Job):
    """A run in which everything is fixed, but for the order of the sums at ``target``."""

    target: Target | None = None

    def prepare(self) -> None:
        random.seed(0)

    @contextmanager
    def watching(self, folder: Path, home: str) -> Iterator[None]:
        import numpy
        import torch

        from numlens._runtime.tracing.reorder import Reorderer
        from numlens._runtime.tracing.results import capturing
        from numlens._runtime.watch.watcher import Watcher

        torch.manual_seed(0)
        numpy.random.seed(0)
        watcher = Watcher(home)
        reorderer = Reorderer(watcher, self.target)
        with capturing(folder / _RESULTS, reorderer) as observer, watcher.watching(observer):
            yield
        if reorderer.reordered:
            (folder / _REORDERED).touch()


def weigh(outcome: Outcome, launcher: Launcher, ranks: Ranks, tell: Callable[[str], None]) -> None:
    """Give each finding its impact. All ranks rerun together, for the sites of any of them."""
    shared = ranks.share(None if outcome.errors else [_target(f) for f in outcome.findings])
    if None in shared or not any(shared):
        return
    targets: list[Target] = sorted({tuple(target) for own in shared for target in own})
    environment = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or "0"}

    def rerun(target: Target | None, number: int) -> Run:
        what = f"{target[0]}:{target[1]} in another order" if target else "a baseline"
        tell(f"impact run {number} of {len(targets) + 2}: {what}")
        run = launcher.run(Reorder(target), environment)
        if run.interrupted:
            raise KeyboardInterrupt
        return run

    baseline, control = rerun(None, 1), rerun(None, 2)
    obstacles = ranks.share(_obstacle(baseline, control))
    if obstacle := next(filter(None, obstacles), None):
        outcome.errors.append(Failure(path=launcher.script.name, message=obstacle))
        return
    for number, target in enumerate(targets, 3):
        run = rerun(target, number)
        outcome.findings = [
            _weighed(finding, baseline, run) if _target(finding) == target else finding
            for finding in outcome.findings
        ]
        shutil.rmtree(run.folder)


def _target(finding: Finding) -> Target:
    return (finding.path, finding.line, finding.column, finding.op or "")


def _obstacle(baseline: Run, control: Run) -> str | None:
    if failure := baseline.failure or control.failure:
        return f"no impact was measured: {failure.message}"
    if next(_results(baseline), None) is None:
        return _NO_RESULTS
    return _UNSTEADY if _change(baseline, control) else None


def _weighed(finding: Finding, baseline: Run, run: Run) -> Finding:
    if run.failure:
        reason = f"in another order, {run.failure.message}"
    elif not (run.folder / _REORDERED).exists():
        reason = "numlens cannot imitate another order for it, so its impact is not known"
    else:
        return replace(finding, impact=_change(baseline, run))
    return replace(finding, notes=(Note(message=reason), *finding.notes))


def _change(baseline: Run, run: Run) -> float:
    """The largest relative change of any result; 1 if the results do not even correspond."""
    from numlens._runtime.differences import relative_change

    pairs = zip_longest(_results(baseline), _results(run))
    return max((relative_change(one, other) for one, other in pairs), default=0.0)


def _results(run: Run) -> Iterator[Any]:
    if (path := run.folder / _RESULTS).exists():
        with open(path, "rb") as file:
            while file.peek(1):
                yield pickle.load(file)
