"""The inputs on which a rewrite is tried: those that fail, those around them, and ordinary ones.

All are drawn from generators with fixed seeds, so the same run always gives the same samples.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from math import log10, prod

import numpy as np
from numpy.typing import ArrayLike

from numlens._explain.precision import precision_of, relative_error
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Constant
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    Expr,
    Shape,
    is_not_negative,
    leaves,
    stripped,
    walk,
)
from numlens._stabilize.search.regions import Region

Row = list[np.ndarray]  # A value for each leaf.


def free_places(inputs: Sequence[Expr]) -> list[int]:
    """The places of the leaves to which another call of the function could give another float."""
    return [
        place
        for place, leaf in enumerate(inputs)
        if leaf.atom.type.family == "float" and not isinstance(leaf.atom, Constant)
    ]


def columns_of(expr: Expr, frame: ShadowFrame) -> dict[Expr, np.ndarray]:
    """The leaves of an expression in a run, as the only sample."""
    return {x: np.reshape(frame.pair(x.atom).actual, (1, *x.shape)) for x in leaves(expr)}


def seeds_of(region: Region, frame: ShadowFrame, with_nans: bool = False) -> list[Row]:
    """The region's inputs in a run: whole arrays, or single elements if it is elementwise.

    A NaN among them is another fault's, unless it is missing data and ``with_nans`` is set.
    """

    def actual(part: Expr) -> np.ndarray:
        atom = region.values.get(part) or part.atom
        return np.asarray(frame.pair(atom).actual).reshape(part.shape)

    data = list(map(actual, leaves(region.expr)))
    if not region.elementwise:
        return [data]
    shape, [result] = region.expr.shape, region.root.outputs
    errors = relative_error(*frame.views(result)).reshape(stripped(result.type.shape))
    parts = [actual(part) for part in walk(region.expr) if part in region.values]
    places = _telling_elements(parts, errors if errors.shape == shape else 0, shape)
    rows = [[np.asarray(np.broadcast_to(x, shape).flat[place]) for x in data] for place in places]
    return [row for row in rows if with_nans or not any(x != x for x in row)]


def _telling_elements(arrays: Sequence[np.ndarray], errors: ArrayLike, shape: Shape) -> list[int]:
    """The flat positions at which something is not finite, least accurate, largest or smallest."""
    if prod(shape) <= thresholds.MOST_SEEDS:
        return list(range(prod(shape)))
    sizes = [np.abs(np.broadcast_to(array, shape).ravel().astype(np.float64)) for array in arrays]
    places = [int(np.argmin(np.isfinite(size))) for size in reversed(sizes)]
    worst_first = np.argsort(-np.broadcast_to(errors, shape).ravel(), kind="stable")
    places += worst_first[: thresholds.MOST_WORST_SEEDS].tolist()
    for size in reversed(sizes):
        finite = np.isfinite(size)
        places += [
            int(np.where(finite, size, np.inf).argmin()),
            int(np.where(finite, size, 0).argmax()),
        ]
    return list(dict.fromkeys(places))[: thresholds.MOST_SEEDS]


def around(inputs: Sequence[Expr], seeds: Sequence[Row], count: int) -> list[Row]:
    """``count`` further samples: near the seeds, far from them, and ordinary."""
    if not (free := free_places(inputs)):
        return []
    random = np.random.default_rng(0)
    if any(np.ndim(x) for x in seeds[0]):
        rows = _arrays(random, seeds[0], free)
    else:
        rows = _numbers(random, seeds, free)
    return representable(inputs, islice(rows, count))


def ordinary(inputs: Sequence[Expr], seed: Row, count: int) -> list[Row]:
    """Samples of everyday size, laid out like the seed. The first is positive, the rest signed."""
    random, free = np.random.default_rng(1), free_places(inputs)

    def signed(x: np.ndarray) -> np.ndarray:
        scale = random.choice([0.1, 2, 2, 15, 100]) if not x.ndim else 2
        return random.normal(0, scale, x.shape)

    rows = [changed(seed, free, lambda x: random.uniform(0.5, 3, x.shape))]
    rows += [_remasked(changed(seed, free, signed), random) for _ in range(count - 1)]
    return representable(inputs, rows)


def changed(seed: Row, places: Sequence[int], change: Callable[[np.ndarray], ArrayLike]) -> Row:
    """The seed with ``change`` applied, in float64, to the leaves at these places."""
    return [
        np.asarray(change(x.astype(np.float64))) if n in places else x for n, x in enumerate(seed)
    ]


def _mirrored(x: np.ndarray) -> np.ndarray:
    """What overflows at 1e25 often underflows at 1e-25."""
    return np.where(np.isfinite(x) & (x != 0), 1 / x, x)


def _scaled(factor: float, x: np.ndarray) -> np.ndarray:
    """An infinity is a mask, and keeps its sign."""
    return np.where(np.isinf(x), x, x * factor)


def _remasked(row: Row, random: np.random.Generator) -> Row:
    """The row with about half of its booleans flipped."""
    return [np.asarray(x ^ (random.random(x.shape) < 0.5)) if x.dtype == bool else x for x in row]


def _numbers(random: np.random.Generator, seeds: Sequence[Row], free: list[int]) -> Iterator[Row]:
    """Endless samples of an elementwise formula. Zeros and ones come first."""

    def signed(low: float, high: float) -> float:
        return float(random.choice([-1, 1]) * 10 ** random.uniform(low, high))

    def everyday(x: np.ndarray) -> float:
        options = [random.normal(0, 2), random.uniform(0, 1), random.uniform(0, 20)]
        return float(random.choice(options))

    first = seeds[0]
    widest = min(thresholds.WIDEST_DECADE, log10(precision_of(first[free[0]].dtype).largest))
    yield changed(first, free, np.zeros_like)
    yield from (changed(first, places, _mirrored) for places in (free, free[-2:], free[:1]))
    for place in free[:3]:
        for value in (0, 1, -1):
            yield changed(first, [place], partial(np.full_like, fill_value=value))
    for turn, seed in enumerate(cycle(seeds)):
        one = [free[turn % len(free)]]
        for factor in (10 ** random.uniform(-1, 1), signed(-3, 3)):
            yield changed(seed, free, partial(_scaled, factor))
        yield changed(seed, one, lambda x: x * (1 + signed(-7, 0)) if x else signed(-9, -1))
        yield changed(seed, one, lambda x: signed(-2.5, 1))
        yield changed(seed, one, lambda x: signed(-5, 3))
        yield changed(seed, one, lambda x: signed(-widest, widest))
        yield from (_remasked(changed(seed, free, everyday), random) for _ in range(3))


def _arrays(random: np.random.Generator, seed: Row, free: list[int]) -> Iterator[Row]:
    """Endless samples of a formula of whole arrays."""

    def everyday(x: np.ndarray) -> np.ndarray:
        still_masked = np.isinf(x) & (random.random(x.shape) < 0.3)
        return np.where(still_masked, x, random.normal(0, 2, x.shape))

    def shuffled(x: np.ndarray) -> np.ndarray:
        return np.reshape(random.permutation(x.ravel()) * random.uniform(0.5, 2), x.shape)

    yield changed(seed, free, _mirrored)
    for factor in cycle((-1, 10, 0.01, 3, -10, 0.3)):
        row = changed(seed, free, everyday)
        yield [x | (random.random(x.shape) < 0.6) if x.dtype == bool else x for x in row]
        yield changed(seed, [random.choice(free)], partial(_scaled, factor))
        yield changed(seed, free, lambda x: random.uniform(0.05, 1, x.shape))
        yield changed(seed, free, shuffled)


def representable(inputs: Sequence[Expr], rows: Iterable[Row]) -> list[Row]:
    """The rows, with each free leaf fitted to what it can hold."""
    free = free_places(inputs)
    return [[fitted(inputs[n], x) if n in free else x for n, x in enumerate(row)] for row in rows]


def fitted(leaf: Expr, value: ArrayLike) -> np.ndarray:
    """In the leaf's dtype and sign. Nothing overflows or is subnormal, which XLA reads as zero."""
    dtype, numbers = leaf.atom.type.dtype, np.asarray(value, np.float64)
    precision, size = precision_of(dtype), np.abs(numbers)
    clipped = np.minimum(np.maximum(size, precision.tiny), precision.largest)
    size = np.where((size == 0) | np.isinf(size), size, clipped)
    signed: np.ndarray = np.asarray(size if is_not_negative(leaf) else np.copysign(size, numbers))
    return signed.astype(dtype)
