"""Whether a slope that a convention has set to zero is defensible for the whole function.

The slope of ``sqrt(u)`` is infinite at 0. Calling it zero is right if ``u`` stands still there, and
customary at the tip of a norm. If the whole function's slope is infinite too, it would hide a pole.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from numlens._ir import Graph
from numlens._stability.precision import precision_of
from numlens._stability.repair.reference import LONG, Reference, Truth, Unavailable
from numlens._stability.run.arithmetic import EXACT, Array
from numlens._stability.run.frames import given, work

_EXACT_WORK = 5000


def is_defensible(
    original: Graph,
    repaired: Callable[..., list[Array]],
    leaves: Sequence[Any],
    active: Sequence[int],
) -> bool:
    """Compare the repaired primal's slopes with differences of the original, where these exist."""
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
        return True  # The output names the convention, which is all that can be done.
    first = len(truth.numbers) - len(directions)
    for n, want, pole in zip(ranked, truth.numbers[first:], truth.pole[first:], strict=True):
        terms = np.asarray(gradients[n], np.float64) * directions[active[n]]
        tolerance = max(precision_of(point[active[n]].dtype).tolerance, 1e-2)
        if pole or abs(terms.sum() - want) > tolerance * (
            np.abs(terms).sum() + 1e-3 * abs(float(value)) + 1e-6
        ):
            return False
    return True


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
