"""Reading a file of JSON lines that numlens stored. What does not fit raises as Python would."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

from numlens._errors import NumlensError
from numlens._files import check_writable
from numlens._source import Location

_LONGEST_LINE = 1 << 26  # Bytes. A file of another kind is not read whole to find that out.
_FORMAT_WITHIN = 64  # A file names its format in so many bytes from its start.

DAMAGE = (ValueError, TypeError, LookupError, RecursionError)
"""What taking a damaged line apart can raise."""

_T = TypeVar("_T")


def json_lines(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.readline(_LONGEST_LINE), b"")


def is_header(line: bytes) -> bool:
    """Whether a line starts a further section of a file."""
    return line.startswith(b'{"format"')


def has_format(path: Path, name: str) -> bool:
    """Whether a file starts by naming this format."""
    try:
        with open(path, "rb") as file:
            return name.encode() in file.read(_FORMAT_WITHIN)
    except (OSError, ValueError):
        return False


def check_replaceable(path: Path, name: str, noun: str) -> None:
    """Refuse a path that cannot be written, or that holds anything but this format."""
    if path.exists() and not (
        path.is_file() and (not path.stat().st_size or has_format(path, name))
    ):
        raise NumlensError(f"will not overwrite {path}: it is not {noun}. Name a new file.")
    check_writable(path)


def location_to(site: Location) -> list[object]:
    return [site.path, site.line, site.column, site.end_line, site.end_column]


def location_from(data: object) -> Location:
    path, *numbers = typed(data, list)
    line, column, end_line, end_column = (natural(number, least=1) for number in numbers)
    return Location(typed(path, str), line, column, end_line, end_column)


def natural(value: object, least: int = 0) -> int:
    if not least <= (number := typed(value, int)) <= sys.maxsize:
        raise ValueError(value)
    return number


def typed(value: object, kind: type[_T]) -> _T:
    """The value, if it is of exactly that type: ``True`` is no ``int``."""
    if type(value) is not kind:
        raise TypeError(value)
    return value
