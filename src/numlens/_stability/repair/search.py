"""The best rewrite of one region: a short beam search over what the rules propose."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from numlens._stability.algebra.expression import Expr, is_float, substitute, walk
from numlens._stability.faults import RANGE_FAULTS, FaultKind
from numlens._stability.repair.trial import Trial, is_unproven
from numlens._stability.rules import Rewrite, proposals
from numlens._stability.rules.cancellation import only_where
from numlens._stability.run.arithmetic import Array

_DEPTH, _WIDTH = 3, 2
_MOST_PARTS = 40  # Of an expression, nearest its root first, that the rules are shown.
_MOST_TRIES = 300
_LARGEST = 250  # Operators in a candidate.
_SIZE_COST, _STEP_COST, _WRONG_COST = 0.03, 0.3, 0.5  # In bits of mean error.


@dataclass(frozen=True, eq=False)
class Candidate:
    """An expression, the rewrites that led to it, and its errors on the samples."""

    expr: Expr
    steps: tuple[Rewrite, ...]
    errors: Array
    loss: float
    worse: bool = False  # Than the original, on some sample.

    @property
    def convention(self) -> bool:
        return any(step.convention for step in self.steps)


class Search:
    """Also the ``Setting`` that the rules see."""

    def __init__(
        self, trial: Trial, kind: FaultKind, differentiated: bool, conventions: bool
    ) -> None:
        self.trial, self.kind, self.differentiated = trial, kind, differentiated
        self.precision, self.given, self.whole = trial.precision, trial.original, trial.original
        self._conventions = conventions
        self._limit = max(self.precision.tolerance / 2, 6 * self.precision.eps)
        self._tried: dict[Expr, Candidate | None] = {}
        self._with_series = False
        self._failing: list[int] = []
        self._measure_original()

    def failing(self, expr: Expr) -> Array:
        return self.trial.part(expr, self._failing)

    def goes_wrong(self, expr: Expr) -> bool:
        return self._with_series and (expr is self.whole or expr.op in ("add", "sub", "div"))

    def agree(self, a: Expr, b: Expr) -> bool:
        return self.trial.agree(a, b)

    def best(self) -> Candidate | None:
        """The rewrite that is most accurate, among those that mend a seed and are nowhere worse."""
        failing = np.flatnonzero(self._wrong(self.original.errors))
        if not failing.size:
            return None
        self.trial.widen(failing[:4].tolist())
        self._measure_original()
        self._explore([self.original])
        best = self._winner()
        stubborn = best is None or not self.solves(best)
        if stubborn or best and self.kind not in RANGE_FAULTS and self._wrong(best.errors).any():
            self._with_series = True
            self._explore([self.original, *self._leaders()])
        return self._winner()

    def solves(self, candidate: Candidate) -> bool:
        return not self._wrong(candidate.errors)[: self.trial.seeds].any()

    def worst(self, candidate: Candidate) -> float:
        """The largest error of a candidate where the original fails in the run."""
        seeds = slice(self.trial.seeds)
        mended = (
            (self.original.errors > self._limit) & (candidate.errors < np.inf) & self.trial.needed
        )
        chosen = self.original.errors > self._limit if candidate is self.original else mended
        return float(np.where(chosen & self.trial.needed, candidate.errors, 0)[seeds].max())

    def _measure_original(self) -> None:
        trial = self.trial
        values, slopes = (
            trial.value_errors(trial.original, True),
            trial.slope_errors(trial.original, True),
        )
        errors = np.column_stack([values, slopes])
        is_seed = np.arange(len(errors)) < trial.seeds
        # Away from the run, a sample without a right answer says nothing about a failing original.
        unknown = np.column_stack([np.isnan(trial.values).any(axis=1), np.isnan(trial.slopes)])
        self._counted = ~(unknown & np.isinf(errors)) & ~unknown[:, :1]
        self._counted[:, 1:] &= ~trial.extreme()[:, None]
        self._counted |= is_seed[:, None]
        self._near = ~trial.remote()
        self._was_finite = np.isfinite(errors)
        self._excused = np.maximum(self._limit, 32 * trial.conditioning())[:, None] * np.array(
            [1] + [2] * slopes.shape[1]
        )
        self._excused[is_seed] = self._limit
        self.original = self._scored(trial.original, (), np.where(self._counted, errors, 0))

    def _wrong(self, errors: Array) -> Array:
        """For each sample, whether something that the user's function needs is wrong."""
        return ((errors > self._excused) & self.trial.needed).any(axis=1) & self._near

    def _scored(self, expr: Expr, steps: tuple[Rewrite, ...], errors: Array) -> Candidate:
        eps = self.precision.eps
        bits = np.log2(np.clip(errors, 8 * eps, 1) / (8 * eps)) + 4 * np.isinf(errors)
        bits = (bits * np.where(self.trial.needed, 1, 0.1)).max(axis=1)
        loss = bits[: self.trial.seeds].mean() + bits.mean() + _SIZE_COST * len(walk(expr))
        loss += _WRONG_COST * self._wrong(errors).sum() + _STEP_COST * len(steps)
        if not steps:
            return Candidate(expr, steps, errors, loss)
        before = self.original.errors
        grown = (np.minimum(errors, 1) > 4 * before) | np.isinf(errors) & (before < 0.5)
        if any(step.claims_limit for step in steps):  # A NaN is better than a wrong limit.
            grown[:, 0] |= np.isinf(before[:, 0]) & np.isfinite(errors[:, 0]) & (errors[:, 0] > 0.1)
        return Candidate(expr, steps, errors, loss, bool((grown & (errors > self._excused)).any()))

    def _try(self, expr: Expr, steps: tuple[Rewrite, ...]) -> Candidate | None:
        if expr not in self._tried and len(self._tried) < _MOST_TRIES * (1 + self._with_series):
            self._tried[expr] = None
            # Rules do not check that shapes still fit. JAX does, and a misfit is no candidate.
            with suppress(TypeError, ValueError):
                self._tried[expr] = (
                    self._measured(expr, steps) if len(walk(expr)) <= _LARGEST else None
                )
        return self._tried.get(expr)

    def _measured(self, expr: Expr, steps: tuple[Rewrite, ...]) -> Candidate | None:
        trial, seeds = self.trial, slice(self.trial.seeds)
        customs = {step.convention for step in steps}
        # Long doubles overflow too; there an identity is trusted, as its own test has proved it.
        trusted = not trial.exact and not any(step.claims_limit for step in steps)
        values = trial.value_errors(expr, trusted or "value" in customs)
        if (
            any(step.claims_limit for step in steps)
            and (is_unproven(values) & ~self._was_finite[:, 0])[seeds].any()
        ):
            return None
        before = self.original.errors[:, 0]
        if not self.differentiated and np.all(np.minimum(values, 1) >= np.minimum(before, 1) / 2):
            return None
        errors = np.column_stack(
            [values, trial.slope_errors(expr, trusted or bool(customs - {None}))]
        )
        errors = np.where(is_unproven(errors), np.where(self._was_finite, 0, np.inf), errors)
        return self._scored(expr, steps, np.where(self._counted, errors, 0))

    def _mends(self, candidate: Candidate, than: Candidate) -> bool:
        better = (than.errors > self._limit) & (candidate.errors < np.minimum(than.errors, 1) / 4)
        return bool((better & self.trial.needed)[: self.trial.seeds].any())

    def _followers(self, parent: Candidate) -> Iterator[Candidate | None]:
        self.whole = parent.expr
        wrong = np.flatnonzero(self._wrong(parent.errors))
        self._failing = (wrong[wrong < self.trial.seeds].tolist() or wrong.tolist())[:8]
        parts = [part for part in reversed(walk(parent.expr)) if part.args and is_float(part)]
        if (
            not self._failing
            or any(step.rule == "series" for step in parent.steps)
            and wrong[0] >= self.trial.seeds
        ):
            return
        for part in parts[:_MOST_PARTS]:
            for rewrite in proposals(part, self):
                if rewrite.convention and not self._conventions:
                    continue
                if rewrite.convention and wrong[0] >= self.trial.seeds:
                    continue  # Only the run itself can call for a convention.
                steps = (*parent.steps, rewrite)
                yield (found := self._try(substitute(parent.expr, {part: rewrite.expr}), steps))
                for guarded in (False, True):
                    if found and rewrite.when and self._is_mixed(found, parent):
                        split = only_where(rewrite.when, rewrite.expr, part, guarded)
                        yield (found := self._try(substitute(parent.expr, {part: split}), steps))

    def _is_mixed(self, candidate: Candidate, than: Candidate) -> bool:
        harms = candidate.worse or self._helps(than, candidate)
        return harms and self._helps(candidate, than)

    def _helps(self, candidate: Candidate, than: Candidate) -> bool:
        return bool((self._wrong(than.errors) & ~self._wrong(candidate.errors)).any())

    def _explore(self, beam: list[Candidate]) -> None:
        for _ in range(_DEPTH - self._with_series):
            found = {
                child: None
                for parent in beam
                for child in self._followers(parent)
                if child and (child.loss < parent.loss or self._helps(child, parent))
            }
            ranked = sorted(found, key=lambda candidate: candidate.loss)
            sound = [candidate for candidate in ranked if not candidate.worse]
            if sound and not self._wrong(sound[0].errors).any():
                return
            if sound and self.kind in RANGE_FAULTS and self.solves(sound[0]):
                return  # Digits that are lost elsewhere are another fault, and may not matter.
            beam = list(dict.fromkeys(sound[:_WIDTH] + ranked[:1]))

    def _leaders(self) -> list[Candidate]:
        sound = [
            c for c in self._tried.values() if c and not c.worse and c.loss < self.original.loss
        ]
        return sorted(sound, key=lambda candidate: candidate.loss)[:1]

    def _winner(self) -> Candidate | None:
        fit = [
            c for c in self._tried.values() if c and not c.worse and self._mends(c, self.original)
        ]
        return min(fit, key=lambda c: (not self.solves(c), c.loss), default=None)
