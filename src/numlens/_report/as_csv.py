"""The ``csv`` format: a row a finding, safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable
from dataclasses import fields

from numlens._report import wording
from numlens._report.finding import Finding, Note
from numlens._report.report import Report
from numlens._terminal import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def render(report: Report) -> str:
    names = [field.name for field in fields(Finding)]
    return table(names, (vars(finding).values() for finding in report.findings))


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """CSV in which no text can be taken for a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        value = "; ".join(wording.remark(v) if isinstance(v, Note) else str(v) for v in value)
    if not isinstance(value, str):
        return value
    text = printable(value).replace("\n", "\\n")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
