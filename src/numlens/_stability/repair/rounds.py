"""Repairing one fault after another, and looking at the whole function again after each."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numlens._stability.blame.cause import Cause
from numlens._stability.diagnosis import Diagnosis, Examiner
from numlens._stability.faults import Fault, FaultKind
from numlens._stability.repair.conventions import is_defensible
from numlens._stability.repair.flat import Flat
from numlens._stability.repair.mending import Mend, Mender, site
from numlens._stability.repair.subject import Subject
from numlens._stability.run.frames import given, work

_BEYOND_REWRITING = (FaultKind.INPUT, FaultKind.OUT_OF_BOUNDS, FaultKind.LINEAR_ALGEBRA)
_RANGE = (FaultKind.OVERFLOW, FaultKind.UNDERFLOW)
_MOST_ROUNDS = 24
_SEARCHES = (10, 3)  # Of regions, for one fault: at the arguments, and nearby.
_ATTEMPTS = 2  # At one fault.
_PROBED_WORK = 200_000
_PROBE_FACTORS = (-1, 0, 10, -10, 1e-3)


@dataclass
class Applied:
    """A mend that stays. It is ``nearby`` if its fault showed only at another input."""

    fault: Fault
    mend: Mend
    nearby: bool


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
        self.applied: list[Applied] = []
        self._mender = Mender(self.flat, subject.active())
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
        leaves = [
            given(leaf, value) for leaf, value in zip(self.examiner.leaves, inputs, strict=True)
        ]
        floats = [n for n, value in enumerate(inputs) if value.type.family == "float"]
        groups = [floats, *([n] for n in floats if 1 < len(floats) <= 3)]
        for factor in _PROBE_FACTORS:
            for group in groups:
                moved = [
                    np.asarray(x * x.dtype.type(factor)) if n in group else x
                    for n, x in enumerate(leaves)
                ]
                if all(np.isfinite(moved[n].astype(np.float64)).all() for n in group):
                    yield moved

    def _unrelated(self) -> list[FaultKind]:
        """Kinds that a probe may well cause by itself, and that the user did not ask about."""
        ranged = all(done.fault.kind in _RANGE for done in self.applied)
        return [kind for kind in FaultKind if kind not in _RANGE] if ranged else [FaultKind.DOMAIN]

    def _clear(self, leaves: Sequence[Any], diagnosis: Diagnosis, nearby: bool) -> None:
        skipped = [*_BEYOND_REWRITING, *self._unrelated()] if nearby else _BEYOND_REWRITING
        for _ in range(_MOST_ROUNDS):
            pairs = zip(diagnosis.causes, diagnosis.faults, strict=True)
            open_ = (
                p
                for p in pairs
                if p[0].kind not in skipped and self._attempts[_key(p[0])] < _ATTEMPTS
            )
            cause, fault = next(open_, (None, None))
            if cause is None or fault is None:
                return
            if nearby and cause.kind == FaultKind.DIVISION_BY_ZERO and np.isinf(cause.point.got):
                self._attempts[_key(cause)] = _ATTEMPTS  # The probe has hit a pole.
                continue
            after = self._attempt(cause, fault, leaves, diagnosis, nearby)
            stuck = after is None or badness(after) >= badness(diagnosis)
            self._attempts[_key(cause)] += _ATTEMPTS if after is None else stuck
            diagnosis = after or diagnosis

    def _attempt(
        self, cause: Cause, fault: Fault, leaves: Sequence[Any], before: Diagnosis, nearby: bool
    ) -> Diagnosis | None:
        """Apply the first mend that holds up in the whole function, and give the new look at it."""
        inputs = self.subject.primal_leaves(leaves, cause.symptom.element)
        conventions = not nearby or any(done.mend.candidate.convention for done in self.applied)
        for mend in self._mender.mends(cause, inputs, conventions, _SEARCHES[nearby]):
            undo = self.flat.checkpoint()
            self._mender.apply(mend)
            whole = self.subject.rebuilt(self.flat.graph)
            after = self.examiner.examine(whole, leaves)
            at_home = self.examiner.examine(whole) if nearby else after
            moved_on = all(
                _key(other) != _key(cause) or other.order != cause.order for other in after.causes
            )
            helps = (
                badness(after) < badness(before)
                or moved_on
                and not nearby
                and badness(after)[0] <= badness(before)[0]
            )
            if (
                helps
                and (not nearby or badness(at_home) <= badness(self.diagnosis))
                and self._is_honest(mend, inputs)
            ):
                self._whole, self.diagnosis = whole, at_home
                self.applied.append(Applied(fault, mend, nearby))
                return after
            undo()
        return None

    def _is_honest(self, mend: Mend, inputs: Sequence[Any]) -> bool:
        bold = any(step.convention == "slope" or step.claims_limit for step in mend.candidate.steps)
        if not bold or not self.subject.active():
            return True
        repaired = self.subject.runnable(self.flat.graph)
        return is_defensible(self.subject.primal.graph, repaired, inputs, self.subject.active())
