"""What all terminal output shares: its width, its colours, and the defusing of users' text."""

import os
import re
import textwrap
from typing import TextIO

WIDTH = 80

# Control characters but tab and newline, direction overrides, and lone surrogates.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out each character that a terminal would obey and not show."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Users' text, made safe to print where a line break would forge another entry."""
    return printable(text).replace("\n", "\\n")


def wants_colour(stream: TextIO) -> bool:
    """Whether to colour ``stream``: on a terminal, unless NO_COLOR or FORCE_COLOR decides."""
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR"):
        return True
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str, colour: bool) -> str:
    """``text`` in a style such as ``"bold red"``, or unchanged where ``colour`` is off."""
    if not colour or not text:
        return text
    import click  # Not above, since a script's process uses this module too.

    words = style.split()
    hue = next((word for word in words if word != "bold"), None)
    return click.style(text, fg=hue, bold="bold" in words or None)


def wrap(text: str, first: str = "", rest: str | None = None) -> str:
    """Fold a paragraph to the width, after the prefix ``first``. Paths and flags stay whole."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def highlighted(source: str) -> str:
    """Python source with terminal colours, and no other change."""
    from rich.color import ColorSystem
    from rich.console import Console
    from rich.syntax import Syntax

    text = Syntax(source, "python", theme="ansi_dark").highlight(source)
    return "".join(
        part.style.render(part.text, color_system=ColorSystem.STANDARD) if part.style else part.text
        for part in text.render(Console())
    )
