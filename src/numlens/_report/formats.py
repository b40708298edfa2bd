"""The table of output formats. A renderer is imported only when it is chosen."""

from importlib import import_module

from numlens._report.report import Report

FORMATS = ("text", "concise", "json", "csv", "sarif", "github", "html")
_COLOURED = ("text", "concise")


def render(report: Report, format: str = "text", *, colour: bool = False) -> str:
    """The report in one of ``FORMATS``. Only the terminal's formats have colours."""
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}")
    renderer = import_module(f"numlens._report.as_{format}").render
    text: str = renderer(report, colour) if format in _COLOURED else renderer(report)
    return text
