"""The cache: one entry for each file's summary, and one for the outcome of a whole run.

An entry is valid for one key, which covers the content it was made from and numlens's own source.
Whatever is missing, damaged or stale is a miss, and a cache that cannot be written is no error.
"""

import marshal
import os
import sys
import time
import zlib
from contextlib import suppress
from functools import cache
from hashlib import sha256
from typing import Any

from numlens import __version__

_DAY = 24 * 3600
_DAYS_KEPT = 30


def digest(data: bytes) -> bytes:
    return sha256(data).digest()


class Cache:
    """With no folder, it holds nothing."""

    def __init__(self, enabled: bool) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
        self.folder = os.path.join(home, "numlens", "lint") if enabled else None
        self._stamp = _stamp() if enabled else b""

    def get(self, name: str, key: bytes) -> Any:
        if self.folder is not None:
            with suppress(OSError), open(self._path(self.folder, name), "rb") as file:
                seal, payload = file.read(32), file.read()
                if seal == digest(self._stamp + key + payload):
                    return marshal.loads(zlib.decompress(payload))
        return None

    def put(self, name: str, key: bytes, value: Any) -> None:
        """An entry that a crash or another run leaves half written fails its seal."""
        if self.folder is not None:
            payload = zlib.compress(marshal.dumps(value), 1)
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

    @staticmethod
    def _path(folder: str, name: str) -> str:
        return os.path.join(folder, digest(name.encode(errors="backslashreplace")).hex()[:32])


@cache
def _stamp() -> bytes:
    """Changes with the release of numlens or Python, and with any edit of the rules or catalog."""
    package = os.path.dirname(os.path.dirname(__file__))
    parts = [__version__, sys.version]
    for part in ("_linter", "_catalog"):
        for folder, _, names in os.walk(os.path.join(package, part)):
            for name in names:
                if name.endswith((".py", ".toml")):
                    status = os.stat(os.path.join(folder, name))
                    parts.append(f"{name} {status.st_size} {status.st_mtime_ns}")
    return digest("\n".join(sorted(parts)).encode())
