"""How far apart two results are."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_LARGEST = 2.0  # That of a number and its negative. Only an overflow could give more.


def relative_change(one: Floats | None, other: Floats | None) -> float:
    """The largest difference between two arrays, over the largest magnitude in them.

    It is 1 if one is missing, or if they differ in shape or in where and how they are not finite.
    """
    if one is None or other is None or one.shape != other.shape:
        return 1.0
    finite = np.isfinite(one) & np.isfinite(other)
    if not np.array_equal(one[~finite], other[~finite], equal_nan=True):
        return 1.0
    one, other = one[finite], other[finite]
    scale = max(np.abs(one).max(initial=0), np.abs(other).max(initial=0))
    if not scale:
        return 0.0
    with np.errstate(over="ignore"):
        return float(min(np.abs(one - other).max() / scale, _LARGEST))
