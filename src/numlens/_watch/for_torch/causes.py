"""Why an operation made a NaN or an infinity of finite numbers.

The operations behind it are run again in float64. If the result is then finite, precision or range
was lost, and the errors lead back to where. If not, the operands are truly at a pole or outside
the function's domain.
"""

from collections.abc import Iterator
from itertools import islice
from math import isfinite, isinf
from typing import NamedTuple

import torch

from numlens._explain.faults import FaultKind
from numlens._explain.number_text import number
from numlens._watch.for_torch import cures
from numlens._watch.for_torch.elements import Element
from numlens._watch.for_torch.formulas import dtype_name, formula, name_of, shown

_LONGEST_TRAIL = 30
_NOISE_ROUNDINGS = 4  # The error that one correct operation may have.
_CANCELLED_ROUNDINGS = 64  # A difference this small, against its terms, may have the wrong sign.
_SUMS = ("add", "sub", "rsub", "addcmul", "sum", "mean")
_DIVISIONS = {"div": 1, "addcdiv": 2, "reciprocal": 0}  # With the place of the divisor.
# The values of the first operand at which a result is infinite, or its slope is.
_POLES = {"log1p": (-1,), "atanh": (-1, 1), "logit": (0, 1), "erfinv": (-1, 1)}
_POLES |= dict.fromkeys(("log", "log2", "log10", "rsqrt", "pow", "lgamma", "digamma"), (0,))
_GUARDS = ("add", "clamp", "clamp_min")
_MASKS = ("where", "masked_fill", "masked_fill_", "triu", "tril", "index", "masked_select")


class NamedCause(NamedTuple):
    """What to report. ``trail`` leads from the element to blame to the one that is not finite."""

    kind: FaultKind
    trail: list[Element]
    message: str
    help: str
    is_at_use: bool = False
    """Whether to report it at the last element: the first is as right as its dtype allows."""


def cause_of(bad: Element, value: float) -> NamedCause:
    """The cause of the element at which ``value`` was born."""
    finders = (_lost_epsilon, _known_operator, _lost_precision, _cancelled_below_zero)
    found = (find(bad, value) for find in finders)
    return next(filter(None, found), None) or _at_the_operation(bad, value)


def _zeros_behind(bad: Element) -> Iterator[list[Element]]:
    """For each operand that is zero, the last first, the zeros that it came from."""
    for operand in reversed(bad.sources()):
        if operand.got == 0:
            yield list(islice(operand.behind(lambda source: source.got == 0), _LONGEST_TRAIL))


def _lost_epsilon(bad: Element, value: float) -> NamedCause | None:
    for zeros in _zeros_behind(bad):
        for place, zero in enumerate(zeros):
            numbers = [x for x in zero.operands if not isinstance(x, Element) and x > 0]
            dtype = zero.view.dtype
            if zero.operator in _GUARDS and numbers and numbers[0] < torch.finfo(dtype).tiny:
                message = f"the epsilon {numbers[0]:g} is 0 in {dtype_name(dtype)}"
                trail = [*zeros[place::-1], bad]
                cure = cures.for_epsilon(zero)
                return NamedCause(
                    FaultKind.UNDERFLOW, trail, f"{message}, so it guards nothing", cure
                )
    return None


def _known_operator(bad: Element, value: float) -> NamedCause | None:
    """An operator that has no result for operands of some shape or content, in any precision."""
    known = cures.OPERATORS.get(bad.operator)
    if known is None or bad.record is None or bad.record.backward or _is_finite(bad.want):
        return None
    return (
        NamedCause(known.kind, [bad], known.message, known.help)
        if known.applies(bad.record)
        else None
    )


def _is_finite(number: float | None) -> bool:
    return number is not None and isfinite(number)


def _lost_precision(bad: Element, value: float) -> NamedCause | None:
    """An operand is at a pole or outside the domain only by rounding."""
    if not _is_finite(bad.want) or not (_is_at_pole(bad) or bad.operands and not isinf(value)):
        return None
    trail = [bad]
    while len(trail) < _LONGEST_TRAIL and (wrong := _wrong_sources(trail[-1])):
        trail.append(max(reversed(wrong), key=lambda source: source.error))
    if len(trail) == 1:
        return _rounded_onto_edge(bad)
    trail.reverse()
    underflow = next((n for n, element in enumerate(trail[:-1]) if _has_underflowed(element)), None)
    if underflow is not None:
        root = trail[underflow]
        message = f"{formula(root)} underflows {dtype_name(root.view.dtype)}"
        return NamedCause(
            FaultKind.UNDERFLOW, trail[underflow:], message, cures.for_lost(root), True
        )
    errors = [torch.finfo(trail[0].view.dtype).eps, *(element.error for element in trail[:-1])]
    first = max(range(len(trail) - 1), key=lambda n: errors[n + 1] / errors[n])
    return _cancellation(trail[first:])


def _wrong_sources(element: Element) -> list[Element]:
    return [
        source
        for source in element.sources()
        if source.record and source.error > _NOISE_ROUNDINGS * torch.finfo(source.view.dtype).eps
    ]


def _has_underflowed(element: Element) -> bool:
    tiny = torch.finfo(element.view.dtype).tiny
    is_small = element.want is not None and 0 < abs(element.want) < tiny
    return is_small and element.operator not in _SUMS[:3]


def _cancellation(trail: list[Element]) -> NamedCause:
    root = trail[0]
    message = f"{formula(root)} loses all the digits of {dtype_name(root.view.dtype)}"
    return NamedCause(FaultKind.CANCELLATION, trail, message, cures.for_lost(root))


def _rounded_onto_edge(bad: Element) -> NamedCause | None:
    """The operand is right to the last digit, and that digit puts it on or past the edge."""
    operand = next((source for source in bad.sources() if source.error and source.record), None)
    if operand is None:
        return None
    message = (
        f"{formula(operand)} rounds to {shown(operand)} in {dtype_name(operand.view.dtype)}, "
        f"where {name_of(bad.operator)} has no finite value"
    )
    return NamedCause(FaultKind.ROUNDING, [bad], message, cures.CLAMP)


def _cancelled_below_zero(bad: Element, value: float) -> NamedCause | None:
    """A difference is negative by a few roundings of its terms, which were rounded long before."""
    negative = [source for source in bad.sources() if (source.got or 0) < 0]
    if not negative or not bad.operands or isinf(value):
        return None
    trail = list(islice(negative[0].behind(lambda x: (x.got or 0) < 0), _LONGEST_TRAIL))
    last = trail[-1]
    terms = max((abs(source.got or 0) for source in last.sources()), default=0)
    allowed = _CANCELLED_ROUNDINGS * torch.finfo(last.view.dtype).eps * terms
    if last.operator in _SUMS and abs(last.got or 0) <= allowed:
        return _cancellation([*trail[::-1], bad])
    return None


def _is_at_pole(element: Element) -> bool:
    numbers = [x.got if isinstance(x, Element) else x for x in element.operands]
    if element.operator in _DIVISIONS:
        return numbers[_DIVISIONS[element.operator] :][:1] == [0]
    return bool(numbers) and numbers[0] in _POLES.get(element.operator, ())


def _at_the_operation(bad: Element, value: float) -> NamedCause:
    """The operands are as they should be, and the operation has no finite result for them."""
    record, text = bad.record, formula(bad)
    assert record is not None
    is_pole = _is_at_pole(bad)
    if not is_pole and (isinf(value) or _is_finite(bad.want)):
        where = "in the derivative, " if record.backward else ""
        message = f"{where}{text} overflows {dtype_name(bad.view.dtype)}"
        return NamedCause(FaultKind.OVERFLOW, [bad], message, cures.for_overflow(bad))
    if record.backward:
        forward = record.origin.operator
        message = f"{name_of(forward)} has no finite derivative here"
        if any(_is_masked(zeros) for zeros in _zeros_behind(bad)):
            masked = f"{message}, in a branch that is masked out"
            return NamedCause(FaultKind.MASKED_BRANCH, [bad], masked, cures.MASK_THE_OPERAND)
        return NamedCause(FaultKind.SINGULAR_DERIVATIVE, [bad], message, cures.for_slope(forward))
    if is_pole:
        message = f"{text} is {number(value)}"
        return NamedCause(FaultKind.DIVISION_BY_ZERO, [bad], message, cures.for_pole(bad))
    kind = (
        FaultKind.LINEAR_ALGEBRA
        if bad.operator.strip("_").startswith("linalg")
        else FaultKind.DOMAIN
    )
    return NamedCause(kind, [bad], f"{text} has no value", cures.for_domain(bad))


def _is_masked(zeros: list[Element]) -> bool:
    """Whether a zero of the backward pass comes from a mask in the user's own line."""
    origins = [zero.record.origin for zero in zeros if zero.record and zero.record.backward]
    return any(origin.operator in _MASKS and not origin.stack.via for origin in origins)
