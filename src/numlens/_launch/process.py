"""The script's process as numlens's own sees it: starting, interrupting and ending it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from numlens._source.frames import NUMLENS_FOLDER

POLL = 0.05
"""Seconds between two looks at a process: too short to notice, and too long to cost anything."""
GRACE = 3.0
"""Seconds that an interrupted process has to end by itself."""

# The script's process loads the very numlens that started it, whatever else is installed. This
# leaves no name in __main__ and nothing on sys.path, which are the script's to fill.
_BOOTSTRAP = """(lambda sys, load: (
    sys.flags.safe_path or sys.path.pop(0),
    spec := load("importlib.machinery").PathFinder.find_spec("numlens", [sys.argv[1]]),
    sys.modules.update(numlens=load("importlib.util").module_from_spec(spec)),
    spec.loader.exec_module(sys.modules["numlens"]),
    load("numlens._launch.child").main(sys.argv[2]),
))(__import__("sys"), lambda name: __import__(name, fromlist=["__name__"]))"""
_HAS_GROUPS = hasattr(os, "killpg")  # Windows has none, and cannot send Ctrl-C to one process.
_CTRL_C_GRACE = 1.0  # Seconds in which a script that got the terminal's Ctrl-C usually ends.
_SAVING_GRACE = 3 * GRACE  # A script that runs only once may want to save its work.


class ScriptProcess:
    """A Python that runs the job in ``folder``. A stream that is None is inherited.

    With ``own_group`` it gets a process group of its own, where the system has them. Without, it
    stays in numlens's, so that it can use the terminal as it would under ``python``.
    """

    def __init__(
        self,
        folder: Path,
        environment: Mapping[str, str],
        *,
        own_group: bool,
        stdin: int | None,
        stdout: int | None,
        stderr: int | None,
    ) -> None:
        self._own_group = own_group and _HAS_GROUPS
        self._process = subprocess.Popen(
            _command(folder),
            env={**os.environ, **environment},
            start_new_session=self._own_group,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
        )

    def wait(self, seconds: float | None) -> int | None:
        """The exit status, or None if the process still runs after ``seconds``."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode

    def interrupt(self) -> None:
        """Ask the script to end, as Ctrl-C does, and give it some time for that."""
        if self._own_group:
            self._signal_group(signal.SIGINT)
            self.wait(GRACE)
        elif self.wait(_CTRL_C_GRACE) is None:  # A second Ctrl-C would cut its exit short.
            self._process.send_signal(signal.SIGINT if _HAS_GROUPS else signal.SIGTERM)
            self.wait(_SAVING_GRACE)

    def end(self) -> None:
        """Kill the script if it still runs, and end what it has left in its own group."""
        self._process.kill()
        self._process.wait()
        if not self._own_group:
            return
        try:
            # Workers that are interrupted remove their own temporary files.
            deadline, alive = time.monotonic() + GRACE, self._signal_group(signal.SIGINT)
            while alive and time.monotonic() < deadline:
                time.sleep(POLL)
                alive = self._signal_group(0)
        finally:
            self._signal_group(signal.SIGKILL)

    def _signal_group(self, number: int) -> bool:
        """Signal the script's own process group. False if no process is left in it."""
        try:
            os.killpg(self._process.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


def python_and_flags() -> list[str]:
    """The start of a command line for a Python like this one."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.__stdout__, "write_through", False):  # -u, which is not among those flags.
        flags.append("-u")
    return [sys.executable, *flags]


def _command(folder: Path) -> list[str]:
    return [*python_and_flags(), "-c", _BOOTSTRAP, str(Path(NUMLENS_FOLDER).parent), str(folder)]
