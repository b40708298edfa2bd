"""Findings, the report that holds them, and its output formats."""

from numlens._report.finding import Finding, Findings, Note
from numlens._report.formats import FORMATS, render
from numlens._report.report import Failure, Report
from numlens._report.sources import Sources

__all__ = ["FORMATS", "Failure", "Finding", "Findings", "Note", "Report", "Sources", "render"]
