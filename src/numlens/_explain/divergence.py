"""Telling from the history of an array's size whether a run has diverged, and saying so."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from numlens._explain.faults import Fault, FaultKind
from numlens._explain.number_text import rounded
from numlens._explain.report import line_of
from numlens._explain.thresholds import DIVERGED_GROWTH, DIVERGED_SIZE, STEADY_GROWTH, STEADY_SPAN
from numlens._phrases import counted

_LOWER_THE_RATE = (
    "no formula is wrong: lower the learning rate, warm it up more slowly, or clip the gradients"
)
_LOOK_AT_THE_BATCH = (
    "no formula is wrong: look for an outlier in that step's batch, and clip the gradients or "
    "lower the learning rate"
)
_SHORTEN_THE_STEP = "no formula is wrong, but the iteration is unstable: use a smaller step"


class Magnitude(NamedTuple):
    """The largest absolute value among some weights, as a step began."""

    step: int
    size: float


class SteadyGrowth(NamedTuple):
    """The array called ``name`` was steady up to ``before``, and then grew to ``after``."""

    name: str
    before: Magnitude
    after: Magnitude

    def fault(self, symptom: Fault, *, trains: bool) -> Fault:
        """The fault that stands for the overflow in which the growth ended. It keeps its place."""
        steps = self.after.step - self.before.step
        sizes = f"from {rounded(self.before.size)} to {rounded(self.after.size)}"
        cure = _LOOK_AT_THE_BATCH if steps == 1 and self.before.step else _LOWER_THE_RATE
        return replace(
            symptom,
            kind=FaultKind.DIVERGENCE,
            message=f"the {'weights' if trains else 'state'} diverged from step "
            f"{self.before.step} on",
            help=cure if trains else _SHORTEN_THE_STEP,
            chain=(
                f"the largest element of {self.name} grew {sizes} in {counted(steps, 'step')}",
                f"{symptom.message} ({line_of(symptom)})",
            ),
            element=(),
            expected=None,
        )


def divergence_in(history: Sequence[Magnitude], name: str) -> SteadyGrowth | None:
    """The growth with which a history ends, if it is far beyond that of training."""
    if not history or history[-1].size < DIVERGED_SIZE:
        return None
    small = history[-1].size / DIVERGED_GROWTH
    begin = max((n for n, each in enumerate(history) if each.size <= small), default=None)
    if begin is None:
        return None
    while begin:
        earlier = min(each.size for each in history[max(begin - STEADY_SPAN, 0) : begin])
        if history[begin].size <= STEADY_GROWTH * earlier:
            break
        begin -= 1
    return SteadyGrowth(name, history[begin], history[-1])
