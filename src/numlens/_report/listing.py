"""A finding's source lines, cut into highlighted pieces for a page."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from numlens._report.finding import Finding
from numlens._report.sources import Sources
from numlens._terminal import printable

_CONTEXT = 1
_MOST_LINES = 6
_WIDEST = 240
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


class Line(NamedTuple):
    number: int
    before: Pieces
    marked: Pieces
    after: Pieces


def listing(finding: Finding, sources: Sources) -> list[Line]:
    """The finding's lines and their neighbours, without the indentation that they share."""
    lines = sources.lines(finding.path, finding.cell)
    if finding.line > len(lines):
        return []
    last = min(finding.end_line + _CONTEXT, finding.line + _MOST_LINES - 1, len(lines))
    numbers = range(max(finding.line - _CONTEXT, 1), last + 1)
    texts = {n: lines[n - 1].rstrip() for n in numbers if n == finding.line or lines[n - 1].strip()}
    indent = min(len(text) - len(text.lstrip()) for text in texts.values())
    return [_line(number, text, indent, finding) for number, text in texts.items()]


def _line(number: int, text: str, indent: int, finding: Finding) -> Line:
    start = stop = 0
    if finding.line <= number <= finding.end_line:
        start = finding.column - 1 if number == finding.line else len(text) - len(text.lstrip())
        stop = finding.end_column - 1 if number == finding.end_line else len(text)
    first = indent if start < _WIDEST else start - _WIDEST // 4
    shown = text[first : first + _WIDEST]
    start, stop = max(start - first, 0), max(stop - first, 0)
    before, marked, after = (
        list(_between(shown, low, high))
        for low, high in ((0, start), (start, stop), (stop, len(shown)))
    )
    lead, tail = [("c", "…")] * (first > indent), [("c", "…")] * (len(text) > first + _WIDEST)
    return Line(number, lead + before, marked, after + tail)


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
