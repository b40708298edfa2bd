"""The process in which the script runs. It starts to watch when the script imports PyTorch.

Waiting for that lets the script set variables such as OMP_NUM_THREADS first.
"""

import atexit
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from numlens._errors import NumlensError
from numlens._runtime.launch.jobs import ERROR, JOB, Job
from numlens._runtime.launch.script import Script, without_numlens

_PR_SET_PDEATHSIG = 1


class _OnImport(MetaPathFinder):
    """Calls ``then`` as soon as PyTorch has been imported."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            self._wrap(spec.loader)
        return spec

    def _wrap(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            sys.meta_path.remove(self)
            self._then()

        loader.exec_module = exec_module


def main(folder: str) -> None:
    script: Script
    job: Job
    script, job = pickle.loads(Path(folder, JOB).read_bytes())
    process, home, stack = os.getpid(), os.getcwd(), ExitStack()
    _die_with_parent()

    def start() -> None:
        if os.getpid() != process:
            return
        if threading.current_thread() is not threading.main_thread():
            raise NumlensError("cannot watch a PyTorch that a thread imports. Import it earlier.")
        stack.enter_context(job.watching(Path(folder), home))

    _at_any_exit(lambda: stack.close() if os.getpid() == process else None)
    try:
        job.prepare()
        if "torch" in sys.modules:
            start()
        else:
            sys.meta_path.insert(0, _OnImport(start))
        script.run()
    except SystemExit:
        raise
    except BaseException as error:  # noqa: BLE001 - shown as Python would show it
        if os.getpid() == process:
            summary = traceback.format_exception_only(error)[-1].strip().partition("\n")[0]
            Path(folder, ERROR).write_bytes(summary.encode("utf-8", "replace"))
        if not isinstance(error, NumlensError | KeyboardInterrupt):
            error = error.with_traceback(without_numlens(error.__traceback__))
            sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def _at_any_exit(finish: Callable[[], None]) -> None:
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
    """Even if numlens is killed outright, the script must not go on unseen."""
    if sys.platform == "linux":
        import ctypes

        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
