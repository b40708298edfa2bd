"""Changes to a source file. Only the edited characters change: its encoding and line ends stay."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._source import reading
from numlens._source.location import Location

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Edit(NamedTuple):
    """Text to stand in place of ``location``. An empty location inserts it."""

    location: Location
    text: str


class Fix(NamedTuple):
    """Edits that are made together, and a short imperative title for them."""

    title: str
    edits: tuple[Edit, ...]


class EditedFile(NamedTuple):
    """A file's text before and after some edits, and the bytes to write."""

    path: str
    before: str
    after: str
    data: bytes

    def diff(self) -> str:
        """A unified diff, as ``patch -p0`` takes it."""
        import difflib  # Most runs of the linter need no diff.

        old, new = _LINE.findall(self.before), _LINE.findall(self.after)
        lines = difflib.unified_diff(old, new, self.path, self.path)
        unended = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith(("\n", "\r")) else line + unended for line in lines)


def apply_edits(path: str, data: bytes, edits: Iterable[Edit]) -> EditedFile:
    """Make edits that do not overlap in the Python source ``data``. Nothing is written.

    Raises ``NumlensError`` if the result would not parse, or if other bytes would change.
    """
    encoding = reading.encoding_of(data)
    before = data.decode(encoding)
    if before.encode(encoding) != data:
        raise NumlensError(
            f"cannot fix {path}: its encoding would change other bytes. Fix it by hand."
        )
    lines = _LINE.findall(before)
    for at, text in sorted(edits, reverse=True):  # From the end, so that no edit moves another.
        head, tail = (
            lines[at.line - 1][: at.column - 1],
            lines[at.end_line - 1][at.end_column - 1 :],
        )
        lines[at.line - 1 : at.end_line] = [head + text + tail]
    after = "".join(lines)
    edited = EditedFile(path, before, after, after.encode(encoding))
    try:
        reading.parse(reading.decode(path, edited.data))
    except NumlensError as error:
        raise NumlensError(
            f"cannot fix {path}: the result would not parse. Fix it by hand."
        ) from error
    return edited
