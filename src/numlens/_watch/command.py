"""``numlens explain SCRIPT``: run a script in a process of its own, and watch it there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from numlens._launch.jobs import Job, JobContext, writing_temporary_files
from numlens._launch.launcher import FinishedRun, launching
from numlens._launch.ranks import INTERRUPTED_TIMEOUT, Ranks
from numlens._launch.script import Script
from numlens._watch.outcome import WatchOutcome, merged
from numlens._watch.session import WatchSession

_OUTCOME = "outcome"
_NOTHING_RAN = (
    "the script ran no JAX or PyTorch operation in this process. If it starts the real work in "
    "others, put numlens inside the launcher, as in `torchrun -m numlens explain`."
)
_CUT_SHORT = "the script ended without notice, so its last steps were not checked."


@dataclass
class WatchJob(Job):
    """Watches the script from its start, and ends its process at a fault."""

    relay_files = ("_ops.py",)

    first_step: int = 0
    shows_progress: bool = True
    _session: WatchSession | None = None

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        stop, save = partial(context.reach_bound, halt=True), partial(_save, context, os.getpid())
        session = self._session = WatchSession(self.first_step, stop, save, self.shows_progress)
        with session.watching():
            try:
                yield
            finally:
                session.conclude(None)  # For a script that leaves through os._exit.

    def script_ended(self, error: BaseException | None) -> None:
        if self._session is not None:
            self._session.conclude(error)


def _save(context: JobContext, process: int, outcome: WatchOutcome) -> None:
    if os.getpid() == process:  # Not in a copy that the script has forked.
        with writing_temporary_files():
            draft = context.folder / "draft"
            draft.write_text(outcome.to_json(), "utf-8")
            draft.replace(context.folder / _OUTCOME)


def watch_script(
    script: Script, ranks: Ranks, first_step: int, *, spare_stdout: bool
) -> tuple[WatchOutcome, bool]:
    """What this process is to report, and whether the run was interrupted."""
    with launching(script, ranks, spare_stdout=spare_stdout, reruns=False) as launcher:
        run = launcher.run(WatchJob(first_step, shows_progress=ranks.rank == 0))
        outcome = outcome_of(run)
        if outcome.faults:
            launcher.stop_other_ranks()
        if ranks.size != 1:
            timeout = INTERRUPTED_TIMEOUT if run.interrupted else None
            texts = ranks.gathered(outcome.to_json(), timeout)
            outcome = merged([(rank, WatchOutcome.from_json(text)) for rank, text in texts])
    return outcome, run.interrupted


def outcome_of(run: FinishedRun) -> WatchOutcome:
    """What a run saved, with its errors. A script may well die of its fault."""
    saved = Path(run.folder, _OUTCOME)
    outcome = WatchOutcome.from_json(saved.read_text("utf-8")) if saved.exists() else WatchOutcome()
    if outcome.faults:
        outcome.remarks += [error.message for error in run.errors]
        return outcome
    outcome.errors += [error.message for error in run.errors]
    if not outcome.errors and not outcome.complete:
        outcome.errors.append(_CUT_SHORT)
    elif not outcome.errors and not outcome.operations and not outcome.steps:
        outcome.errors.append(_NOTHING_RAN)
    return outcome
