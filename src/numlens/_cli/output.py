"""Where a command's results and notes go, and the statuses that it returns."""

import sys
from pathlib import Path

import click

from numlens._cli.output_file import OutputFile
from numlens._files import write_errors_explained, write_files
from numlens._terminal import paint, printable, wants_colour, wrap

CLEAN, FOUND, FAILED = 0, 1, 2

_LABEL_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold"}


def output_file(ctx: click.Context, param: click.Parameter, path: Path | None) -> OutputFile | None:
    """The callback of an option that names a file for a result."""
    return None if path is None or ctx.resilient_parsing else OutputFile(path, param.opts[0])


output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    callback=output_file,
    metavar="FILE",
    help="Write the result to FILE, not to standard output.",
)


def in_colour(output: OutputFile | None) -> bool:
    """Whether the result that goes to ``output`` should be coloured."""
    return output is None and wants_colour(sys.stdout)


def deliver(text: str, output: OutputFile | None) -> None:
    """Write a command's result to ``output``, or to standard output."""
    if output is None:
        with write_errors_explained("to standard output"):
            sys.stdout.write(text)
            sys.stdout.flush()
    else:
        write_files({output.path(): text.encode("utf-8", "backslashreplace")})


def deliver_diff(text: str, output: OutputFile | None) -> None:
    """Exactly, for ``patch``. A terminal gets the control characters in it written out."""
    is_shown = output is None and sys.stdout.isatty()
    deliver(printable(text.replace("\r\n", "\n")) if is_shown else text, output)


def note(message: str, label: str = "note") -> None:
    """Tell the user something on standard error. Indented lines are kept as they are."""
    first, *others = printable(message).split("\n")
    head = wrap(first, f"{label}: ", "  ").removeprefix(f"{label}:")
    lines = [line if line.startswith(" ") else wrap(line, "  ") for line in others]
    painted = paint(f"{label}:", _LABEL_STYLES[label], wants_colour(sys.stderr))
    print(painted + head, *lines, sep="\n", file=sys.stderr)
