"""A cause, told in the user's terms: what happened, how it reached the result, and the cure."""

import linecache
import os
from collections.abc import Sequence
from dataclasses import replace
from math import isfinite, isinf, isnan, log10

import numpy as np

from numlens._explain.blame.cause import Cause
from numlens._explain.blame.cures import cure, logarithm_of_probability
from numlens._explain.blame.formulas import equation, formula, shown
from numlens._explain.blame.growth import divergence_within, largest_source
from numlens._explain.blame.indices import bad_index
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.underlying import underlying
from numlens._explain.blame.walk import PASSIVE, zero_trail
from numlens._explain.faults import Fault, FaultKind
from numlens._explain.number_text import index_text, number
from numlens._explain.shadow.arithmetic import LARGEST, SMALLEST
from numlens._explain.thresholds import ENORMOUS, LONGEST_CHAIN, VISIBLE_ERROR
from numlens._ir import Origin, Value
from numlens._source.location import column_of

_MATRIX_FAULTS = {
    "cholesky": "the matrix is not positive definite",
    "cho_factor": "the matrix is not positive definite",
    "eigh": "eigenvalues repeat, and the eigenvectors' derivative divides by their difference",
    "eig": "eigenvalues repeat, and the eigenvectors' derivative divides by their difference",
    "svd": "singular values repeat or vanish, and the derivative divides by their difference",
}


def describe(cause: Cause, inputs: dict[Value, str]) -> Fault:
    """The public form of a cause. ``inputs`` names the program's arguments."""
    point, symptom = cause.point, cause.symptom
    kind = FaultKind.MASKED_BRANCH if cause.is_masked_by_user else cause.root_kind
    is_exact = isfinite(symptom.got) and symptom.atom.type.family != "complex"
    fault = Fault(
        kind=kind,
        primitive=cause.primitive,
        message=_message(cause, kind, inputs),
        help=cure(cause, kind),
        phase="backward" if cause.in_derivative else "forward",
        dtype=str(point.atom.type.dtype),
        element=point.element,
        steps=cause.steps,
        chain=_chain(cause),
        output=cause.output,
        value=float(shown(symptom)) if is_exact else symptom.got,
        expected=symptom.want
        if abs(symptom.want) < LARGEST and abs(symptom.want) != SMALLEST
        else None,
        digits_lost=_digits_lost(point) if kind == FaultKind.CANCELLATION else None,
        device=cause.device,
    )
    if (deeper := underlying(cause)) is not None:
        origin = deeper.point.origin or cause.origin
        fault = replace(
            fault,
            kind=deeper.kind,
            primitive=deeper.point.primitive,
            message=deeper.message,
            help=deeper.help,
            element=deeper.point.element,
            chain=_chain(cause, origin, deeper.steps),
        )
        return located(fault, origin)
    if found := logarithm_of_probability(cause):  # The probability itself is as right as can be.
        origin = found[0].origin or cause.origin
        return located(replace(fault, chain=_chain(cause, origin)), origin)
    return _with_source_of_overflow(located(fault, cause.origin), cause, inputs)


def _with_source_of_overflow(fault: Fault, cause: Cause, inputs: dict[Value, str]) -> Fault:
    """The fault, with what is known of weights that were already far too large."""
    source = largest_source(cause)
    if source is None or not isinstance(source.atom, Value):
        return fault
    if source.atom not in inputs:
        divergence = divergence_within(source)
        return divergence.fault(fault, trains=True) if divergence else fault
    if not (source.element and inputs[source.atom]) or abs(source.got) < ENORMOUS:
        return fault
    name = inputs[source.atom] + index_text(source.element)
    advice = f"{name} is already {shown(source)}; if that is a weight, training diverged earlier"
    return replace(fault, help=f"{fault.help}. The argument {advice}")


def located(fault: Fault, origin: Origin | None) -> Fault:
    """The fault with as much of its place as is known. Its columns stay within the first line."""
    if origin is None:
        return fault
    line, end_line, first, last = origin.span
    source = linecache.getline(origin.path, line).rstrip()
    fault = replace(fault, path=origin.path, line=line, source=source or None)
    if not source or first is None:
        return fault
    end = len(source) + 1 if last is None or end_line != line else column_of(source, last)
    return replace(fault, column=column_of(source, first), end_column=end)


def _digits_lost(point: RunPoint) -> int:
    precision = point.precision
    return min(precision.digits, max(1, round(log10(max(min(point.error, 1) / precision.eps, 1)))))


def _message(cause: Cause, kind: FaultKind, inputs: dict[Value, str]) -> str:
    root, point = cause.points[0], cause.point
    dtype = point.atom.type.dtype
    where = "in the derivative, " if cause.in_derivative else ""
    if kind == FaultKind.LINEAR_ALGEBRA:
        name = cause.primitive
        usual = "the matrix is singular, or nearly so"
        known = name.startswith("cho") or cause.in_derivative
        return f"{name} fails: {_MATRIX_FAULTS.get(name, usual) if known else usual}"
    if kind == FaultKind.MASKED_BRANCH and cause.root_kind == FaultKind.OUT_OF_BOUNDS:
        return f"{_out_of_bounds(point)}, in a branch that is masked out"
    if kind == FaultKind.MASKED_BRANCH:
        return f"{_singular(cause) or equation(point)} in a branch that is masked out"
    if root.operation is None:
        name = inputs.get(root.atom, "") if isinstance(root.atom, Value) else ""
        index = index_text(root.element)
        if name:
            return f"the argument {name}{index} is already {shown(root)}"
        if isinstance(root.atom, Value):
            return f"an earlier value{index and ' at '}{index} is already {shown(root)}"
        if index:
            return f"element {index} of a constant array is already {shown(root)}"
        return f"the constant {shown(root)} reaches the result"
    if kind == FaultKind.OUT_OF_BOUNDS:
        return _out_of_bounds(point)
    if kind == FaultKind.OVERFLOW:
        return f"{where}{formula(point)} overflows {dtype}"
    if kind == FaultKind.UNDERFLOW:
        return f"{where}{formula(point)} underflows {dtype}"
    if kind == FaultKind.CANCELLATION:
        digits, name = point.precision.digits, point.precision.name
        lost = _digits_lost(point)
        share = f"all {digits}" if lost == digits else f"{lost} of the {digits}"
        return f"{where}{formula(point)} loses {share} digits of {name}"
    if kind == FaultKind.SINGULAR_DERIVATIVE:
        return _singular(cause) or f"the derivative divides by zero: {equation(point)}"
    if kind == FaultKind.DIVISION_BY_ZERO:
        return f"{formula(point)} is {shown(point)}"
    return f"{where}{formula(point)} has no value"


def _singular(cause: Cause) -> str | None:
    """A fault in a derivative, told by the operation that was differentiated, if that is known."""
    if cause.primal is None:
        return None
    if not isfinite(cause.primal.got):
        return equation(cause.primal)
    return f"{formula(cause.primal)} has no finite derivative"


def _out_of_bounds(point: RunPoint) -> str:
    assert point.operation
    table = point.operation.inputs[0].type
    outcome = "is filled with nan" if isnan(point.got) else "silently reads the nearest element"
    return f"index {bad_index(point)} lies outside {table}, and {outcome}"


def _state(point: RunPoint) -> tuple[bool, ...]:
    """Whether the number is NaN, is infinite, and is zero."""
    return isnan(point.got), isinf(point.got), point.got == 0


def _chain(
    cause: Cause, at: Origin | None = None, earlier: Sequence[RunPoint] = ()
) -> tuple[str, ...]:
    """Some ``earlier`` steps, the root, and each later step at which the ``_state`` changes.

    ``at`` is where the fault is reported, if that is not the cause's origin.
    """
    points = [p for p in cause.points if p is cause.point or p.operation and not _is_passive(p)]
    kept = [*earlier, *points[:1]]
    leak = cause.leak if cause.is_masked_by_user else None
    for before, point in zip(points, points[1:], strict=False):
        short = len(points) < LONGEST_CHAIN and isfinite(point.got)
        if short or _state(point) != _state(before) or point is leak:
            kept += [*_vanished(point), point]
    return tuple(_step(point, at or cause.origin, point is leak) for point in kept[:LONGEST_CHAIN])


def _is_passive(point: RunPoint) -> bool:
    """Whether the operation only passes a number on. Making an integer of a NaN does more."""
    if isnan(point.want) and not point.atom.type.inexact:
        return all(isfinite(operand.got) for operand in point.scalars())
    return point.primitive in PASSIVE


def _vanished(point: RunPoint) -> list[RunPoint]:
    """For ``0 * inf``, the division by that same infinity which made the zero."""
    zeros = [zero for zero in point.scalars() if zero.got == 0 and isnan(point.got)]
    trail = zero_trail(zeros[0]) if zeros else ()
    return [step for step in trail if any(isinf(x.got) for x in step.scalars())][:1]


def _step(point: RunPoint, at: Origin | None, is_leak: bool) -> str:
    """One line of the chain, with its place if that is not the fault's own."""
    text = equation(point)
    if isfinite(point.got) and SMALLEST < abs(point.want) < LARGEST and point.error > VISIBLE_ERROR:
        text += f", not {number(point.want, None if point.atom.type.inexact else np.dtype(int))}"
    remarks = []
    if (origin := point.origin) and at:
        if origin.path != at.path:
            remarks.append(f"{os.path.basename(origin.path)}:{origin.line}")
        elif origin.line != at.line:
            remarks.append(f"line {origin.line}")
    if any(operation.backward for operation in point.callers()):
        remarks.append("backward")
    if is_leak:
        remarks.append("the zero is the mask's")
    return f"{text} ({'; '.join(remarks)})" if remarks else text
