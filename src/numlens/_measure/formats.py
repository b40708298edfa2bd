"""Measurements as a table, as CSV and as JSON."""

import json
from dataclasses import asdict, fields

from numlens._measure.command import MeasureResults
from numlens._measure.measurement import Measurement, MeasureSetup
from numlens._phrases import counted
from numlens._report.as_csv import table
from numlens._terminal import paint, printable, wrap

VERSION = 1

_HEADINGS = ("operation", "results", "differ", "largest", "mode", "cost", "catalog")
_ROW = "{:<23}  {:>7}  {:>6}  {:>7}  {:<10}  {:>6}  {}"


def render(results: MeasureResults, format: str, colour: bool) -> str:
    rows = [asdict(measurement) for measurement in results.measurements]
    setup = asdict(results.setup)
    if format == "json":
        errors = [{"op": op, "message": message} for op, message in results.errors.items()]
        data = {"version": VERSION, **setup, "measurements": rows, "errors": errors}
        return json.dumps(data, indent=2) + "\n"
    if format == "csv":
        names = [field.name for field in (*fields(Measurement), *fields(MeasureSetup))]
        return table(names, ((row | setup).values() for row in rows))
    return _text(results, colour)


def _text(results: MeasureResults, colour: bool) -> str:
    setup, measurements = results.setup, results.measurements
    title = f"{setup.runs} runs each in {setup.dtype}, on {setup.device} ({setup.hardware})"
    lines = [wrap(printable(f"{title}, with torch {setup.torch_version}")), ""]
    lines.append(paint(_ROW.format(*_HEADINGS), "bold", colour))
    for measurement in measurements:
        row = _ROW.format(*_cells(measurement))
        style = "bold red" if measurement.disagreement else "yellow"
        lines.append(paint(row, style, colour and is_finding(measurement)))
    lines.append("")
    lines += [wrap(f"{m.op}: {m.disagreement}.", "", "  ") for m in measurements if m.disagreement]
    varied = sum(measurement.distinct_results > 1 for measurement in measurements)
    against = sum(bool(measurement.disagreement) for measurement in measurements)
    summary = f"{varied} of {counted(len(measurements), 'operation')} varied"
    summary += f"; {counted(against, 'disagreement')} with the catalog."
    return "\n".join([*lines, paint(summary, "bold", colour)]) + "\n"


def is_finding(measurement: Measurement) -> bool:
    """Whether the operation varied, or contradicts the catalog."""
    return measurement.distinct_results > 1 or measurement.disagreement is not None


def _cells(m: Measurement) -> tuple[str, ...]:
    varied, strict = m.distinct_results > 1, m.deterministic_seconds
    if m.disagreement:
        catalog = "DISAGREES"
    elif m.catalog_varies is None:
        catalog = "unsettled"
    else:
        catalog = "not seen" if m.catalog_varies and not varied else "agrees"
    return (
        m.op,
        str(m.distinct_results),
        f"{m.share_differing:.1%}" if varied else "-",
        f"{m.largest_difference:.1e}" if varied else "-",
        m.deterministic_mode or "-",
        f"{strict / m.seconds:.2f}x" if strict and m.seconds else "-",
        catalog,
    )
