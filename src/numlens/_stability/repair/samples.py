"""The inputs on which a rewrite is tried: those that fail, those around them, and ordinary ones."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from math import log10

import numpy as np

from numlens._ir import Constant
from numlens._stability.algebra.expression import Expr, Shape
from numlens._stability.precision import precision_of
from numlens._stability.run.arithmetic import Array

Row = list[Array]  # A value for each leaf.

ELEMENTS = 160  # Samples of an elementwise expression.
_MOST_SEEDS = 20


def is_free(leaf: Expr) -> bool:
    """Whether another call of the function could give the leaf another float."""
    return leaf.param.atom.type.family == "float" and not isinstance(leaf.param.atom, Constant)


def telling_elements(arrays: Sequence[Array], errors: Array, shape: Shape) -> list[int]:
    """The flat positions at which something is not finite, least accurate, largest or smallest."""
    count = int(np.prod(shape))
    if count <= _MOST_SEEDS:
        return list(range(count))
    sizes = [np.abs(np.broadcast_to(array, shape).ravel().astype(np.float64)) for array in arrays]
    places = [int(np.argmin(np.isfinite(size))) for size in reversed(sizes)]
    places += np.argsort(-np.broadcast_to(errors, shape).ravel(), kind="stable")[:4].tolist()
    for size in reversed(sizes):
        finite = np.isfinite(size)
        places += [
            int(np.where(finite, size, np.inf).argmin()),
            int(np.where(finite, size, 0).argmax()),
        ]
    return list(dict.fromkeys(places))[:_MOST_SEEDS]


def around(leaves: Sequence[Expr], seeds: Sequence[Row], count: int) -> list[Row]:
    """``count`` further samples. The same seeds always give the same ones."""
    random = np.random.default_rng(0)
    free = [place for place, leaf in enumerate(leaves) if is_free(leaf)]
    rows = (_numbers if not any(np.ndim(x) for x in seeds[0]) else _arrays)(
        random, seeds, free, leaves
    )
    return [_representable(leaves, row, random) for row in islice(rows, count)] if free else []


def _changed(seed: Row, places: Sequence[int], change: Callable[..., Array]) -> Row:
    return [
        np.asarray(change(x.astype(np.float64))) if n in places else x for n, x in enumerate(seed)
    ]


def _mirrored(x: Array) -> Array:
    """What overflows at 1e25 often underflows at 1e-25."""
    return np.where(np.isfinite(x) & (x != 0), 1 / x, x)


def _numbers(
    random: np.random.Generator, seeds: Sequence[Row], free: list[int], leaves: Sequence[Expr]
) -> Iterator[Row]:
    def signed(low: float, high: float) -> float:
        return float(random.choice([-1, 1]) * 10 ** random.uniform(low, high))

    def ordinary(x: Array) -> float:
        return float(
            random.choice([random.normal(0, 2), random.uniform(0, 1), random.uniform(0, 20)])
        )

    widest = min(30, log10(precision_of(leaves[free[0]].param.atom.type.dtype).largest))
    yield _changed(seeds[0], free, lambda x: 0)
    yield from (_changed(seeds[0], places, _mirrored) for places in (free, free[-2:], free[:1]))
    for place in free[:3]:
        yield from (_changed(seeds[0], [place], lambda x, to=to: to) for to in (0, 1, -1))
    for turn, seed in enumerate(cycle(seeds)):
        one = [free[turn % len(free)]]
        for factor in (10 ** random.uniform(-1, 1), signed(-3, 3)):
            yield _changed(seed, free, lambda x, factor=factor: x * factor)
        yield _changed(seed, one, lambda x: x * (1 + signed(-7, 0)) if x else signed(-9, -1))
        yield _changed(seed, one, lambda x: signed(-2.5, 1))
        yield _changed(seed, one, lambda x: signed(-5, 3))
        yield _changed(seed, one, lambda x: signed(-widest, widest))
        for _ in range(3):
            yield [
                ~x if x.dtype == bool and random.random() < 0.5 else x
                for x in _changed(seed, free, ordinary)
            ]


def _arrays(
    random: np.random.Generator, seeds: Sequence[Row], free: list[int], leaves: Sequence[Expr]
) -> Iterator[Row]:
    def ordinary(x: Array) -> Array:
        return np.where(
            np.isinf(x) & (random.random(x.shape) < 0.3), x, random.normal(0, 2, x.shape)
        )

    seed = seeds[0]
    yield _changed(seed, free, _mirrored)
    for factor in cycle((-1, 10, 0.01, 3, -10, 0.3)):
        yield [
            x | (random.random(x.shape) < 0.6) if x.dtype == bool else x
            for x in _changed(seed, free, ordinary)
        ]
        yield _changed(
            seed, [random.choice(free)], lambda x, f=factor: np.where(np.isinf(x), x, x * f)
        )
        yield _changed(seed, free, lambda x: random.uniform(0.05, 1, x.shape))
        yield _changed(
            seed,
            free,
            lambda x: random.permutation(x.ravel()).reshape(x.shape) * random.uniform(0.5, 2),
        )


def _representable(leaves: Sequence[Expr], row: Row, random: np.random.Generator) -> Row:
    """In the leaves' own dtypes, with neither overflow nor subnormals, which XLA reads as zero."""
    fitted = []
    for leaf, value in zip(leaves, row, strict=True):
        dtype = leaf.param.atom.type.dtype
        if is_free(leaf):
            value, precision = np.asarray(value, np.float64), precision_of(dtype)
            size = np.abs(value)
            size = np.where(
                (size == 0) | np.isinf(size), size, np.clip(size, precision.tiny, precision.largest)
            )
            value = size if leaf.param.not_negative else np.copysign(size, value)
        fitted.append(np.asarray(value).astype(dtype))
    return fitted
