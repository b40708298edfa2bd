"""The ``concise`` format: one line a finding, as compilers print them."""

from numlens._report import wording
from numlens._report.as_text import CODE_STYLES, one_line, summary
from numlens._report.finding import Finding
from numlens._report.report import Report
from numlens._terminal import paint


def render(report: Report, colour: bool) -> str:
    lines = [line(finding, colour) for finding in report.findings]
    return "\n".join([*lines, summary(report, colour)]) + "\n"


def line(finding: Finding, colour: bool) -> str:
    where = wording.place(finding.path, finding.cell, finding.line, finding.column)
    code = paint(finding.code, CODE_STYLES[finding.confidence], colour)
    seen = f" [{observed}]" if (observed := wording.observed(finding)) else ""
    message = one_line(wording.headline(finding))
    return f"{paint(one_line(where), 'bold', colour)}: {code} {message}{seen}"
