"""Arrays of double-double numbers, and their four basic operations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

PACKED = np.dtype([("high", "f8"), ("low", "f8"), ("exponent", "i4")], align=True)
"""The dtype in which such numbers are stored, so that NumPy can move them like any others."""

LARGEST_EXPONENT = 2**28
_EXPONENT_OF_ZERO = -2 * LARGEST_EXPONENT  # Below all others, and two of them still fit an int32.
_SPLITTER = 2.0**27 + 1

_Parts = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class DoubleDouble:
    """The numbers ``(high + low) * 2 ** exponent``, where ``high`` is from 0.5 to 1 in size.

    With an exponent of their own, they still have a value where float64 overflows or underflows.
    A zero, an infinity or a NaN is in ``high``, and behaves as IEEE says.
    """

    high: np.ndarray
    low: np.ndarray
    exponent: np.ndarray

    __array_ufunc__ = None  # An array on the left of an operator leaves the work to this class.

    @classmethod
    def of(cls, value: Numbers) -> DoubleDouble:
        """Floats, integers or an array of dtype ``PACKED``."""
        if isinstance(value, DoubleDouble):
            return value
        array = np.asarray(value)
        if array.dtype == PACKED:
            return cls(array["high"], array["low"], array["exponent"])
        high, exponent = np.frexp(array.astype(np.float64))
        return cls(high, np.zeros_like(high), np.where(high == 0, _EXPONENT_OF_ZERO, exponent))

    @classmethod
    def from_parts(cls, high: np.ndarray, low: np.ndarray, exponent: ArrayLike = 0) -> DoubleDouble:
        """From parts of any size. A ``low`` that is not finite is dropped."""
        high, low = _renormalised(high, low)
        high, shift = np.frexp(high)
        low, total = np.ldexp(low, -shift), shift + np.asarray(exponent, np.int32)
        if (beyond := (np.abs(total) > LARGEST_EXPONENT) & (high != 0) & np.isfinite(high)).any():
            high, low = np.where(beyond, np.ldexp(high, total), high), np.where(beyond, 0, low)
        total = np.where(np.isfinite(high), total, 0)
        return cls(high, low, np.where(high == 0, _EXPONENT_OF_ZERO, total))

    def packed(self) -> np.ndarray:
        array = np.empty(np.shape(self.high), PACKED)
        array["high"], array["low"], array["exponent"] = self.high, self.low, self.exponent
        return array

    def parts(self, unit: ArrayLike = 0) -> _Parts:
        """The two floats whose sum is the number, counted in units of ``2 ** unit``."""
        shift = self.exponent - np.asarray(unit, np.int32)
        return np.ldexp(self.high, shift), np.ldexp(self.low, shift)

    def rounded(self) -> np.ndarray:
        """The nearest float64."""
        return np.asarray(np.ldexp(self.high, self.exponent))

    def scaled(self, power_of_two: ArrayLike) -> DoubleDouble:
        return self.from_parts(self.high, self.low, np.add(self.exponent, power_of_two))

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, -self.low, self.exponent)

    def __abs__(self) -> DoubleDouble:
        return DoubleDouble(np.abs(self.high), np.copysign(1, self.high) * self.low, self.exponent)

    def __add__(self, other: Numbers) -> DoubleDouble:
        other = self.of(other)
        unit = np.maximum(self.exponent, other.exponent)
        highs, lows = zip(self.parts(unit), other.parts(unit), strict=True)
        (high, high_error), (low, low_error) = _exact_sum(*highs), _exact_sum(*lows)
        high, error = _renormalised(high, high_error + low)
        return self.from_parts(high, error + low_error, unit)

    def __mul__(self, other: Numbers) -> DoubleDouble:
        other = self.of(other)
        high, error = _exact_product(self.high, other.high)
        low = error + (self.high * other.low + self.low * other.high)
        return self.from_parts(high, low, self.exponent + other.exponent)

    def __truediv__(self, other: Numbers) -> DoubleDouble:
        other = self.of(other)
        high = self.high / other.high
        product, error = _exact_product(high, other.high)
        remainder = (self.high - product - error) + (self.low - high * other.low)
        return self.from_parts(high, remainder / other.high, self.exponent - other.exponent)

    def __sub__(self, other: Numbers) -> DoubleDouble:
        return self + -self.of(other)

    def __rsub__(self, other: Numbers) -> DoubleDouble:
        return -self + other

    def __rtruediv__(self, other: Numbers) -> DoubleDouble:
        return self.of(other) / self

    __radd__, __rmul__ = __add__, __mul__


Numbers = DoubleDouble | ArrayLike


def where(condition: np.ndarray, chosen: Numbers, otherwise: Numbers) -> DoubleDouble:
    a, b = DoubleDouble.of(chosen), DoubleDouble.of(otherwise)
    pairs = (a.high, b.high), (a.low, b.low), (a.exponent, b.exponent)
    return DoubleDouble(*(np.where(condition, *pair) for pair in pairs))


def order(a: DoubleDouble, b: DoubleDouble) -> np.ndarray:
    """Floats that compare with zero as ``a`` does with ``b``."""
    return np.where(np.isinf(a.high) & (a.high == b.high), 0, (a - b).high)


def _exact_sum(a: np.ndarray, b: np.ndarray) -> _Parts:
    """The rounded sum and its error, by Knuth's method."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _exact_product(a: np.ndarray, b: np.ndarray) -> _Parts:
    """The rounded product and its error, by Dekker's method."""
    (a_top, a_rest), (b_top, b_rest), product = _halves(a), _halves(b), a * b
    return product, (a_top * b_top - product + a_top * b_rest + a_rest * b_top) + a_rest * b_rest


def _halves(x: np.ndarray) -> _Parts:
    """Two floats of 26 bits each, whose products are exact."""
    spread = _SPLITTER * x
    top = spread - (spread - x)
    return top, x - top


def _renormalised(high: np.ndarray, low: np.ndarray) -> _Parts:
    """The same sum, with as much as fits in the first part. The sign of a zero is kept."""
    counts = np.isfinite(low) & (low != 0)
    total = np.where(counts, high + low, high)
    return total, np.where(counts, low - (total - high), 0)
