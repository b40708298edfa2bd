"""Summarising files, on all cores where there are enough files to repay that."""

import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._linter import source
from numlens._linter.cache import Cache, digest
from numlens._linter.summary import summarise
from numlens._linter.summary.terms import Summary

_RECURSION_LIMIT = 4000
_BYTES_A_PROCESS = 200_000  # Less is done before another process has started.
_FILES_A_TASK = 8


class Read(NamedTuple):
    """What came of one file: its summary, or else why there is none."""

    path: str
    digest: bytes
    result: Summary | str


@contextmanager
def room_to_work(depth: int = _RECURSION_LIMIT) -> Iterator[None]:
    """Allow deep trees, and pause Python's collector, which would only search them in vain."""
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, depth))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()


def read_file(path: str, cache: Cache) -> Read:
    try:
        data = source.read_bytes(path)
    except NumlensError as error:
        return Read(path, str(error).encode(), str(error))
    read = read_data(path, data)
    stored = read.result if isinstance(read.result, str) else tuple(read.result)
    cache.put(os.path.abspath(path), read.digest, stored)
    return read


def read_data(path: str, data: bytes) -> Read:
    result: Summary | str
    with room_to_work():
        try:
            text = source.decode(path, data)
            result = summarise(text, source.parse(text))
        except NumlensError as error:
            result = str(error)
        except (RecursionError, MemoryError):
            result = (
                "it is nested too deeply, or is too large, to be read. Exclude it, or split it."
            )
        except Exception as error:  # noqa: BLE001 - the other files are still linted
            result = f"numlens failed on it ({error!r}). Report that, and exclude it for now."
        gc.collect(0)
    return Read(path, digest(data), result)


def read_files(paths: Sequence[str], size: int, cache: Cache, may_spawn: bool) -> Iterator[Read]:
    """``size`` is that of all the files. To spawn, the caller's main module must be importable."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    processes = min(cores, len(paths), size // _BYTES_A_PROCESS, 61)
    method = "fork" if _can_fork() else "spawn" if may_spawn else None
    done = 0
    if processes > 1 and method is not None:
        for read in _in_parallel(paths, cache, processes, method):
            done += 1
            yield read
    for path in paths[done:]:
        yield read_file(path, cache)


def _in_parallel(paths: Sequence[str], cache: Cache, processes: int, method: str) -> Iterator[Read]:
    """Stops early, without an error, where processes cannot be had or one of them dies."""
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        pool = ProcessPoolExecutor(processes, get_context(method), _leave_interrupts_to_parent)
    except (OSError, NotImplementedError):
        return
    try:
        chunk = max(1, min(_FILES_A_TASK, len(paths) // (4 * processes)))
        yield from pool.map(partial(read_file, cache=cache), paths, chunksize=chunk)
    except (OSError, BrokenExecutor):
        return
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_interrupts_to_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _can_fork() -> bool:
    """Forking is safe only with one thread, which a process that has loaded PyTorch seldom has."""
    try:
        return sys.platform == "linux" and len(os.listdir("/proc/self/task")) == 1
    except OSError:
        return False
