"""What stands between statements: blank lines, and comments."""

import linecache
import os
import textwrap
from collections.abc import Sequence

from numlens._decompile.emit.options import Options
from numlens._decompile.emit.steps import Step, values_in
from numlens._ir import TREE, Operation, Origin
from numlens._terminal import printable

COLUMNS = 100
GLUE = "\0"  # Stands for a space at which a line may not break.
_SHORTEST_PARAGRAPH = 3  # Statements. Fewer would leave more blank lines than code.
_LONG_PARAGRAPH = 6  # After this many, any change of source line starts a new one.


def comment(text: str, indent: int = 0) -> list[str]:
    """Arbitrary text as comment lines that fit."""
    words = " ".join(printable(text).split())
    return [f"# {line}" for line in textwrap.wrap(words, COLUMNS - indent - 2)]


class Commentary:
    """Sets the statements of one function in paragraphs, in order."""

    def __init__(self, options: Options, steps: Sequence[Step], indent: int) -> None:
        self._options = options
        self._indent = indent + 4  # The function may yet be nested in the main one.
        self._count = 0  # Statements so far, and in this paragraph.
        self._run = 0
        self._place: Origin | None = None
        self._operation: Operation | None = None
        backward = [bool(step.operation and step.operation.backward) for step in steps]
        self._heading_due = len(steps) > 1 and not backward[0]
        self._ends = (backward.index(True) if any(backward) else 0), len(steps)

    def around(self, step: Step, statement: str, definitions: list[str]) -> list[str]:
        """A statement's lines, with the defs that it needs and all that goes above it."""
        op = step.operation
        place = op.origin.own if op and op.origin else None
        above = []
        if self._heading_due and op and op.backward:
            self._heading_due = False
            above = ["", "# Backward pass"]
        elif (
            self._borders_loop(op)
            or self._starts_paragraph(place)
            and not statement.startswith("return ")
        ):
            above = [""]
        if above or definitions:
            self._run = 0
        lines = above + (definitions[1:] if above or not self._count else definitions)
        if self._options.lines and place and not _same_line(place, self._place):
            lines += self._quote(place)
        if step.comment:
            lines += comment(step.comment, self._indent)
        self._operation = op
        self._place, self._run, self._count = place or self._place, self._run + 1, self._count + 1
        return lines + (self._with_shapes(step, statement) if self._options.shapes else [statement])

    def _borders_loop(self, op: Operation | None) -> bool:
        """A loop, with the first values of its variables, is a paragraph."""
        before = self._operation
        is_loop = [bool(each and each.primitive == "for") for each in (before, op)]
        is_list = bool(before and before.primitive == "python" and is_loop[1])
        return self._count > 0 and op is not before and any(is_loop) and not is_list

    def _starts_paragraph(self, place: Origin | None) -> bool:
        """A step ends where the user's source has a gap or a jump, or a long run changes line."""
        before = self._place
        if any(0 < end - self._count < _SHORTEST_PARAGRAPH for end in self._ends):
            return False
        if self._run < _SHORTEST_PARAGRAPH or place is None or before is None:
            return self._run >= 2 * _LONG_PARAGRAPH
        if _same_line(place, before):
            return False
        if self._run >= _LONG_PARAGRAPH or place.path != before.path:
            return True
        low, high = sorted((before.line, place.line))
        return high - low > 2 or not linecache.getline(place.path, low + 1).strip()

    def _quote(self, place: Origin) -> list[str]:
        source = linecache.getline(place.path, place.line).strip()
        text = f"{os.path.basename(place.path)}:{place.line}" + (f": {source}" if source else "")
        first, *rest = comment(text, self._indent + len(" ..."))
        return [f"{first} ..." if rest else first]

    def _with_shapes(self, step: Step, statement: str) -> list[str]:
        shapes = ", ".join(
            str(value.type) for value in values_in(step.target) if value.type != TREE
        )
        if not shapes:
            return [statement]
        beside = f"{statement}  # {shapes}"
        fits = self._indent + len(beside) <= COLUMNS
        return [beside] if fits else [*comment(shapes, self._indent), statement]


def _same_line(place: Origin, other: Origin | None) -> bool:
    return other is not None and (place.path, place.line) == (other.path, other.line)
