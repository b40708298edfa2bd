"""Giving each run of a script the same standard input."""

import os
import select
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CHUNK = 1 << 16


class Feed:
    """Rewinds a file. From a pipe, it keeps in ``spool`` what earlier runs were offered."""

    def __init__(self, spool: Path) -> None:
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
        over = threading.Event()
        pump = threading.Thread(target=self._pump, args=(writing, over), daemon=True)
        pump.start()
        try:
            yield reading
        finally:
            over.set()
            pump.join()
            os.close(reading)

    def _pump(self, writing: int, over: threading.Event) -> None:
        try:
            for chunk in self._chunks(over):
                while chunk and not over.is_set():
                    if select.select([], [writing], [], 0.05)[1]:
                        chunk = chunk[os.write(writing, chunk) :]
                if over.is_set():
                    return
        finally:
            os.close(writing)

    def _chunks(self, over: threading.Event) -> Iterator[bytes]:
        with open(self._spool, "a+b") as spool:
            spool.seek(0)
            yield from iter(lambda: spool.read(_CHUNK), b"")
            while not over.is_set():
                if select.select([0], [], [], 0.05)[0]:
                    if not (chunk := os.read(0, _CHUNK)):
                        return
                    spool.write(chunk)
                    spool.flush()
                    yield chunk
