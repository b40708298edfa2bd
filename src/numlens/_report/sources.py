"""The user's source lines, for excerpts."""

import io
import linecache
import os
import re
import tokenize
from collections.abc import Callable, Sequence

# Only these end a line of Python; str.splitlines knows more, such as the form feed.
_LINE_END = re.compile(r"\r\n|\r|\n")

Reader = Callable[[str, int | None], str | None]


def read_python(path: str, cell: int | None = None) -> str | None:
    """A Python file's text, in the encoding that it declares, or None if there is none to read."""
    if cell is not None or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            data = file.read()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data.decode(encoding, "replace")
    except (OSError, SyntaxError, LookupError, ValueError):
        return None


def read_running(path: str, cell: int | None = None) -> str | None:
    """The text of code that this process runs, which may be a cell of a live notebook."""
    if cell is not None:  # A cell of a saved notebook, which only the linter can read.
        return None
    return read_python(path) or "".join(linecache.getlines(path))


class Sources:
    """Gives lines by path and notebook cell, from text that ``read(path, cell)`` gives on demand.

    The default reads Python files. A caller that knows more, such as standard input or the cells
    of a notebook, passes its own. Only the latest text is kept, since findings come by file.
    """

    def __init__(self, read: Reader = read_python) -> None:
        self._read = read
        self._latest: tuple[str, int | None] | None = None
        self._lines: Sequence[str] = ()

    def lines(self, path: str, cell: int | None = None) -> Sequence[str]:
        """The lines without their ends; none if the source cannot be had."""
        if self._latest != (path, cell):
            text = self._read(path, cell)
            self._latest = (path, cell)
            self._lines = _LINE_END.split(text.removeprefix("\ufeff")) if text else ()
        return self._lines

    def line(self, path: str, number: int, cell: int | None = None) -> str | None:
        """The line with this number, counted from 1."""
        lines = self.lines(path, cell)
        return lines[number - 1] if 0 < number <= len(lines) else None
