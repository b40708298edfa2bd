"""Findings, and their output formats."""

from numlens._report.finding import Finding, Note

__all__ = ["Finding", "Note"]
