"""Double-double numbers as a number system: on stored arrays, with sums and matrix products."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from numlens._explain.shadow.arithmetic import (
    COMPARISONS,
    EXACT,
    MP,
    Arithmetic,
    Elementwise,
    with_derived,
    within_float64,
)
from numlens._explain.shadow.double_double.functions import ELEMENTARY, Function, from_mpmath
from numlens._explain.shadow.double_double.number import PACKED, DoubleDouble, order, where

SPECIAL = ("erf", "erfc", "lgamma", "digamma")
"""The functions that are left to mpmath, which is about fifty times slower."""

_BITS = 106
_PIECE = 8192  # The elements that are computed at once, so that the many steps stay in the cache.
_MOST_SINGLE_PRODUCTS = 10_000  # In a larger matrix product, BLAS is worth its overhead.


class DoubleDoubleSystem(Arithmetic):
    """Its arrays have the dtype ``PACKED``. With ``special``, it has the ``SPECIAL`` functions."""

    error = 2.0**-90

    def __init__(self, largest: float = math.inf, special: bool = False) -> None:
        self.largest = largest
        functions = with_derived(ELEMENTARY)
        functions |= {name: partial(_by_mpmath, name) for name in SPECIAL if special}
        self.functions = {name: partial(_in_pieces, each) for name, each in functions.items()}
        self.reducers = {
            name: _PairwiseReducer(self.functions[name]) for name in ("add", "mul", "max", "min")
        }

    def lift(self, array: ArrayLike) -> np.ndarray:
        return DoubleDouble.of(array).packed()

    def view(self, array: np.ndarray) -> np.ndarray:
        if array.dtype != PACKED:
            return np.asarray(array, np.float64)
        x = DoubleDouble.of(array)
        return within_float64(x.rounded(), like=x.high)

    def compare(self, name: str, *args: np.ndarray) -> np.ndarray:
        numbers = list(map(DoubleDouble.of, args))
        floats = [order(*numbers), 0] if len(numbers) == 2 else [numbers[0].high]
        return np.asarray(COMPARISONS[name](*floats), bool)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        shape = (*left.shape[:-1], right.shape[-1])
        if not left.shape[-1]:
            return self.lift(np.zeros(shape))
        if math.prod(shape) * left.shape[-1] > _MOST_SINGLE_PRODUCTS:
            return _sliced_product(DoubleDouble.of(left), DoubleDouble.of(right)).packed()
        products = self.functions["mul"](left[..., None], right[..., None, :, :])
        return self.reducers["add"].reduce(products, -2)


def _in_pieces(function: Function, *operands: ArrayLike) -> np.ndarray:
    """An elementwise function of stored arrays."""
    arrays = list(map(np.asarray, operands))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    flat = [np.broadcast_to(x, shape).reshape(-1) if x.ndim else x for x in arrays]
    result = np.empty(math.prod(shape), PACKED)
    with np.errstate(all="ignore"):
        for start in range(0, result.size, _PIECE):
            piece = slice(start, start + _PIECE)
            numbers = (DoubleDouble.of(x[piece] if x.ndim else x) for x in flat)
            result[piece] = function(*numbers).packed()
    return result.reshape(shape)


def _by_mpmath(name: str, x: DoubleDouble) -> DoubleDouble:
    parts = zip(*map(np.ravel, (x.high, x.low, x.exponent)), strict=True)
    with MP.workprec(_BITS):
        exact = [MP.ldexp(MP.mpf(high) + low, int(exponent)) for high, low, exponent in parts]
        return from_mpmath(EXACT.functions[name](np.array(exact, object)))


class _PairwiseReducer:
    """Implements ``arithmetic.Reducer``. Each round combines pairs, so there are few rounds."""

    def __init__(self, combine: Elementwise) -> None:
        self._combine = combine

    def reduce(self, array: np.ndarray, axis: int, /) -> np.ndarray:
        rows = np.moveaxis(array, axis, 0)
        while half := len(rows) // 2:
            pairs = self._combine(rows[:half], rows[half : 2 * half])
            rows = np.concatenate([pairs, rows[2 * half :]])
        return rows[0, ...]

    def accumulate(self, array: np.ndarray, axis: int, /) -> np.ndarray:
        rows = np.moveaxis(array, axis, 0).copy()
        if len(rows) > 1:
            rows[1::2] = self.accumulate(self._combine(rows[:-1:2], rows[1::2]), 0)
            rows[2::2] = self._combine(rows[1:-1:2], rows[2::2])
        return np.moveaxis(rows, 0, axis)

    def at(self, array: np.ndarray, places: np.ndarray, values: np.ndarray, /) -> None:
        ranked = np.argsort(places, kind="stable")
        places, values = places[ranked], values[ranked]
        while (repeats := np.flatnonzero(places[:-1] == places[1:])).size:
            firsts = repeats[(repeats - np.searchsorted(places, places[repeats])) % 2 == 0]
            values[firsts] = self._combine(values[firsts], values[firsts + 1])
            places, values = np.delete(places, firsts + 1), np.delete(values, firsts + 1)
        array[places] = self._combine(array[places], values)


def _sliced_product(left: DoubleDouble, right: DoubleDouble) -> DoubleDouble:
    """A matrix product from float64 ones, by Ozaki's method.

    Each row and column is cut into two slices and a rest. The slices have so few bits that their
    products are exact. The error is about 2 ** -90 of the largest entries of the row and column,
    and never more than float64's.
    """
    bits = (np.finfo(np.float64).nmant - math.ceil(math.log2(left.high.shape[-1]))) // 2
    rows, columns = left.exponent.max(-1, keepdims=True), right.exponent.max(-2, keepdims=True)
    a1, a2, a_rest = _slices(*left.parts(rows), bits)
    b1, b2, b_rest = _slices(*right.parts(columns), bits)
    small = a2 @ b2 + (a1 + a2) @ b_rest + a_rest @ (b1 + b2 + b_rest)
    terms = a1 @ b1, a1 @ b2 + a2 @ b1, small
    total = DoubleDouble.of(_in_pieces(lambda x, y, z: x + y + z, *terms))
    if not np.isfinite(total.high).all():
        total = where(np.isfinite(total.high), total, left.high @ right.high)
    return total.scaled(rows + columns)


def _slices(high: np.ndarray, low: np.ndarray, bits: int) -> tuple[np.ndarray, ...]:
    first = np.rint(high * 2.0**bits) / 2.0**bits
    second = np.rint((high - first) * 4.0**bits) / 4.0**bits
    return first, second, (high - first - second) + low
