"""A diagnostic's source lines, cut into highlighted pieces for a page."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from numlens._report.diagnostic import Diagnostic
from numlens._source import Location, Workspace
from numlens._terminal import printable

_CONTEXT = 1  # Lines shown before and after the marked ones.
_MOST_LINES = 6
_WIDEST = 240  # Characters of a line that are shown. Generated source can have millions.
_LEAD = 60  # Those kept before the mark when a line must be cut.
_CUT = ("c", "…")
_STYLES = (
    (Comment, "c"),
    (String, "s"),
    (Number, "n"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (Name.Builtin, "b"),
    (Name.Function, "b"),
    (Name.Class, "b"),
    (Name.Decorator, "b"),
)
_LEXER = PythonLexer()

Pieces = list[tuple[str, str]]
"""Pairs of a style, which may be empty, and text."""


class ListedLine(NamedTuple):
    number: int
    before: Pieces
    marked: Pieces
    after: Pieces


def listing(diagnostic: Diagnostic, sources: Workspace) -> list[ListedLine]:
    """The diagnostic's lines and their neighbours, without the indentation that they share."""
    at = diagnostic.location
    if at is None:
        return []
    lines = sources.lines(at.path, at.cell)
    texts = {}
    if at.line <= len(lines):
        last = min(at.end_line + _CONTEXT, at.line + _MOST_LINES - 1, len(lines))
        numbers = range(max(at.line - _CONTEXT, 1), last + 1)
        texts = {n: lines[n - 1].rstrip() for n in numbers if n == at.line or lines[n - 1].strip()}
    if diagnostic.source_line and diagnostic.source_line.rstrip() != texts.get(at.line):
        texts = {at.line: diagnostic.source_line.rstrip()}
    indent = min((len(text) - len(text.lstrip()) for text in texts.values()), default=0)
    return [_line(number, text, indent, at) for number, text in texts.items()]


def _line(number: int, text: str, indent: int, at: Location) -> ListedLine:
    start = stop = 0
    if at.line <= number <= at.end_line:
        start = at.column - 1 if number == at.line else len(text) - len(text.lstrip())
        stop = at.end_column - 1 if number == at.end_line else len(text)
    first = indent if start < _WIDEST else start - _LEAD
    shown = text[first : first + _WIDEST]
    start, stop = max(start - first, 0), max(stop - first, 0)
    before, marked, after = (
        list(_between(shown, low, high))
        for low, high in ((0, start), (start, stop), (stop, len(shown)))
    )
    if first > indent:
        before.insert(0, _CUT)
    if len(text) > first + _WIDEST:
        after.append(_CUT)
    return ListedLine(number, before, marked, after)


def _between(text: str, low: int, high: int) -> Iterator[tuple[str, str]]:
    for start, stop, style in _runs(text):
        if piece := text[max(start, low) : min(stop, high)]:
            yield style, printable(piece)


@lru_cache(maxsize=256)
def _runs(text: str) -> list[tuple[int, int, str]]:
    """Stretches of one style. Each line is read alone, since whole files would take too long."""
    runs: list[tuple[int, int, str]] = []
    for start, token, value in _LEXER.get_tokens_unprocessed(text):
        style, stop = _style(token), start + len(value)
        if runs and runs[-1][2] == style:
            start = runs.pop()[0]
        runs.append((start, stop, style))
    return runs


@lru_cache
def _style(token: object) -> str:
    return next((style for kind, style in _STYLES if token in kind), "")
