"""Noticing that a program starts a process, and telling what that process is for."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import StrEnum, auto
from importlib import import_module
from typing import NamedTuple

from numlens._patching import replaced
from numlens._source.frames import Owner, frames_from, owner_of


class ProcessKind(StrEnum):
    MAIN = auto()  # It runs the script.
    PYTHON = auto()  # It has work of its own, as a rank has.
    LOADER = auto()  # A DataLoader's worker.
    POOL = auto()  # A pool's worker, which takes whichever task is next.
    HELPER = auto()  # A compiler or a server, which computes none of the program's numbers.
    PROGRAM = auto()  # Not known to be Python, though it may start one.


class ProcessStart(NamedTuple):
    kind: ProcessKind
    program: str
    """The name of the script or the program that it runs, or ``process`` for a copy of this one."""


StartListener = Callable[[ProcessStart], Mapping[str, str]]
"""Called before a process starts. It gives the variables to add to that one's environment."""

RUN_VARIABLE = "NUMLENS_RUN"
"""Tells a process that is followed who it is, and what to do."""
VARIABLES_ATTRIBUTE = "numlens_variables"
"""Holds a listener's variables on a ``multiprocessing.Process``, which may be forked."""

# By the start of the name of a module through which the process is started.
_KINDS = {
    ProcessKind.LOADER: ("torch.utils.data", "torchdata."),
    ProcessKind.POOL: (
        *("multiprocessing.pool", "multiprocess.pool"),
        *("concurrent.futures.process", "joblib."),
    ),
    ProcessKind.HELPER: (
        *("multiprocessing.managers", "multiprocess.managers", "multiprocessing.forkserver"),
        *("torch._inductor", "torch.utils.cpp_extension", "triton."),
    ),
}
_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?")

_starting: list[ProcessStart] = []


@contextmanager
def noticing_starts(listener: StartListener) -> Iterator[None]:
    """Tell ``listener`` of each process that the block starts, other than by a bare fork."""

    def popen(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        with _announced(listener, _of_command(args[1] if args[1:] else kwargs.get("args"))) as more:
            if more and isinstance(given := kwargs.get("env"), Mapping):
                kwargs["env"] = extended(given, more)
            return original(*args, **kwargs)

    def system(original: Callable[..., object], command: object) -> object:
        with _announced(listener, _of_command(command)):
            return original(command)

    def start(original: Callable[..., object], process: object) -> object:
        with _announced(listener, of_copy()) as more:
            if more:
                vars(process)[VARIABLES_ATTRIBUTE] = more
            return original(process)

    with ExitStack() as stack:
        stack.enter_context(replaced(import_module("subprocess").Popen, "__init__", popen))
        stack.enter_context(replaced(os, "system", system))
        process_class = import_module("multiprocessing.process").BaseProcess
        stack.enter_context(replaced(process_class, "start", start))
        yield


def is_announced() -> bool:
    """Whether a fork that happens now belongs to a start of which the listeners have been told."""
    return bool(_starting)


def forget_announced() -> None:
    """For a forked process, which never returns from the call that started it."""
    _starting.clear()


def of_copy() -> ProcessStart:
    """The start of a copy of this process by the calling code."""
    return ProcessStart(_kind_by_caller() or ProcessKind.PYTHON, "process")


def is_python(command: str) -> bool:
    """Whether a word of a command line names an interpreter."""
    return bool(_PYTHON.fullmatch(os.path.basename(command)))


def _of_command(command: object) -> ProcessStart:
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = [os.fsdecode(part) for part in parts if isinstance(part, (str, bytes, os.PathLike))]
    words = words[0].split() if len(words) == 1 else words  # It may be a line for the shell.
    first, *others = [os.path.basename(word) for word in words] or [""]
    if not is_python(first) or others in (["-V"], ["--version"]):
        return ProcessStart(_kind_by_caller() or ProcessKind.PROGRAM, first)
    target = next((word for word in others if word == "-c" or not word.startswith("-")), "-c")
    return ProcessStart(
        _kind_by_caller() or ProcessKind.PYTHON, "python" if target == "-c" else target
    )


def _kind_by_caller() -> ProcessKind | None:
    for frame in frames_from(sys._getframe()):
        if owner_of(frame.f_code.co_filename) is Owner.USER:
            break
        module = str(frame.f_globals.get("__name__"))
        for kind, packages in _KINDS.items():
            if module.startswith(packages):
                return kind
    return None


@contextmanager
def _announced(listener: StartListener, start: ProcessStart) -> Iterator[Mapping[str, str]]:
    """Tell the listener, and have its variables in this process's environment for the block."""
    variables = listener(start)
    before = {name: os.environ.get(name) for name in variables}
    if variables:
        os.environ.update(extended({name: old for name, old in before.items() if old}, variables))
    _starting.append(start)
    try:
        yield variables
    finally:
        del _starting[-1:]
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def extended(environment: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """An environment with the variables that it lacks.

    ``RUN_VARIABLE`` is always replaced, and a folder for PYTHONPATH goes before those there.
    """
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    given.pop(RUN_VARIABLE, None)
    merged = {**variables, **given}
    if "PYTHONPATH" in variables:
        folders = given["PYTHONPATH"].split(os.pathsep) if given.get("PYTHONPATH") else []
        merged["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([variables["PYTHONPATH"], *folders]))
    return merged
