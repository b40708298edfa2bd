"""Lining two runs up: their steps by the weights, and their modules by name."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from numlens._compare.records import LOOSE, OptimizerStep, Quantity, RecordedModule
from numlens._compare.run_file import ProcessRun
from numlens._errors import NumlensError

_ROUNDING = 1e-6  # Weights that are this close are the same ones, in another precision.
# Each is tried on the modules that are left, so that one which is renamed is still found.
_IDENTITIES: Sequence[Callable[[RecordedModule], Hashable]] = (
    lambda module: (module.root, module.path),
    lambda module: (module.path, module.kind) if module.path else "a root",
    lambda module: (module.kind, module.shapes),
)


class LineUp(NamedTuple):
    """How many steps of each run come before the first that they share."""

    first: int = 0
    second: int = 0


class _Meeting(NamedTuple):
    """A step of one run, as a candidate for the other's first. The least is the best."""

    distance: float
    is_past_the_end: bool
    mismatches: int
    skipped: int


def line_up(first: ProcessRun, second: ProcessRun, rtol: float) -> LineUp:
    """Find either run's first weights in the other. Raises ``NumlensError`` if that fails."""
    later, earlier = _best_meeting(first, second), _best_meeting(second, first)
    best = min(later, earlier)
    if best.distance > max(rtol, _ROUNDING):
        raise NumlensError(
            "cannot line the runs up: neither starts from weights that the other ever has. "
            f"The nearest are {best.distance:.1e} apart. Start both from one checkpoint or seed "
            "(--pin gives them one), or allow for rounding with --rtol. For two precisions or "
            "devices, build the model in one way and then convert it, since one seed draws other "
            "numbers for each."
        )
    if best.is_past_the_end:
        raise NumlensError(
            "cannot line the runs up: one starts where the other ends, so they share no step. "
            "Resume from an earlier checkpoint."
        )
    return LineUp(first=best.skipped) if best is later else LineUp(second=best.skipped)


def _best_meeting(whole: ProcessRun, resumed: ProcessRun) -> _Meeting:
    start = next(resumed.steps())
    weights, best = start.total(Quantity.BEFORE), _Meeting(math.inf, True, 0, 0)
    for number, step in enumerate(whole.steps()):
        if step.optimizer:
            distance = weights.distance(step.total(Quantity.BEFORE))
            best = min(best, _Meeting(distance, False, _mismatches(start, step), number))
            if number == whole.step_count - 1:
                distance = weights.distance(step.total(Quantity.AFTER))
                best = min(best, _Meeting(distance, True, 0, number + 1))
    return best


def _mismatches(one: OptimizerStep, other: OptimizerStep) -> int:
    """Tells apart the steps that start from the same weights, as after a rate of zero."""
    return (one.settings != other.settings) + (one.batch().digest != other.batch().digest)


def paired_modules(first: ProcessRun, second: ProcessRun) -> dict[int, int]:
    """The number in the first run of each module of the second that has a counterpart."""
    pairs: dict[int, int] = {}
    for identity in _IDENTITIES:
        theirs = _grouped(first.modules, identity, set(pairs.values()))
        for key, ours in _grouped(second.modules, identity, set(pairs)).items():
            if len(theirs.get(key, ())) == len(ours):
                pairs.update(zip(ours, theirs[key], strict=True))
    return pairs | {LOOSE: LOOSE}


def _grouped(
    modules: Sequence[RecordedModule],
    identity: Callable[[RecordedModule], Hashable],
    taken: set[int],
) -> dict[Hashable, list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for number, module in enumerate(modules):
        if number not in taken:
            groups.setdefault(identity(module), []).append(number)
    return groups
