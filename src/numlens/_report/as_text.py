"""The ``text`` format: each diagnostic with its source line, its cause and its cure."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from numlens._report.diagnostic import Diagnostic
from numlens._report.excerpt import excerpt
from numlens._report.report import Report
from numlens._source import Location, Workspace
from numlens._terminal import WIDTH, one_line, paint, wrap


def render(report: Report, colour: bool) -> str:
    blocks = list(_by_cause(report, colour))
    blocks = blocks or [block(each, report.sources, colour) for each in report.diagnostics()]
    return "\n\n".join([*blocks, summary(report, colour)]) + "\n"


def _by_cause(report: Report, colour: bool) -> Iterator[str]:
    """Each group under its heading, and each cause once, with a line for each further place."""
    groups = [(key, list(causes)) for key, causes in groupby(report.causes(), lambda c: c.group)]
    for key, causes in groups:
        if len(groups) > 1:
            count = sum(1 + len(cause.others) for cause in causes)
            heading = f"== {report.groups[key].heading} ({count:,}) "
            yield paint(heading.ljust(WIDTH, "="), "bold", colour)
        for _, first, others in causes:
            margin = " " * len(str(first.location.line)) if first.location else ""
            label = f"{margin} = {paint('also:', 'bold', colour)} "
            places = [label + one_line(str(other.location)) for other in others]
            yield "\n".join([block(first, report.sources, colour), *places])


def summary(report: Report, colour: bool) -> str:
    """The closing lines."""
    lines = [paint(wrap(one_line(report.tally())), "bold", colour)]
    if advice := report.advice():
        lines.append(wrap(advice))
    return "\n".join(lines)


def block(diagnostic: Diagnostic, sources: Workspace, colour: bool) -> str:
    """One diagnostic, with no line end after it."""
    at, style = diagnostic.location, diagnostic.severity.style
    margin = " " * len(str(at.line)) if at else ""
    heading = diagnostic.heading or diagnostic.code
    lines = [_labelled("", heading, diagnostic.headline, style, colour)]
    if at is not None:
        lines.append(f"{margin}{paint('-->', 'blue', colour)} {one_line(str(at))}")
        source = diagnostic.source_line or sources.line(at.path, at.line, at.cell)
        if source is not None:
            lines += _underlined(source, at, margin, style, colour)
    for label, text in diagnostic.rows:
        label_style = "bold green" if label == "help" else "bold"
        lines.append(_labelled(f"{margin} = ", f"{label}:", text, label_style, colour))
    return "\n".join(lines)


def _underlined(source: str, at: Location, margin: str, style: str, colour: bool) -> list[str]:
    stop = at.end_column - 1 if at.end_line == at.line else None
    text, offset, width = excerpt(source, at.column - 1, stop, WIDTH - len(f"{margin} | "))
    gutter = paint(f"{margin} |", "blue", colour)
    return [
        gutter,
        f"{paint(f'{at.line} |', 'blue', colour)} {text}",
        f"{gutter} {' ' * offset}{paint('^' * width, style, colour)}",
    ]


@lru_cache(maxsize=1024)  # Folding is the slow part, and thousands of findings share few texts.
def _labelled(margin: str, label: str, text: str, style: str, colour: bool) -> str:
    prefix = f"{margin}{label} "
    body = one_line(text)
    if len(prefix) + len(body) > WIDTH:
        body = wrap(body, prefix)[len(prefix) :]
    return f"{margin}{paint(label, style, colour)} {body}"
