"""Finding a derivative that a guard makes wrong at one point, where no number is NaN.

``where(x == 0, 1, sin(x) / x)`` has the right value at 0, but its second derivative there comes
from the constant. Such a derivative differs from its own limit, and the limit is the same from both
sides. At a true kink, as that of ``relu``, the two sides differ.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from numlens._explain import thresholds
from numlens._explain.blame.formulas import shown
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.symptoms import Symptoms
from numlens._explain.blame.wording import located
from numlens._explain.faults import Fault, FaultKind
from numlens._explain.number_text import number
from numlens._explain.shadow.arithmetic import COMPARISONS
from numlens._explain.shadow.budget import work
from numlens._explain.shadow.frames import ShadowFrame, paired

_AT_ZERO = ("abs", "sign")
_CHOICES = (COMPARISONS.keys() - {"is_finite"}) | {"max", "min", *_AT_ZERO}
_HELP = (
    "the branch that is taken at this point has the right value, but not the right slope: give it "
    "the first terms of the function's series, or give the function a custom_jvp"
)


def zeroed_slopes(symptoms: Symptoms, differentiated: Sequence[int]) -> list[Fault]:
    """At most one fault. ``differentiated`` has the places of the inputs that may be moved."""
    frame = symptoms.frame
    if not differentiated or work(frame.graph) > thresholds.NUDGED_WORK:
        return []
    ties = list(_ties(frame))
    if not ties:
        return []
    above, below, further = (_nudged(frame, differentiated, steps) for steps in (1, -1, 2))
    still_tied = {(tie.atom, tie.place) for tie in _ties(above)}
    guard = next((tie for tie in ties if (tie.atom, tie.place) not in still_tied), None)
    for result in symptoms.results if guard else ():
        high, low, higher = (run.views(result.atom)[1] for run in (above, below, further))
        limit, doubt = (high + low) / 2, np.abs(high - low) + np.abs(higher - high)
        least = thresholds.JUMP_FACTOR * doubt + result.precision.tolerance * result.scale
        wrong = np.flatnonzero(np.abs(result.got - limit) > least + result.precision.floor)
        if guard and wrong.size:
            symptom = RunPoint(frame, result.atom, int(wrong[0]))
            name = symptoms.label(result.number, symptom.place)
            return [_fault(guard, symptom, name, float(limit[symptom.place]))]
    return []


def _ties(frame: ShadowFrame) -> Iterator[RunPoint]:
    """The first element of each choice that is exactly at its boundary, outside loops."""
    for operation in frame.graph.operations:
        if isinstance(inner := frame.inner.get(operation), ShadowFrame):
            yield from _ties(inner)
        elif operation.primitive in _CHOICES and operation.inputs[0].type.family == "float":
            sides = [frame.pair(atom).actual for atom in operation.inputs]
            tied = sides[0] == (0 if operation.primitive in _AT_ZERO else sides[1])
            for place in np.flatnonzero(np.broadcast_to(tied, operation.type.shape))[:1]:
                yield RunPoint(frame, operation.outputs[0], int(place))


def _nudged(frame: ShadowFrame, places: Sequence[int], steps: int) -> ShadowFrame:
    """The run with some inputs moved a little, always along the same line."""
    random = np.random.default_rng(0)
    args = [frame.pair(value) for value in frame.graph.inputs]
    for place in places:
        value = frame.graph.inputs[place]
        if value.type.family == "float":
            start = args[place].actual.astype(np.float64)
            size = thresholds.NUDGE * np.maximum(np.abs(start), 1)
            moved = start + steps * size * random.uniform(0.5, 1, start.shape)
            args[place] = paired(frame.system, np.asarray(moved, value.type.dtype), value)
    return ShadowFrame(frame.backend, frame.system, frame.graph, args)


def _fault(guard: RunPoint, symptom: RunPoint, name: str, limit: float) -> Fault:
    point = shown(guard.scalars()[0])
    expected = float(f"{limit:.{thresholds.LIMIT_DIGITS}g}")
    fault = Fault(
        kind=FaultKind.GUARDED_DERIVATIVE,
        primitive=guard.primitive,
        message=f"a guard at exactly {point} gives a wrong derivative",
        help=_HELP,
        phase="backward",
        dtype=str(symptom.atom.type.dtype),
        element=guard.element,
        chain=(
            f"at {point}, the guard takes a branch of its own",
            f"the derivative is {shown(symptom)} there, but {number(expected)} on either side",
        ),
        output=name,
        value=float(shown(symptom)),
        expected=expected,
    )
    return located(fault, guard.origin)
