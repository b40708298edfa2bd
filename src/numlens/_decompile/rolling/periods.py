"""Finding the stretches of a sequence in which one pattern repeats, in about linear time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Any large odd number. A collision only costs time.


class Periodic(NamedTuple):
    """From ``start`` up to ``end``, each item equals the one ``period`` before it."""

    start: int
    end: int
    period: int

    @property
    def times(self) -> int:
        """How often the whole pattern fits."""
        return (self.end - self.start) // self.period


def periodic_stretches(tokens: Sequence[int]) -> list[Periodic]:
    """The longest stretches that hold a pattern at least twice, each with its shortest period."""
    array = np.asarray(tokens, np.uint64)
    found: dict[tuple[int, int], int] = {}
    for period in sorted(set(_likely_periods(array))):
        same = np.concatenate([[False], array[period:] == array[:-period], [False]])
        starts, ends = np.flatnonzero(np.diff(same)).reshape(-1, 2).T
        long = ends - starts >= period
        for start, end in zip(starts[long].tolist(), ends[long].tolist(), strict=True):
            found.setdefault((start, end + period), period)
    return [Periodic(start, end, period) for (start, end), period in found.items()]


def _likely_periods(tokens: np.ndarray) -> Iterator[int]:
    """The distances between equal windows of 1, 2, 4, ... tokens, up to twice the window's width.

    A repeated pattern has a window of more than half its length that comes again one period later.
    """
    hashes, width = tokens + np.uint64(1), 1
    while len(hashes) > width:
        order = np.argsort(hashes, kind="stable")
        distances = np.diff(order)[hashes[order[1:]] == hashes[order[:-1]]]
        yield from np.unique(distances[distances <= 2 * width]).tolist()
        mixed = hashes[:-width] * _MULTIPLIER
        hashes = (mixed ^ (mixed >> np.uint64(29))) + hashes[width:]
        width *= 2
