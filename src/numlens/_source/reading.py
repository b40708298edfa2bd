"""Reading a file's bytes as Python does, within the size that numlens takes on."""

import ast
import io
import os
import re
import stat
import sys
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from numlens._errors import NumlensError

LARGEST_CODE = 4 << 20
LARGEST_NOTEBOOK = 100 << 20  # Its outputs are skipped, so it may be far larger than its code.

_EXCLUDE = "Exclude it, or split it."
# Syntax by the release that brought it. Each is tried only on a line that did not parse.
_NEWER_SYNTAX = (
    ((3, 12), r"^\s*(type\s+\w+\s*(\[.*\])?\s*=|(async\s+)?(def|class)\s+\w+\s*\[)"),
    ((3, 12), r"""\b[rR]?[fF][rR]?(["'])(?:(?!\1).)*\{[^}]*(\1|\\).*\}"""),
    ((3, 13), r"^\s*(type|(async\s+)?def|class)\s+\w+\s*\[[^\]]*="),
    ((3, 14), r"""\b[rR]?[tT][rR]?["']|^\s*except\*?\s+[\w.]+(\s*,\s*[\w.]+)+\s*:"""),
)


class PythonText(NamedTuple):
    """Python text with ``\\n`` for every line end. A notebook's cells follow one another."""

    text: str
    cells: list[tuple[int, int]]  # Each code cell's first line, and its number.
    warnings: Sequence[tuple[int, str]] = ()  # Why a notebook is skipped, after a line.
    errors: Sequence[str] = ()  # Why some of a notebook's cells are left blank.


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise NumlensError("it is not a regular file. Pass its text on standard input, as -.")
        check_size(status.st_size, LARGEST_NOTEBOOK if is_notebook(path) else LARGEST_CODE)
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise NumlensError(f"cannot read it: {error.strerror or error}.") from error


def check_size(size: int, largest: int) -> None:
    if size > largest:
        raise NumlensError(f"it is larger than the limit of {largest >> 20} MiB. {_EXCLUDE}")


def encoding_of(data: bytes) -> str:
    head = re.sub(rb"\r\n?", b"\n", data[:4096]).split(b"\n", 2)
    lines = io.BytesIO(b"\n".join(head[:2]).decode("utf-8", "replace").encode())
    return tokenize.detect_encoding(lines.readline)[0]


def decode(path: str, data: bytes) -> PythonText:
    if is_notebook(path):
        return _decode_notebook(data)
    check_size(len(data), LARGEST_CODE)
    try:
        text = data.decode(encoding_of(data))
    except (SyntaxError, LookupError, ValueError) as error:
        raise NumlensError(
            f"cannot decode it: {error}. Save it as UTF-8, or declare its encoding."
        ) from error
    return PythonText(text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text, [])


def _decode_notebook(data: bytes) -> PythonText:
    """Jupyter compiles each cell alone, so one that is no Python leaves the others to run."""
    from numlens._source import notebook

    try:
        text, cells = notebook.as_python(notebook.code_cells(data))
    except notebook.OtherLanguage as error:
        return PythonText("", [], [(1, str(error))])
    check_size(len(text), LARGEST_CODE)
    lines, errors = text.split("\n"), []
    for (first, number), (after, _) in pairwise([*cells, (len(lines), 0)]):
        try:
            parse(PythonText("\n".join(lines[first - 1 : after - 1]), [(1, number)]))
        except NumlensError as error:
            errors.append(f"{error} The other cells are linted.")
            lines[first - 1 : after - 1] = [""] * (after - first)
    return PythonText("\n".join(lines), cells, errors=errors)


def parse(source: PythonText) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An invalid escape is not numlens's business.
            return ast.parse(source.text)
    except SyntaxError as error:
        raise NumlensError(_syntax_message(source, error)) from error
    except ValueError as error:
        raise NumlensError(f"it is not Python source: {error}.") from error


def locate(cells: list[tuple[int, int]], line: int) -> tuple[int | None, int]:
    """The cell, if any, and the line within it."""
    if not cells:
        return None, line
    first, number = cells[max(bisect_right(cells, line, key=lambda cell: cell[0]) - 1, 0)]
    return number, line - first + 1


def _syntax_message(source: PythonText, error: SyntaxError) -> str:
    if not error.lineno:
        return f"it is not Python source: {error.msg}."
    cell, line = locate(source.cells, error.lineno)
    place = f"line {line}" if cell is None else f"cell {cell}, line {line}"
    running = sys.version_info[:2]
    text = (source.text.split("\n")[error.lineno - 1 : error.lineno] or [""])[0][:300]
    needed = [new for new, pattern in _NEWER_SYNTAX if new > running and re.search(pattern, text)]
    python = "Python {}.{}".format
    if needed:
        return (
            f"{place} seems to use syntax of {python(*max(needed))}, which is newer than the "
            f"{python(*running)} that runs numlens. Run numlens on a newer Python."
        )
    return f"syntax error at {place}, as {python(*running)} reads it: {error.msg.rstrip('.?')}."
