"""The processes in which the script runs. In each, the job starts at the awaited import.

Waiting for that lets the script set variables such as OMP_NUM_THREADS first.
"""

import atexit
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from numlens._errors import NumlensError
from numlens._launch.imports import when_imported
from numlens._launch.jobs import JOB_FILE, Job, JobContext, writing_temporary_files
from numlens._launch.lineage import Participant, ProcessIdentity, follow
from numlens._launch.process_log import check_in, log_start
from numlens._launch.script import Script, without_numlens
from numlens._launch.starts import ProcessKind
from numlens._launch.status import RunStatus, StatusField

_PR_SET_PDEATHSIG = 1  # From Linux's prctl.h.


def main(folder: str) -> None:
    """Run the script and the job that the launcher has left in ``folder``."""
    _die_with_parent()
    context = JobContext(Path(folder), os.getcwd(), RunStatus(Path(folder)))
    script: Script
    job: Job
    try:
        script, job, participants = pickle.loads(Path(folder, JOB_FILE).read_bytes())
        if job.follows:
            participants = [*participants, _JobStarter(context.folder, context.home, job.follows)]
            follow(participants, context.home, context.process)
        job.prepare(context)
    except Exception as error:  # noqa: BLE001 - numlens's own process reports it
        context.fail(error)
        return
    _schedule(job, context)
    context.status.set(StatusField.STARTED)
    _run(script, job, context)


@dataclass(frozen=True)
class _JobStarter(Participant):
    """Carries out the run's job in the processes that the script starts."""

    folder: Path
    home: str
    kinds: frozenset[ProcessKind]

    def announce(self, child: ProcessIdentity) -> None:
        if child.kind in (ProcessKind.PYTHON, ProcessKind.PROGRAM):
            with suppress(OSError):  # The child can still check in.
                log_start(self.folder, child)

    def enter(self, process: ProcessIdentity) -> None:
        if process.kind not in self.kinds or not self.folder.exists():  # The run may be over.
            return
        context = JobContext(self.folder, self.home, RunStatus(self.folder), process)
        try:
            with writing_temporary_files():
                context = replace(context, folder=check_in(self.folder, process))
            _, job, _ = pickle.loads((self.folder / JOB_FILE).read_bytes())
            job.prepare(context)
        except Exception as error:  # noqa: BLE001 - numlens's own process reports it
            context.give_up(error)
        else:
            _schedule(job, context)


def _schedule(job: Job, context: JobContext) -> None:
    """Have the job start at its awaited import, and finish when the process ends."""
    process, watch = os.getpid(), ExitStack()

    def start() -> None:
        if os.getpid() != process:  # The script has forked, and this is the copy.
            return
        try:
            if threading.current_thread() is not threading.main_thread():
                raise NumlensError(
                    f"a thread imported {job.awaited_import}. Import it in the main thread first."
                )
            watch.enter_context(job.watching(context))
        except Exception as error:  # noqa: BLE001 - it must not come out of the script's import
            job.give_up(context, error)

    def finish() -> None:
        try:
            if os.getpid() == process:
                watch.close()
        except Exception as error:  # noqa: BLE001 - Python ignores an exit handler's exception
            context.fail(error)

    _at_any_exit(finish)
    if job.awaited_import is None:
        start()
    else:
        when_imported(job.awaited_import, start)


def _run(script: Script, job: Job, context: JobContext) -> None:
    """Run the script. If it fails, show its traceback and exit as ``python`` would."""
    process = os.getpid()
    try:
        try:
            script.run()
        finally:
            if os.getpid() == process:
                job.script_ended(sys.exception())
    except SystemExit:
        raise
    except BaseException as error:  # noqa: BLE001 - shown as Python would show it
        if os.getpid() == process:
            context.status.set(StatusField.SCRIPT_ERROR, _summary(error))
        if not isinstance(error, KeyboardInterrupt):
            error = error.with_traceback(without_numlens(error.__traceback__, job.relay_files))
            sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def _summary(error: BaseException) -> str:
    """The line of a traceback that names the exception. A syntax error's excerpt is indented."""
    lines = traceback.format_exception_only(error)
    return next(line for line in lines if not line.startswith(" ")).strip().partition("\n")[0]


def _at_any_exit(finish: Callable[[], None]) -> None:
    """Have ``finish`` called when the process ends, even through ``os._exit``."""
    # Registered first, it runs last: after the script's threads and its own exit handlers.
    atexit.register(finish)
    leave = os._exit

    def finish_and_leave(status: int) -> NoReturn:
        try:
            finish()
        finally:
            leave(status)

    os._exit = finish_and_leave


def _die_with_parent() -> None:
    """Have Linux kill this process if numlens's own is killed before it can end the script."""
    if sys.platform == "linux":
        import ctypes

        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
