"""The cache: an entry for each file's summary or requirements, and one for a run's outcome.

An entry is valid for one key, which covers the content it was made from and numlens's own source.
Whatever is missing, damaged or stale is a miss, and a cache that cannot be written is no error.
"""

import marshal
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from typing import Generic, TypeVar

from numlens import __version__

T = TypeVar("T")

# What an entry can depend on, beside the modules at the top of numlens.
_PACKAGES = ("_source", "_report", "_catalog", "_lint")
_SEAL_BYTES = sha256().digest_size
_DAY = 24 * 3600
_DAYS_KEPT = 30  # An entry that is still in use is then made again, which costs little.


def digest(data: bytes) -> bytes:
    return sha256(data).digest()


class Cache(Generic[T]):
    """Entries of one kind, each of a type that ``marshal`` stores. Disabled, it holds none."""

    def __init__(self, kind: str, enabled: bool) -> None:
        self._kind = kind
        home = os.environ.get("XDG_CACHE_HOME", "")
        if not os.path.isabs(home):  # Its specification says to ignore a relative one.
            home = os.path.expanduser(os.path.join("~", ".cache"))
        self.folder = os.path.join(home, "numlens", "lint") if enabled else None
        self._stamp = _stamp() if enabled else b""

    def get(self, name: str, key: bytes) -> T | None:
        """The entry called ``name``, if it was made for ``key``."""
        if self.folder is not None:
            with suppress(OSError), open(self._path(self.folder, name), "rb") as file:
                seal, payload = file.read(_SEAL_BYTES), file.read()
                if seal == digest(self._stamp + key + payload):
                    value: T = marshal.loads(payload)
                    return value
        return None

    def put(self, name: str, key: bytes, value: T) -> None:
        """An entry that a crash or another run leaves half written fails its seal."""
        if self.folder is not None:
            payload = marshal.dumps(value)  # type: ignore[arg-type]
            with suppress(OSError):
                os.makedirs(self.folder, mode=0o700, exist_ok=True)
                with open(self._path(self.folder, name), "wb") as file:
                    file.write(digest(self._stamp + key + payload) + payload)

    def prune(self) -> None:
        """At most once a day, drop the entries that have not been written for a month."""
        if self.folder is None:
            return
        mark, now = os.path.join(self.folder, "pruned"), time.time()
        with suppress(OSError):
            if not os.path.exists(mark) or os.path.getmtime(mark) < now - _DAY:
                with open(mark, "wb"), os.scandir(self.folder) as entries:
                    for entry in entries:
                        if entry.stat().st_mtime < now - _DAYS_KEPT * _DAY:
                            os.unlink(entry.path)

    def _path(self, folder: str, name: str) -> str:
        data = f"{self._kind} {name}".encode(errors="backslashreplace")
        return os.path.join(folder, digest(data)[:16].hex())


@cache
def _stamp() -> bytes:
    """Changes with the release of numlens or Python, and with any edit of ``stamped_files``."""
    parts = [__version__, sys.version]
    for path in sorted(stamped_files()):
        status = os.stat(path)
        parts.append(f"{os.path.basename(path)} {status.st_size} {status.st_mtime_ns}")
    return digest("\n".join(parts).encode())


def stamped_files() -> Iterator[str]:
    """The files of numlens on which an entry can depend."""
    top = os.path.dirname(os.path.dirname(__file__))
    for folder, inner, names in os.walk(top):
        inner[:] = _PACKAGES if folder == top else set(inner) - {"__pycache__"}
        yield from (os.path.join(folder, name) for name in names if name.endswith((".py", ".toml")))
