"""Diagnostics, the report that holds them, and its formats. Nothing here knows a framework."""

from numlens._report.diagnostic import Diagnostic, Related, Row, Severity
from numlens._report.formats import FORMATS, render
from numlens._report.report import Cause, CodeHelp, Failure, Filter, Group, Report

__all__ = [
    "FORMATS",
    "Cause",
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
