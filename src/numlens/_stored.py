"""Reading a file of JSON lines that numlens stored. What does not fit raises as Python would."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, ClassVar, TypeVar

from numlens._errors import NumlensError
from numlens._files import check_writable
from numlens._source import Location

_LONGEST_LINE = 1 << 26  # Bytes. A file of another kind is not read whole to find that out.
_FORMAT_WITHIN = 64  # A file names its format in so many bytes from its start.

_DAMAGE = (ValueError, TypeError, LookupError, RecursionError)
"""What taking a damaged line apart can raise."""

_T = TypeVar("_T")


def _lines(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.readline(_LONGEST_LINE), b"")


class StoredSection:
    """One process's part of a file: a header at ``offset``, and the lines up to the next header."""

    file_format: ClassVar[str]
    newest_version: ClassVar[int]
    wrong_format: ClassVar[str]
    """Why a file of another kind is refused, with what to do."""
    remake: ClassVar[str]
    """What to do about a damaged one."""

    rank: int
    ranks: int

    def __init__(self, path: Path, offset: int = 0, first_line: int = 1) -> None:
        self.path = path
        self.next: tuple[int, int] | None = None
        """The offset and the line at which the file's next section starts, once that is read."""
        self._offset, self._first_line = offset, first_line

    def refusal(self, reason: str) -> NumlensError:
        return NumlensError(f"cannot read {self.path}: {reason}")

    def _read_header(self, parse: Callable[[dict[str, object], int], _T]) -> _T:
        """Give ``parse`` the header's fields and version, once ``rank`` and ``ranks`` are set."""
        with self._opened() as file, suppress(*_DAMAGE):
            data = json.loads(next(_lines(file), b""))
            version = typed(data["version"], int) if data["format"] == self.file_format else 0
            if version > self.newest_version:
                raise self.refusal(f"it has version {version} of the format. Update numlens.")
            if version > 0:
                self.rank, self.ranks = natural(data["rank"]), natural(data["ranks"])
                return parse(data, version)
        raise self.refusal(self.wrong_format)

    def _read_lines(self, parse: Callable[[bytes], _T | None]) -> Iterator[_T]:
        """What ``parse`` makes of each line after the header, unless that is None."""
        with self._opened() as file:
            lines = _lines(file)
            next(lines, None)
            for number, line in enumerate(lines, self._first_line + 1):
                if line.startswith(b'{"format"'):
                    self.next = (file.tell() - len(line), number)
                    return
                try:
                    entry = None if line.isspace() else parse(line)
                except _DAMAGE:
                    if not line.endswith(b"\n") and not file.read(1):
                        return  # The run was killed as it wrote.
                    raise self.refusal(f"line {number} is damaged. {self.remake}") from None
                if entry is not None:
                    yield entry

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "rb") as file:
                file.seek(self._offset)
                yield file
        except OSError as error:
            raise self.refusal(f"{error.strerror}.") from None


def join_files(parts: Iterable[tuple[Path, str]], joined: Path) -> None:
    """Write the whole lines of each file, and then the text that is given with it."""
    with open(joined, "wb") as target:
        for path, ending in parts:
            with open(path, "rb") as source:
                target.writelines(line for line in _lines(source) if line.endswith(b"\n"))
            target.write(ending.encode())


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
