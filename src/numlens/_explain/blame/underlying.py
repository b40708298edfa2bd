"""Causes that lie behind the operation at which a number goes wrong.

A division by zero may be an epsilon that the dtype cannot hold, and a cosine with no right digit
may be a cast. Each function here recognises one such case, and says what to report instead.
"""

import ast
import re
from collections.abc import Iterator
from itertools import islice
from math import isfinite, isnan
from typing import NamedTuple

from numlens._explain.blame.cause import Cause
from numlens._explain.blame.formulas import formula, name_of, shown
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.walk import zero_trail
from numlens._explain.faults import FaultKind
from numlens._explain.number_text import number
from numlens._explain.precision import precision_of
from numlens._explain.shadow.primitives import OPAQUE
from numlens._explain.thresholds import LONGEST_CHAIN
from numlens._ir import Constant
from numlens._source.expressions import expression_at

_EPSILON = re.compile("(^|_)eps(ilon)?(_|$)", re.IGNORECASE)
_GUARDS = ("add", "max", "clamp")
_PERIODIC = ("sin", "cos", "tan", "rem")
_AT_A_POLE = (FaultKind.DIVISION_BY_ZERO, FaultKind.SINGULAR_DERIVATIVE)


class Underlying(NamedTuple):
    """What to report for a cause, and at which point. ``steps`` go before the cause's own chain."""

    kind: FaultKind
    point: RunPoint
    message: str
    help: str
    steps: tuple[RunPoint, ...] = ()


def underlying(cause: Cause) -> Underlying | None:
    """What lies behind a cause, if it is one of the known cases."""
    finders = (_unseen, _wrapped, _unguarded, _rounded_operand, _rounded_onto_pole)
    return next(filter(None, (find(cause) for find in finders)), None)


def _unseen(cause: Cause) -> Underlying | None:
    root = cause.points[0]
    if root.primitive not in OPAQUE or cause.matrix_function:
        return None
    return Underlying(
        FaultKind.UNSEEN,
        root,
        f"{shown(root)} comes out of {formula(root)}, into which numlens cannot look",
        "its operands are finite, so the cause is inside it: check that code by itself",
    )


def _wrapped(cause: Cause) -> Underlying | None:
    root = cause.points[0]
    if root.atom.type.inexact or root.operation is None or not isfinite(root.want):
        return None
    return Underlying(
        FaultKind.OVERFLOW,
        root,
        f"{formula(root)} does not fit {root.atom.type.dtype}, and becomes {shown(root)}",
        "cast to a float or a wider integer first, or count in a larger unit; int64 needs "
        "jax_enable_x64",
    )


def lost_epsilon(cause: Cause) -> RunPoint | None:
    """The point at which a constant that should keep a number from zero is itself zero."""
    if isfinite(cause.symptom.got):
        return None
    zeros = [operand for operand in cause.point.scalars() if operand.got == 0]
    behind = [point for zero in zeros[::-1] for point in zero_trail(zero)]
    points = [*behind, *(point for point in cause.points if point.got == 0)]
    return next((x for x in points if x.primitive in _GUARDS and _epsilon_in(x)), None)


def _unguarded(cause: Cause) -> Underlying | None:
    if (point := lost_epsilon(cause)) is None:
        return None
    dtype = point.atom.type.dtype
    smallest = number(precision_of(dtype).tiny, dtype)
    return Underlying(
        FaultKind.UNDERFLOW,
        point,
        f"the epsilon {_epsilon_in(point)} is 0 in {dtype}, so it guards nothing",
        f"use an epsilon of at least {smallest}, or compute this part in float32",
        () if point in cause.points else (point,),
    )


def _epsilon_in(point: RunPoint) -> str | None:
    """How the source spells a constant operand that has become zero, if it was meant not to be."""
    operands = [operand.made() for operand in point.scalars()]
    if not any(isinstance(each.atom, Constant) and each.got == 0 for each in operands):
        return None
    origins = (operation.origin for operation in point.callers() if operation.origin)
    origin, dtype = next(origins, None), point.atom.type.dtype
    written = origin and expression_at(origin.path, *origin.span)
    for node in ast.walk(written) if written else ():
        match node:
            case ast.Constant(value=float(value)) if value and dtype.type(value) == 0:
                return repr(value)
            case ast.Name(id=name) | ast.Attribute(attr=name) if _EPSILON.search(name):
                return name
    return None


def _rounded_operand(cause: Cause) -> Underlying | None:
    """Digits go in a cast of an integer, or in the rounding of a large angle."""
    root = cause.point
    if cause.kind != FaultKind.CANCELLATION:
        return None
    behind = list(islice(_roundings_behind(root), LONGEST_CHAIN))
    casts = [point for point in (root, *behind) if _casts_an_integer(point)]
    if casts:
        cast, dtype = casts[0], casts[0].atom.type.dtype
        return Underlying(
            FaultKind.ROUNDING,
            cast,
            f"the integer {shown(cast.scalars()[0])} does not fit {dtype}, and becomes "
            f"{shown(cast)}",
            "keep it an integer for as long as you can, or compute this part in a wider dtype "
            "and cast only the result",
            tuple(reversed(behind[: behind.index(cast) + 1])) if cast in behind else (),
        )
    if root.primitive not in _PERIODIC or not behind:
        return None
    return Underlying(
        FaultKind.ROUNDING,
        behind[0],
        f"{behind[0].atom.type.dtype} holds {number(behind[0].want)} only as {shown(behind[0])}, "
        f"which is too coarse for {name_of(root.primitive)}",
        "compute this part in a wider dtype, or reduce the operand to one period before it grows",
        (behind[0],),
    )


def _roundings_behind(point: RunPoint) -> Iterator[RunPoint]:
    """The least accurate operand of a point, then that one's, for as long as one is inexact."""
    while operands := [each for each in point.scalars() if each.error and not isnan(each.want)]:
        point = max(operands, key=lambda operand: operand.error).unmoved()
        yield point


def _casts_an_integer(point: RunPoint) -> bool:
    if point.primitive != "convert_element_type" or not point.error:
        return False
    return point.scalars()[0].atom.type.family in ("int", "uint")


def _rounded_onto_pole(cause: Cause) -> Underlying | None:
    """The true operand is near a pole, and only the rounded one is on it."""
    root = cause.primal or cause.point
    if (
        cause.root_kind not in _AT_A_POLE
        or root.primitive == "div"
        or not isfinite(cause.point.want)
    ):
        return None
    if not root.scalars() or (rounded := root.scalars()[0].unmoved()).operation is None:
        return None
    return Underlying(
        FaultKind.ROUNDING,
        cause.point,
        f"{formula(rounded)} rounds to {shown(rounded)} in {rounded.atom.type.dtype}, where "
        f"{name_of(root.primitive)} has no finite "
        f"{'slope' if cause.in_derivative else 'value'}",
        "keep the number from before the function that levels off, and use it in place of the "
        "inverse; or clip the operand to just inside the edge",
        (rounded,),
    )
