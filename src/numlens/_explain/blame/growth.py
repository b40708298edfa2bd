"""Following an overflow back to the large number from which it came."""

import numpy as np

from numlens._explain.blame.cause import Cause
from numlens._explain.blame.points import RunPoint
from numlens._explain.divergence import Magnitude, SteadyGrowth, divergence_in
from numlens._explain.faults import FaultKind
from numlens._explain.shadow.loops import Loop
from numlens._explain.thresholds import LONGEST_TRAIL
from numlens._ir import Value, all_operations


def largest_source(cause: Cause) -> RunPoint | None:
    """For an overflow, the argument or loop carry that its largest operands lead back to."""
    if cause.root_kind != FaultKind.OVERFLOW:
        return None
    point = cause.point
    for _ in range(LONGEST_TRAIL):
        if point.operation is None:
            return point if isinstance(point.atom, Value) else None
        operands = [
            RunPoint(point.frame, atom, int(places[np.abs(got).argmax()]))
            for atom, places in point.operands()
            if atom.type.inexact and np.isfinite(got := point.frame.views(atom, places)[0]).all()
        ]
        if not operands:
            return None
        point = max(operands, key=lambda operand: abs(operand.got)).made(through_carries=False)
    return None


def divergence_within(source: RunPoint) -> SteadyGrowth | None:
    """If the source is a carry of a loop that trains, how it grew through the earlier steps."""
    frame = source.frame
    loop = frame.parent.inner.get(frame.caller) if frame.parent and frame.caller else None
    if not isinstance(loop, Loop) or frame.step is None or not isinstance(source.atom, Value):
        return None
    if not any(operation.backward for operation in all_operations(loop.view.body)):
        return None
    number = loop.view.body_carries.index(source.atom)
    back = [0, *(2**power for power in range(frame.step.bit_length())), frame.step]
    history = [
        Magnitude(step, float(np.abs(loop.state(step)[number].actual).max()))
        for step in sorted({frame.step - steps for steps in back})
    ]
    return divergence_in(history, source.atom.name or "the loop's state")
