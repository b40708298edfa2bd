"""The ``sarif`` format: SARIF 2.1.0, as code-scanning services and editors read it."""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from numlens import __version__
from numlens._report import wording
from numlens._report.finding import Finding, Note
from numlens._report.report import Report

Json = dict[str, Any]

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = {"certain": "warning", "possible": "note"}
_PROPERTIES = (
    *("op", "confidence", "devices", "phase", "deterministic_mode"),
    *("cell", "calls", "impact", "ranks"),
)
_LITERAL = str.maketrans({"{": "{{", "}": "}}"})


def render(report: Report) -> str:
    codes = sorted({finding.code for finding in report.findings})
    driver = {
        "name": "numlens",
        "version": __version__,
        "rules": [_rule(code, report.titles.get(code, code)) for code in codes],
    }
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [_invocation(report)],
        "results": [_result(finding, codes.index(finding.code)) for finding in report.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}) + "\n"


def _rule(code: str, title: str) -> Json:
    return {
        "id": code,
        "shortDescription": _message(title),
        "fullDescription": _message(title),
        "help": _message(f"Run `numlens rule {code}` for the reason, an example and the cure."),
        "properties": {"tags": ["reproducibility"]},
    }


def _invocation(report: Report) -> Json:
    notifications = [
        {"level": "error", "message": _message(e.message), "locations": [_location(e.path)]}
        for e in report.errors
    ]
    notifications += [{"level": "note", "message": _message(text)} for text in report.remarks]
    return {"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}


def _result(finding: Finding, rule_index: int) -> Json:
    lines = [wording.headline(finding)]
    if finding.cell is None:
        region = {
            "startLine": finding.line,
            "startColumn": finding.column,
            "endLine": finding.end_line,
            "endColumn": finding.end_column,
        }
    else:  # A region counts the lines of the file, which are not those of a notebook's cell.
        region = {"startLine": 1}
        lines[0] = f"cell {finding.cell}, line {finding.line}: {lines[0]}"
    lines += [f"{label}: {text}" for label, text in wording.details(finding)]
    properties = {name: getattr(finding, name) for name in _PROPERTIES}
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": _LEVELS[finding.confidence],
        "message": _message("\n".join(lines)),
        "locations": [_location(finding.path, region)],
        "relatedLocations": [
            _related(number, note.path, note)
            for number, note in enumerate(finding.notes)
            if note.path is not None
        ],
        "properties": {name: value for name, value in properties.items() if value is not None},
    }


def _related(number: int, path: str, note: Note) -> Json:
    region = {"startLine": note.line} if note.line and note.cell is None else None
    return {"id": number, **_location(path, region), "message": _message(note.message)}


def _location(path: str, region: Json | None = None) -> Json:
    physical = {"artifactLocation": {"uri": _uri(path)}}
    return {"physicalLocation": physical | ({"region": region} if region else {})}


@lru_cache(maxsize=256)
def _uri(path: str) -> str:
    if os.path.isabs(path):
        return Path(path).as_uri()
    return quote(os.fsencode(os.path.normpath(path).replace(os.sep, "/")))


def _message(text: str) -> Json:
    """Braces would make a placeholder, and ``[text](target)`` a link."""
    return {"text": text.translate(_LITERAL).replace("](", "] (")}
