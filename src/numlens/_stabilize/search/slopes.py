"""Whether a slope that a rewrite chose at a singular point is right for the whole function.

The slope of ``sqrt(u)`` is infinite at 0. Calling it zero is right if ``u`` stands still there, and
customary at the tip of a norm. If the whole function's slope is infinite too, it would hide a pole.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from numlens._decompile.execute import Operand
from numlens._explain.shadow.arithmetic import EXACT
from numlens._explain.shadow.budget import work
from numlens._explain.shadow.frames import given
from numlens._ir import Graph
from numlens._stabilize import thresholds
from numlens._stabilize.search.reference import Reference, Truth, Unavailable
from numlens._stabilize.search.wide import wide_system


def slope_error(
    original: Graph,
    repaired: Callable[..., list[Operand]],
    leaves: Sequence[ArrayLike],
    active: Sequence[int],
) -> float:
    """The relative error of the repaired primal's slopes, against differences of the original.

    It is infinite at a pole, and NaN where differences give no answer, as at a kink.
    """
    random = np.random.default_rng(0)
    point = [given(leaf, value) for leaf, value in zip(leaves, original.inputs, strict=True)]
    floats = [n for n, atom in enumerate(original.outputs) if atom.type.family == "float"]
    weights = [random.uniform(0.5, 1, original.outputs[n].type.shape) for n in floats]

    def total(*varied: Operand) -> Operand:
        args = dict(enumerate(point)) | dict(zip(active, varied, strict=True))
        results = repaired(*args.values())
        sums = (jnp.sum(results[n] * w) for n, w in zip(floats, weights, strict=True))
        return jnp.asarray(sum(sums))

    value, gradients = jax.value_and_grad(total, range(len(active)))(
        *(jnp.asarray(point[n]) for n in active)
    )
    ranked = sorted(range(len(active)), key=lambda n: -point[active[n]].size)
    directions = {active[n]: random.uniform(0.5, 1, point[active[n]].shape) for n in ranked}
    try:
        truth = _truth(original, np.concatenate([w.ravel() for w in weights]), point, directions)
    except Unavailable:
        return np.nan
    first = len(truth.numbers) - len(directions)
    floor = thresholds.SLOPE_FLOOR_SHARE * abs(float(value)) + thresholds.SLOPE_FLOOR
    errors = []
    for n, want in zip(ranked, truth.numbers[first:], strict=True):
        terms = np.asarray(gradients[n], np.float64) * directions[active[n]]
        errors.append(abs(terms.sum() - want) / (np.abs(terms).sum() + floor))
    return np.inf if truth.pole[first:].any() else float(np.fmax.reduce(errors))


def _truth(
    graph: Graph, weights: np.ndarray, point: list[np.ndarray], directions: dict[int, np.ndarray]
) -> Truth:
    """From mpmath if the function is small. Otherwise only the first few slopes are found."""
    if work(graph) * len(directions) <= thresholds.EXACT_FUNCTION_WORK:
        try:
            return Reference(graph, EXACT, weights, list(directions)).at(point, directions)
        except Unavailable:
            pass
    few = dict(list(directions.items())[: thresholds.MOST_SLOPES_WHEN_LARGE])
    found = Reference(graph, wide_system(graph), weights, list(directions)).at(point, few)
    missing = len(directions) - len(few)
    return Truth(
        np.append(found.numbers, [np.nan] * missing),
        np.append(found.kink, [False] * missing),
        np.append(found.pole, [False] * missing),
    )
