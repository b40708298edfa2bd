"""The files that patches have changed so far."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from numlens._errors import NumlensError
from numlens._files import write_files
from numlens._source import reading
from numlens._source.edits import EditedFile
from numlens._source.frames import Owner, owner_of
from numlens._stabilize.patch.files import SourceFile
from numlens._stabilize.patch.overlay import Versions


class Changes:
    """``changed`` has the new version of each file, by its path. Nothing is written until asked."""

    def __init__(self, versions: Versions | None = None) -> None:
        self.changed: dict[str, SourceFile] = {}
        self._originals: dict[str, SourceFile | None] = {}
        self.take(versions or {})

    def take(self, versions: Versions) -> None:
        self.changed |= {path: SourceFile(path, data) for path, data in versions.items()}

    def versions(self) -> Versions:
        return {path: file.data for path, file in self.changed.items()}

    def current(self, path: str) -> SourceFile | None:
        """The latest version of a file. None if it has no Python source on the disk."""
        if path not in self._originals:
            self._originals[path] = None
            with suppress(NumlensError):
                self._originals[path] = SourceFile(path, reading.read_bytes(path))
        return self.changed.get(path) or self._originals[path]

    def pairs(self) -> Iterator[tuple[SourceFile, SourceFile]]:
        """Each changed file as it was, and as it is now."""
        for path, new in self.changed.items():
            if self.current(path) and (old := self._originals[path]):
                yield old, new

    def installed(self) -> list[str]:
        """The paths of the changed files that belong to an installed library."""
        return [path for path in self.changed if owner_of(path) is not Owner.USER]

    def diff(self) -> str:
        """A unified diff. Its paths are relative to the working folder where they lie within it."""
        diffs = []
        for old, new in self.pairs():
            before, after = (x.data.decode(reading.encoding_of(x.data)) for x in (old, new))
            diffs.append(EditedFile(_short(old.path), before, after, new.data).diff())
        return "".join(diffs)

    def write(self) -> list[str]:
        """Write all of the user's own files or none, and give their paths."""
        own = [pair for pair in self.pairs() if pair[0].path not in self.installed()]
        for old, _ in own:
            if reading.read_bytes(old.path) != old.data:
                raise NumlensError(f"cannot fix {old.path}: it has changed meanwhile. Run again.")
        write_files({Path(new.path): new.data for _, new in own})
        return [_short(new.path) for _, new in own]


def _short(path: str) -> str:
    return os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))
