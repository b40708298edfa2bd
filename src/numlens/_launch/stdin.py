"""Giving each run of a script the same standard input."""

import os
import select
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from numlens._errors import NumlensError
from numlens._launch.jobs import writing_temporary_files
from numlens._launch.process import POLL

_CHUNK = 1 << 16  # The capacity of a pipe on Linux.


class RepeatableStdin:
    """Rewinds a file for each run. Of a pipe, ``spool`` keeps what earlier runs were sent."""

    def __init__(self, spool: Path) -> None:
        self.error: str | None = None
        """Why a later run cannot get the input that an earlier one got."""
        self._spool = spool
        self._start: int | None = None
        self._piped = False
        with suppress(OSError):
            mode = os.fstat(0).st_mode
            self._piped = os.name == "posix" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
            self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None

    @contextmanager
    def for_run(self) -> Iterator[int | None]:
        """The descriptor for one run to read; None for the one that it would inherit."""
        if self._start is not None:
            os.lseek(0, self._start, os.SEEK_SET)
        if not self._piped:
            yield None
            return
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        run_ended = threading.Event()
        sender = threading.Thread(target=self._send, args=(writing, run_ended), daemon=True)
        sender.start()
        try:
            yield reading
        finally:
            run_ended.set()
            sender.join()
            os.close(reading)

    def _send(self, writing: int, run_ended: threading.Event) -> None:
        try:
            for chunk in self._chunks(run_ended):
                while chunk and not run_ended.is_set():
                    if select.select([], [writing], [], POLL)[1]:
                        chunk = chunk[os.write(writing, chunk) :]
                if run_ended.is_set():
                    return
        except OSError as error:
            self.error = f"cannot pass on standard input: {error.strerror or error}."
        finally:
            os.close(writing)

    def _chunks(self, run_ended: threading.Event) -> Iterator[bytes]:
        """What earlier runs were sent, and then whatever else arrives."""
        if self._spool.exists():
            with open(self._spool, "rb") as spool:
                yield from iter(lambda: spool.read(_CHUNK), b"")
        while not run_ended.is_set():
            if select.select([0], [], [], POLL)[0]:
                if not (chunk := os.read(0, _CHUNK)):
                    return
                self._keep(chunk)
                yield chunk

    def _keep(self, chunk: bytes) -> None:
        """Add to the spool. If that fails, this run still gets all of its input."""
        try:
            with writing_temporary_files(), open(self._spool, "ab") as spool:
                spool.write(chunk)
        except NumlensError as error:
            self.error = str(error)
