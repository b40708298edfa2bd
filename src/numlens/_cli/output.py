"""Where a command's results and notes go, and the statuses that it returns."""

import sys
from pathlib import Path

import click

from numlens._files import write_files
from numlens._terminal import paint, printable, wants_colour, wrap

CLEAN, FOUND, FAILED = 0, 1, 2

_LABEL_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}

output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the result to FILE, not to standard output.",
)


def in_colour(output: Path | None) -> bool:
    """Whether the result that goes to ``output`` should be coloured."""
    return output is None and wants_colour(sys.stdout)


def deliver(text: str, output: Path | None) -> None:
    """Write a command's result to ``output``, or to standard output."""
    if output is None:
        sys.stdout.write(text)
    else:
        write_files({output: text.encode("utf-8", "backslashreplace")})


def note(message: str, label: str = "note") -> None:
    """Tell the user something on standard error. Indented lines are kept as they are."""
    first, *others = printable(message).split("\n")
    head = wrap(first, f"{label}: ", "  ").removeprefix(f"{label}:")
    lines = [line if line.startswith(" ") else wrap(line, "  ") for line in others]
    painted = paint(f"{label}:", _LABEL_STYLES[label], wants_colour(sys.stderr))
    print(painted + head, *lines, sep="\n", file=sys.stderr)
