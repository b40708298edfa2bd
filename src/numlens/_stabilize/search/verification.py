"""Checking the winner of a search on samples that the search did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numlens._explain.precision import relative_error
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr
from numlens._stabilize.rules.rule import Rewrite
from numlens._stabilize.search.branches import critical_rows
from numlens._stabilize.search.evaluation import Samples
from numlens._stabilize.search.reference import Truth
from numlens._stabilize.search.samples import Row
from numlens._stabilize.search.scoring import Scorer


class Counterexamples(NamedTuple):
    """Samples on which a rewrite is worse than the original, and their right answers."""

    samples: Samples
    truths: list[Truth]


def refute(
    scorer: Scorer, expr: Expr, steps: Sequence[Rewrite], seed: Row
) -> Counterexamples | None:
    """Try a rewrite where it, or the original, changes its case. None if it holds there."""
    function = scorer.function
    if not (rows := critical_rows(function, expr, seed)):
        return None
    samples = function.samples(rows, single_elements=True)
    # The reference is slow, and is not needed where both formulas give the same.
    old, new = (
        np.column_stack([function.values(e, samples.columns), function.slopes(e, samples).sums])
        for e in (function.original, expr)
    )
    differ = np.flatnonzero((relative_error(new, old) > scorer.limit).any(axis=1))
    if not differ.size:
        return None
    most = min(thresholds.MOST_CHECKED_SAMPLES, function.count)
    checker = scorer.beside_seeds(samples.take(differ[:most]))
    score = checker.score(expr, steps, function.values(expr, checker.samples.columns))
    failed = np.flatnonzero(score.worse | score.invented)[: thresholds.MOST_COUNTEREXAMPLES]
    if not failed.size:
        return None
    return Counterexamples(checker.samples.take(failed), [checker.truths[n] for n in failed])
