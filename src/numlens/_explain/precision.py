"""What each floating-point format can hold, and how wrong a result in it may be."""

from functools import cache
from math import log10
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numlens._explain.thresholds import NOISE_ROUNDINGS, TOLERANCES
from numlens._ir import Type

_NARROW_RANGE = 1e-10  # A format whose smallest normal number is larger has few exponent bits.
_LARGEST_ERROR = 1e300  # Keeps the error of a finite number finite, and so below that of a NaN.


class Precision(NamedTuple):
    """A format's limits.

    A result is wrong if its relative error exceeds ``tolerance``. An absolute error below
    ``floor`` is explained by underflow.
    """

    name: str
    eps: float
    tiny: float
    largest: float
    tolerance: float
    floor: float

    @property
    def digits(self) -> int:
        return round(-log10(self.eps))


@cache
def precision_of(dtype: DTypeLike) -> Precision:
    """The limits of a float dtype, or of the parts of a complex one."""
    info = ml_dtypes.finfo(dtype)
    eps, tiny = float(info.eps), float(info.tiny)
    # float16 has subnormals, and so little range that none of it can be spared.
    floor = tiny if tiny > _NARROW_RANGE else tiny / eps
    tolerance = TOLERANCES.get(info.nmant, NOISE_ROUNDINGS * eps)
    return Precision(np.dtype(dtype).name, eps, tiny, float(info.max), tolerance, floor)


TF32 = precision_of(np.float32)._replace(
    name="TF32", eps=precision_of(np.float16).eps, tolerance=precision_of(np.float16).tolerance
)
"""What a GPU multiplies float32 matrices in: the range of float32, with the digits of float16."""


@cache
def is_float(dtype: np.dtype) -> bool:
    return Type(dtype, ()).family == "float"


def relative_error(got: ArrayLike, want: ArrayLike, floor: ArrayLike = 0.0) -> np.ndarray:
    """Elementwise, in float64. Infinite where only one of the two is a finite number."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    with np.errstate(all="ignore"):
        error = np.minimum(np.abs(got - want) / np.add(np.abs(want), floor), _LARGEST_ERROR)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(same, 0.0, np.where(np.isfinite(got) & np.isfinite(want), error, np.inf))
