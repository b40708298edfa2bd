"""From an operation's location to a place in the user's source, or else in the module's text."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from numlens._ir import Origin, Span
from numlens._source.frames import Owner, owner_of

# A frame: its function if that is given, its file, and a position or a range.
_FRAME = re.compile(r'(?:"([^"]*)"\()?"([^"]*)":(\d+):(\d+)(?: to (\d*):(\d+))?')
_NAME = re.compile(r'loc\("((?:[^"\\]|\\.)*)"(?!:)')
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")


class Located(NamedTuple):
    origin: Origin | None
    backward: bool


def name_in(location: str) -> str:
    """The name that a location has, such as an argument's path. Empty if it has none."""
    found = _NAME.match(location)
    return re.sub(r"\\(22|27)", "'", found[1]) if found else ""


def instruction_in(location: str) -> str:
    """The name of the instruction of HLO text that has this location."""
    found = re.search(r'"([^" ]*)', location)
    return found[1] if found else ""


class Locations:
    """Reads the locations of one module."""

    def __init__(self, name: str, path: str, text: str, lines: Mapping[str, int]) -> None:
        """``name`` is that of the function. ``lines`` has the line of each instruction of HLO."""
        self._name = name
        self._path, self._text, self._lines = path, text.split("\n"), lines
        self._found: dict[str, Located] = {}
        self._origins: dict[tuple[Origin | None, str, Span], Origin] = {}

    def read(self, location: str) -> Located:
        if location not in self._found:
            self._found[location] = Located(self._origin(location), "transpose(" in location)
        return self._found[location]

    def in_text(self, line: int) -> Origin:
        """All of a line of the module's text."""
        text = self._text[line - 1].rstrip() if 0 < line <= len(self._text) else ""
        span = Span(line, line, len(text) - len(text.lstrip()), len(text.encode()))
        return self._origins.setdefault(
            (None, self._path, span), Origin(self._path, span, printed=True)
        )

    def _origin(self, location: str) -> Origin | None:
        origin = None
        frames = _FRAME.findall(location)[::-1]
        # Those outside the lowered function are of whatever lowered it.
        names = [function.rpartition(".")[2].strip("<>_") for function, *_ in frames]
        first = names.index(self._name) if self._name in names else int(names[:1] == ["module"])
        for function, path, line, column, end_line, end_column in frames[first:]:
            if path == "-":  # MLIR's parser says so of the text itself.
                return self.in_text(int(line))
            if not path.endswith((".py", ">")) or re.search(r"[/\\]jax[/\\]_src[/\\]", path):
                continue
            span = Span(int(line), int(end_line or line), int(column), int(end_column or column))
            installed = bool(_INSTALLED.search(path)) or owner_of(path) is not Owner.USER
            own = Origin(path, span, function.rpartition(".")[2], origin, installed)
            origin = self._origins.setdefault((origin, path, span), own)
        line_number = self._lines.get(instruction_in(location))
        return origin or (self.in_text(line_number) if line_number else None)
