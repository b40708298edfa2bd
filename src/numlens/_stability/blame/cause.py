"""What kind of fault a trail's root is, and which of the user's expressions made it."""

from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isinf, isnan

import numpy as np

from numlens._ir import Constant, Operation, Origin, Value
from numlens._stability.blame.points import Point
from numlens._stability.blame.walk import PASSIVE, Trail, has_underflowed, is_masked_zero
from numlens._stability.faults import FaultKind
from numlens._stability.run.frames import Frame
from numlens._stability.run.traceable import called

_LINEAR_ALGEBRA = frozenset(
    [
        "cholesky",
        "eig",
        "eigh",
        "eigvalsh",
        "svd",
        "qr",
        "lu",
        "inv",
        "pinv",
        "solve",
        "lstsq",
        "slogdet",
        "det",
        "triangular_solve",
        "solve_triangular",
        "cho_solve",
        "cho_factor",
        "tridiagonal_solve",
        "lu_solve",
    ]
)
# Primitives whose derivative is not finite at some point where their value is.
_SINGULAR = [
    "sqrt",
    "cbrt",
    "pow",
    "acos",
    "asin",
    "acosh",
    "atan2",
    "rsqrt",
    "log",
    "log1p",
    "log2",
    "atanh",
]
_POLES = {"log": 0, "log2": 0, "rsqrt": 0, "pow": 0, "integer_pow": 0, "log1p": -1}


@dataclass(frozen=True)
class Cause:
    """A root, with its trail to the result element that is named ``output``."""

    trail: Trail
    output: str
    symptom: Point

    @cached_property
    def points(self) -> list[Point]:
        return [trail.point for trail in self.trail.onwards()]

    @cached_property
    def point(self) -> Point:
        """The first point that an operation made. Before it may stand an input or a constant."""
        return next((point for point in self.points if point.operation), self.points[0])

    @cached_property
    def kind(self) -> FaultKind:
        root = self.points[0]
        if self.matrix_function:
            return FaultKind.LINEAR_ALGEBRA
        if self.leak:
            return FaultKind.MASKED_BRANCH
        if root.operation is None:
            written = isinstance(root.atom, Constant) and root.atom.is_scalar
            return FaultKind.DOMAIN if written else FaultKind.INPUT
        if root.primitive in ("gather", "dynamic_slice"):
            return FaultKind.OUT_OF_BOUNDS
        if isfinite(root.got):
            return FaultKind.UNDERFLOW if has_underflowed(root) else FaultKind.CANCELLATION
        if _divides_by_zero(root):
            return (
                FaultKind.SINGULAR_DERIVATIVE if self.in_derivative else FaultKind.DIVISION_BY_ZERO
            )
        return FaultKind.OVERFLOW if isinf(root.got) or _is_sum(root) else FaultKind.DOMAIN

    @cached_property
    def matrix_function(self) -> str | None:
        """The function of ``linalg`` that the root lies in, unless an argument was bad already."""
        root = self.points[0]
        if root.operation is None and not isinstance(root.atom, Constant):
            return None
        for operation in self.point.callers():
            graph = operation.params.get("graph")
            inner = graph.name if graph and graph.library else None
            for name in (operation.primitive, operation.callee, inner):
                if name and name.strip("_") == "det" and root.primitive in ("mul", "exp"):
                    return None  # The product of the pivots has left the range, as any product may.
                if name and name.strip("_") in _LINEAR_ALGEBRA:
                    return name.strip("_")
        return None

    @cached_property
    def leak(self) -> Point | None:
        """Where a mask's zero meets the bad value, if a mask was meant to discard it."""
        for point in self.points:
            operands = point.scalars() if point.primitive in ("mul", "div") else []
            if isnan(point.got) and operands:
                zeros = operands[:1] if point.primitive == "div" else operands
                backward = any(operation.backward for operation in point.callers())
                spoilt = backward or not all(isfinite(operand.got) for operand in operands)
                if spoilt and any(z.got == 0 and is_masked_zero(z, backward) for z in zeros):
                    return point
        return None

    @cached_property
    def in_derivative(self) -> bool:
        """Whether differentiation made the operation. Slopes are computed in the forward pass."""
        if _is_backward(self.point):
            return True
        if self.point.primitive in ("exp", "log", "sqrt") or isfinite(self.point.got):
            return False
        for point in self.points[1:]:
            if _is_backward(point) and point.origin is self.point.origin:
                return True
            if point.origin is not self.point.origin and point.primitive not in PASSIVE:
                break
        # A printed jaxpr has no marks, but 0.5 / sqrt(x) is plainly a slope.
        operands = self.point.scalars() if self.point.primitive == "div" else []
        return bool(operands) and operands[0].got == 0.5 and operands[1].made().primitive == "sqrt"

    @cached_property
    def primal(self) -> Point | None:
        """For a fault in a derivative, the result of the operation that was differentiated."""
        operation = self.point.operation
        if operation is None or not self.in_derivative:
            return None
        for other in self.point.frame.graph.operations:
            alike = other.outputs and other.type.shape == operation.type.shape
            if other.origin is operation.origin and alike and other.primitive in _SINGULAR:
                return Point(self.point.frame, other.outputs[0], self.point.place)
        return None

    @property
    def primitive(self) -> str:
        if self.matrix_function:
            return self.matrix_function
        if self.reader:
            return self.reader[1].primitive
        return (self.primal or self.point).primitive or "input"

    @cached_property
    def reader(self) -> tuple[Frame, Operation] | None:
        """For a bad argument, the first operation that reads it."""
        root = self.points[0]
        if root.operation is not None or not isinstance(root.atom, Value):
            return None
        return _first_reader(root.frame, root.atom, self.point)

    @cached_property
    def origin(self) -> Origin | None:
        if self.reader and self.reader[1].origin and not self.reader[1].origin.own.installed:
            return self.reader[1].origin.own
        if self.point.primitive == "add_any":
            # This sums the slopes of two uses, and the later use is the one that brought them near.
            places = [operand.made().origin for operand in self.point.scalars()]
            if known := [place for place in places if place]:
                return max(known, key=lambda place: place.line)
        return next((point.origin for point in self.points if point.origin), None)

    @property
    def steps(self) -> tuple[int, ...]:
        """The step of each loop around the root. A scan's step is the row that it reads."""
        steps = []
        for frame in self.point.frame.outwards():
            if frame.parent and frame.caller and frame.step is not None:
                loop = frame.parent.inner[frame.caller]
                steps.append(frame.step if isinstance(loop, Frame) else loop.row(frame.step))
        return tuple(reversed(steps))

    @property
    def order(self) -> tuple[int, ...]:
        """When the root ran."""
        order: list[int] = []
        operation = self.points[0].operation
        for frame in self.points[0].frame.outwards():
            order += [frame.graph.operations.index(operation) if operation else -1, frame.step or 0]
            operation = frame.caller
        return tuple(reversed(order))


def _is_backward(point: Point) -> bool:
    return any(operation.backward for operation in point.callers())


def _is_sum(point: Point) -> bool:
    """Whether finite operands can make a NaN only by overflowing on the way."""
    if point.primitive not in ("dot_general", "conv_general_dilated", "reduce_sum", "reduce_prod"):
        return False
    return all(np.isfinite(point.frame.views(*operand)[0]).all() for operand in point.operands())


def _divides_by_zero(point: Point) -> bool:
    operands = [operand.got for operand in point.scalars()]
    if point.primitive in ("div", "rem"):
        return operands[1] == 0
    if point.primitive in ("atanh", "erf_inv"):
        return abs(operands[0]) == 1
    if point.primitive in ("lgamma", "digamma"):
        return operands[0] <= 0
    return point.primitive in _POLES and operands[0] == _POLES[point.primitive]


def _first_reader(frame: Frame, value: Value, known: Point) -> tuple[Frame, Operation] | None:
    for operation in frame.graph.operations:
        if value not in operation.inputs:
            continue
        call, inner = called(operation), frame.inner.get(operation)
        if call and not call[0].library and isinstance(inner, Frame) and value in call[1]:
            if found := _first_reader(inner, call[0].inputs[call[1].index(value)], known):
                return found
        elif inner and not call:  # A loop or a branch: the trail knows the line inside it.
            return None
        elif operation.primitive not in PASSIVE or operation is known.operation:
            return frame, operation
    return None
