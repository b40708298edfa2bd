"""How wrong a rewrite is on samples, and where it is worse than the original.

These are two questions. What is *wrong* steers the search, and is judged mildly, so that no formula
is made longer for a slope that happens to be near zero. What is *worse* rules a rewrite out, and is
judged strictly: each slope on its own scale, and a NaN where the function has no value must stay.
"""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from numlens._explain.precision import relative_error
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr, is_not_negative, walk
from numlens._stabilize.rules.rule import Rewrite, new_parts
from numlens._stabilize.search.evaluation import RegionFunction, Samples, Slopes
from numlens._stabilize.search.reference import Truth
from numlens._stabilize.search.samples import fitted

# The functions whose slope JAX computes from the result, and so loses where that levels off.
_SATURATING = frozenset({"logistic", "tanh", "softmax", "log_softmax"})
_SMALLEST_SCALE = 1e-300  # Keeps a relative error defined where every scale is zero.


class Score(NamedTuple):
    """``errors`` has a row for each sample: the relative error of the value, then of each slope.

    The others say for each sample whether the rewrite is ``worse`` than the original, and whether
    it is ``invented``: finite where the original rightly has no value.
    """

    errors: np.ndarray
    worse: np.ndarray
    invented: np.ndarray


class Scorer:
    """A region's samples, their right answers, and what the original gives for them."""

    def __init__(
        self,
        function: RegionFunction,
        samples: Samples,
        seeds: int,
        strict: bool = False,
        truths: Sequence[Truth] = (),
    ) -> None:
        """The first ``seeds`` samples are from the run, and ``truths`` are those already known.

        With ``strict``, a small element of the run's result must be right by itself.
        """
        self.function, self.samples, self.seeds, self._strict = function, samples, seeds, strict
        precision, size = function.precision, len(function.weights)
        self._precision = precision
        self.limit = max(
            thresholds.LIMIT_SHARE * precision.tolerance, thresholds.LIMIT_ROUNDINGS * precision.eps
        )
        unknown = samples.take(np.arange(len(truths), len(samples)))
        self.truths = [*truths, *function.truths(unknown)]
        numbers = np.array([truth.numbers for truth in self.truths])
        self._values, self._slopes = numbers[:, :size], numbers[:, size:]
        self._kinks = np.array([truth.kink[size:] for truth in self.truths])
        self._is_seed = np.arange(len(samples)) < seeds
        self._scale = np.nan_to_num(np.abs(self._values), posinf=0) @ function.weights
        self._steps = np.zeros(self._slopes.shape)  # The size of each direction's elements.
        for n, direction in enumerate(samples.directions):
            moved = np.abs(direction).reshape(len(samples), -1)
            self._steps[:, n] = moved.sum(axis=1) / np.maximum((moved > 0).sum(axis=1), 1)
        self._measure_original()

    def extended(self, more: Samples, truths: Sequence[Truth] = ()) -> "Scorer":
        """A scorer that also has these samples."""
        known = [*self.truths, *truths]
        return Scorer(self.function, self.samples + more, self.seeds, self._strict, known)

    def beside_seeds(self, others: Samples) -> "Scorer":
        """A scorer that has the same seeds, and then these samples."""
        seeds, known = self.samples.take(np.arange(self.seeds)), self.truths[: self.seeds]
        return Scorer(self.function, seeds + others, self.seeds, self._strict, known)

    @property
    def has_value(self) -> np.ndarray:
        """For each sample, whether the reference has an answer for all of the result."""
        return np.asarray(~np.isnan(self._values).any(axis=1))

    def _measure_original(self) -> None:
        function = self.function
        self._old_values = function.values(function.original, self.samples.columns)
        self._old_slopes = function.slopes(function.original, self.samples)
        errors = self.errors(self._old_values, self._old_slopes)
        self._was_finite = np.isfinite(errors)
        # Away from the run, an error is counted only if there is something to compare with.
        unknown = np.column_stack([~self.has_value, np.isnan(self._slopes)])
        self._counted = ~(unknown & np.isinf(errors)) & ~unknown[:, :1]
        extreme = self._beyond(1 / thresholds.EXTREME_INPUT, thresholds.EXTREME_INPUT)
        self._counted[extreme, 1:] = False
        self._counted[self._is_seed] = True
        self._near = ~self._remote()
        excused = np.maximum(self.limit, thresholds.CONDITIONING_FACTOR * self._conditioning())
        self._excused = np.outer(
            excused, [1] + [thresholds.SLOPE_LIMIT_FACTOR] * len(function.sloped)
        )
        self._excused[self._is_seed] = self.limit
        self.before = np.where(self._counted, errors, 0)  # The original's errors.

    def wrong(self, errors: np.ndarray) -> np.ndarray:
        """For each sample, whether something that the user's function needs should be mended."""
        too_large = (errors > self._excused) & self.function.needed
        return np.asarray(too_large.any(axis=1) & self._near)

    def errors(self, values: np.ndarray, slopes: Slopes) -> np.ndarray:
        """The errors of these results. Where there is no right answer, any finite one has none."""
        return np.column_stack([self._value_errors(values), self._slope_errors(slopes)])

    def improves_a_value(self, values: np.ndarray) -> bool:
        """Whether these results halve the error of the value in some sample."""
        after, before = np.minimum(self._value_errors(values), 1), np.minimum(self.before[:, 0], 1)
        return bool((after < before / 2).any())

    def claims_too_much(self, values: np.ndarray, steps: Sequence[Rewrite]) -> bool:
        """Whether a step gives a seed a limit that the reference does not find."""
        if any(step.convention == "value" for step in steps):
            return False
        claims = any(step.claims_limit for step in steps)
        return claims and bool(self._unproven(values)[self._is_seed].any())

    def score(self, expr: Expr, steps: Sequence[Rewrite], values: np.ndarray) -> Score:
        """Judge ``expr``, which the ``steps`` made of the original, and which gives ``values``."""
        slopes = self.function.slopes(expr, self.samples)
        errors = self.errors(values, slopes)
        conventions = {step.convention for step in steps} - {None}
        claims_limit = any(step.claims_limit for step in steps)
        # Long doubles overflow too. There an identity is trusted, as its own test has proved it.
        trusted = not self.function.exact and not claims_limit
        unproven = self._unproven(values) & ("value" not in conventions)
        if not trusted:
            errors[unproven & (self._certain | claims_limit), 0] = np.inf
        if not trusted and not conventions:
            unanswered = np.isnan(self._slopes) & ~self._kinks & ~self._was_finite[:, 1:]
            errors[:, 1:][unanswered] = np.inf
        errors = np.where(self._counted, errors, 0)
        misleads = self._misleads(errors, claims_limit)
        if "value" in conventions:  # It says what a singular point gives, whatever lies beside it.
            misleads &= [not truth.singular for truth in self.truths]
        worse = self._errors_grow(errors) | misleads
        worse |= self._slopes_get_worse(expr, slopes) | self._spreads_nan(values, slopes)
        judged = self._meets_assumptions(steps)
        errors = np.where(judged[:, None], errors, 0)
        return Score(errors, worse & judged, unproven & self._certain & judged)

    def _meets_assumptions(self, steps: Sequence[Rewrite]) -> np.ndarray:
        """For each sample, whether all that the steps assume holds. A seed counts regardless."""
        holds = np.ones(len(self.samples), bool)
        for condition in filter(None, (step.assumes for step in steps)):
            met = self.function.part(condition, self.samples.columns)
            holds &= met.reshape(len(met), -1).all(axis=1)
        return np.asarray(holds | self._is_seed)

    def _unproven(self, values: np.ndarray) -> np.ndarray:
        """For each sample, whether an element has become finite without a right answer."""
        unanswered = np.isnan(self._values) & ~np.isfinite(self._old_values)
        return np.asarray((unanswered & np.isfinite(values)).any(axis=1))

    @cached_property
    def _certain(self) -> np.ndarray:
        return np.array([truth.certain for truth in self.truths])

    def _errors_grow(self, errors: np.ndarray) -> np.ndarray:
        grown = np.minimum(errors, 1) > thresholds.WORSE_FACTOR * self.before
        grown |= np.isinf(errors) & (self.before < thresholds.STILL_INFORMATIVE)
        return np.asarray((grown & (errors > self._excused)).any(axis=1))

    def _misleads(self, errors: np.ndarray, claims_limit: bool) -> np.ndarray:
        """For each sample, whether a NaN or an infinity has become a wrong finite number.

        At a seed that may be a step on the way, as the driver looks at the run again.
        """
        wrong = np.isfinite(errors) & (errors > np.maximum(self._excused, thresholds.MISLEADING))
        hidden = wrong & np.isinf(self.before)
        elsewhere = (hidden & self.function.needed).any(axis=1) & self._near & ~self._is_seed
        return np.asarray(elsewhere | hidden[:, 0] & claims_limit)

    def _spreads_nan(self, values: np.ndarray, slopes: Slopes) -> np.ndarray:
        """For each sample without a value, whether a NaN replaces a result that can be used.

        ``log(0)`` is a weight of zero, and a mask can discard a NaN but not its NaN slope.
        """
        lost = (np.isnan(self._values) & np.isinf(self._old_values) & np.isnan(values)).any(axis=1)
        lost &= [not truth.outside for truth in self.truths]
        spoilt = np.isfinite(self._old_slopes.sums) & ~np.isfinite(slopes.sums)
        lost |= (spoilt & self.function.needed[1:]).any(axis=1) & ~self.has_value
        return np.asarray(lost & self._certain & self._near)

    def _slopes_get_worse(self, expr: Expr, slopes: Slopes) -> np.ndarray:
        """For each sample, whether a slope that was right on its own scale no longer is."""
        want, factor = np.abs(self._slopes), thresholds.WORSE_FACTOR
        after, before = (np.abs(s.sums - self._slopes) for s in (slopes, self._old_slopes))
        scale = want + thresholds.SLOPE_TERMS_SHARE * slopes.sizes
        allowed = thresholds.SLOPE_LIMIT_FACTOR * self.limit * scale
        allowed += self._steps * (self._precision.floor + self._saturation(expr)[:, None])
        judged = self._counted[:, 1:] & self._slope_in_range & (factor * before < want)
        worse = judged & (after > allowed) & (after > factor * before)
        if worse.any():
            worse &= after > factor * self._slope_noise
        return np.asarray(worse.any(axis=1))

    def _saturation(self, expr: Expr) -> np.ndarray:
        """For each sample, the error in a slope that is due to JAX's own saturating functions."""
        original = self.function.original
        added, gain = {part.op for part in new_parts(original, expr)}, 0.0
        if not added.isdisjoint(_SATURATING):
            sizes = [abs(part.value) for part in walk(original) if part.value]
            product = prod(max(size, 1 / size) for size in sizes)
            gain = float(min(product, thresholds.MOST_SATURATION_GAIN))
        elif "expm1" in added:
            gain = 1
        noise = thresholds.SATURATION_ROUNDINGS * self._precision.eps
        return np.asarray(noise * gain * np.minimum(self._scale, 1))

    @cached_property
    def _slope_noise(self) -> np.ndarray:
        """How far the original's slopes move when its inputs move by a few roundings."""
        function, random = self.function, np.random.default_rng(3)
        reach = thresholds.JITTER_ROUNDINGS * self._precision.eps
        noise = np.zeros(self._slopes.shape)
        for _ in range(thresholds.JITTERS):
            columns = list(self.samples.columns)
            for n in function.free:
                factors = 1 + random.uniform(-reach, reach, columns[n].shape)
                columns[n] = fitted(function.leaves[n], columns[n].astype(np.float64) * factors)
            moved = function.slopes(function.original, Samples(columns, self.samples.directions))
            noise = np.fmax(noise, np.abs(moved.sums - self._old_slopes.sums))
        return noise

    def _value_errors(self, got: np.ndarray) -> np.ndarray:
        want = self._values
        in_range = np.abs(want) <= self._precision.largest
        floor = np.full(want.shape, self._precision.floor)
        if not self.function.elementwise:
            sizes = np.where(in_range, np.abs(want), 0)
            largest = sizes.max(axis=1, keepdims=True)
            alone = (sizes > 0) & is_not_negative(self.function.original)
            if self._strict:
                alone |= (sizes > thresholds.NEGLIGIBLE_ELEMENT * largest) & self._is_seed[:, None]
            floor += np.where(alone, 0, thresholds.ARRAY_SCALE_SHARE * largest)
        errors = np.where(in_range, relative_error(got, want, floor), 0)
        return np.asarray(np.where(np.isnan(want), _unless_finite(got), errors).max(axis=1))

    def _slope_errors(self, got: Slopes) -> np.ndarray:
        floor = thresholds.SLOPE_VALUE_SHARE * self._scale[:, None] * np.minimum(self._steps, 1)
        floor += self._precision.floor * self._steps + _SMALLEST_SCALE
        if not self.function.elementwise:
            floor += thresholds.SLOPE_TERMS_SHARE * got.sizes
        errors = np.where(self._slope_in_range, relative_error(got.sums, self._slopes, floor), 0)
        return np.where(np.isnan(self._slopes), _unless_finite(got.sums), errors)

    @cached_property
    def _slope_in_range(self) -> np.ndarray:
        largest = self._precision.largest
        fits = np.abs(self._slopes) <= largest * self._steps
        return np.asarray(fits & (self._scale <= largest)[:, None])

    def _conditioning(self) -> np.ndarray:
        """For each sample, the relative error that rounding its inputs alone may cause."""
        size = np.abs(self._values).max(axis=1) + self._precision.floor
        # A slope along an input that is zero is no sensitivity: zero is never rounded.
        rounded = np.zeros(self._slopes.shape, bool)
        for n, place in enumerate(self.function.sloped):
            rounded[:, n] = self.samples.columns[place].reshape(len(size), -1).any(axis=1)
        moved = np.where(rounded, np.abs(self._slopes), 0).sum(axis=1)
        return np.asarray(np.nan_to_num(moved / size, posinf=0) * self._precision.eps)

    @cached_property
    def _sizes(self) -> np.ndarray:
        """For each sample, the magnitudes of its free inputs; 1 for a zero or an infinity."""
        count = len(self.samples)
        free = [self.samples.columns[n].reshape(count, -1) for n in self.function.free]
        sizes = np.abs(np.column_stack([np.ones(count), *(x.astype(np.float64) for x in free)]))
        return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)

    def _beyond(self, low: float, high: float) -> np.ndarray:
        return np.asarray(((self._sizes < low) | (self._sizes > high)).any(axis=1))

    def _remote(self) -> np.ndarray:
        """For each sample, whether it lies far beyond both the run and all ordinary inputs."""
        seeds, factor = self._sizes[: self.seeds], thresholds.REMOTE_FACTOR
        farthest = factor * max(seeds.max(initial=factor), 1 / seeds.min(initial=1))
        return self._beyond(min(thresholds.SMALLEST_ORDINARY, 1 / farthest), farthest)


def _unless_finite(got: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(got), 0, np.inf)
