"""``numlens replay``: record runs of a script in fresh processes, and compare them."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from numlens._catalog.finding import Note
from numlens._catalog.report import FindingReport
from numlens._errors import NumlensError
from numlens._files import write_files
from numlens._launch.jobs import JobContext
from numlens._launch.launcher import Launcher, launching
from numlens._launch.outcome import RunOutcome
from numlens._launch.ranks import Ranks
from numlens._launch.script import Script
from numlens._phrases import counted
from numlens._replay import saved
from numlens._replay.compare import compare
from numlens._replay.diagnosis import ReplayDiagnosis, diagnose, unwritten_read
from numlens._replay.recording import Recording, RecordingHeader, RecordingWriter
from numlens._report import Failure
from numlens._torch.job import NOTHING_RAN, TorchJob, report_of

_RECORDING = "recording"
_NO_PROOF = (
    "the runs agree, which is no proof: a race shows only some of the time, and a GPU has more. "
    "`numlens trace` lists what could still vary."
)


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    runs: int
    max_ops: int | None = None
    save: Path | None = None
    against: Path | None = None
    spare_stdout: bool = False
    """Whether the script's output goes to standard error."""


@dataclass(frozen=True)
class RecordJob(TorchJob):
    """Writes a recording of the script's operations."""

    header: RecordingHeader
    halts: bool
    """Whether the process ends itself at the bound, or waits to be ended."""

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        from numlens._replay.recorder import Recorder
        from numlens._torch.watcher import Watcher

        watcher = Watcher(context.home, on_error=partial(self.give_up, context))
        writer = RecordingWriter(context.folder / _RECORDING, self.header)
        at_bound = partial(context.reach_bound, halt=self.halts)
        recorder = Recorder(watcher, writer, self.header.max_ops, at_bound)
        with watcher.watching(recorder):
            yield
        recorder.end()

    def give_up(self, context: JobContext, error: Exception) -> None:
        if self.header.max_ops is None:
            context.give_up(error)
        else:  # Nothing counts towards the bound any more, and the script may never end.
            context.fail(error)
            context.reach_bound(halt=self.halts)


def replay(
    script: Script, options: ReplayOptions, ranks: Ranks, tell: Callable[[str], None]
) -> FindingReport:
    """Run the script until a run differs or fails. ``tell`` is given each step of progress."""
    if options.runs > 1:
        ranks.require_reruns("--runs", "Record one job with --save, and the next with --against.")
    against = saved.load(options.against, ranks) if options.against else None
    bounds = [options.max_ops, against.header.max_ops if against else None]
    header = RecordingHeader(ranks.rank, ranks.size, min(filter(None, bounds), default=None))
    with launching(script, ranks, spare_stdout=options.spare_stdout, reruns=True) as launcher:
        comparer = _RunComparer(launcher, RecordJob(header, halts=not ranks.merging), against)
        for number in range(1, options.runs + 1):
            if options.runs > 1:
                tell(f"run {number} of {options.runs}")
            comparer.run()
            if any(ranks.share(comparer.differs or bool(comparer.outcome.errors))):
                break
        if options.save and not any(ranks.share(bool(comparer.outcome.errors))):
            comparer.save_first(ranks.own(options.save))
        outcome = _causes_first(ranks.merged(comparer.outcome))
    compared = comparer.runs + (1 if against else 0)
    if compared > 1 and outcome.operations and not outcome.findings and not outcome.errors:
        outcome.remarks += [_NO_PROOF, *_hash_seed_remark()]
    on_ranks = f" on {ranks.size} ranks" if ranks.merging else ""
    return report_of("replay", outcome, scope=f"of {counted(compared, 'run')}{on_ranks}")


class _RunComparer:
    """Compares each run with the reference, which is the saved recording or else the first run."""

    def __init__(self, launcher: Launcher, job: RecordJob, against: Recording | None) -> None:
        self.outcome = RunOutcome()
        self.runs = 0
        self.differs = False
        self._launcher = launcher
        self._job = job
        self._against = against
        self._first: Recording | None = None

    def run(self) -> None:
        """Record one more run, and bring ``outcome`` up to date."""
        self.runs += 1
        run = self._launcher.run(self._job)
        if run.interrupted:
            raise KeyboardInterrupt
        self.outcome.errors += run.errors
        if run.own_error:
            return
        if not (run.folder / _RECORDING).exists():
            if not run.script_error:
                self._add_error(NOTHING_RAN)
            return
        recording = Recording(run.folder / _RECORDING, f"run {self.runs}")
        self._compare(recording, failed=run.script_error is not None)
        if recording.end is None and not run.script_error:
            self._add_error("the script ended without notice, so its last calls are not recorded.")
        if self._first is None:
            self._first = recording
        else:
            shutil.rmtree(run.folder)

    def save_first(self, path: Path) -> None:
        """Copy the first run's recording to ``path``, whole or not at all."""
        assert self._first is not None, "a run without errors leaves a recording"
        try:
            saved.check_target(path)  # The script may have written to it since the first check.
            write_files({path: self._first.path})
        except NumlensError as error:
            self._add_error(str(error))
        else:
            self.outcome.remarks.append(f"saved the recording as {path}.")

    def _compare(self, recording: Recording, failed: bool) -> None:
        outcome, reference = self.outcome, self._against or self._first
        diagnosis: ReplayDiagnosis | None = None
        if reference is None:
            recording.read()
        else:
            comparison = compare(reference, recording, self._against is None, failed)
            diagnosis = diagnose(comparison, reference, recording)
        outcome.findings, outcome.operations = [], recording.operations
        if diagnosis is not None:
            self.differs = True
            findings = outcome.secondary if diagnosis.cause.from_other_rank else outcome.findings
            findings.append(diagnosis.finding)
        if (unwritten := unwritten_read(recording)) is not None:
            outcome.findings.append(unwritten)
        if recording.end:
            remarks = [*outcome.remarks, *recording.end.remarks]
            if recording.end.how == "bounded":
                count = counted(recording.operations, "operation")
                remarks.append(f"each run was stopped after {count}.")
            outcome.remarks = list(dict.fromkeys(remarks))

    def _add_error(self, message: str) -> None:
        self.outcome.errors.append(Failure(path=self._launcher.script.name, message=message))


def _causes_first(outcome: RunOutcome) -> RunOutcome:
    """Put certain findings first. Ranks that only received another's difference become a note."""
    causes = sorted(outcome.findings, key=lambda finding: finding.confidence != "certain")
    if causes and outcome.secondary:
        reached = {rank for finding in outcome.secondary for rank in finding.ranks or ()}
        note = Note(message=f"the difference then reaches {counted(len(reached), 'other rank')}")
        causes[0] = replace(causes[0], notes=(*causes[0].notes, note))
    return replace(outcome, findings=causes or outcome.secondary, secondary=[])


def _hash_seed_remark() -> list[str]:
    if os.environ.get("PYTHONHASHSEED", "random") in ("", "random"):
        return []
    return ["PYTHONHASHSEED is set, which hides any order that is taken from a set of strings."]
