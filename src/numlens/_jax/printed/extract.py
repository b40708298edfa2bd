"""Finding a jaxpr in text as people paste it. Lines and columns stay where the reader sees them."""

import html
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from numlens._errors import NumlensError

MAX_CHARACTERS = 20_000_000
SHOWN = 40  # The characters of a word that a message repeats.

# The escape character itself often arrives spelt out, mangled or not at all.
_COLOUR = re.compile(
    r"(?:\x1b|\\x1b|\\033|\\u001b|\\e|\^\[|ESC|[\ufffd␛])?\[\d[\d;]{0,30}m|\x1b\[[mK]"
)
_TYPOGRAPHY = {
    **dict.fromkeys("\ufeff\u200b\u200c\u200d\u2060"),
    **dict.fromkeys("\t\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " "),
    **{"\r": "\n", "‘": "'", "’": "'", "“": '"', "”": '"', "−": "-", "…": "..."},
}
_QUOTATION = re.compile(r"^ *+(?:> *+)++", re.MULTILINE)
_OPENING = re.compile(r"\{\s*lambda\b")
_HEADER = re.compile(r"\{\s*lambda\b(?:(?!lambda)[^;.])*+;")
_HOISTING = re.compile(r"\blet\s(?:(?!\blet\s)[^\n]){1,200}?\s=\s*\Z")
_ENDING = re.compile(r"\bin \([^()]{0,10000}+\)\s*+\}")
_AFTER_HOISTED = re.compile(r"\s*+in\s++(?:let\s|\{)")
_EXCERPT_WIDTH = 72
# How far before a jaxpr its `let name =` may stand, and how long the margin of a log may be.
_LONGEST_LEAD = 300


class NamedText(str):
    """Text that knows the file it came from, for messages and origins."""

    path: str

    def __new__(cls, text: str, path: str) -> Self:
        self = super().__new__(cls, text)
        self.path = path
        return self


class Position(NamedTuple):
    """A line and a column, both from 1."""

    line: int
    column: int


class Malformed(Exception):
    """What is wrong with the text. Whoever knows the place turns it into a ``NumlensError``."""

    def __init__(self, problem: str, place: Position | None = None) -> None:
        super().__init__(problem)
        self.place = place


@dataclass(frozen=True)
class Paste:
    """Text in which all that stands before the jaxpr, or in its margin, is blank."""

    text: str
    path: str

    def error(self, problem: str, place: Position) -> NumlensError:
        line = self.text.split("\n", place.line)[place.line - 1]
        start = max(len(line) - len(line.lstrip()), place.column - 1 - _EXCERPT_WIDTH // 2)
        start = min(start, place.column - 1)
        shown = line[start : start + _EXCERPT_WIDTH].rstrip()
        excerpt = f"\n    {shown}\n    {' ' * (place.column - 1 - start)}^" if shown else ""
        return NumlensError(
            f"cannot read {self.path}, line {place.line}, column {place.column}: {problem}{excerpt}"
        )


def find_jaxpr(text: str) -> Paste:
    path = getattr(text, "path", "<jaxpr>")
    if len(text) > MAX_CHARACTERS:
        raise NumlensError(
            f"cannot read {path}: it is longer than {MAX_CHARACTERS:,} characters. "
            "Cut it down to the jaxpr, or decompile the function itself."
        )
    text = _COLOUR.sub("", text).replace("\r\n", "\n").translate(str.maketrans(_TYPOGRAPHY))
    if "&gt;" in text or "&nbsp;" in text:
        text = html.unescape(text).replace("\xa0", " ")
    text = _QUOTATION.sub(_blank, text)
    opening = _HEADER.search(text) or _OPENING.search(text)
    if opening is None:
        state = "holds no jaxpr" if text.strip() else "is empty"
        raise NumlensError(
            f"cannot read {path}: it {state}. Give what print(jax.make_jaxpr(f)(x)) shows, "
            "from `{ lambda` to the last `}`."
        )
    hoisting = _HOISTING.search(text, max(0, opening.start() - _LONGEST_LEAD), opening.start())
    start = (hoisting or opening).start()
    before, jaxpr = text[:start], text[start:]
    if re.search(r"\blet\\n", jaxpr.partition("\n")[0]):  # The repr of a string, or a JSON log.
        jaxpr = re.sub(r"(?:\\r)?\\n", _blank, jaxpr)
    lead = before.rpartition("\n")[2]
    return Paste("\n" * before.count("\n") + " " * len(lead) + _without_margin(jaxpr, lead), path)


def is_inner_part(rest: str) -> bool:
    """Whether the text after a jaxpr closes one that holds it, whose beginning is missing."""
    return bool(_AFTER_HOISTED.match(rest)) or len(_ENDING.findall(rest)) > len(
        _OPENING.findall(rest)
    )


def has_another(rest: str) -> bool:
    """Whether the text after a jaxpr holds one more."""
    return _HEADER.search(rest) is not None


def _without_margin(jaxpr: str, lead: str) -> str:
    """Blank what a logger or test runner puts before each line, such as a time or ``[rank0]:``."""
    second = jaxpr.partition("\n")[2].lstrip("\n").partition("\n")[0]
    shared = []
    for first, other in zip(
        lead[:_LONGEST_LEAD].split(), second[:_LONGEST_LEAD].split(), strict=False
    ):
        pattern = r"\d++".join(map(re.escape, re.split(r"\d+", first)))
        if not re.fullmatch(pattern, other):
            break
        shared.append(pattern)
    if not shared:
        return jaxpr
    return re.sub(rf"(?<=\n) *+{' ++'.join(shared)}(?!\S)", _blank, jaxpr)


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])
