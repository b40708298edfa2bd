"""The few safe fixes. Only the edited characters change: encoding, line ends and comments stay."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._linter import source
from numlens._linter.outcome import Edits

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Fixed(NamedTuple):
    path: str
    before: str
    after: str
    data: bytes

    def diff(self) -> str:
        """As ``patch -p0`` takes it."""
        old, new = _LINE.findall(self.before), _LINE.findall(self.after)
        lines = difflib.unified_diff(old, new, self.path, self.path)
        unended = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith(("\n", "\r")) else line + unended for line in lines)


def apply(path: str, data: bytes, fixes: Iterable[Edits]) -> Fixed:
    encoding = source.encoding_of(data)
    before = data.decode(encoding)
    lines = _LINE.findall(before)
    edits = sorted((edit for fix in fixes for edit in fix), reverse=True)
    for (line, column, end_line, end_column), text in edits:
        joined = lines[line - 1][: column - 1] + text + lines[end_line - 1][end_column - 1 :]
        lines[line - 1 : end_line] = [joined]
    after = "".join(lines)
    fixed = Fixed(path, before, after, after.encode(encoding))
    try:
        source.parse(source.decode(path, fixed.data))
    except NumlensError as error:
        raise NumlensError(
            f"cannot fix {path}: the result would not parse. Fix it by hand."
        ) from error
    if before.encode(encoding) != data:
        raise NumlensError(
            f"cannot fix {path}: its encoding would change other bytes. Fix it by hand."
        )
    return fixed
