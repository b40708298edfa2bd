"""A repair's error along one of its inputs, before and after: the data of a plot."""

from copy import copy
from math import log10
from typing import NamedTuple

import numpy as np

from numlens._stability.repair.mending import Mend
from numlens._stability.repair.samples import is_free
from numlens._stability.run.arithmetic import Array
from numlens._stability.run.frames import undisturbed

_DECADES = 7


class Sweep(NamedTuple):
    """Relative errors at ``inputs``. They are infinite where the result is not finite."""

    label: str
    inputs: Array
    before: Array
    after: Array
    failing: float  # The input at which the fault was found.
    eps: float


def sweep(mend: Mend) -> Sweep:
    """Move the input that is least ordinary, on both sides of zero. An array is scaled."""
    trial, original = copy(mend.search.trial), mend.search.original
    seed = trial.rows[
        int(np.argmax((np.minimum(original.errors, 1e9) * trial.needed)[: trial.seeds].max(axis=1)))
    ]
    peaks = {n: _peak(seed[n]) for n, leaf in enumerate(trial.leaves) if is_free(leaf)}
    place = max(peaks, key=lambda n: abs(log10(abs(peaks[n]))) if peaks[n] else np.inf)
    peak, dtype = peaks[place], seed[place].dtype
    size = log10(abs(peak)) if peak else -_DECADES
    highest = min(max(size + 1, 2), log10(trial.precision.largest) - 0.1)
    half = np.logspace(min(size - 1, -2), highest, trial.count // 2 - 1)
    inputs = np.unique(np.concatenate([-half, [0, peak], half]))
    shape = (
        np.where(np.isfinite(seed[place]), seed[place].astype(np.float64) / peak, seed[place])
        if peak
        else np.ones(seed[place].shape)
    )
    with undisturbed():
        trial.restart(
            [
                [*seed[:place], np.asarray(shape * x).astype(dtype), *seed[place + 1 :]]
                for x in inputs
            ]
        )
        defined = ~np.isnan(trial.values).any(axis=1)
        curves = []
        for expr in (original.expr, mend.candidate.expr):
            errors = np.column_stack(
                [trial.value_errors(expr, True), trial.slope_errors(expr, True)]
            )
            curves.append(np.where(trial.needed, errors, 0).max(axis=1))
    defined |= np.isfinite(curves[1])
    name = trial.leaves[place].param.atom.name or "the operand"
    label = name if trial.elementwise else f"largest element of {name}"
    return Sweep(
        label, inputs[defined], curves[0][defined], curves[1][defined], peak, trial.precision.eps
    )


def _peak(array: Array) -> float:
    values = np.nan_to_num(array.astype(np.float64).ravel(), posinf=0, neginf=0)
    return float(values[np.abs(values).argmax()])
