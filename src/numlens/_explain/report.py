"""The report of ``explain``: faults as diagnostics, as JSON and as a table."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from math import isfinite

from numlens._explain.faults import Explanation, Fault, FaultKind, ResultTitle, RunTitle
from numlens._explain.number_text import index_text, number
from numlens._phrases import counted
from numlens._report import CodeHelp, Diagnostic, Report, Row, Severity
from numlens._source import Location

_JSON_VERSION = 1
_SARIF_PROPERTIES = ("primitive", "phase", "dtype", "output", "digits_lost")
_KINDS = {
    FaultKind.OVERFLOW: "a finite result is too large for its dtype",
    FaultKind.UNDERFLOW: "a result that is not zero is too small for its dtype",
    FaultKind.DOMAIN: "an operation has no value for its operands",
    FaultKind.DIVISION_BY_ZERO: "an exact zero is a divisor, or the operand of log",
    FaultKind.SINGULAR_DERIVATIVE: "a value is finite, but its derivative is not",
    FaultKind.MASKED_BRANCH: "a NaN or an infinity leaks past a mask",
    FaultKind.CANCELLATION: "rounding has taken the digits of a finite result",
    FaultKind.LINEAR_ALGEBRA: "a matrix is singular or indefinite, or its eigenvalues repeat",
    FaultKind.OUT_OF_BOUNDS: "an index lies outside its array",
    FaultKind.INPUT: "an input already holds a NaN or an infinity",
    FaultKind.ROUNDING: "one rounding moves a number too far for what is done with it next",
    FaultKind.GUARDED_DERIVATIVE: "a guard gives the right value, and a wrong derivative",
    FaultKind.COMPILATION: "only the compiled function is wrong",
    FaultKind.DIVERGENCE: "the weights grew until something overflowed",
    FaultKind.UNSEEN: "a NaN or an infinity comes out of code that numlens cannot look into",
}


@dataclass(frozen=True, kw_only=True)
class FaultReport(Report):
    """An explanation's faults, root cause first."""

    noun = "fault"
    topic = "correctness"

    explanation: Explanation
    command: str = "explain"

    def count(self) -> int:
        return len(self.explanation.faults)

    def diagnostics(self) -> Iterator[Diagnostic]:
        return map(diagnostic_of, self.explanation.faults)

    def title(self) -> str:
        return "The result is wrong" if self.count() else "No fault was found"

    def tally(self) -> str:
        count, title = self.count(), self.explanation.title
        if isinstance(title, RunTitle):
            return _tally_of_run(title, count, is_whole=not self.errors)
        amount = {0: "No fault reaches", 1: "1 fault reaches"}.get(count, f"{count} faults reach")
        derived = isinstance(title, ResultTitle)
        return f"{amount} the {title}." if derived else f"{amount} the result of {title}."

    def code_help(self, code: str) -> CodeHelp:
        more = "Each result gives its cause and cure. `numlens stabilize` may repair it."
        return CodeHelp(_KINDS[FaultKind(code)], more)

    def to_json(self) -> str:
        """JSON has no NaN and no infinity, so those are the strings "nan", "inf" and "-inf"."""
        faults = [
            asdict(fault) | {"value": fault.value if isfinite(fault.value) else str(fault.value)}
            for fault in self.explanation.faults
        ]
        report = {"version": _JSON_VERSION, "function": self.explanation.title, "faults": faults}
        if self.remarks:
            report["remarks"] = list(self.remarks)
        if self.errors:
            report["errors"] = [asdict(error) for error in self.errors]
        return json.dumps(report, indent=2, allow_nan=False) + "\n"

    def table(self) -> tuple[Sequence[str], Iterable[Iterable[object]]]:
        rows = (asdict(fault).values() for fault in self.explanation.faults)
        return [column.name for column in fields(Fault)], rows


def _tally_of_run(title: RunTitle, count: int, is_whole: bool) -> str:
    if count:
        return f"{counted(count, 'fault')} in {title}."
    if not is_whole:
        return f"No fault was found in {title}, but the check is not complete."
    return f"No NaN or infinity that matters in {title.extent} of {title}."


def report_of(explanation: Explanation) -> FaultReport:
    return FaultReport(explanation=explanation, remarks=explanation.remarks)


def diagnostic_of(fault: Fault) -> Diagnostic:
    """A fault in the form that the formats show."""
    return Diagnostic(
        location=location_of(fault),
        code=fault.kind,
        heading=f"{fault.kind}:",
        severity=Severity.ERROR,
        message=fault.message,
        rows=tuple(_rows(fault)),
        source_line=fault.source,
        properties={name: getattr(fault, name) for name in _SARIF_PROPERTIES},
    )


def location_of(fault: Fault) -> Location | None:
    """The fault's place, relative to the working folder if it lies within.

    Without columns it is the whole line.
    """
    if fault.path is None or fault.line is None:
        return None
    text = fault.source or ""
    column = fault.column or len(text) - len(text.lstrip()) + 1
    end_column = fault.end_column or max(len(text) + 1, column)
    path = fault.path.removeprefix(os.path.join(os.getcwd(), ""))
    return Location(path, fault.line, column, fault.line, end_column)


def line_of(fault: Fault) -> str:
    """``path:line``, to name the fault's place in a sentence."""
    at = location_of(fault)
    return f"{at.path}:{at.line}" if at else "an unknown line"


def _rows(fault: Fault) -> Iterator[Row]:
    counts = {"step": fault.step, "rank": fault.rank, "device": fault.device}
    where = [f"{name} {count}" for name, count in counts.items() if count is not None]
    if fault.step is not None:
        where[0] += " (from 0)"
    if fault.element:
        where.append(f"element {index_text(fault.element)}")
    if fault.steps:
        where.append(f"loop step {', then '.join(map(str, fault.steps))} (from 0)")
    if where:
        yield Row("at", ", ".join(where))
    for position, step in enumerate(fault.chain):
        yield Row("so" if position else "cause", step)
    result = f"{fault.output} is {number(fault.value)}"
    if fault.expected is not None and fault.kind != FaultKind.OUT_OF_BOUNDS:
        result += f", and should be {number(fault.expected)}"
    yield Row("result", result)
    if fault.spoilt:
        yield Row("spoilt", "; ".join(fault.spoilt))
    yield Row("help", fault.help)
