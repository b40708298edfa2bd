"""The best rewrite of one region: a short beam search over what the rules propose.

One pass goes like this:

1. The rules are shown each part of the formula. What they propose is put in its place and scored.
   A rewrite that helps some samples and harms others is tried again behind its own condition.
2. The few best candidates are rewritten again, up to ``DEPTH`` times or until nothing is wrong.
3. If samples are still wrong, the same is done once more with series, which are costly.
4. The candidates that mend a seed and are nowhere worse are ranked. If the best has a value where
   the original has a domain error, it gets a guard that keeps the NaN.

The winner is then checked at its branch points (``verification``). Samples that refute it join the
search's own, and another pass begins.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from numlens._explain.faults import RANGE_FAULTS, FaultKind
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr, is_float, leaves, substitutions, walk
from numlens._stabilize.rules import Rewrite, proposals
from numlens._stabilize.rules.guards import keeping_domain, only_where
from numlens._stabilize.search.budget import Budget
from numlens._stabilize.search.samples import around
from numlens._stabilize.search.scoring import Scorer
from numlens._stabilize.search.verification import refute


@dataclass(frozen=True, eq=False)
class Candidate:
    """An expression, the rewrites that led to it, and its errors on the samples.

    ``names`` are for the variables that will hold its parts. ``worse`` and ``invented`` are those
    of ``Score``, for any sample.
    """

    expr: Expr
    steps: tuple[Rewrite, ...]
    names: dict[Expr, str]
    errors: np.ndarray
    loss: float
    worse: bool = False
    invented: bool = False

    @property
    def convention(self) -> bool:
        return any(step.convention for step in self.steps)


class Search:
    """The search in one region. It is also the ``RuleContext`` that the rules see."""

    def __init__(
        self,
        scorer: Scorer,
        kind: FaultKind,
        differentiated: bool,
        conventions: bool,
        budget: Budget,
    ) -> None:
        """``scorer`` has just the seeds. ``conventions``: whether a rewrite may rest on one."""
        self.kind, self.differentiated, self._conventions = kind, differentiated, conventions
        self._budget = budget
        self._function, self.precision = scorer.function, scorer.function.precision
        self.given = self.whole = scorer.function.original
        self._failing = np.zeros(0, int)  # The samples that the rules are shown.
        self._start(scorer)
        self.failing_seeds = np.flatnonzero(scorer.wrong(scorer.before))

    def failing(self, expr: Expr) -> np.ndarray:
        return self._function.part(expr, self.scorer.samples.take(self._failing).columns)

    def goes_wrong(self, expr: Expr) -> bool:
        return self._with_series and (expr is self.whole or expr.op in ("add", "sub", "div"))

    def is_fixed(self, expr: Expr) -> bool:
        return self._function.active.isdisjoint(leaves(expr))

    def agree(self, a: Expr, b: Expr) -> bool:
        return self._function.agree(a, b, self.scorer.samples.row(0))

    def best(self) -> Candidate | None:
        """The rewrite that is most accurate, among those that mend a seed and are nowhere worse."""
        if not self.failing_seeds.size:
            return None
        function, scorer = self._function, self.scorer
        seeds = [scorer.samples.row(n) for n in self.failing_seeds[: thresholds.MOST_WIDENED_SEEDS]]
        if rows := around(function.leaves, seeds, function.count - scorer.seeds):
            self._start(scorer.extended(function.samples(rows)))
        for passes_left in reversed(range(thresholds.MOST_PASSES)):
            self._run_pass()
            found = None
            for winner in islice(self._ranked(), 1 if passes_left else thresholds.MOST_FINALISTS):
                if (found := refute(self.scorer, winner.expr, winner.steps, seeds[0])) is None:
                    return winner
            if found is None or not passes_left:
                break
            self._start(self.scorer.extended(*found))
        return None

    def solves(self, candidate: Candidate) -> bool:
        """Whether no seed is left wrong."""
        return not self.scorer.wrong(candidate.errors)[: self.scorer.seeds].any()

    def errors_at_seeds(self, candidate: Candidate) -> tuple[float, float]:
        """The largest error before and after, where the original fails in the run."""
        before, after = (c.errors[: self.scorer.seeds] for c in (self.original, candidate))
        failed = (before > self.scorer.limit) & self._function.needed
        mended = failed & np.isfinite(after)
        return float(before[failed].max(initial=0)), float(after[mended].max(initial=0))

    def _start(self, scorer: Scorer) -> None:
        """Forget all candidates, and judge by these samples from now on."""
        self.scorer, self._with_series = scorer, False
        self._tried: dict[Expr, Candidate | None] = {}
        loss = self._loss(self.given, 0, scorer.before)
        self.original = Candidate(self.given, (), {}, scorer.before, loss)

    def _run_pass(self) -> None:
        self._explore([self.original])
        best = next(self._ranked(), None)
        if best and self._is_enough(best):
            return
        self._with_series = True
        better = [c for c in self._sound() if c.loss < self.original.loss]
        self._explore([self.original, *sorted(better, key=_by_loss)[:1]])

    def _explore(self, beam: list[Candidate]) -> None:
        for _ in range(thresholds.DEPTH - self._with_series):
            found = {
                child: None
                for parent in beam
                for child in self._children(parent)
                if child and (child.loss < parent.loss or self._helps(child, parent))
            }
            ranked = sorted(found, key=_by_loss)
            sound = [candidate for candidate in ranked if not candidate.worse]
            if sound and self._is_enough(sound[0]) and self._guarded(sound[0]):
                return
            beam = list(dict.fromkeys(sound[: thresholds.WIDTH] + ranked[:1]))

    def _children(self, parent: Candidate) -> Iterator[Candidate | None]:
        """The parent with one more rewrite, in every way that the rules propose."""
        wrong = np.flatnonzero(self.scorer.wrong(parent.errors))
        seeds = wrong[wrong < self.scorer.seeds]
        if not wrong.size or not seeds.size and any(step.final for step in parent.steps):
            return
        self.whole = parent.expr
        self._failing = (seeds if seeds.size else wrong)[: thresholds.MOST_FAILING_SHOWN]
        parts = [part for part in reversed(walk(parent.expr)) if part.args and is_float(part)]
        for part in parts[: thresholds.MOST_PARTS]:
            self._budget.check()
            for rewrite in proposals(part, self):
                # Only the run itself can call for a convention.
                if rewrite.convention and not (self._conventions and seeds.size):
                    continue
                yield (found := self._child(parent, part, rewrite, rewrite.expr))
                if not (found and rewrite.when and self._is_mixed(found, parent)):
                    continue
                for guarded in (False, True):
                    split = only_where(rewrite.when, rewrite.expr, part, guarded)
                    yield (found := self._child(parent, part, rewrite, split))
                    if not found or not (self._is_mixed(found, parent) or self._leaks(found)):
                        break

    def _child(
        self, parent: Candidate, part: Expr, rewrite: Rewrite, replacement: Expr
    ) -> Candidate | None:
        became = substitutions(parent.expr, {part: replacement})
        names = {**rewrite.names, **{became.get(e, e): name for e, name in parent.names.items()}}
        if len(self._tried) >= thresholds.MOST_TRIES * (1 + self._with_series):
            return self._tried.get(became[parent.expr])
        return self._candidate(became[parent.expr], (*parent.steps, rewrite), names)

    def _candidate(
        self, expr: Expr, steps: tuple[Rewrite, ...], names: dict[Expr, str]
    ) -> Candidate | None:
        """``expr`` with its score. None if it is of no use."""
        if expr in self._tried:
            return self._tried[expr]
        self._budget.check()
        self._tried[expr], scorer = None, self.scorer
        if len(walk(expr)) > thresholds.LARGEST_CANDIDATE:
            return None
        # Rules do not check that shapes still fit, and a misfit is no candidate.
        with suppress(TypeError, ValueError):
            values = self._function.values(expr, scorer.samples.columns)
            promising = self.differentiated or scorer.improves_a_value(values)
            if promising and not scorer.claims_too_much(values, steps):
                errors, worse, invented = scorer.score(expr, steps, values)
                loss = self._loss(expr, len(steps) + bool(invented.any()), errors)
                flags = bool(worse.any()), bool(invented.any())
                self._tried[expr] = Candidate(expr, steps, names, errors, loss, *flags)
        return self._tried[expr]

    def _loss(self, expr: Expr, steps: int, errors: np.ndarray) -> float:
        """The mean error in bits, in which the seeds weigh as much as all samples, plus costs."""
        free = thresholds.FREE_ROUNDINGS * self.precision.eps
        limit = max(free, self.scorer.limit)
        bits = thresholds.TOLERATED_WEIGHT * np.log2(np.clip(errors, free, limit) / free)
        bits += np.log2(np.clip(errors, limit, 1) / limit)
        bits += thresholds.NOT_FINITE_COST * np.isinf(errors)
        weights = np.where(self._function.needed, 1, thresholds.UNNEEDED_SLOPE_WEIGHT)
        worst = (bits * weights).max(axis=1)
        costs = thresholds.SIZE_COST * len(walk(expr)) + thresholds.STEP_COST * steps
        costs += thresholds.WRONG_COST * self.scorer.wrong(errors).sum()
        return float(worst[: self.scorer.seeds].mean() + worst.mean() + costs)

    def _is_enough(self, candidate: Candidate) -> bool:
        """After an overflow, digits that are lost elsewhere are another fault, and may stay."""
        if self.kind in RANGE_FAULTS:
            return self.solves(candidate)
        return not self.scorer.wrong(candidate.errors).any()

    def _helps(self, candidate: Candidate, than: Candidate) -> bool:
        """Whether it is right on a sample on which the other is wrong."""
        return bool((self.scorer.wrong(than.errors) & ~self.scorer.wrong(candidate.errors)).any())

    def _is_mixed(self, candidate: Candidate, than: Candidate) -> bool:
        harms = candidate.worse or self._helps(than, candidate)
        return harms and self._helps(candidate, than)

    def _leaks(self, candidate: Candidate) -> bool:
        """Whether a needed slope is not finite beside a finite value, as a discarded NaN does."""
        spoilt = np.isinf(candidate.errors) & self._function.needed
        return bool((spoilt.any(axis=1) & ~spoilt[:, 0]).any())

    def _mends_a_seed(self, candidate: Candidate) -> bool:
        before = self.original.errors
        better = candidate.errors < np.minimum(before, 1) / thresholds.WORSE_FACTOR
        mended = better & (before > self.scorer.limit) & self._function.needed
        return bool(mended[: self.scorer.seeds].any())

    def _sound(self) -> list[Candidate]:
        return [c for c in self._tried.values() if c and not c.worse]

    def _ranked(self) -> Iterator[Candidate]:
        """The candidates that may be used, best first. Those that leave nothing wrong lead."""
        useful = filter(self._mends_a_seed, self._sound())
        ranked = sorted(useful, key=lambda c: (not self.solves(c), not self._is_enough(c), c.loss))
        return filter(None, map(self._guarded, ranked))

    def _guarded(self, candidate: Candidate) -> Candidate | None:
        """The candidate in a form that keeps the original's domain errors, if there is one."""
        if not candidate.invented:
            return candidate
        for expr in keeping_domain(candidate.expr, self.given, self.differentiated):
            found = self._candidate(expr, candidate.steps, candidate.names)
            if found and not found.worse and not found.invented and self._mends_a_seed(found):
                return found
        return None


def _by_loss(candidate: Candidate) -> float:
    return candidate.loss
