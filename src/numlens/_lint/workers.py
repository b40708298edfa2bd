"""Summarising files, on all cores where there are enough files to repay that."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from numlens._collector import collector_paused
from numlens._errors import NumlensError
from numlens._lint.cache import Cache, digest
from numlens._lint.summary import summarise
from numlens._lint.summary.terms import Summary
from numlens._source import Workspace, reading

_RECURSION_LIMIT = 4000  # Enough for any tree that Python's own parser builds in practice.
_BYTES_A_PROCESS = 200_000  # Less is done before another process has started.
_FILES_A_TASK = 8  # Fewer cost more messages, and more leave processes idle at the end.
_TASKS_A_PROCESS = 4
_MOST_PROCESSES = 61  # Windows allows no more in a pool.


SummaryCache = Cache[tuple[object, ...] | str]


class FileSummary(NamedTuple):
    """What came of one file: its summary, or else why there is none."""

    path: str
    digest: bytes
    result: Summary | str


@contextmanager
def deep_recursion(depth: int) -> Iterator[None]:
    """Raise Python's recursion limit to at least ``depth``."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, depth))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def summarise_file(path: str, workspace: Workspace) -> FileSummary:
    """Whatever goes wrong with the file is returned, not raised."""
    try:
        data = workspace.read(path)
    except NumlensError as error:
        return FileSummary(path, str(error).encode(), str(error))
    result: Summary | str
    with deep_recursion(_RECURSION_LIMIT), collector_paused():
        try:
            text = reading.decode(path, data)
            result = summarise(text, reading.parse(text))
        except NumlensError as error:
            result = str(error)
        except (RecursionError, MemoryError):
            result = (
                "it is nested too deeply, or is too large, to be read. Exclude it, or split it."
            )
        except Exception as error:  # noqa: BLE001 - the other files are still linted
            result = f"numlens failed on it ({error!r}). Report that, and exclude it for now."
        gc.collect(0)
    return FileSummary(path, digest(data), result)


def summarise_into_cache(path: str, workspace: Workspace, cache: SummaryCache) -> FileSummary:
    file = summarise_file(path, workspace)
    if path not in workspace.buffers:  # It would displace the entry of the file on the disk.
        stored = file.result if isinstance(file.result, str) else file.result[:]  # A plain tuple.
        cache.put(os.path.abspath(path), file.digest, stored)
    return file


def from_cache(path: str, content: bytes, cache: SummaryCache) -> FileSummary | None:
    """What ``summarise_into_cache`` gave for a file whose digest is ``content``, if it is kept."""
    if (stored := cache.get(os.path.abspath(path), content)) is None:
        return None
    return FileSummary(path, content, stored if isinstance(stored, str) else Summary._make(stored))


def summarise_through_cache(path: str, workspace: Workspace, cache: SummaryCache) -> FileSummary:
    with suppress(NumlensError):
        if file := from_cache(path, digest(workspace.read(path)), cache):
            return file
    return summarise_into_cache(path, workspace, cache)


def summarise_files(
    paths: Sequence[str], size: int, summarise: Callable[[str], FileSummary], may_spawn: bool
) -> Iterator[FileSummary]:
    """``summarise`` of each path, in order. ``size`` is that of all the files, in bytes.

    To spawn processes, the caller's main module must be importable.
    """
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    processes = min(cores, len(paths), size // _BYTES_A_PROCESS, _MOST_PROCESSES)
    method = "fork" if _can_fork() else "spawn" if may_spawn else None
    done = 0
    if processes > 1 and method is not None:
        for file in _in_parallel(paths, summarise, processes, method):
            done += 1
            yield file
    yield from map(summarise, paths[done:])


def _in_parallel(
    paths: Sequence[str], summarise: Callable[[str], FileSummary], processes: int, method: str
) -> Iterator[FileSummary]:
    """Stops early, without an error, where processes cannot be had or one of them dies."""
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        pool = ProcessPoolExecutor(processes, get_context(method), _leave_interrupts_to_parent)
    except (OSError, NotImplementedError):
        return
    try:
        chunk = max(1, min(_FILES_A_TASK, len(paths) // (_TASKS_A_PROCESS * processes)))
        yield from pool.map(summarise, paths, chunksize=chunk)
    except (OSError, BrokenExecutor):
        return
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_interrupts_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _can_fork() -> bool:
    """Forking is safe only with one thread, which a process that has loaded PyTorch seldom has.

    Only Linux lists a process's threads here. On macOS, whose libraries start their own, a fork is
    never safe.
    """
    try:
        return hasattr(os, "fork") and len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False
