"""``numlens replay``: record runs of a script in fresh processes, and compare them."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from numlens._errors import NumlensError
from numlens._report import Failure, Finding, Note, Report
from numlens._report.wording import counted
from numlens._runtime.launch.jobs import BOUNDED, Job
from numlens._runtime.launch.launcher import Launcher, launching
from numlens._runtime.launch.ranks import Ranks
from numlens._runtime.launch.script import Script
from numlens._runtime.outcome import Outcome
from numlens._runtime.replaying import saved
from numlens._runtime.replaying.compare import compare
from numlens._runtime.replaying.diagnosis import FROM_PEER, diagnose, unwritten_read
from numlens._runtime.replaying.recording import Header, Recording, Writer
from numlens._runtime.reports import NOTHING_RAN, report_of

_RECORDING = "recording"
_leave = os._exit  # As it is before the script's process wraps it.
_NO_PROOF = (
    "the runs agree, which is no proof: a race shows only some of the time, and a GPU has more. "
    "`numlens trace` lists what could still vary."
)


@dataclass(frozen=True, kw_only=True)
class Options:
    runs: int
    max_ops: int | None = None
    save: Path | None = None
    against: Path | None = None
    spare_stdout: bool = False


@dataclass(frozen=True)
class Record(Job):
    header: Header
    halts: bool
    """Whether the process ends itself at the bound, or waits to be ended."""

    @contextmanager
    def watching(self, folder: Path, home: str) -> Iterator[None]:
        from numlens._runtime.replaying.recorder import Recorder
        from numlens._runtime.watch.watcher import Watcher

        def bounded() -> None:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError, AttributeError):
                    stream.flush()
            (folder / BOUNDED).touch()
            if self.halts:
                _leave(0)  # An exception could be caught, and a half-trained model be saved.

        watcher = Watcher(home)
        file = Writer(folder / _RECORDING, self.header)
        recorder = Recorder(watcher, file, self.header.max_ops, bounded)
        with watcher.watching(recorder):
            yield
        recorder.end()


def replay(script: Script, options: Options, ranks: Ranks, tell: Callable[[str], None]) -> Report:
    """``tell`` is given each step of progress."""
    if options.runs > 1:
        ranks.require_reruns("--runs", "Record one job with --save, and the next with --against.")
    against = saved.load(options.against, ranks) if options.against else None
    if options.save:
        saved.check_target(ranks.own(options.save))
    bounds = [options.max_ops, against.header.max_ops if against else None]
    header = Header(ranks.rank, ranks.size, min(filter(None, bounds), default=None))
    with launching(script, ranks, spare_stdout=options.spare_stdout, reruns=True) as launcher:
        session = _Session(script, launcher, Record(header, halts=not ranks.merging), against)
        for number in range(1, options.runs + 1):
            if options.runs > 1:
                tell(f"run {number} of {options.runs}")
            session.run(ranks.own(options.save) if options.save and number == 1 else None)
            if any(ranks.share(bool(session.differs or session.outcome.errors))):
                break
        outcomes = ranks.gather(session.outcome)
    outcome = _causes_first(ranks, outcomes)
    compared = session.runs + bool(against)
    if compared > 1 and outcome.operations and not outcome.findings and not outcome.errors:
        outcome.remarks += [_NO_PROOF, *_hash_seed_remark()]
    on_ranks = f" on {ranks.size} ranks" if ranks.merging else ""
    return report_of("replay", outcome, scope=f"of {counted(compared, 'run')}{on_ranks}")


class _Session:
    """Compares each run with the reference, which is the saved recording or else the first run."""

    def __init__(
        self, script: Script, launcher: Launcher, job: Record, against: Recording | None
    ) -> None:
        self.outcome = Outcome()
        self.runs = 0
        self.differs = False
        self._script = script
        self._launcher = launcher
        self._job = job
        self._reference = against
        self._same_source = against is None

    def run(self, save: Path | None) -> None:
        self.runs += 1
        run = self._launcher.run(self._job)
        if run.interrupted:
            raise KeyboardInterrupt
        self.outcome.errors += [run.failure] if run.failure else []
        if not (run.folder / _RECORDING).exists():
            self.outcome.errors += [] if run.failure else [self._failure(NOTHING_RAN)]
            return
        recording = Recording(run.folder / _RECORDING, f"run {self.runs}")
        self._take(recording, failed=run.failure is not None)
        if recording.end is None and not run.failure:
            self.outcome.errors.append(self._failure("the script ended before its recording."))
        if save and not self.outcome.errors:
            self._save(recording, save)
        if self._reference is None:
            self._reference = recording
        else:
            shutil.rmtree(run.folder)

    def _take(self, recording: Recording, failed: bool) -> None:
        found: Finding | None = None
        if self._reference is None:
            recording.read()
        else:
            comparison = compare(self._reference, recording, self._same_source, failed)
            found = diagnose(comparison, self._reference, recording)
        self.differs = found is not None
        outcome = self.outcome
        outcome.findings = [f for f in (found, unwritten_read(recording)) if f is not None]
        outcome.operations = recording.operations
        if recording.end:
            outcome.remarks = list(dict.fromkeys([*outcome.remarks, *recording.end.remarks]))
            bound = f"each run was stopped after {counted(recording.operations, 'operation')}."
            if recording.end.how == "bounded" and bound not in outcome.remarks:
                outcome.remarks.append(bound)

    def _save(self, recording: Recording, path: Path) -> None:
        try:
            saved.store(recording, path)
        except NumlensError as error:
            self.outcome.errors.append(self._failure(str(error)))
        else:
            self.outcome.remarks.append(f"saved the recording as {path}.")

    def _failure(self, message: str) -> Failure:
        return Failure(path=self._script.name, message=message)


def _causes_first(ranks: Ranks, outcomes: list[tuple[int, Outcome]]) -> Outcome:
    """Merge the ranks. One that only received another's difference becomes a note."""
    outcome = ranks.merged(outcomes)
    echoes = [finding for finding in outcome.findings if finding.help == FROM_PEER.help]
    causes = [finding for finding in outcome.findings if finding not in echoes]
    causes.sort(key=lambda finding: finding.confidence != "certain")
    if causes and echoes:
        reached = sorted({rank for finding in echoes for rank in finding.ranks or ()})
        note = Note(message=f"the difference then reaches {counted(len(reached), 'other rank')}")
        causes[0] = replace(causes[0], notes=(*causes[0].notes, note))
    outcome.findings = causes or echoes
    return outcome


def _hash_seed_remark() -> list[str]:
    if os.environ.get("PYTHONHASHSEED", "random") in ("", "random"):
        return []
    return ["PYTHONHASHSEED is set, which hides any order that is taken from a set of strings."]
