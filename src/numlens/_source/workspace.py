"""The user's files as a command sees them: unsaved text first, then the disk."""

import linecache
from collections.abc import Mapping, Sequence
from contextlib import suppress

from numlens._errors import NumlensError
from numlens._source import reading
from numlens._source.location import Location


class Workspace:
    """Gives the bytes and the lines of files by path.

    A buffer is text that is not on the disk, such as standard input or an editor's unsaved file.
    It hides any file of the same path.
    """

    def __init__(self, buffers: Mapping[str, bytes] = {}) -> None:
        self._buffers = dict(buffers)
        # Only the lines of the latest file are kept, since reports go through files in order.
        self._latest: str | None = None
        self._cells: dict[int | None, list[str]] = {}

    @property
    def buffers(self) -> Mapping[str, bytes]:
        return self._buffers

    def update(self, path: str, buffer: bytes | None = None) -> None:
        """Take note that a file has changed: to ``buffer`` or, without one, on the disk."""
        self._latest = None
        if buffer is None:
            self._buffers.pop(path, None)
        else:
            self._buffers[path] = buffer

    def read(self, path: str) -> bytes:
        """A file's bytes. Raises ``NumlensError``, with a reason that does not repeat the path."""
        return self._buffers[path] if path in self._buffers else reading.read_bytes(path)

    def lines(self, path: str, cell: int | None = None) -> Sequence[str]:
        """The lines of a file or of a notebook's cell, without their ends; none if unreadable."""
        if path != self._latest:
            self._latest = path
            self._cells = {number: text.split("\n") for number, text in self._texts(path).items()}
        return self._cells.get(cell, ())

    def line(self, path: str, number: int, cell: int | None = None) -> str | None:
        """The line with this number, counted from 1."""
        lines = self.lines(path, cell)
        return lines[number - 1] if 0 < number <= len(lines) else None

    def text(self, at: Location) -> str:
        """The source at a location; empty if the file is unreadable."""
        lines = list(self.lines(at.path, at.cell)[at.line - 1 : at.end_line])
        if lines:
            lines[-1] = lines[-1][: at.end_column - 1]
            lines[0] = lines[0][at.column - 1 :]
        return "\n".join(lines)

    def _texts(self, path: str) -> Mapping[int, str] | Mapping[None, str]:
        with suppress(NumlensError):
            if not reading.is_notebook(path):
                return {None: reading.decode(path, self.read(path)).text}
            from numlens._source.notebook import code_cells

            return code_cells(self.read(path))
        # Python keeps the text of running code that has no file, such as a live notebook's cell.
        running = "".join(linecache.getlines(path)) if path in linecache.cache else ""
        return {None: running} if running else {}
