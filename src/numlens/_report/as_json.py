"""The ``json`` format. Each kind of report lays out its own."""

from numlens._report.report import Report


def render(report: Report) -> str:
    return report.to_json()
