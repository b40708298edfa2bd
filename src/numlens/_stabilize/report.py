"""What ``stabilize`` did, as text: each repair, then each fault that is left."""

import os
from collections.abc import Sequence
from dataclasses import replace
from math import isnan
from pathlib import PurePath
from typing import NamedTuple

from numlens._explain.faults import Fault, FaultKind, Repair
from numlens._explain.report import diagnostic_of, line_of
from numlens._report import Diagnostic, Row, Severity
from numlens._report.as_text import block
from numlens._source import Workspace
from numlens._stabilize.patch.changes import Changes
from numlens._stabilize.patch.subject import Unwritten

_WHY_NOT = {
    FaultKind.INPUT: "No rewrite can mend an input.",
    FaultKind.OUT_OF_BOUNDS: "No rewrite can mend an index.",
    FaultKind.LINEAR_ALGEBRA: "No rewrite that numlens knows mends the matrix.",
    FaultKind.DIVERGENCE: "No formula is wrong, so none is rewritten.",
}
_NOT_A_PATCH = "numlens cannot write this as a patch. For a function, leave out --diff and --fix."
_SPANS = "The change spans these two functions, so it is left to you."
_NOT_FINITE = 1e300  # A larger error stands for a result that is NaN or infinite.


class SourceRepair(NamedTuple):
    """A repair as changes to files. ``unwritten`` are those for ``remaining`` that are no patch.

    ``timeout`` is the number of seconds after which the search was cut short, if it was.
    """

    changes: Changes
    repairs: Sequence[Repair]
    remaining: Sequence[Fault]
    unwritten: Sequence[Unwritten] = ()
    timeout: float | None = None
    remarks: Sequence[str] = ()


def why_not(fault: Fault, timeout: float | None) -> str:
    """A sentence on why a fault was not repaired."""
    if fault.kind not in _WHY_NOT and timeout is not None:
        return f"The search ended after {timeout:g} seconds; a larger timeout allows more."
    return _WHY_NOT.get(fault.kind, "No rewrite that numlens knows is right there.")


def whose(path: str) -> str:
    """A note on a changed file of an installed library."""
    parts = PurePath(path).parts
    folders = (n for n, part in enumerate(parts) if part.endswith("-packages"))
    library = PurePath(parts[max(folders, default=-2) + 1]).stem
    return (
        f"{path} belongs to the installed library {library}, so it is never changed. "
        "Send its maintainers the diff, or call a repaired copy of the function."
    )


def changes(
    repairs: Sequence[Repair],
    remaining: Sequence[Fault],
    colour: bool = False,
    timeout: float | None = None,
    unwritten: Sequence[Unwritten] = (),
) -> str:
    """The text that the command prints on standard error."""
    left = (_remaining(fault, timeout, unwritten) for fault in remaining)
    if not (diagnostics := [*map(_repaired, repairs), *left]):
        return "No fault reaches the result, so nothing is changed.\n"
    sources = Workspace()
    return "\n\n".join(block(diagnostic, sources, colour) for diagnostic in diagnostics) + "\n"


def _remaining(fault: Fault, timeout: float | None, unwritten: Sequence[Unwritten]) -> Diagnostic:
    own = [each for each in unwritten if line_of(each.repair.fault) == line_of(fault)]
    found = next((each for each in own if each.other), own[0] if own else None)
    rows = [Row("why", why_not(fault, timeout))]
    if found:
        rows = [Row("change", found.repair.description), Row("why", _NOT_A_PATCH)]
    if found and (other := found.other):
        place = f"{os.path.basename(other.path)}:{other.line}"
        rows[1:] = [
            Row("with", f"{place}, in {other.function}: {other.source}"),
            Row("why", _SPANS),
        ]
    diagnostic = diagnostic_of(fault)
    return replace(diagnostic, heading="remains:", rows=(*diagnostic.rows, *rows))


def _repaired(repair: Repair) -> Diagnostic:
    rows = [
        Row("change", repair.description),
        Row("error", f"{_error(repair.error_before)} before, {_error(repair.error_after)} after"),
    ]
    if repair.nearby:
        rows.insert(0, Row("found", "at other arguments, once the first repairs were made"))
    fault = diagnostic_of(repair.fault)
    return replace(fault, heading="repaired:", severity=Severity.RESOLVED, rows=tuple(rows))


def _error(error: float) -> str:
    if isnan(error):
        return "unmeasured"
    if error > _NOT_FINITE:
        return "nan or inf"
    return f"{error:.1e}" if error else "0"
