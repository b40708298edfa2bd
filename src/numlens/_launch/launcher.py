"""Running a script once or several times, telling how each run ended, and cleaning up."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from numlens._errors import NumlensError
from numlens._launch.jobs import JOB_FILE, Job, writing_temporary_files
from numlens._launch.lineage import Participant
from numlens._launch.process import GRACE, POLL, ScriptProcess
from numlens._launch.ranks import Ranks
from numlens._launch.script import Script
from numlens._launch.status import RunStatus, StatusField
from numlens._launch.stdin import RepeatableStdin
from numlens._report import Failure
from numlens._signals import signals_deferred

_STDERR = 2
_HIDDEN_STDERR = "stderr"
_SHOWN_BYTES = 4000  # Of a failed run's hidden output: enough for a traceback.
_TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@dataclass(frozen=True)
class FinishedRun:
    """One run that has ended. ``folder`` holds whatever its job wrote."""

    folder: Path
    script_error: Failure | None = None
    """How the script failed, or that it was interrupted."""
    own_error: Failure | None = None
    """Why numlens could not do the job. What the job wrote may then be incomplete."""
    interrupted: bool = False
    bounded: bool = False
    """Whether the job ended the run, having seen enough."""

    @property
    def errors(self) -> list[Failure]:
        return [error for error in (self.own_error, self.script_error) if error is not None]


class Launcher:
    """Runs a script as often as asked. Only the first run's output is shown.

    With ``spare_stdout``, that goes to standard error. With ``reruns``, each run gets the same
    standard input, and a process group that is cleared after it.
    """

    def __init__(
        self, script: Script, ranks: Ranks, folder: Path, *, spare_stdout: bool, reruns: bool
    ) -> None:
        self.script = script
        self._ranks = ranks
        self._folder = folder
        self._spare_stdout = spare_stdout
        self._stdin = RepeatableStdin(folder / "stdin") if reruns else None
        self._runs = 0

    def run(
        self,
        job: Job,
        environment: Mapping[str, str] = {},
        participants: Sequence[Participant] = (),
    ) -> FinishedRun:
        """Run the script with ``job``, adding ``environment`` to numlens's own.

        The ``participants`` enter each process before a job that follows processes does.
        """
        for participant in participants:
            environment = {**participant.variables(), **environment}
        self._runs += 1
        folder = self._folder / str(self._runs)
        if self._runs > 1:
            environment = {**environment, **self._ranks.rerun_environment()}
        try:
            run = self._run(pickle.dumps((self.script, job, participants)), folder, environment)
        except NumlensError as error:
            run = FinishedRun(folder, own_error=self._own_failure(str(error)))
        if run.errors and not run.interrupted:
            self.stop_other_ranks()
            _show_tail(folder / _HIDDEN_STDERR)
        return run

    def stop_other_ranks(self) -> None:
        """Have the latest run end on the other ranks, which may be waiting for this one."""
        self._ranks.flag(f"failed/{self._runs}")

    def _run(self, job: bytes, folder: Path, environment: Mapping[str, str]) -> FinishedRun:
        with ExitStack() as stack:
            stdout, stderr = _STDERR if self._spare_stdout else None, None
            with writing_temporary_files():
                folder.mkdir()
                (folder / JOB_FILE).write_bytes(job)
                status = stack.enter_context(closing(RunStatus.create(folder)))
                if self._runs > 1:
                    stdout = subprocess.DEVNULL
                    stderr = stack.enter_context(open(folder / _HIDDEN_STDERR, "wb")).fileno()
            stdin = stack.enter_context(self._stdin.for_run()) if self._stdin else None
            process = ScriptProcess(
                folder,
                environment,
                own_group=self._stdin is not None,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
            stack.callback(process.end)
            interrupted = False
            try:
                reason = self._wait(process, status)
            except KeyboardInterrupt:
                process.interrupt()
                interrupted, reason = True, "the run was interrupted."
            bounded = bool(status.get(StatusField.BOUND_REACHED))
            own_reason = status.get(StatusField.OWN_ERROR) or (self._stdin and self._stdin.error)
        return FinishedRun(
            folder,
            Failure(path=self.script.name, message=reason) if reason else None,
            self._own_failure(own_reason) if own_reason else None,
            interrupted,
            bounded,
        )

    def _own_failure(self, reason: str) -> Failure:
        message = f"numlens could not watch the whole run, through no fault of the script: {reason}"
        return Failure(path=self.script.name, message=message)

    def _wait(self, process: ScriptProcess, status: RunStatus) -> str | None:
        """Wait until the script or another rank ends the run. Gives the reason if it failed."""
        ranks, done, failed = self._ranks, f"done/{self._runs}", f"failed/{self._runs}"
        flagged, deadline = False, None
        while (code := process.wait(POLL)) is None:
            # A rank that stopped at its own bound would break the others' collectives.
            if not flagged and status.get(StatusField.BOUND_REACHED):
                flagged = True
                ranks.flag(done)
            if flagged and not ranks.merging:  # The script's other processes may be about as far.
                process.wait(GRACE)
                return None
            if flagged and ranks.flagged(done) == ranks.size:
                return None
            if deadline is None and ranks.flagged(failed):
                deadline = time.monotonic() + GRACE
            if deadline is not None and time.monotonic() > deadline:
                process.interrupt()
                return "the script was stopped, since the run failed on another rank."
        if not flagged:
            ranks.flag(done)
        if not status.get(StatusField.STARTED):
            reason = f"its process {_ending(code)} before the script began."
            status.set(StatusField.OWN_ERROR, reason)
            return None
        if code == 0 or status.get(StatusField.BOUND_REACHED):
            return None
        which = "the script" if self._runs == 1 else f"run {self._runs} of the script"
        exception = status.get(StatusField.SCRIPT_ERROR)
        return f"{which} failed: {exception}" if exception else f"{which} {_ending(code)}."


@contextmanager
def launching(
    script: Script, ranks: Ranks, *, spare_stdout: bool, reruns: bool
) -> Iterator[Launcher]:
    """A launcher whose files are removed afterwards, also when numlens is told to terminate."""
    with _termination_as_interrupt():
        with writing_temporary_files():
            folder = tempfile.TemporaryDirectory(prefix="numlens-")
        try:
            yield Launcher(
                script, ranks, Path(folder.name), spare_stdout=spare_stdout, reruns=reruns
            )
        finally:
            with signals_deferred():
                folder.cleanup()


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Have SIGTERM and SIGHUP raise ``KeyboardInterrupt``, so that they too clean up."""

    def interrupt(*_: object) -> NoReturn:
        raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _TERMINATING:
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP.
                    stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _ending(code: int) -> str:
    if code < 0:
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


def _show_tail(hidden: Path) -> None:
    """Show the end of what a failed run wrote, if it was hidden."""
    if hidden.exists():
        with open(hidden, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _SHOWN_BYTES, 0))
            sys.stderr.write(file.read().decode("utf-8", "replace"))
