"""The ``concise`` format: one line a diagnostic, as compilers print them."""

from numlens._report.as_text import summary
from numlens._report.diagnostic import Diagnostic
from numlens._report.report import Report
from numlens._terminal import one_line, paint


def render(report: Report, colour: bool) -> str:
    lines = [line(diagnostic, colour) for diagnostic in report.diagnostics()]
    return "\n".join([*lines, summary(report, colour)]) + "\n"


def line(diagnostic: Diagnostic, colour: bool) -> str:
    """One diagnostic, without its source or its rows."""
    words = []
    if diagnostic.location is not None:
        words.append(paint(one_line(str(diagnostic.location)), "bold", colour) + ":")
    words.append(paint(diagnostic.heading or diagnostic.code, diagnostic.severity.style, colour))
    words.append(one_line(diagnostic.headline))
    if diagnostic.aside:
        words.append(f"[{one_line(diagnostic.aside)}]")
    return " ".join(words)
