"""The ``text`` format: each diagnostic with its source line, its cause and its cure."""

from functools import lru_cache

from numlens._report.diagnostic import Diagnostic
from numlens._report.excerpt import excerpt
from numlens._report.report import Report
from numlens._source import Location, Workspace
from numlens._terminal import WIDTH, one_line, paint, wrap


def render(report: Report, colour: bool) -> str:
    blocks = [block(diagnostic, report.sources, colour) for diagnostic in report.diagnostics()]
    return "\n\n".join([*blocks, summary(report, colour)]) + "\n"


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
