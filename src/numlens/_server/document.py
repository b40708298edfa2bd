"""An open file's findings, as the protocol's diagnostics, code actions and hovers."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from numlens._catalog import reference, rules
from numlens._catalog.finding import Finding, location_of
from numlens._catalog.report import diagnostic_of
from numlens._source import Fix, Location
from numlens._source.suppressions import ignoring

SOURCE = "numlens"

_SEVERITIES = {
    "certain": types.DiagnosticSeverity.Warning,
    "possible": types.DiagnosticSeverity.Information,
}
_BYTE_ORDER_MARK = "\ufeff"


class LintedDocument:
    """One version of a file's text, with what was found in it."""

    def __init__(
        self,
        uri: str,
        text: str,
        codec: PositionCodec,
        findings: Sequence[tuple[Finding, Fix | None]],
    ) -> None:
        self._uri = uri
        self._codec = codec
        self._findings = findings
        self._mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        self._lines = re.split(r"\r\n|\r|\n", text.removeprefix(self._mark))

    def diagnostics(self) -> list[types.Diagnostic]:
        return [self._diagnostic(finding) for finding, _ in self._findings]

    def actions(self, wanted: types.Range) -> Iterator[types.CodeAction]:
        """For each finding on these lines: its fix, and a comment that silences it."""
        for finding, fix in self._findings:
            if finding.line - 1 <= wanted.end.line and wanted.start.line < finding.end_line:
                comment = ignoring(self._lines, location_of(finding), finding.code)
                for change in filter(None, (fix, comment)):
                    yield self._action(finding, change, is_preferred=change is fix)

    def hover(self, position: types.Position) -> types.Hover | None:
        ranges = [(finding, self._range(location_of(finding))) for finding, _ in self._findings]
        under = [(finding, at) for finding, at in ranges if at.start <= position <= at.end]
        if not under:
            return None
        codes = dict.fromkeys(finding.code for finding, _ in under)
        pages = "\n\n".join(part for code in codes for part in reference.rule_page(rules()[code]))
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, pages), under[0][1])

    def _diagnostic(self, finding: Finding) -> types.Diagnostic:
        shown = diagnostic_of(finding)
        related = [
            types.DiagnosticRelatedInformation(_line_in(place.path, place.line), place.message)
            for place in shown.related
            if place.line is not None and place.cell is None
        ]
        return types.Diagnostic(
            range=self._range(location_of(finding)),
            message="\n".join([shown.headline, *shown.row_lines()]),
            severity=_SEVERITIES[finding.confidence],
            code=finding.code,
            source=SOURCE,
            related_information=related or None,
        )

    def _action(self, finding: Finding, fix: Fix, is_preferred: bool) -> types.CodeAction:
        edits = [types.TextEdit(self._range(at), text) for at, text in fix.edits]
        return types.CodeAction(
            title=f"{fix.title} ({SOURCE})",
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[self._diagnostic(finding)],
            is_preferred=is_preferred,
            edit=types.WorkspaceEdit(changes={self._uri: edits}),
        )

    def _range(self, at: Location) -> types.Range:
        return types.Range(
            self._position(at.line, at.column), self._position(at.end_line, at.end_column)
        )

    def _position(self, line: int, column: int) -> types.Position:
        before = (self._mark if line == 1 else "") + self._lines[line - 1][: column - 1]
        return types.Position(line - 1, self._codec.client_num_units(before))


def not_linted(reason: str) -> types.Diagnostic:
    """What an editor shows in place of findings, so that it does not call the file clean."""
    start = types.Position(0, 0)
    severity = types.DiagnosticSeverity.Information
    return types.Diagnostic(types.Range(start, start), reason, severity, source=SOURCE)


def _line_in(path: str, line: int) -> types.Location:
    start = types.Position(line - 1, 0)
    return types.Location(Path(os.path.abspath(path)).as_uri(), types.Range(start, start))
