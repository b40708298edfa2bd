"""Repairing one fault after another, and looking at the whole function again after each."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from numlens._stability.blame.cause import Cause
from numlens._stability.diagnosis import Diagnosis, Examiner
from numlens._stability.faults import RANGE_FAULTS, Fault, FaultKind, Repair
from numlens._stability.repair import spectral
from numlens._stability.repair.flat import Flat
from numlens._stability.repair.mending import Mend, Mender, site
from numlens._stability.repair.slopes import slope_error
from numlens._stability.repair.subject import Subject
from numlens._stability.repair.sweep import Sweep, sweep
from numlens._stability.run.frames import given, work

_BEYOND_REWRITING = (FaultKind.INPUT, FaultKind.OUT_OF_BOUNDS)
_MOST_ROUNDS = 24
_SEARCHES = (10, 3)  # Of regions, for one fault: at the arguments, and nearby.
_ATTEMPTS = 2  # At one fault.
_SLOPE_TOLERANCE = 1e-2  # Differences in long double are no more accurate at a limit.
_PROBED_WORK = 200_000
_PROBES = ((-1, 0), (0, 0), (10, 0), (-10, 0), (1e-3, 0), (-1, 1))  # A factor and an offset.


@dataclass
class Change:
    """A repair, and how to make it. A ``bold`` one chose a slope that must be checked."""

    repair: Repair
    make: Callable[[], None]
    bold: bool
    sweep: Callable[[], Sweep] | None = None


def badness(diagnosis: Diagnosis) -> tuple[int, int]:
    """How many elements of the result are not finite, and how many are wrong in any way."""
    results = diagnosis.symptoms.results
    infinite = sum(int((~np.isfinite(result.got)).sum()) for result in results)
    wrong = sum(int(result.inaccurate.sum()) for result in results) if diagnosis.causes else 0
    return infinite, infinite + wrong


def _key(cause: Cause) -> Hashable:
    return site(cause.origin), cause.kind


class Rounds:
    """The state of one repair: the opened primal, and the latest look at the whole function."""

    def __init__(self, subject: Subject, examiner: Examiner, first: Diagnosis) -> None:
        self.subject, self.examiner, self.diagnosis = subject, examiner, first
        self.flat = Flat(subject.primal.graph)
        self.changes: list[Change] = []
        self._active = subject.active()
        self._mender = Mender(self.flat, self._active)
        self._whole = subject.whole.graph
        self._attempts: Counter[Hashable] = Counter()

    def repair(self) -> None:
        """Remove the faults at the user's own arguments."""
        self._clear(self.examiner.leaves, self.diagnosis, nearby=False)

    def harden(self) -> None:
        """Remove the faults that the repaired ones hid: ``log(1 - p)`` beside ``log(p)``."""
        if work(self._whole) <= _PROBED_WORK:
            for leaves in self._probes():
                self._clear(leaves, self.examiner.examine(self._whole, leaves), nearby=True)

    def _probes(self) -> Iterator[list[Any]]:
        inputs = self._whole.inputs
        leaves = [given(x, value) for x, value in zip(self.examiner.leaves, inputs, strict=True)]
        floats = [n for n, value in enumerate(inputs) if value.type.family == "float"]
        groups = [floats, *([n] for n in floats if 1 < len(floats) <= 3)]
        for factor, offset in _PROBES:
            for group in groups:
                moved = {n: np.asarray(leaves[n] * factor + offset, leaves[n].dtype) for n in group}
                if all(np.isfinite(x.astype(np.float64)).all() for x in moved.values()):
                    yield [moved.get(n, leaf) for n, leaf in enumerate(leaves)]

    def _is_open(self, cause: Cause, nearby: bool) -> bool:
        if cause.kind in _BEYOND_REWRITING or self._attempts[_key(cause)] >= _ATTEMPTS:
            return False
        if not nearby:
            return True
        # A probe may well leave the domain or hit a pole, and the user did not ask about that.
        if all(change.repair.fault.kind in RANGE_FAULTS for change in self.changes):
            return cause.kind in RANGE_FAULTS
        pole = cause.kind == FaultKind.DIVISION_BY_ZERO and np.isinf(cause.symptom.got)
        return not pole and cause.kind not in (FaultKind.DOMAIN, FaultKind.LINEAR_ALGEBRA)

    def _clear(self, leaves: Sequence[Any], diagnosis: Diagnosis, nearby: bool) -> None:
        for _ in range(_MOST_ROUNDS):
            pairs = zip(diagnosis.causes, diagnosis.faults, strict=True)
            found = next((pair for pair in pairs if self._is_open(pair[0], nearby)), None)
            if found is None:
                return
            after = self._attempt(*found, leaves, diagnosis, nearby)
            stuck = after is None or badness(after) >= badness(diagnosis)
            self._attempts[_key(found[0])] += _ATTEMPTS if after is None else stuck
            diagnosis = after or diagnosis

    def _attempt(
        self, cause: Cause, fault: Fault, leaves: Sequence[Any], before: Diagnosis, nearby: bool
    ) -> Diagnosis | None:
        """Make the first change that holds up in the whole function, and look at it again."""
        inputs = self.subject.primal_leaves(leaves, cause.symptom.element)
        for change in self._changes(cause, fault, inputs, nearby):
            undo = self.flat.checkpoint()
            change.make()
            whole = self.subject.rebuilt(self.flat.graph)
            after = self.examiner.examine(whole, leaves)
            at_home = self.examiner.examine(whole) if nearby else after
            if nearby:
                helps = badness(after) < badness(before) and badness(at_home) <= badness(
                    self.diagnosis
                )
            else:  # A second fault may spoil the same elements.
                gone = all((_key(c), c.order) != (_key(cause), cause.order) for c in after.causes)
                helps = (
                    badness(after) < badness(before)
                    or gone
                    and badness(after)[0] <= badness(before)[0]
                )
            if helps and self._is_honest(change, inputs):
                self._whole, self.diagnosis = whole, at_home
                self.changes.append(change)
                return after
            undo()
        return None

    def _changes(
        self, cause: Cause, fault: Fault, inputs: Sequence[Any], nearby: bool
    ) -> Iterator[Change]:
        if cause.kind == FaultKind.LINEAR_ALGEBRA:
            repair = Repair(
                fault=fault,
                rules=("matrix-function",),
                description=spectral.REASON,
                error_before=np.inf,
                error_after=np.nan,
            )
            makers = self._mender.matrix_functions(cause, inputs) if cause.in_derivative else ()
            yield from (Change(repair, make, bold=True) for make in makers)
            return
        conventions = not nearby or any(change.repair.convention for change in self.changes)
        for mend in self._mender.mends(cause, inputs, conventions, _SEARCHES[nearby]):
            bold = any(s.convention == "slope" or s.claims_limit for s in mend.candidate.steps)
            make = partial(self._mender.apply, mend)
            yield Change(_described(mend, fault, nearby), make, bold, partial(sweep, mend))

    def _is_honest(self, change: Change, inputs: Sequence[Any]) -> bool:
        if not change.bold or not self._active:
            return True
        repaired = self.subject.runnable(self.flat.graph)
        error = slope_error(self.subject.primal.graph, repaired, inputs, self._active)
        if np.isnan(change.repair.error_after):
            change.repair = replace(change.repair, error_after=error)
        return not error > _SLOPE_TOLERANCE


def _described(mend: Mend, fault: Fault, nearby: bool) -> Repair:
    search, candidate = mend.search, mend.candidate
    reasons = (f"by convention, {s.reason}" if s.convention else s.reason for s in candidate.steps)
    return Repair(
        fault=fault,
        rules=tuple(dict.fromkeys(step.rule for step in candidate.steps)),
        description="; ".join(dict.fromkeys(reasons)),
        convention=candidate.convention,
        nearby=nearby,
        error_before=search.worst(search.original),
        error_after=search.worst(candidate),
    )
