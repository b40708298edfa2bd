"""The ``csv`` format: a row a result, safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from numlens._report.report import Report
from numlens._terminal import one_line

_FORMULA_STARTS = ("=", "+", "-", "@")


def render(report: Report) -> str:
    return table(*report.table())


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """CSV in which no text can be taken for a formula. A tuple is one cell, joined by ``;``."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        value = "; ".join(map(str, value))
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
