"""A repair's error along one of its inputs, before and after: the data of a plot."""

from math import inf, log10
from typing import NamedTuple

import numpy as np

from numlens._explain.jax_backend import allowing_nans
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr
from numlens._stabilize.search.scoring import Scorer


class ErrorCurve(NamedTuple):
    """Relative errors at ``inputs``. They are infinite where the result is not finite."""

    label: str
    inputs: np.ndarray
    before: np.ndarray
    after: np.ndarray
    failing: float  # The input at which the fault was found.
    eps: float


def error_curve(scorer: Scorer, rewritten: Expr) -> ErrorCurve:
    """Move the worst seed's least ordinary input, on both sides of zero. An array is scaled."""
    function = scorer.function
    worst = np.where(function.needed, scorer.before, 0)[: scorer.seeds].max(axis=1).argmax()
    seed = scorer.samples.row(int(worst))
    peaks = {n: _peak(seed[n]) for n in function.free}
    place = max(peaks, key=lambda n: abs(log10(abs(peaks[n]))) if peaks[n] else inf)
    peak, moved = peaks[place], seed[place]
    # From a decade below the failing input to one above, and at least from 0.01 to 100.
    size = log10(abs(peak)) if peak else -thresholds.PLOT_DECADES
    highest = min(max(size + 1, 2), log10(function.precision.largest) - 0.1)
    half = np.logspace(min(size - 1, -2), highest, function.count // 2 - 1)
    inputs = np.unique(np.concatenate([-half, [0, peak], half]))
    with allowing_nans():
        pattern = moved.astype(np.float64) / peak if peak else np.ones(moved.shape)
        arrays = (np.where(np.isfinite(moved), pattern * x, moved) for x in inputs)
        rows = [[*seed[:place], x.astype(moved.dtype), *seed[place + 1 :]] for x in arrays]
        samples = function.samples(rows)
        swept = Scorer(function, samples, 0)
        errors = (
            swept.errors(function.values(expr, samples.columns), function.slopes(expr, samples))
            for expr in (function.original, rewritten)
        )
        before, after = (np.where(function.needed, each, 0).max(axis=1) for each in errors)
    shown = swept.has_value | np.isfinite(after)
    name = function.leaves[place].atom.name or "the operand"
    label = name if function.elementwise else f"largest element of {name}"
    eps = function.precision.eps
    return ErrorCurve(label, inputs[shown], before[shown], after[shown], peak, eps)


def _peak(array: np.ndarray) -> float:
    """The finite element of the largest magnitude."""
    values = np.nan_to_num(array.astype(np.float64).ravel(), posinf=0, neginf=0)
    return float(values[np.abs(values).argmax()])
