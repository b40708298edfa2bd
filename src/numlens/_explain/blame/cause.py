"""What kind of fault a trail's root is, and which of the user's expressions made it."""

import ast
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isinf, isnan

import numpy as np

from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.walk import (
    PASSIVE,
    POLES,
    Trail,
    has_underflowed,
    is_masked_zero,
    mask_behind,
)
from numlens._explain.faults import FaultKind
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Call, Constant, Operation, Origin, Value, control_of
from numlens._ir.functions import FUNCTIONS
from numlens._source.expressions import expression_at

# The names of primitives and of functions in ``linalg``.
_LINEAR_ALGEBRA = frozenset(
    """cho_factor cho_solve cholesky det eig eigh eigvalsh inv lstsq lu lu_solve pinv qr slogdet
    solve solve_triangular svd triangular_solve tridiagonal_solve""".split()  # noqa: SIM905
)
_MASKING_FUNCTIONS = frozenset(
    "diag eye fill_diagonal get select set take take_along_axis tril triu where".split()  # noqa: SIM905
)
# Primitives whose derivative is not finite at some operand.
_SINGULAR = {"pow", "atan2", *(name for name, row in FUNCTIONS.items() if row.singular)}


@dataclass(frozen=True)
class Cause:
    """A root cause, with its trail to ``symptom``: the element of the result named ``output``."""

    trail: Trail
    output: str
    symptom: RunPoint

    @cached_property
    def points(self) -> list[RunPoint]:
        """The trail, from the root to the result."""
        return [trail.point for trail in self.trail.onwards()]

    @cached_property
    def point(self) -> RunPoint:
        """The first point that an operation made. Before it may stand an input or a constant."""
        return next((point for point in self.points if point.operation), self.points[0])

    @cached_property
    def kind(self) -> FaultKind:
        """What a repair has to deal with. A zero from any mask counts, also a library's."""
        masked = self.leak and not self.matrix_function
        return FaultKind.MASKED_BRANCH if masked else self.root_kind

    @cached_property
    def root_kind(self) -> FaultKind:
        """What happened at the root, whatever follows."""
        root = self.points[0]
        if self.matrix_function:
            return FaultKind.LINEAR_ALGEBRA
        if root.operation is None:
            written = isinstance(root.atom, Constant) and root.atom.is_scalar
            return FaultKind.DOMAIN if written else FaultKind.INPUT
        if root.primitive in ("gather", "dynamic_slice"):
            return FaultKind.OUT_OF_BOUNDS
        if not root.atom.type.inexact:
            return FaultKind.OVERFLOW
        if isfinite(root.got):
            return FaultKind.UNDERFLOW if has_underflowed(root) else FaultKind.CANCELLATION
        if _divides_by_zero(root):
            return (
                FaultKind.SINGULAR_DERIVATIVE if self.in_derivative else FaultKind.DIVISION_BY_ZERO
            )
        return (
            FaultKind.OVERFLOW if isinf(root.got) or _overflows_inside(root) else FaultKind.DOMAIN
        )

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
    def leak(self) -> RunPoint | None:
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
    def is_masked_by_user(self) -> bool:
        """Whether the user wrote the mask of the leak, and it covers all that is bad there."""
        if self.leak is None or self.matrix_function:
            return False
        leak, backward = self.leak, _is_backward(self.leak)
        spoilt = ~np.isfinite(leak.frame.pair(leak.atom).actual)
        for zero in leak.scalars():
            mask = mask_behind(zero, backward) if zero.got == 0 else None
            covers = not (spoilt & (leak.frame.pair(zero.atom).actual != 0)).any()
            if mask and covers and _is_written_as_mask(mask):
                return True
        return False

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
    def primal(self) -> RunPoint | None:
        """For a fault in a derivative, the result of the operation that was differentiated."""
        operation = self.point.operation
        if operation is None or not self.in_derivative:
            return None
        for other in self.point.frame.graph.operations:
            alike = other.outputs and other.type.shape == operation.type.shape
            if other.origin is operation.origin and alike and other.primitive in _SINGULAR:
                return RunPoint(self.point.frame, other.outputs[0], self.point.place)
        return None

    @property
    def primitive(self) -> str:
        """The name under which the fault is reported."""
        if self.matrix_function:
            return self.matrix_function
        if self.reader:
            return self.reader[1].primitive
        return (self.primal or self.point).primitive or "input"

    @cached_property
    def reader(self) -> tuple[ShadowFrame, Operation] | None:
        """For a bad argument, the first operation that reads it."""
        root = self.points[0]
        if root.operation is not None or not isinstance(root.atom, Value):
            return None
        return _first_reader(root.frame, root.atom, self.point)

    @cached_property
    def origin(self) -> Origin | None:
        """The user's expression at which the fault is reported."""
        first = self.reader[1] if self.reader else None
        is_loading = first is not None and self.leak is not None and _only_passes_on(first)
        if first and first.origin and not first.origin.own.installed and not is_loading:
            return first.origin.own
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
                steps.append(frame.step if isinstance(loop, ShadowFrame) else loop.row(frame.step))
        return tuple(reversed(steps))

    @property
    def device(self) -> int | None:
        """The shard on which the root lies, within a ``shard_map``."""
        devices = (operation.device for operation in self.point.callers())
        return next((device for device in reversed(list(devices)) if device is not None), None)

    @property
    def order(self) -> tuple[int, ...]:
        """A key that sorts causes by when their roots ran."""
        order: list[int] = []
        operation = self.points[0].operation
        for frame in self.points[0].frame.outwards():
            order += [frame.graph.operations.index(operation) if operation else -1, frame.step or 0]
            operation = frame.caller
        return tuple(reversed(order))


def _only_passes_on(call: Operation) -> bool:
    """Whether it is a call that computes nothing, as ``jnp.array(data)`` is in a script."""
    graph = call.params.get("graph")
    return graph is not None and all(inner.primitive in PASSIVE for inner in graph.operations)


def _is_backward(point: RunPoint) -> bool:
    return any(operation.backward for operation in point.callers())


def _is_written_as_mask(mask: RunPoint) -> bool:
    """Whether it is the user's own, and not a branch inside a function such as ``relu``."""
    origins = [operation.origin for operation in mask.callers() if operation.origin]
    if origins and origins[0].installed:
        return False
    names = [frame.graph.name for frame in mask.frame.outwards() if frame.graph.library]
    written = expression_at(origins[0].path, *origins[0].span) if origins else None
    if isinstance(written, ast.Call) and mask.atom.type.family != "bool":
        if any(keyword.arg == "where" for keyword in written.keywords):
            return True
        names.append(ast.unparse(written.func).rpartition(".")[2])
    return all((name or "where").strip("_") in _MASKING_FUNCTIONS for name in names)


def _overflows_inside(point: RunPoint) -> bool:
    """Whether finite operands can make a NaN only by overflowing on the way."""
    if point.primitive not in ("dot_general", "conv_general_dilated", "reduce_sum", "reduce_prod"):
        return False
    return all(np.isfinite(point.frame.views(*operand)[0]).all() for operand in point.operands())


def _divides_by_zero(point: RunPoint) -> bool:
    """Whether the point's operation is exactly at a pole."""
    operands = [operand.got for operand in point.scalars()]
    if point.primitive in ("div", "rem"):
        return operands[1] == 0
    if point.primitive in ("lgamma", "digamma"):
        return operands[0] <= 0
    return point.primitive in POLES and operands[0] in POLES[point.primitive]


def _first_reader(
    frame: ShadowFrame, value: Value, known: RunPoint
) -> tuple[ShadowFrame, Operation] | None:
    """The first operation that computes with ``value``, looking into the user's own calls."""
    for operation in frame.graph.operations:
        if value not in operation.inputs:
            continue
        inner = frame.inner.get(operation)
        if inner and not isinstance(control_of(operation), Call):
            return None  # A loop or a branch: the trail knows the line inside it.
        if isinstance(inner, ShadowFrame) and not inner.graph.library and value in inner.arguments:
            parameter = inner.graph.inputs[inner.arguments.index(value)]
            if found := _first_reader(inner, parameter, known):
                return found
        elif operation.primitive not in PASSIVE or operation is known.operation:
            return frame, operation
    return None
