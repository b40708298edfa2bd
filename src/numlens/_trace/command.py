"""``numlens trace``: watch one run of a script, and measure each impact in further runs."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numlens._catalog.evidence import RunReport
from numlens._launch.ignoring import IgnoreComments
from numlens._launch.jobs import JobContext, writing_temporary_files
from numlens._launch.launcher import FinishedRun, launching
from numlens._launch.outcome import RunOutcome, merge
from numlens._launch.process_log import followed, unfollowed
from numlens._launch.ranks import INTERRUPTED_TIMEOUT, Ranks
from numlens._launch.script import Script
from numlens._launch.starts import ProcessKind
from numlens._phrases import few
from numlens._report import Failure
from numlens._torch.job import NOTHING_RAN, TorchJob, report_of
from numlens._trace.impact import measure_impact

_OUTCOME = "outcome"
_CUT_SHORT = "the script ended without notice, so its last calls are not counted."
# Under any dispatch mode autograd adds gradients into new memory. These keep glibc from handing
# that memory back to the system after each step, only to fault it in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(1 << 28), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}


class TraceJob(TorchJob):
    """Saves a ``RunOutcome`` at the end, and at each new finding so that a crash loses none."""

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        from numlens._torch.catalog_match import never_varies
        from numlens._torch.watcher import Watcher
        from numlens._trace.tracer import Tracer

        def save(complete: bool = False) -> None:
            # Not write_files, which would change the script's signal handlers while it writes.
            with saving, writing_temporary_files():
                draft.write_text(tracer.outcome(complete=complete).to_json(), "utf-8")
                draft.replace(context.folder / _OUTCOME)

        draft, saving = context.folder / "draft", threading.RLock()
        watcher = Watcher(
            context.home, on_error=context.give_up, processes_followed=True, skips=never_varies
        )
        tracer = Tracer(watcher, save)
        save()
        try:
            with tracer.tracing():
                yield
        finally:
            save(complete=True)


def trace_script(
    script: Script, ranks: Ranks, tell: Callable[[str], None], *, impact: bool, spare_stdout: bool
) -> tuple[RunReport, bool]:
    """The report, and whether the run was interrupted. ``tell`` is given each step of progress."""
    if impact:
        ranks.require_reruns("--impact", "Leave it out, or run one rank.")
    with launching(script, ranks, spare_stdout=spare_stdout, reruns=impact) as launcher:
        run = launcher.run(TraceJob(), {} if _ALLOCATOR.keys() & os.environ else _ALLOCATOR)
        outcome = traced_outcome(run, script)
        interrupted = run.interrupted
        try:
            if impact and not interrupted:
                measure_impact(outcome, launcher, ranks, tell)
        except KeyboardInterrupt:
            interrupted = True
            outcome.errors.append(Failure(path=script.name, message="--impact was interrupted."))
        merged = ranks.merged(outcome, INTERRUPTED_TIMEOUT if interrupted else None)
    merged.findings.sort(key=lambda f: (f.impact is None, -(f.impact or 0), f.path, f.line))
    scope = f"on {ranks.size} ranks" if ranks.merging else ""
    return report_of("trace", merged, [script], scope=scope), interrupted


def traced_outcome(run: FinishedRun, script: Script) -> RunOutcome:
    """What the processes of a run saved, with its errors."""
    saved = [
        (identity, RunOutcome.from_json((folder / _OUTCOME).read_text("utf-8")))
        for identity, folder in followed(run.folder)
        if (folder / _OUTCOME).exists()
    ]
    outcome = merge([(None, each) for _, each in saved]) if saved else RunOutcome()
    comments, unseen = IgnoreComments(), unfollowed(run.folder)
    outcome.findings = [finding for finding in outcome.findings if not comments.ignores(finding)]
    outcome.remarks += [*comments.remarks(), *unseen.others]
    outcome.errors += run.errors or [Failure(path=script.name, message=x) for x in unseen.pythons]
    if not saved and not outcome.errors:
        outcome.remarks.append(NOTHING_RAN)
    cut_short = [identity for identity, each in saved if not each.complete]
    if stopped := [each.described() for each in cut_short if each.kind is ProcessKind.PYTHON]:
        outcome.remarks.append(f"the calls of {few(stopped)} are not all counted: it was stopped.")
    if any(each.kind is ProcessKind.MAIN for each in cut_short) and run.own_error is None:
        if run.script_error is None:
            outcome.errors.append(Failure(path=script.name, message=_CUT_SHORT))
        else:
            outcome.remarks.append(_CUT_SHORT)
    return outcome
