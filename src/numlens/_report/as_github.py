"""The ``github`` format: workflow commands, which GitHub Actions shows as annotations."""

import os

from numlens._report import wording
from numlens._report.finding import Finding
from numlens._report.report import Report
from numlens._terminal import printable

_LEVELS = {"certain": "warning", "possible": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    commands = [_annotation(finding) for finding in report.findings]
    for error in report.errors:
        properties = {"title": "numlens", "file": _in_repository(error.path)}
        commands.append(_command("error", properties, f"{error.path}: {error.message}"))
    return "".join(commands)


def _annotation(finding: Finding) -> str:
    properties: dict[str, str | int] = {
        "title": f"numlens {finding.code}",
        "file": _in_repository(finding.path),
    }
    if finding.cell is None:  # The lines of a cell are not those of the notebook's file.
        properties |= {"line": finding.line, "endLine": finding.end_line}
        if finding.line == finding.end_line:  # The runner takes columns only within one line.
            properties |= {"col": finding.column, "endColumn": finding.end_column}
    # The log shows the message alone, so it repeats the place.
    where = wording.place(finding.path, finding.cell, finding.line, finding.column)
    lines = [f"{where}: {finding.code} {wording.headline(finding)}"]
    lines += [f"{label}: {text}" for label, text in wording.details(finding)]
    return _command(_LEVELS[finding.confidence], properties, "\n".join(lines))


def _in_repository(path: str) -> str:
    """The path from the repository's root, which a step's working folder need not be."""
    if root := os.environ.get("GITHUB_WORKSPACE"):
        absolute, root = os.path.abspath(path), os.path.join(os.path.abspath(root), "")
        path = absolute.removeprefix(root)
    return path.replace(os.sep, "/")


def _command(level: str, properties: dict[str, str | int] | dict[str, str], message: str) -> str:
    listing = ",".join(
        f"{key}={printable(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
    )
    return f"::{level} {listing}::{printable(message).translate(_IN_MESSAGE)}\n"
