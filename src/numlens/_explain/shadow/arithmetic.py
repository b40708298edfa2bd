"""What a number system for shadows offers, and two of them: float64, and mpmath's numbers."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache, partial, reduce
from typing import Protocol, TypeVar

import mpmath
import numpy as np
from mpmath import mpf
from numpy.typing import ArrayLike

from numlens._ir import Constant, Type
from numlens._ir.functions import FUNCTIONS

Elementwise = Callable[..., np.ndarray]
_Numbers = TypeVar("_Numbers")

COMPARISONS: dict[str, Elementwise] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "is_finite": lambda x: np.abs(x) < np.inf,
}
_REDUCERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply}

# A context of our own, so that the user's mpmath precision is neither read nor changed.
MP = mpmath.MPContext()

# What ``view`` gives for a number that is too small or too large for float64.
SMALLEST, LARGEST = math.ulp(0.0), float(np.finfo(np.float64).max)
_MULTIPLES_OF_PI = tuple(Fraction(n) for n in ("1", "2", "1/2", "1/4"))
# Past 2 ** this, which is beyond float64, mpmath's exp and sin take far too long.
_HUGE_BITS = 1100
# Special functions get no more precision than this, as their time grows faster than its square.
_SPECIAL_BITS = 512


def pi_multiple(value: ArrayLike) -> Fraction | None:
    """The multiple of pi that a rounded constant stands for, as in ``jnp.pi / 2 - arctan(x)``."""
    number = np.asarray(value)
    return _rounded_multiples(number.dtype).get(float(number))


@cache
def _rounded_multiples(dtype: np.dtype) -> dict[float, Fraction]:
    signed = [sign * multiple for multiple in _MULTIPLES_OF_PI for sign in (1, -1)]
    return {float(np.asarray(math.pi * multiple, dtype)): multiple for multiple in signed}


def with_derived(
    basic: Mapping[str, Callable[..., _Numbers]],
) -> dict[str, Callable[..., _Numbers]]:
    """A system's own functions, with those that are made from them and from its operators."""
    div, exp, log, sqrt, power = (basic[name] for name in ("div", "exp", "log", "sqrt", "pow"))
    maximum, minimum = basic["max"], basic["min"]
    return {
        **basic,
        "add": operator.add,
        "add_any": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "neg": operator.neg,
        "abs": abs,
        "square": lambda x: x * x,
        "one_minus_square": lambda x: (1 - x) * (1 + x),
        "fma": lambda x, y, z: x * y + z,
        "fmuladd": lambda x, y, z: x * y + z,
        "polynomial": lambda x, *c: reduce(lambda total, term: total * x + term, c[::-1]),
        "rsqrt": lambda x: div(1, sqrt(x)),
        "logistic": lambda x: div(1, operator.add(1, exp(-x))),
        "exp2": lambda x: power(2.0, x),
        "log2": lambda x: div(log(x), log(2.0)),
        "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    }


class Reducer(Protocol):
    """The methods by which one of NumPy's ufuncs is repeated."""

    def reduce(self, array: np.ndarray, axis: int, /) -> np.ndarray: ...

    def accumulate(self, array: np.ndarray, axis: int, /) -> np.ndarray: ...

    def at(self, array: np.ndarray, places: np.ndarray, values: np.ndarray, /) -> None: ...


class Arithmetic(ABC):
    """A number system, whose numbers are held in NumPy arrays. Their operators need not work.

    ``functions`` has its elementwise primitives by name, and ``reducers`` those that reductions and
    accumulations repeat. An array of more than ``largest`` elements gets no shadow. ``error`` is
    the relative error that a long computation in the system may have, where that is counted on.
    """

    functions: dict[str, Elementwise]
    reducers: Mapping[str, Reducer]
    largest: float = math.inf
    error: float = 0.0

    @abstractmethod
    def lift(self, array: ArrayLike) -> np.ndarray:
        """A float array, exactly, in this system."""

    @abstractmethod
    def view(self, array: np.ndarray) -> np.ndarray:
        """An array of this system in float64. What is finite or not zero stays so."""

    def holds(self, type_: Type) -> bool:
        """Whether values of this type have a shadow in this system."""
        is_float = type_.family == "float" and type_.kind == "array"
        return is_float and math.prod(type_.shape) <= self.largest

    def constant(self, constant: Constant) -> np.ndarray:
        """A float constant of the program, in this system."""
        return self.lift(constant.data)

    def compare(self, name: str, *args: np.ndarray) -> np.ndarray:
        """The result of one of the ``COMPARISONS``."""
        return np.asarray(COMPARISONS[name](*args), bool)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.asarray(np.matmul(left, right))


class Wide(Arithmetic):
    """float64."""

    def __init__(self, largest: float = math.inf) -> None:
        self.largest = largest
        basic = {name: getattr(np, row.numpy) for name, row in FUNCTIONS.items() if row.numpy}
        basic |= {"div": np.divide, "pow": np.power, "atan2": np.arctan2, "rem": np.fmod}
        extremes = {"max": np.maximum, "min": np.minimum}
        self.functions, self.reducers = with_derived(basic | extremes), _REDUCERS | extremes

    def lift(self, array: ArrayLike) -> np.ndarray:
        return np.asarray(array).astype(np.float64, copy=False)

    def view(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(array, np.float64)


class Exact(Arithmetic):
    """mpmath's numbers at the precision of ``MP``, with IEEE's answers where mpmath raises."""

    def __init__(self) -> None:
        unary = {
            name: partial(_saturating, name) if row.limits else getattr(MP, row.mpmath)
            for name, row in FUNCTIONS.items()
            if row.mpmath
        }
        unary["cbrt"] = lambda x: MP.sign(x) * MP.cbrt(abs(x))
        unary["lgamma"] = partial(_special, lambda x: MP.re(MP.loggamma(x)))
        unary["digamma"] = partial(_special, MP.digamma)
        unary["erf"], unary["erfc"] = _erf, _erfc
        binary = {"div": _divide, "pow": _power, "atan2": MP.atan2}
        basic: dict[str, Elementwise] = {
            name: _ufunc(partial(_within_domain, name, each), 1) for name, each in unary.items()
        }
        basic |= {name: _ufunc(each, 2) for name, each in binary.items()}
        extremes = {"max": _ufunc(max, 2), "min": _ufunc(min, 2)}
        self.functions, self.reducers = with_derived(basic | extremes), _REDUCERS | extremes

    def lift(self, array: ArrayLike) -> np.ndarray:
        return np.asarray(_TO_EXACT(np.asarray(array).astype(np.float64)), object)

    def view(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(_TO_FLOAT(array), np.float64)

    def constant(self, constant: Constant) -> np.ndarray:
        if constant.is_scalar and (multiple := pi_multiple(constant.data)):
            return np.asarray(MP.pi * multiple.numerator / multiple.denominator, object)
        return self.lift(constant.data)


def _ufunc(function: Callable[..., mpf], operands: int) -> np.ufunc:
    """A function of mpmath's numbers, for arrays. It gives NaN where it has no real result."""

    def real(*args: mpf) -> mpf:
        if any(x != x for x in args):
            return MP.nan
        try:
            result = function(*args)
        except (ValueError, ZeroDivisionError, OverflowError):
            return MP.nan
        return MP.nan if isinstance(result, MP.mpc) else result

    ufunc: np.ufunc = np.frompyfunc(real, operands, 1)
    return ufunc


def _within_domain(name: str, function: Callable[[mpf], mpf], x: mpf) -> mpf:
    """Outside it, mpmath would take long to find a complex result."""
    low, high = FUNCTIONS[name].domain
    return function(x) if low <= x <= high else MP.nan


def _saturating(name: str, x: mpf) -> mpf:
    """An elementary function, which gives its limit for a huge operand."""
    row = FUNCTIONS[name]
    if row.limits and MP.mag(x) > _HUGE_BITS:
        return MP.mpf(row.limits[x > 0])
    return getattr(MP, row.mpmath or name)(x)


def _special(function: Callable[[mpf], mpf], x: mpf) -> mpf:
    with MP.workprec(min(MP.prec, _SPECIAL_BITS)):
        return function(x)


def _erf(x: mpf) -> mpf:
    """Far from zero it is taken from its tail, so that ``1 - erf(x)`` keeps its digits."""
    return MP.erf(x) if abs(x) < 1 else MP.sign(x) * (1 - _special(MP.erfc, abs(x)))


def _erfc(x: mpf) -> mpf:
    return 1 - _erf(x) if x < 1 else _special(MP.erfc, x)


def _divide(x: mpf, y: mpf) -> mpf:
    return MP.mpf(x) / y if y else MP.sign(x) * MP.inf


def _power(x: mpf, y: mpf) -> mpf:
    if not x and y < 0:
        return MP.inf
    if MP.mag(y) > _HUGE_BITS and x and (x > 0 or MP.isint(y)):
        size = _saturating("exp", y * MP.log(abs(x)))
        return size if x > 0 or MP.isint(y / 2) else -size
    if x < 0 and MP.isfinite(y) and not MP.isint(y):
        return MP.nan
    return MP.power(x, y)


def within_float64(rounded: np.ndarray, like: np.ndarray) -> np.ndarray:
    """``rounded`` in float64, kept finite and not zero wherever ``like`` is so."""
    size = np.clip(np.abs(rounded), SMALLEST, LARGEST)
    is_ordinary = np.isfinite(like) & (like != 0)
    return np.asarray(np.where(is_ordinary, np.copysign(size, like), like), np.float64)


def _to_float(x: mpf) -> float:
    value = float(x)
    if value == 0 and x:
        return SMALLEST if x > 0 else -SMALLEST
    return math.copysign(LARGEST, value) if math.isinf(value) and MP.isfinite(x) else value


_TO_EXACT = np.frompyfunc(MP.mpf, 1, 1)
_TO_FLOAT = np.frompyfunc(_to_float, 1, 1)

EXACT = Exact()
WIDE = Wide()
