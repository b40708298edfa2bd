"""Recording runs of a script one after another, and comparing each with a reference."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from numlens._catalog.finding import Finding
from numlens._errors import NumlensError
from numlens._launch.ignoring import IgnoreComments
from numlens._launch.launcher import FinishedRun, Launcher
from numlens._launch.outcome import RunOutcome, combined
from numlens._launch.process_log import unfollowed
from numlens._launch.starts import ProcessKind
from numlens._phrases import counted, few
from numlens._pins.pins import Pins
from numlens._replay import saved
from numlens._replay.job import RecordJob, recordings_of
from numlens._replay.verdict import RecordedRun, RunJudge, setup_of, unwritten_reads
from numlens._report import Failure
from numlens._torch.job import NOTHING_RAN

_NO_RESULTS = (
    "--results has nothing to judge by: the script calls no module with weights, trains no tensor "
    "and saves nothing with torch.save, NumPy, pickle or safetensors."
)
_OLD_RECORDING = "the recording is of version 1, which holds no {}. Record it again."


@dataclass
class ReplaySession:
    """The reference is the saved run ``against``, or else the first run.

    With ``by_results``, only a difference of the weights or of a saved file makes a run fail.
    """

    launcher: Launcher
    job: RecordJob
    against: RecordedRun | None = None
    by_results: bool = False
    runs: int = 0
    _first: RecordedRun | None = None

    def run(self, pins: Pins | None) -> RunOutcome:
        """Record one more run, and give what it shows beside the reference."""
        self.runs += 1
        finished = self.launcher.run(self.job, participants=[pins] if pins else [])
        if finished.interrupted:
            raise KeyboardInterrupt
        outcome = RunOutcome(errors=finished.errors)
        if finished.own_error:
            return outcome
        run = recordings_of(finished, f"run {self.runs}")
        self._describe(run, finished, outcome)
        self._compare(run, finished.script_error is not None, outcome)
        if self._first is None:
            self._first = run
        else:
            shutil.rmtree(finished.folder)
        return outcome

    def save_first(self, path: Path, outcome: RunOutcome) -> None:
        assert self._first is not None, "a run without errors leaves a recording"
        try:
            saved.save(self._first, path)
        except NumlensError as error:
            self._add_error(outcome, str(error))
        else:
            outcome.remarks.append(f"saved the recording as {path}.")

    def _describe(self, run: RecordedRun, finished: FinishedRun, outcome: RunOutcome) -> None:
        """Note what the run did, and what of it was not seen."""
        outcome.operations = sum(recording.operations for recording in run)
        outcome.setup = setup_of(run)
        unseen = unfollowed(finished.folder)
        outcome.remarks = [text for each in run if each.end for text in each.end.remarks]
        outcome.remarks += unseen.others
        if finished.bounded:
            count = counted(self.job.header.max_ops or 0, "operation")
            outcome.remarks.append(f"each run was stopped after {count}.")
        if finished.script_error or finished.bounded:
            return
        cut_short = [each for each in run if each.operations and each.end is None]
        if stopped := [
            x.header.description for x in cut_short if x.header.kind is ProcessKind.PYTHON
        ]:
            outcome.remarks.append(f"not seen: the end of {few(stopped)}, which was stopped.")
        if run[0].is_watched and run[0].end is None:
            self._add_error(
                outcome, "the script ended without notice, so its last calls are not recorded."
            )
        for sentence in unseen.pythons:
            self._add_error(outcome, sentence)
        if not outcome.operations and not outcome.errors:
            self._add_error(outcome, NOTHING_RAN)

    def _compare(self, run: RecordedRun, failed: bool, outcome: RunOutcome) -> None:
        comments = IgnoreComments()
        unwritten = [each for each in unwritten_reads(run) if not comments.ignores(each)]
        if (reference := self.against or self._first) is None:
            outcome.findings, outcome.differs = unwritten, bool(unwritten)
            return
        if reference[0].version == 1 and any(each.operations for each in run[1:]):
            self._add_error(outcome, _OLD_RECORDING.format("other processes"))
            run = run[:1]
        verdict = RunJudge(reference, run, self.against is None, failed, comments).judge()
        outcome.results = verdict.results
        outcome.remarks += verdict.remarks
        for finding, cause in verdict.diagnoses:
            if (self.by_results and finding.reaches) or not comments.ignores(finding):
                (outcome.secondary if cause.received else outcome.findings).append(finding)
        outcome.findings = combined([*outcome.findings, *unwritten])
        outcome.secondary = combined(outcome.secondary)
        outcome.remarks += comments.remarks()
        if not self.by_results:
            outcome.differs = bool(outcome.findings or outcome.secondary)
            return
        # Recording hides unwritten memory by filling it, so equal results prove nothing then.
        outcome.differs = bool(unwritten) or not all(each.agrees for each in verdict.results)
        if not verdict.results and not outcome.errors:
            is_old = reference[0].version == 1
            self._add_error(outcome, _OLD_RECORDING.format("results") if is_old else _NO_RESULTS)

    def _add_error(self, outcome: RunOutcome, message: str) -> None:
        outcome.errors.append(Failure(path=self.launcher.script.name, message=message))


def followed_by(earlier: RunOutcome, later: RunOutcome) -> RunOutcome:
    """The outcome of a further run, with what the runs before it have shown."""

    def new(findings: list[Finding], known: list[Finding]) -> list[Finding]:
        places = {(each.path, each.line, each.code) for each in findings}
        return [each for each in known if (each.path, each.line, each.code) not in places]

    return replace(
        later,
        findings=later.findings + new(later.findings, earlier.findings),
        secondary=later.secondary + new(later.secondary, earlier.secondary),
        errors=earlier.errors + later.errors,
        remarks=list(dict.fromkeys(earlier.remarks + later.remarks)),
        setup=later.setup or earlier.setup,
        differs=earlier.differs or later.differs,
    )
