"""``numlens trace``: watch one run of a script, and weigh its findings by further ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from numlens._files import write_files
from numlens._report import Failure, Report
from numlens._runtime.launch.jobs import Job
from numlens._runtime.launch.launcher import Run, launching
from numlens._runtime.launch.ranks import Ranks
from numlens._runtime.launch.script import Script
from numlens._runtime.outcome import Outcome
from numlens._runtime.reports import NOTHING_RAN, report_of
from numlens._runtime.tracing.impact import weigh

_OUTCOME = "outcome"
_PATIENCE = 15.0  # Seconds to wait for the other ranks after an interrupt, which may end some.
_CUT_SHORT = "the script ended without notice, so its last calls are not counted."


class Trace(Job):
    @contextmanager
    def watching(self, folder: Path, home: str) -> Iterator[None]:
        from numlens._runtime.tracing.tracer import Tracer
        from numlens._runtime.watch.watcher import Watcher

        def save(final: bool = False) -> None:
            """Also called at each new finding, so that a crash loses none."""
            outcome = tracer.outcome(final=final)
            outcome.remarks += [] if final else [_CUT_SHORT]
            write_files({folder / _OUTCOME: outcome.dumps().encode()})

        watcher = Watcher(home)
        tracer = Tracer(watcher, save)
        save()
        with watcher.watching(tracer):
            yield
        save(final=True)


def trace_script(
    script: Script, ranks: Ranks, tell: Callable[[str], None], *, impact: bool, spare_stdout: bool
) -> tuple[Report, bool]:
    """The report, and whether the run was interrupted. ``tell`` is given each step of progress."""
    if impact:
        ranks.require_reruns("--impact", "Leave it out, or run one rank.")
    with launching(script, ranks, spare_stdout=spare_stdout, reruns=impact) as launcher:
        run = launcher.run(Trace())
        outcome = _outcome(run)
        interrupted = run.interrupted
        try:
            if impact and not interrupted:
                weigh(outcome, launcher, ranks, tell)
        except KeyboardInterrupt:
            interrupted = True
            outcome.errors.append(Failure(path=script.name, message="--impact was interrupted."))
        merged = ranks.merged(ranks.gather(outcome, _PATIENCE if interrupted else None))
    merged.findings.sort(key=lambda f: (f.impact is None, -(f.impact or 0), f.path, f.line))
    scope = f"on {ranks.size} ranks" if ranks.merging else ""
    return report_of("trace", merged, scope=scope), interrupted


def _outcome(run: Run) -> Outcome:
    if (run.folder / _OUTCOME).exists():
        outcome = Outcome.loads((run.folder / _OUTCOME).read_text("utf-8"))
    else:
        outcome = Outcome(remarks=[] if run.failure else [NOTHING_RAN])
    outcome.errors += [run.failure] if run.failure else []
    return outcome
