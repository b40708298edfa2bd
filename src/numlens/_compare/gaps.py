"""How far apart two runs are at one step, at each thing that was recorded, in the order of time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from numlens._compare.records import LOOSE, ModuleCall, OptimizerStep, Quantity
from numlens._compare.sketches import NOTHING, Sketch, together

# A gradient that is only rounding has no digit right. So each is measured against no less than
# this share of the whole gradient.
_LEAST_SHARE = 1e-3


class Aspect(StrEnum):
    """What can differ. The values are a finding's ``op``."""

    START = "starting weights"
    BATCH = "batch"
    GENERATOR = "generator"
    INPUT = "input"
    OUTPUT = "output"
    GRADIENT = "gradient"
    RATE = "rate"
    SETTING = "setting"
    STATE = "optimizer state"
    WEIGHTS = "weights"
    BUFFERS = "buffers"


class Gap(NamedTuple):
    aspect: Aspect
    distance: float
    module: int = LOOSE
    """Its number in the second run."""
    calls: tuple[ModuleCall, ModuleCall] | None = None
    detail: str = ""
    """The name of an output, a setting or a part of the optimizer's state."""
    decides: bool = True
    """If not, it may differ harmlessly, and only explains another gap in the same step."""


def gaps_of(
    one: OptimizerStep, other: OptimizerStep, pairs: Mapping[int, int], is_resumed: bool
) -> list[Gap]:
    """``is_resumed`` says that one run starts at this step, and the other does not."""
    calls = list(_paired_calls(one, other, pairs, is_resumed))
    forward = [gap for pair, decides in calls for gap in _of_call(pair, decides)]
    forward.sort(
        key=lambda gap: gap.calls[1].moments[gap.aspect is Aspect.OUTPUT] if gap.calls else 0
    )
    ended = {call.module: call.moments[1] for call in other.calls}
    gradients = _of_modules(Aspect.GRADIENT, Quantity.GRADIENT, one, other, pairs)
    # The backward pass begins with the module that ended last.
    gradients.sort(key=lambda gap: (gap.module == LOOSE, -ended.get(gap.module, 0), -gap.module))
    return [
        *_of_modules(Aspect.START, Quantity.BEFORE, one, other, pairs),
        *forward,
        *gradients,
        *_of_optimizer(one, other),
        *_of_modules(Aspect.WEIGHTS, Quantity.AFTER, one, other, pairs),
        *_of_modules(Aspect.BUFFERS, Quantity.BUFFERS, one, other, pairs),
    ]


def _paired_calls(
    one: OptimizerStep, other: OptimizerStep, pairs: Mapping[int, int], is_resumed: bool
) -> Iterator[tuple[tuple[ModuleCall, ModuleCall], bool]]:
    """The calls that correspond, and whether they surely do."""
    theirs = _by_module(one.calls)
    for (module, trains), ours in _by_module(other.calls).items():
        others = theirs.get((pairs.get(module, LOOSE), trains), [])
        if [call.repeats for call in others] == [call.repeats for call in ours]:
            if trains or not is_resumed:  # A resumed run does not repeat the last validation.
                yield from ((pair, True) for pair in zip(others, ours, strict=True))
        elif others and trains:
            yield (others[-1], ours[-1]), False


def _by_module(calls: Sequence[ModuleCall]) -> dict[tuple[int, bool], list[ModuleCall]]:
    found: dict[tuple[int, bool], list[ModuleCall]] = {}
    for call in calls:
        found.setdefault((call.module, call.trains), []).append(call)
    return found


def _of_call(pair: tuple[ModuleCall, ModuleCall], decides: bool) -> Iterator[Gap]:
    one, other = pair
    if other.is_outermost:
        yield Gap(Aspect.BATCH, one.data.distance(other.data), other.module, pair, decides=False)
    given = [
        together([x.computed] if x.is_outermost and other.is_outermost else [x.data, x.computed])
        for x in pair
    ]
    yield Gap(Aspect.INPUT, given[0].distance(given[1]), other.module, pair, decides=False)
    outputs = {key: (one.outputs[key], x) for key, x in other.outputs.items() if key in one.outputs}
    if not outputs and one.outputs and other.outputs:  # One gives a tuple, say, and the other not.
        outputs = {"": (next(iter(one.outputs.values())), next(iter(other.outputs.values())))}
    for key, (theirs, ours) in outputs.items():
        is_sure = decides and (theirs.size == ours.size or not other.trains)
        yield Gap(Aspect.OUTPUT, theirs.distance(ours), other.module, pair, key, is_sure)


def _of_modules(
    aspect: Aspect,
    quantity: Quantity,
    one: OptimizerStep,
    other: OptimizerStep,
    pairs: Mapping[int, int],
) -> list[Gap]:
    """A gap for each module that has a counterpart, and one for the tensors of all the others."""
    theirs, ours = (dict(step.tensors.get(quantity, {})) for step in (one, other))
    least = _LEAST_SHARE * other.total(quantity).norm if quantity is Quantity.GRADIENT else 0.0
    gaps = []
    for number in [number for number in ours if number != LOOSE and pairs.get(number) in theirs]:
        if theirs[pairs[number]].size == ours[number].size:
            distance = theirs.pop(pairs[number]).distance(ours.pop(number), least)
            gaps.append(Gap(aspect, distance, number))
    if (theirs or ours) and quantity is not Quantity.BUFFERS:
        gaps.append(Gap(aspect, _apart(together(theirs.values()), together(ours.values()), least)))
    return gaps


def _of_optimizer(one: OptimizerStep, other: OptimizerStep) -> Iterator[Gap]:
    """Two kinds of optimizer may mean other things by one name, so then the weights decide."""
    decides = one.optimizer == other.optimizer
    for name in sorted(one.settings.keys() & other.settings.keys(), key=lambda x: (x != "lr", x)):
        theirs, ours = one.settings[name], other.settings[name]
        distance = (
            max(map(_relative, theirs, ours), default=0.0) if len(theirs) == len(ours) else 1.0
        )
        yield Gap(
            Aspect.RATE if name == "lr" else Aspect.SETTING, distance, detail=name, decides=decides
        )
    for name in {**one.state, **other.state}:
        distance = _apart(one.state.get(name, NOTHING), other.state.get(name, NOTHING))
        yield Gap(Aspect.STATE, distance, detail=name, decides=decides)


def _apart(one: Sketch, other: Sketch, least_norm: float = 0.0) -> float:
    """What is missing is as good as zeros, as a gradient or a momentum is at first."""
    are_zeros = not (one.norm or other.norm or one.discrete or other.discrete)
    return 0.0 if are_zeros else one.distance(other, least_norm)


def _relative(one: float, other: float) -> float:
    if one == other or (math.isnan(one) and math.isnan(other)):
        return 0.0
    distance = abs(one - other) / max(abs(one), abs(other))
    return distance if math.isfinite(distance) else 1.0
