"""An explanation as terminal text, as JSON and as HTML for a notebook."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from html import escape
from math import isfinite

from numlens._stability.faults import Explanation, Fault, FaultKind, Repair
from numlens._stability.precision import number
from numlens._terminal import WIDTH, paint, printable, wrap

_VERSION = 1
_LEAD = 24  # Characters kept before the marked expression when its line must be cut.


def as_text(explanation: Explanation, colour: bool = False) -> str:
    blocks = [_block(fault, fault.kind, _details(fault), colour) for fault in explanation.faults]
    return (
        "\n\n".join([*blocks, paint(wrap(_one_line(_verdict(explanation))), "bold", colour)]) + "\n"
    )


def changes(repairs: Sequence[Repair], remaining: Sequence[Fault], colour: bool = False) -> str:
    """What ``stabilize`` did: each repair, then each fault that is left."""
    blocks = []
    for repair in repairs:
        before, after = (_error(error) for error in (repair.error_before, repair.error_after))
        rows = [("found", "at other arguments, once the first repairs were made")] * repair.nearby
        rows += [("change", repair.description), ("error", f"{before} before, {after} after")]
        blocks.append(_block(repair.fault, "repaired", rows, colour))
    blocks += [_block(fault, "remains", _details(fault), colour) for fault in remaining]
    if not blocks:
        return "No fault reaches the result, so the function is unchanged.\n"
    return "\n\n".join(blocks) + "\n"


def _error(error: float) -> str:
    if error != error:
        return "unmeasured"
    return "nan or inf" if error > 1e300 else f"{error:.1e}" if error else "0"


def as_json(explanation: Explanation) -> str:
    """JSON has no NaN and no infinity, so those values are the strings "nan", "inf" and "-inf"."""
    faults = [
        asdict(fault) | {"value": fault.value if isfinite(fault.value) else str(fault.value)}
        for fault in explanation.faults
    ]
    report = {"version": _VERSION, "function": explanation.title, "faults": faults}
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def as_html(explanation: Explanation) -> str:
    """Colours are inherited or translucent, so that light and dark themes both suit."""
    cards = "".join(map(_card, explanation.faults))
    return f'<div class="numlens">{cards}<p><b>{_html(_verdict(explanation))}</b></p></div>'


def place(path: str | None, line: int | None) -> str:
    """``path:line``, relative to the working directory if it lies within."""
    if path is None:
        return "an unknown line"
    return f"{path.removeprefix(os.path.join(os.getcwd(), ''))}:{line}"


def _verdict(explanation: Explanation) -> str:
    count = len(explanation.faults)
    amount = {0: "No fault reaches", 1: "1 fault reaches"}.get(count, f"{count} faults reach")
    title = explanation.title
    derived = " of " in title
    return f"{amount} the {title}." if derived else f"{amount} the result of {title}."


def _details(fault: Fault) -> list[tuple[str, str]]:
    where = [f"element [{', '.join(map(str, fault.element))}]"] if fault.element else []
    if fault.steps:
        where.append(f"loop step {', then '.join(map(str, fault.steps))} (from 0)")
    result = f"{fault.output} is {number(fault.value)}"
    if fault.expected is not None and fault.kind != FaultKind.OUT_OF_BOUNDS:
        result += f", and should be {number(fault.expected)}"
    rows = [("at", ", ".join(where))] if where else []
    rows += [("so" if n else "cause", step) for n, step in enumerate(fault.chain)]
    return [*rows, ("result", result), ("help", fault.help)]


def _excerpt(fault: Fault) -> tuple[str, str, str]:
    """The source line before, at and after the faulty expression."""
    text = fault.source or ""
    first = fault.column - 1 if fault.column else len(text) - len(text.lstrip())
    last = fault.end_column - 1 if fault.end_column else len(text)
    before, marked, after = text[:first], text[first:last], text[last:]
    return _one_line(before), _one_line(marked), _one_line(after)


def _one_line(text: str) -> str:
    return printable(text.replace("\t", "    ")).replace("\n", "\\n")


def _block(fault: Fault, heading: str, rows: list[tuple[str, str]], colour: bool) -> str:
    margin = " " * len(str(fault.line or ""))
    style = "bold green" if heading == "repaired" else "bold red"
    lines = [_labelled("", f"{heading}:", fault.message, style, colour)]
    if fault.path:
        where = place(fault.path, fault.line) + (f":{fault.column}" if fault.column else "")
        lines.append(f"{margin}{paint('-->', 'blue', colour)} {_one_line(where)}")
    if fault.source:
        before, marked, after = _fitted(*_excerpt(fault), WIDTH - len(margin) - 3)
        gutter = paint(f"{margin} |", "blue", colour)
        lines += [
            gutter,
            f"{paint(f'{fault.line} |', 'blue', colour)} {before}{marked}{after}",
            f"{gutter} {' ' * len(before)}{paint('^' * max(len(marked), 1), 'bold red', colour)}",
        ]
    for label, text in rows:
        style = "bold green" if label == "help" else "bold"
        lines.append(_labelled(f"{margin} = ", f"{label}:", text, style, colour))
    return "\n".join(lines)


def _fitted(before: str, marked: str, after: str, room: int) -> tuple[str, str, str]:
    if len(before + marked + after) > room and len(before) > _LEAD:
        before = "..." + before[3 - max(_LEAD, room - len(marked + after)) :]
    if len(marked + after) > (left := room - len(before)):
        kept = (marked + after)[: left - 3]
        marked, after = kept[: len(marked)], kept[len(marked) :] + "..."
    return before, marked, after


def _labelled(margin: str, label: str, text: str, style: str, colour: bool) -> str:
    prefix = f"{margin}{label} "
    return f"{margin}{paint(label, style, colour)} {wrap(_one_line(text), prefix)[len(prefix) :]}"


def _html(text: str) -> str:
    return escape(_one_line(text))


def _card(fault: Fault) -> str:
    before, marked, after = map(escape, _excerpt(fault))
    mark = "background:rgba(230,70,60,.28);color:inherit;border-radius:2px"
    code = (
        '<pre style="margin:.4em 0;padding:.5em;background:rgba(128,128,128,.12);overflow-x:auto">'
        f'{before}<mark style="{mark}">{marked}</mark>{after}</pre>'
    )
    rows = "".join(
        f'<div style="opacity:.7">{label}</div><div>{_html(text)}</div>'
        for label, text in _details(fault)
    )
    return (
        '<div style="border-left:4px solid #e6463c;padding:.2em .8em;margin:.6em 0">'
        f'<div><b><span style="color:#e6463c">{fault.kind}:</span> '
        f"{_html(fault.message)}</b></div>"
        f'<div style="opacity:.7">{_html(place(fault.path, fault.line))}</div>'
        f"{code if fault.source else ''}"
        f'<div style="display:grid;grid-template-columns:auto 1fr;gap:.15em .8em">'
        f"{rows}</div></div>"
    )
