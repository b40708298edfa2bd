"""A stretch of the user's source."""

import linecache
import os
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

_INSTRUCTION_BYTES = 2


class Location(NamedTuple):
    """Lines and columns count from 1, and columns count characters.

    ``end_column`` is just past the last character. In a notebook, ``cell`` counts from 1 among all
    the cells, and lines count within that cell.
    """

    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None

    def __str__(self) -> str:
        return format_place(self.path, self.cell, self.line, self.column)

    @property
    def line_name(self) -> str:
        """``train.py:12``, to name it inside a sentence."""
        return f"{self.path}:{self.line}"

    def relative_to(self, folder: str) -> "Location":
        """With its path as reports show it: from ``folder`` if it lies there, and else in full."""
        path = self.path if self.path.startswith("<") else os.path.abspath(self.path)
        return self._replace(path=path.removeprefix(os.path.join(folder, "")))

    def before(self) -> "Location":
        """The empty location at its start."""
        return self._replace(end_line=self.line, end_column=self.column)

    def after(self) -> "Location":
        """The empty location at its end."""
        return self._replace(line=self.end_line, column=self.end_column)


def format_place(path: str, cell: int | None, *numbers: int | None) -> str:
    """``a.py:3:7``, or ``a.ipynb:cell 2:3:7``. Numbers that are None are left out."""
    parts = [path] if cell is None else [path, f"cell {cell}"]
    return ":".join([*parts, *(str(number) for number in numbers if number is not None)])


def column_of(line: str, offset: int) -> int:
    """The column of a UTF-8 offset from 0, which is how ``ast`` and code objects give places."""
    if line.isascii():
        return offset + 1
    return len(line.encode("utf-8", "replace")[:offset].decode("utf-8", "ignore")) + 1


def running_location(
    filename: str,
    line: int,
    end_line: int | None = None,
    offset: int | None = None,
    end_offset: int | None = None,
) -> Location:
    """The location of a position in code that this process runs, as ``co_positions`` gives it.

    Without offsets, it spans the lines but for their indentation.
    """
    end_line = max(end_line or line, line)
    first, last = (linecache.getline(filename, number).rstrip("\n") for number in (line, end_line))
    column = len(first) - len(first.lstrip()) + 1 if offset is None else column_of(first, offset)
    end_column = len(last) + 1 if end_offset is None else column_of(last, end_offset)
    return Location(filename, line, column, end_line, end_column)


def instruction_location(code: CodeType, offset: int) -> Location:
    """The expression of the instruction at ``offset``."""
    positions = islice(code.co_positions(), max(offset, 0) // _INSTRUCTION_BYTES, None)
    line, *others = next(positions)
    return running_location(code.co_filename, line or code.co_firstlineno, *others)


def frame_location(frame: FrameType, folder: str) -> Location:
    """The expression that a frame is running, with its path relative to ``folder``."""
    return instruction_location(frame.f_code, frame.f_lasti).relative_to(folder)
