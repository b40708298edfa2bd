"""The ``json`` format: every field of every finding, one finding a line."""

import json
from collections.abc import Iterable

from numlens._report.report import Report

VERSION = 1

# Indenting would leave the encoder that is written in C, and be several times slower.
_encode = json.JSONEncoder(default=vars, allow_nan=False).encode


def render(report: Report) -> str:
    return (
        f'{{\n  "version": {VERSION},\n'
        f'  "findings": {_array(report.findings)},\n'
        f'  "errors": {_array(report.errors)}\n}}\n'
    )


def _array(records: Iterable[object]) -> str:
    rows = ",\n    ".join(map(_encode, records))
    return f"[\n    {rows}\n  ]" if rows else "[]"
