"""The ``sarif`` format: SARIF 2.1.0, as code-scanning services and editors read it."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from numlens import __version__
from numlens._report.diagnostic import Diagnostic, Related
from numlens._report.report import Report
from numlens._source import Fix, Location
from numlens._source.fingerprint import fingerprint

_Object = dict[str, object]

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LITERAL = str.maketrans({"{": "{{", "}": "}}"})


def render(report: Report) -> str:
    diagnostics = list(report.diagnostics())
    codes = sorted({diagnostic.code for diagnostic in diagnostics})
    driver = {
        "name": "numlens",
        "version": __version__,
        "rules": [_rule(code, report) for code in codes],
    }
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "invocations": [_invocation(report)],
        "results": [
            _result(each, codes.index(each.code)) | {"partialFingerprints": marks}
            for each, marks in zip(diagnostics, _fingerprints(diagnostics, report), strict=True)
        ],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}) + "\n"


def _fingerprints(diagnostics: list[Diagnostic], report: Report) -> Iterator[dict[str, str]]:
    """What keeps an alert the same as lines move, under the one name that GitHub reads."""
    seen: Counter[tuple[str, str]] = Counter()
    for each in diagnostics:
        at = each.location
        text = each.identity or (report.sources.text(at) if at else "") or each.message
        key = (at.path if at else "", fingerprint(each.code + text))
        seen[key] += 1
        yield {"primaryLocationLineHash": f"{key[1]}:{seen[key]}"}


def _rule(code: str, report: Report) -> _Object:
    title, help = report.code_help(code)
    return {
        "id": code,
        "shortDescription": _message(title),
        "fullDescription": _message(title),
        "help": _message(help),
        "properties": {"tags": [report.topic]},
    }


def _invocation(report: Report) -> _Object:
    notifications = [
        {"level": "error", "message": _message(e.message), "locations": [_location(e.path)]}
        for e in report.errors
    ]
    notifications += [{"level": "note", "message": _message(text)} for text in report.remarks]
    return {"executionSuccessful": not report.errors, "toolExecutionNotifications": notifications}


def _result(diagnostic: Diagnostic, rule_index: int) -> _Object:
    at, first = diagnostic.location, diagnostic.headline
    if at is not None and at.cell is not None:
        first = f"cell {at.cell}, line {at.line}: {first}"
    result: _Object = {
        "ruleId": diagnostic.code,
        "ruleIndex": rule_index,
        "level": diagnostic.severity.sarif_level,
        "message": _message("\n".join([first, *diagnostic.row_lines()])),
        "locations": [_location(at.path, _region(at))] if at else [],
        "relatedLocations": [_related(*numbered) for numbered in enumerate(diagnostic.related)],
        "properties": {k: v for k, v in diagnostic.properties.items() if v is not None},
    }
    if diagnostic.fix is not None:
        result["fixes"] = [_fix(diagnostic.fix)]
    return result


def _region(at: Location) -> _Object:
    if at.cell is not None:  # A region counts the lines of the file, which are not a cell's.
        return {"startLine": 1}
    return {
        "startLine": at.line,
        "startColumn": at.column,
        "endLine": at.end_line,
        "endColumn": at.end_column,
    }


def _related(number: int, place: Related) -> _Object:
    region: _Object = {"startLine": place.line} if place.line and place.cell is None else {}
    return {"id": number, **_location(place.path, region), "message": _message(place.message)}


def _fix(fix: Fix) -> _Object:
    changes = [
        {
            "artifactLocation": {"uri": _uri(path)},
            "replacements": [
                {"deletedRegion": _region(at), "insertedContent": {"text": text}}
                for at, text in edits
            ],
        }
        for path, edits in groupby(sorted(fix.edits), lambda edit: edit.location.path)
    ]
    return {"description": _message(fix.title), "artifactChanges": changes}


def _location(path: str, region: _Object | None = None) -> _Object:
    physical: _Object = {"artifactLocation": {"uri": _uri(path)}}
    if region:
        physical["region"] = region
    return {"physicalLocation": physical}


@lru_cache(maxsize=256)
def _uri(path: str) -> str:
    if os.path.isabs(path):
        return Path(path).as_uri()
    return quote(os.fsencode(os.path.normpath(path).replace(os.sep, "/")))


def _message(text: str) -> _Object:
    """A message that shows as it is. Braces would make a placeholder, and ``[a](b)`` a link."""
    return {"text": text.translate(_LITERAL).replace("](", "] (")}
