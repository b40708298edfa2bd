"""A cause, told in the user's terms: what happened, how it reached the result, and the cure."""

import linecache
import os
from math import isfinite, isinf, isnan, log10
from typing import Any

import numpy as np

from numlens._ir import Origin, Value
from numlens._stability.blame.cause import Cause
from numlens._stability.blame.cures import cure
from numlens._stability.blame.points import Point
from numlens._stability.blame.walk import PASSIVE, zero_trail
from numlens._stability.faults import Fault, FaultKind
from numlens._stability.precision import number, precision_of

_INFIX = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_NAMES = {
    "acos": "arccos",
    "asin": "arcsin",
    "atan2": "arctan2",
    "logistic": "sigmoid",
    "dot_general": "a matrix product",
    "conv_general_dilated": "a convolution",
    "gather": "the element read",
    "dynamic_slice": "the element read",
    "reduce_sum": "a sum",
    "reduce_prod": "a product",
    "reduce_max": "a maximum",
    "reduce_min": "a minimum",
}
_MATRIX_FAULTS = {
    "cholesky": "the matrix is not positive definite",
    "cho_factor": "the matrix is not positive definite",
    "eigh": "eigenvalues repeat, and the eigenvectors' derivative divides by their difference",
    "eig": "eigenvalues repeat, and the eigenvectors' derivative divides by their difference",
    "svd": "singular values repeat or vanish, and the derivative divides by their difference",
}
_LONGEST_CHAIN = 6


def describe(cause: Cause, inputs: dict[Value, str]) -> Fault:
    """The public form of a cause. ``inputs`` names the program's arguments."""
    point, symptom = cause.point, cause.symptom
    return Fault(
        kind=cause.kind,
        primitive=cause.primitive,
        message=_message(cause, inputs),
        help=cure(cause),
        **_place(cause.origin),
        phase="backward" if cause.in_derivative else "forward",
        dtype=str(point.atom.type.dtype),
        element=point.element,
        steps=cause.steps,
        chain=_chain(cause),
        output=cause.output,
        value=symptom.got if not isfinite(symptom.got) else float(_shown(symptom)),
        expected=symptom.want if abs(symptom.want) < 1e308 else None,
        digits_lost=_digits_lost(point) if cause.kind == FaultKind.CANCELLATION else None,
    )


def _place(origin: Origin | None) -> dict[str, Any]:
    if origin is None:
        return {}
    place: dict[str, Any] = {"path": origin.path, "line": origin.line}
    if text := linecache.getline(origin.path, origin.line).rstrip():
        place["source"] = text
        _, end_line, first, last = origin.span
        if first is not None:
            before = (text.encode()[:n] for n in (first, last if end_line == origin.line else None))
            columns = (len(part.decode(errors="ignore")) + 1 for part in before)
            place["column"], place["end_column"] = columns
    return place


def _shown(point: Point) -> str:
    return number(point.got, point.atom.type.dtype)


def _formula(point: Point) -> str:
    """The operation with its actual operands, such as ``1.0 / inf``."""
    name, shown = point.primitive, [_shown(operand) for operand in point.scalars()]
    bracketed = [f"({text})" if text.startswith("-") else text for text in shown]
    if name == "pow":
        return f"{bracketed[0]} ** {shown[1]}"
    if name in _INFIX:
        return f"{shown[0]} {_INFIX[name]} {bracketed[1]}"
    if name in ("integer_pow", "square") and point.operation:
        return f"{bracketed[0]} ** {point.operation.params.get('y', 2)}"
    if name == "convert_element_type":
        source = point.scalars()[0].made().primitive
        return f"the sum {shown[0]}" if source == "reduce_sum" else f"the value {shown[0]}"
    if name == "neg":
        return f"-{bracketed[0]}"
    return f"{_NAMES.get(name, name)}({', '.join(shown)})" if shown else _NAMES.get(name, name)


def _digits_lost(point: Point) -> int:
    precision = precision_of(point.atom.type.dtype)
    return min(precision.digits, max(1, round(log10(max(min(point.error, 1) / precision.eps, 1)))))


def _message(cause: Cause, inputs: dict[Value, str]) -> str:
    root, point, kind = cause.points[0], cause.point, cause.kind
    dtype = point.atom.type.dtype
    where = "in the derivative, " if cause.in_derivative else ""
    if kind == FaultKind.LINEAR_ALGEBRA:
        name = cause.primitive
        usual = "the matrix is singular, or nearly so"
        known = name.startswith("cho") or cause.in_derivative
        return f"{name} fails: {_MATRIX_FAULTS.get(name, usual) if known else usual}"
    if kind == FaultKind.MASKED_BRANCH:
        return f"{_singular(cause) or _equation(point)} in a branch that is masked out"
    if root.operation is None:
        name = inputs.get(root.atom, "") if isinstance(root.atom, Value) else ""
        index = f"[{', '.join(map(str, root.element))}]" if root.element else ""
        if name:
            return f"the argument {name}{index} is already {_shown(root)}"
        if index:
            return f"element {index} of a constant array is already {_shown(root)}"
        return f"the constant {_shown(root)} reaches the result"
    if kind == FaultKind.OUT_OF_BOUNDS:
        return _out_of_bounds(point)
    if kind == FaultKind.OVERFLOW:
        return f"{where}{_formula(point)} overflows {dtype}"
    if kind == FaultKind.UNDERFLOW:
        return f"{where}{_formula(point)} underflows {dtype}"
    if kind == FaultKind.CANCELLATION:
        digits = precision_of(dtype).digits
        lost = _digits_lost(point)
        share = f"all {digits}" if lost == digits else f"{lost} of the {digits}"
        return f"{where}{_formula(point)} loses {share} digits of {dtype}"
    if kind == FaultKind.SINGULAR_DERIVATIVE:
        return _singular(cause) or f"the derivative divides by zero: {_equation(point)}"
    if kind == FaultKind.DIVISION_BY_ZERO:
        return f"{_formula(point)} is {_shown(point)}"
    return f"{where}{_formula(point)} has no value"


def _singular(cause: Cause) -> str | None:
    if cause.primal is None:
        return None
    if not isfinite(cause.primal.got):
        return _equation(cause.primal)
    return f"{_formula(cause.primal)} has no finite derivative"


def _out_of_bounds(point: Point) -> str:
    assert point.operation
    table, *indices = point.operation.inputs
    values = np.concatenate([point.frame.views(atom)[0] for atom in indices]).astype(int)
    index = values.min() if values.min() < 0 else values.max()
    outcome = "is filled with nan" if isnan(point.got) else "silently reads the nearest element"
    return f"index {index} lies outside {table.type}, and {outcome}"


def _equation(point: Point) -> str:
    return f"{_formula(point)} = {_shown(point)}"


def _state(point: Point) -> tuple[bool, ...]:
    return isnan(point.got), isinf(point.got), point.got == 0


def _chain(cause: Cause) -> tuple[str, ...]:
    """The root, and each later step at which the trouble changes its form."""
    points = [
        p for p in cause.points if p is cause.point or p.operation and p.primitive not in PASSIVE
    ]
    kept = points[:1]
    for before, point in zip(points, points[1:], strict=False):
        short = len(points) < _LONGEST_CHAIN and isfinite(point.got)
        if short or _state(point) != _state(before) or point is cause.leak:
            kept += [*_vanished(point), point]
    return tuple(_step(cause, point) for point in kept[:_LONGEST_CHAIN])


def _vanished(point: Point) -> list[Point]:
    """For ``0 * inf``, the division by that same infinity which made the zero."""
    zeros = [zero for zero in point.scalars() if zero.got == 0 and isnan(point.got)]
    trail = zero_trail(zeros[0]) if zeros else ()
    return [step for step in trail if any(isinf(x.got) for x in step.scalars())][:1]


def _step(cause: Cause, point: Point) -> str:
    text = _equation(point)
    if isfinite(point.got) and 5e-324 < abs(point.want) < 1e308 and point.error > 1e-5:
        text += f", not {number(point.want)}"
    remarks = []
    if (origin := point.origin) and cause.origin:
        if origin.path != cause.origin.path:
            remarks.append(f"{os.path.basename(origin.path)}:{origin.line}")
        elif origin.line != cause.origin.line:
            remarks.append(f"line {origin.line}")
    if any(operation.backward for operation in point.callers()):
        remarks.append("backward")
    if point is cause.leak:
        remarks.append("the zero is the mask's")
    return f"{text} ({'; '.join(remarks)})" if remarks else text
