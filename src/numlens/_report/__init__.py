"""Diagnostics, the report that holds them, and its formats. Nothing here knows a framework."""

from numlens._report.diagnostic import Diagnostic, Related, Row, Severity
from numlens._report.formats import FORMATS, render
from numlens._report.report import CodeHelp, Failure, Filter, Group, Report, SharedCause

__all__ = [
    "FORMATS",
    "SharedCause",
    "CodeHelp",
    "Diagnostic",
    "Failure",
    "Filter",
    "Group",
    "Related",
    "Report",
    "Row",
    "Severity",
    "render",
]
