"""Repairing one fault after another, and explaining the whole function again after each.

For a fault, each kind of proposal is asked in turn. A proposal is applied to the subject, which
is the primal's graph or its source, and the whole function is explained again. The first
proposal that leaves fewer wrong elements is kept, and any other is undone.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numlens._errors import Unsupported
from numlens._explain.blame.cause import Cause
from numlens._explain.diagnosis import Diagnosis
from numlens._explain.faults import RANGE_FAULTS, Fault, FaultKind
from numlens._explain.report import line_of
from numlens._explain.shadow.budget import work
from numlens._explain.shadow.frames import given
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.polynomial import TooLarge
from numlens._stabilize.search.budget import Budget, OutOfTime
from numlens._stabilize.search.locate import LocatedFault, site
from numlens._stabilize.search.proposal import Proposal
from numlens._stabilize.search.proposers import PROPOSERS
from numlens._stabilize.search.subject import Subject

_ROUNDING_FAULTS = (*RANGE_FAULTS, FaultKind.CANCELLATION)


class Badness(NamedTuple):
    """How many elements of a result are not finite, and how many are wrong in any way."""

    not_finite: int
    wrong: int


def badness(diagnosis: Diagnosis) -> Badness:
    results = diagnosis.symptoms.results
    not_finite = sum(int((~np.isfinite(result.got)).sum()) for result in results)
    inaccurate = sum(int(result.inaccurate.sum()) for result in results) if diagnosis.causes else 0
    return Badness(not_finite, not_finite + inaccurate)


def _key(cause: Cause) -> Hashable:
    return site(cause.origin), cause.kind


def _is_gone(cause: Cause, after: Diagnosis) -> bool:
    return all((_key(each), each.order) != (_key(cause), cause.order) for each in after.causes)


def proposals_for(located: LocatedFault) -> Iterator[Proposal]:
    """Those of each kind in turn. There are none for a fault that no formula has."""
    if located.cause.kind != FaultKind.OUT_OF_BOUNDS and located.fault.kind != FaultKind.DIVERGENCE:
        for propose in PROPOSERS:
            # A proposer need not foresee every graph. It then loses only its own proposals.
            with suppress(TooLarge, Unsupported, TypeError, ValueError):
                yield from propose(located)


class RepairDriver:
    """Repairs a subject. ``changes`` are those made, and ``diagnosis`` is the one that it now has.

    When the budget is spent, it keeps what it has found.
    """

    def __init__(
        self, subject: Subject, leaves: Sequence[ArrayLike], first: Diagnosis, budget: Budget
    ) -> None:
        self._subject, self._leaves, self._budget = subject, leaves, budget
        self.diagnosis, self._first = first, badness(first)
        self.changes: list[Proposal] = []
        self._repaired: set[FaultKind] = set()  # What happened at the root of each repaired fault.
        self._attempts: Counter[Hashable] = Counter()

    def repair(self) -> bool:
        """Remove the faults at the user's own arguments. Gives whether fewer elements are wrong."""
        with suppress(OutOfTime):
            self._clear(self._leaves, self.diagnosis, nearby=False)
        return bool(self.changes) and badness(self.diagnosis).wrong < self._first.wrong

    def harden(self) -> None:
        """Remove the faults that the repaired ones hid: ``log(1 - p)`` beside ``log(p)``."""
        with suppress(OutOfTime):
            for leaves in (
                self._probes() if work(self._subject.whole) <= thresholds.PROBED_WORK else ()
            ):
                self._budget.check()
                self._clear(leaves, self._subject.diagnose(leaves), nearby=True)

    def _probes(self) -> Iterator[list[np.ndarray]]:
        """Arguments that are related to the user's, such as ``-x`` and ``1 - x``."""
        inputs = self._subject.whole.inputs
        leaves = [given(*pair) for pair in zip(self._leaves, inputs, strict=True)]
        floats = [n for n, value in enumerate(inputs) if value.type.family == "float"]
        groups = [floats, *([n] for n in floats if 1 < len(floats) <= thresholds.MOST_PROBED_ALONE)]
        for factor, offset in thresholds.PROBES:
            for group in groups:
                moved = {n: np.asarray(leaves[n] * factor + offset, leaves[n].dtype) for n in group}
                if all(np.isfinite(x.astype(np.float64)).all() for x in moved.values()):
                    yield [moved.get(n, leaf) for n, leaf in enumerate(leaves)]

    def _is_open(self, cause: Cause, nearby: bool) -> bool:
        """Whether a repair of this fault is still to be tried."""
        if self._attempts[_key(cause)] >= thresholds.ATTEMPTS:
            return False
        if not nearby:
            return True
        # A probe may well leave the domain or hit a pole, and the user did not ask about that.
        if all(change.repair.fault.kind in RANGE_FAULTS for change in self.changes):
            overflowed = np.isinf(cause.point.got) and np.isfinite(cause.point.want)
            return (
                cause.kind in RANGE_FAULTS or cause.kind == FaultKind.MASKED_BRANCH and overflowed
            )
        # Nor did one who met a singular point ask about the range of the dtype.
        if cause.root_kind in RANGE_FAULTS and self._repaired.isdisjoint(_ROUNDING_FAULTS):
            return False
        pole = cause.kind == FaultKind.DIVISION_BY_ZERO and np.isinf(cause.symptom.got)
        return not pole and cause.kind not in (FaultKind.DOMAIN, FaultKind.LINEAR_ALGEBRA)

    def _clear(self, leaves: Sequence[ArrayLike], diagnosis: Diagnosis, nearby: bool) -> None:
        """Repair the faults at one set of arguments, root cause first, until none is open."""
        for _ in range(thresholds.MOST_ROUNDS):
            pairs = zip(diagnosis.causes, diagnosis.faults, strict=True)
            found = next((pair for pair in pairs if self._is_open(pair[0], nearby)), None)
            if found is None:
                return
            cause, fault = found
            after = self._attempt(cause, fault, leaves, diagnosis, nearby)
            if after is None:
                self._attempts[_key(cause)] = thresholds.ATTEMPTS
            else:
                self._attempts[_key(cause)] += badness(after) >= badness(diagnosis)
                diagnosis = after

    def _attempt(
        self,
        cause: Cause,
        fault: Fault,
        leaves: Sequence[ArrayLike],
        before: Diagnosis,
        nearby: bool,
    ) -> Diagnosis | None:
        """Keep the first proposal that helps the whole function, and give the new diagnosis."""
        subject = self._subject
        inputs = subject.target.primal_leaves(leaves, cause.symptom.element)
        conventions = not nearby or any(change.repair.convention for change in self.changes)
        self._budget.task = f"searching for a repair at {line_of(fault)}"
        located = LocatedFault(
            cause, fault, subject.program, inputs, subject.active, nearby, conventions, self._budget
        )
        for proposal in proposals_for(located):
            if (undo := subject.apply(proposal)) is None:
                continue
            after = subject.diagnose(leaves)
            at_home = subject.diagnose() if nearby else after
            helps = badness(after) < badness(before)
            if nearby:
                helps &= badness(at_home) <= badness(self.diagnosis)
            elif proposal.prepares or _is_gone(cause, after):
                # A second fault may spoil the same elements.
                helps |= badness(after).not_finite <= badness(before).not_finite
            if helps and (checked := self._slope_checked(proposal, inputs)):
                self.diagnosis = at_home
                self.changes.append(checked)
                self._repaired.add(cause.root_kind)
                return after
            undo()
        return None

    def _slope_checked(self, proposal: Proposal, inputs: Sequence[ArrayLike]) -> Proposal | None:
        """The applied proposal, or None if it chose a slope that is wrong for the whole primal.

        A repair whose error was not yet measured gets the error that is found here.
        """
        if not proposal.needs_slope_check or not self._subject.active:
            return proposal
        error = self._subject.slope_error(proposal, inputs)
        if error > thresholds.SLOPE_TOLERANCE:
            return None
        if np.isnan(proposal.repair.error_after):
            return replace(proposal, repair=replace(proposal.repair, error_after=error))
        return proposal
