"""Whether a slope that a rewrite chose at a singular point is right for the whole function.

The slope of ``sqrt(u)`` is infinite at 0. Calling it zero is right if ``u`` stands still there, and
customary at the tip of a norm. If the whole function's slope is infinite too, it would hide a pole.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numlens._ir import Graph
from numlens._stability.repair.reference import LONG, Reference, Truth, Unavailable
from numlens._stability.run.arithmetic import EXACT, Array
from numlens._stability.run.frames import given, work

_EXACT_WORK = 5000


def slope_error(
    original: Graph,
    repaired: Callable[..., list[Array]],
    leaves: Sequence[Any],
    active: Sequence[int],
) -> float:
    """The relative error of the repaired primal's slopes, against differences of the original.

    It is infinite at a pole, and NaN where differences give no answer, as at a kink.
    """
    random = np.random.default_rng(0)
    point = [given(leaf, value) for leaf, value in zip(leaves, original.inputs, strict=True)]
    floats = [n for n, atom in enumerate(original.outputs) if atom.type.family == "float"]
    weights = [random.uniform(0.5, 1, original.outputs[n].type.shape) for n in floats]

    def total(*varied: Array) -> Array:
        args = dict(enumerate(point)) | dict(zip(active, varied, strict=True))
        results = repaired(*args.values())
        return sum(jnp.sum(results[n] * w) for n, w in zip(floats, weights, strict=True))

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
    errors = []
    for n, want in zip(ranked, truth.numbers[first:], strict=True):
        terms = np.asarray(gradients[n], np.float64) * directions[active[n]]
        scale = np.abs(terms).sum() + 1e-3 * abs(float(value)) + 1e-6
        errors.append(abs(terms.sum() - want) / scale)
    return np.inf if truth.pole[first:].any() else float(np.fmax.reduce(errors))


def _truth(graph: Graph, weights: Array, point: list[Array], directions: dict[int, Array]) -> Truth:
    if work(graph) * len(directions) <= _EXACT_WORK:
        try:
            return Reference(graph, EXACT, weights, list(directions)).at(point, directions)
        except Unavailable:
            pass
    few = dict(list(directions.items())[:8])
    found = Reference(graph, LONG, weights, list(directions)).at(point, few)
    missing = len(directions) - len(few)
    return Truth(
        np.append(found.numbers, [np.nan] * missing),
        *(np.append(part, [False] * missing) for part in found[1:]),
    )
