"""Starting the script's processes, waiting for them, and leaving nothing behind."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numlens
from numlens._report import Failure
from numlens._runtime.launch.feed import Feed
from numlens._runtime.launch.jobs import BOUNDED, ERROR, JOB, Job
from numlens._runtime.launch.ranks import Ranks
from numlens._runtime.launch.script import Script

# It leaves no name in __main__ and nothing on sys.path, which are the script's to fill.
_BOOTSTRAP = """(lambda sys: (
    sys.flags.safe_path or sys.path.pop(0),
    sys.path.append(sys.argv[1]),
    child := __import__("numlens._runtime.launch.child", fromlist=["main"]),
    sys.path.pop(),
    child.main(sys.argv[2]),
))(__import__("sys"))"""
_POSIX = os.name == "posix"
_POLL = 0.05
_GRACE = 3.0  # Seconds that a process has to end by itself.
_TAIL = 4000


@dataclass(frozen=True)
class Run:
    """One ended run. ``folder`` holds its job's answers."""

    folder: Path
    failure: Failure | None
    interrupted: bool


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
        self._feed = Feed(folder / "stdin") if reruns else None
        self._grouped = reruns and _POSIX
        self._runs = 0

    def run(self, job: Job, environment: Mapping[str, str] = {}) -> Run:
        self._runs += 1
        folder = self._folder / str(self._runs)
        folder.mkdir()
        (folder / JOB).write_bytes(pickle.dumps((self.script, job)))
        options: dict[str, Any] = {"env": {**os.environ, **environment}}
        with ExitStack() as stack:
            if self._runs > 1:
                options["env"] |= self._ranks.new_rendezvous()
                options["stdout"] = subprocess.DEVNULL
                options["stderr"] = stack.enter_context(open(folder / "stderr", "wb"))
            elif self._spare_stdout:
                options["stdout"] = 2
            if self._feed:
                options["stdin"] = stack.enter_context(self._feed.for_run())
            process = subprocess.Popen(_command(folder), start_new_session=self._grouped, **options)
            stack.callback(self._clear, process)
            try:
                reason = self._wait(process, folder)
            except KeyboardInterrupt:
                self._interrupt(process)
                return Run(folder, self._failure("the run was interrupted."), interrupted=True)
        if reason:
            self._ranks.flag(f"failed/{self._runs}")
            _show_tail(folder / "stderr")
        return Run(folder, self._failure(reason) if reason else None, interrupted=False)

    def _failure(self, message: str) -> Failure:
        return Failure(path=self.script.name, message=message)

    def _wait(self, process: subprocess.Popen[bytes], folder: Path) -> str | None:
        """Wait for the script, or for the other ranks' word. Gives the reason if it failed."""
        ranks, done, failed = self._ranks, f"done/{self._runs}", f"failed/{self._runs}"
        flagged, doomed_at = False, None
        while not _ended(process, _POLL if ranks.merging else None):
            # A rank that stopped at its own bound would break the others' collectives.
            if not flagged and (flagged := (folder / BOUNDED).exists()):
                ranks.flag(done)
            if flagged and ranks.flagged(done) == ranks.size:
                return None
            if doomed_at is None and ranks.flagged(failed):
                doomed_at = time.monotonic() + _GRACE
            if doomed_at is not None and time.monotonic() > doomed_at:
                self._interrupt(process)
                return "the script was stopped, since it failed on another rank."
        if not flagged:
            ranks.flag(done)
        if process.returncode == 0 or (folder / BOUNDED).exists():
            return None
        which = "the script" if self._runs == 1 else f"run {self._runs} of the script"
        return f"{which} {_how_it_failed(process.returncode, folder)}"

    def _interrupt(self, process: subprocess.Popen[bytes]) -> None:
        # Ctrl-C has reached a script in our own group, and a second one would cut its exit short.
        if not self._grouped and _ended(process, 1.0):
            return
        if self._grouped:
            _signal_group(process, signal.SIGINT)
        else:
            process.send_signal(signal.SIGINT if _POSIX else signal.SIGTERM)
        _ended(process, _GRACE if self._grouped else 3 * _GRACE)

    def _clear(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()
        process.wait()
        if not self._grouped:
            return
        try:
            # Workers that are interrupted remove their own temporary files.
            deadline, alive = time.monotonic() + _GRACE, _signal_group(process, signal.SIGINT)
            while alive and time.monotonic() < deadline:
                time.sleep(_POLL)
                alive = _signal_group(process, 0)
        finally:
            _signal_group(process, signal.SIGKILL)


@contextmanager
def launching(
    script: Script, ranks: Ranks, *, spare_stdout: bool, reruns: bool
) -> Iterator[Launcher]:
    """A launcher whose files are removed afterwards, also when numlens is told to terminate."""
    script.check()
    with _terminating_interrupts(), tempfile.TemporaryDirectory(prefix="numlens-") as folder:
        yield Launcher(script, ranks, Path(folder), spare_stdout=spare_stdout, reruns=reruns)


@contextmanager
def _terminating_interrupts() -> Iterator[None]:
    def interrupt(*_: object) -> NoReturn:
        raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, *([signal.SIGHUP] if _POSIX else [])):
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP.
                    stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _command(folder: Path) -> list[str]:
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.__stdout__, "write_through", False):  # torchrun starts Python with -u.
        flags.append("-u")
    home = os.path.dirname(os.path.dirname(numlens.__file__))
    return [sys.executable, *flags, "-c", _BOOTSTRAP, home, str(folder)]


def _ended(process: subprocess.Popen[bytes], seconds: float | None) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def _signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _how_it_failed(status: int, folder: Path) -> str:
    if (folder / ERROR).exists():
        return f"failed: {(folder / ERROR).read_text('utf-8')}"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})."
    return f"exited with status {status}."


def _show_tail(hidden: Path) -> None:
    """Show the end of what a failed run wrote, if it was hidden."""
    if hidden.exists():
        with open(hidden, "rb") as file:
            file.seek(max(hidden.stat().st_size - _TAIL, 0))
            sys.stderr.write(file.read().decode("utf-8", "replace"))
