"""The ``github`` format: workflow commands, which GitHub Actions shows as annotations."""

import os
from collections.abc import Mapping

from numlens._report.diagnostic import Diagnostic
from numlens._report.report import Report
from numlens._source import Location
from numlens._terminal import printable

_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    commands = [_annotation(diagnostic) for diagnostic in report.diagnostics()]
    for error in report.errors:
        properties = {"title": "numlens", "file": _in_repository(error.path)}
        commands.append(_command("error", properties, f"{error.path}: {error.message}"))
    commands += [_command("notice", {"title": "numlens"}, remark) for remark in report.remarks]
    return "".join(commands)


def _annotation(diagnostic: Diagnostic) -> str:
    properties: dict[str, str | int] = {"title": f"numlens {diagnostic.code}"}
    first = f"{diagnostic.heading or diagnostic.code} {diagnostic.headline}"
    if diagnostic.location is not None:
        properties |= _place(diagnostic.location)
        first = f"{diagnostic.location}: {first}"  # The log shows the message alone.
    message = "\n".join([first, *diagnostic.row_lines()])
    return _command(diagnostic.severity.github_level, properties, message)


def _place(at: Location) -> dict[str, str | int]:
    place: dict[str, str | int] = {"file": _in_repository(at.path)}
    if at.cell is None:  # The lines of a cell are not those of the notebook's file.
        place |= {"line": at.line, "endLine": at.end_line}
        if at.line == at.end_line:  # The runner takes columns only within one line.
            place |= {"col": at.column, "endColumn": at.end_column}
    return place


def _in_repository(path: str) -> str:
    """The path from the repository's root, which a step's working folder need not be."""
    if root := os.environ.get("GITHUB_WORKSPACE"):
        absolute, root = os.path.abspath(path), os.path.join(os.path.abspath(root), "")
        path = absolute.removeprefix(root)
    return path.replace(os.sep, "/")


def _command(level: str, properties: Mapping[str, str | int], message: str) -> str:
    listing = ",".join(
        f"{key}={printable(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
    )
    return f"::{level} {listing}::{printable(message).translate(_IN_MESSAGE)}\n"
