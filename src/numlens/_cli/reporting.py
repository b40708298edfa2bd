"""What the commands that report share: ``--format``, and handing over a report."""

import click

from numlens._cli.output import CLEAN, FAILED, FOUND, deliver, in_colour, note
from numlens._cli.output_file import OutputFile
from numlens._report import FORMATS, Report, render
from numlens._terminal import one_line, wrap

format_option = click.option(
    "--format",
    "format",
    type=click.Choice(FORMATS),
    default="text",
    metavar="FORMAT",
    help=f"One of {', '.join(FORMATS)}. The default is text.",
)


def hand_over(report: Report, format: str, output: OutputFile | None) -> int:
    """Deliver the report, tell its remarks and errors, and give the exit status."""
    try:
        text = render(report, format, colour=in_colour(output))
        if output is not None and format in ("text", "concise"):  # The file is read without them.
            text += "".join(f"{wrap(one_line(each), 'note: ', '  ')}\n" for each in report.remarks)
        deliver(text, output)
    finally:
        tell(report)
    return status(report)


def tell(report: Report) -> None:
    """Say on standard error what the report holds beside its findings."""
    for remark in report.remarks:
        note(remark)
    for error in report.errors:
        note(f"{error.path}: {error.message}", label="error")


def status(report: Report) -> int:
    return FAILED if report.errors else FOUND if report.has_failed() else CLEAN
