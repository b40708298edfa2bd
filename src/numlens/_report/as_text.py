"""The ``text`` format: each finding with its source line, why it varies, and the cure."""

from functools import lru_cache

from numlens._report import wording
from numlens._report.excerpt import excerpt
from numlens._report.finding import Finding
from numlens._report.report import Report
from numlens._report.sources import Sources
from numlens._terminal import WIDTH, paint, printable, wrap

CODE_STYLES = {"certain": "bold red", "possible": "bold yellow"}
_LABEL_STYLES = {"help": "bold green", "note": "bold", "seen": "bold"}


def render(report: Report, colour: bool) -> str:
    blocks = [block(finding, report.sources, colour) for finding in report.findings]
    return "\n\n".join([*blocks, summary(report, colour)]) + "\n"


def summary(report: Report, colour: bool) -> str:
    """The closing lines."""
    lines = [paint(wrap(printable(wording.tally(report))), "bold", colour)]
    if report.findings:
        lines.append(wrap(wording.verdict(report.findings)))
    return "\n".join(lines)


def one_line(text: str) -> str:
    """Users' text, made safe to print where a line break would forge another entry."""
    return printable(text).replace("\n", "\\n")


def block(finding: Finding, sources: Sources, colour: bool) -> str:
    """One finding."""
    style = CODE_STYLES[finding.confidence]
    margin = " " * len(str(finding.line))
    where = wording.place(finding.path, finding.cell, finding.line, finding.column)
    lines = [
        _labelled("", finding.code, wording.headline(finding), style, colour),
        f"{margin}{paint('-->', 'blue', colour)} {one_line(where)}",
    ]
    if (source := sources.line(finding.path, finding.line, finding.cell)) is not None:
        stop = finding.end_column - 1 if finding.end_line == finding.line else None
        text, offset, width = excerpt(source, finding.column - 1, stop, WIDTH - len(margin) - 3)
        gutter = paint(f"{margin} |", "blue", colour)
        lines += [
            gutter,
            f"{paint(f'{finding.line} |', 'blue', colour)} {text}",
            f"{gutter} {' ' * offset}{paint('^' * width, style, colour)}",
        ]
    for label, text in wording.details(finding):
        lines.append(_labelled(f"{margin} = ", f"{label}:", text, _LABEL_STYLES[label], colour))
    return "\n".join(lines)


@lru_cache(maxsize=1024)  # Folding is the slow part, and thousands of findings share few texts.
def _labelled(margin: str, label: str, text: str, style: str, colour: bool) -> str:
    prefix = f"{margin}{label} "
    body = one_line(text)
    if len(prefix) + len(body) > WIDTH:
        body = wrap(body, prefix)[len(prefix) :]
    return f"{margin}{paint(label, style, colour)} {body}"
