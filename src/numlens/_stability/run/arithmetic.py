"""The two number systems in which a shadow is computed: wide floats, and mpmath's."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import mpmath
import numpy as np

from numlens._ir import Constant

Array = Any
Function = Callable[..., Any]

# A context of our own, so that the user's mpmath precision is neither read nor changed.
MP = mpmath.MPContext()

_SMALLEST, _LARGEST = 5e-324, float(np.finfo(np.float64).max)
_MULTIPLES_OF_PI = tuple(Fraction(n) for n in ("1", "2", "1/2", "1/4"))
_SHARED_NAMES = [
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
]
_INVERSES = ["asin", "acos", "atan", "asinh", "acosh", "atanh"]


def pi_multiple(value: Any) -> Fraction | None:
    """The multiple of pi that a rounded constant stands for, as in ``jnp.pi / 2 - arctan(x)``."""
    value = np.asarray(value)
    if 0.7 < abs(float(value)) < 6.3:
        for multiple in _MULTIPLES_OF_PI:
            if np.asarray(math.pi * multiple, value.dtype) == abs(value):
                return multiple if value > 0 else -multiple
    return None


class Arithmetic:
    """A number system. Its arrays are NumPy's; ``functions`` has its elementwise primitives."""

    functions: dict[str, Function]

    def lift(self, array: Array) -> Array:
        """A float array, exactly, in this system."""
        raise NotImplementedError

    def view(self, array: Array) -> Array:
        """An array of this system in float64. What is finite or not zero stays so."""
        raise NotImplementedError

    def constant(self, constant: Constant) -> Array:
        return self.lift(constant.data)

    def _derive(self) -> None:
        """Add the primitives that are spelt alike in every system."""
        div, exp, log, sqrt = (self.functions[name] for name in ("div", "exp", "log", "sqrt"))
        power = self.functions["pow"]
        derived: dict[str, Function] = {
            "add": np.add,
            "add_any": np.add,
            "sub": np.subtract,
            "mul": np.multiply,
            "neg": np.negative,
            "abs": np.abs,
            "square": lambda x: x * x,
            "one_minus_square": lambda x: (1 - x) * (1 + x),
            "fma": lambda x, y, z: x * y + z,
            "fmuladd": lambda x, y, z: x * y + z,
            "polynomial": lambda x, *c: reduce(lambda total, term: total * x + term, c[::-1]),
            "rsqrt": lambda x: div(1, sqrt(x)),
            "logistic": lambda x: div(1, 1 + exp(-x)),
            "exp2": lambda x: power(2, x),
            "log2": lambda x: log(x) / log(self.lift(2.0)),
            "clamp": lambda low, x, high: self.functions["min"](
                self.functions["max"](x, low), high
            ),
        }
        self.functions.update(derived)


class Wide(Arithmetic):
    """float64 or, as the shadow of a float64 program, the machine's long double."""

    def __init__(self, dtype: Any = np.float64) -> None:
        self.dtype = dtype
        self.functions = {name: getattr(np, name) for name in _SHARED_NAMES}
        self.functions |= {name: getattr(np, f"arc{name[1:]}") for name in _INVERSES}
        self.functions |= {"div": np.divide, "pow": np.power, "atan2": np.arctan2}
        self.functions |= {"max": np.maximum, "min": np.minimum, "rem": np.fmod}
        self.functions |= {name: getattr(np, name) for name in ("cbrt", "sign", "floor", "ceil")}
        self._derive()

    def lift(self, array: Array) -> Array:
        return np.asarray(array).astype(self.dtype)

    def view(self, array: Array) -> Array:
        if self.dtype is np.float64:
            return np.asarray(array)
        size = np.abs(array)
        kept = np.where(np.isfinite(size) & (size > 0), np.clip(size, _SMALLEST, _LARGEST), size)
        return np.copysign(kept, array).astype(np.float64)


class Exact(Arithmetic):
    """mpmath's numbers at the precision of ``MP``, with IEEE's answers where mpmath raises."""

    def __init__(self) -> None:
        names = (*_SHARED_NAMES, *_INVERSES, "erf", "erfc", "erfinv", "digamma", "sign", "floor")
        unary = {name: getattr(MP, name) for name in (*names, "ceil")}
        unary |= {"cbrt": lambda x: MP.sign(x) * MP.cbrt(abs(x))}
        unary |= {"lgamma": lambda x: MP.re(MP.loggamma(x))}
        unary |= {name: partial(_saturating, name) for name in _SATURATED}
        binary = {"div": _divide, "pow": _power, "atan2": MP.atan2}
        binary |= {"max": partial(_extreme, max), "min": partial(_extreme, min)}
        self.functions = {
            name: np.frompyfunc(partial(_real, function), count, 1)
            for count, table in ((1, unary), (2, binary))
            for name, function in table.items()
        }
        self._derive()

    def lift(self, array: Array) -> Array:
        return np.asarray(_TO_EXACT(np.asarray(array).astype(np.float64)), object)

    def view(self, array: Array) -> Array:
        return np.asarray(_TO_FLOAT(array), np.float64)

    def constant(self, constant: Constant) -> Array:
        if constant.is_scalar and (multiple := pi_multiple(constant.data)):
            return np.asarray(MP.pi * multiple.numerator / multiple.denominator, object)
        return self.lift(constant.data)


def _real(function: Function, *args: Any) -> Any:
    if any(x != x for x in args):
        return MP.nan
    try:
        result = function(*args)
    except (ValueError, ZeroDivisionError, OverflowError):
        return MP.nan
    return MP.nan if isinstance(result, MP.mpc) else result


# What each function gives far below and far above zero, where mpmath would work without end.
_SATURATED = {
    "exp": (0, math.inf),
    "expm1": (-1, math.inf),
    "sinh": (-math.inf, math.inf),
    "cosh": (math.inf, math.inf),
    "tanh": (-1, 1),
    **dict.fromkeys(("sin", "cos", "tan"), (math.nan, math.nan)),
}
_HUGE_BITS = 1100


def _saturating(name: str, x: Any) -> Any:
    if MP.mag(x) > _HUGE_BITS:
        return MP.mpf(_SATURATED[name][x > 0])
    return getattr(MP, name)(x)


def _divide(x: Any, y: Any) -> Any:
    return MP.mpf(x) / y if y else MP.sign(x) * MP.inf


def _power(x: Any, y: Any) -> Any:
    if not x and y < 0:
        return MP.inf
    if MP.mag(y) > _HUGE_BITS and x > 0:
        return _saturating("exp", y * MP.log(x))
    return MP.power(x, y)


def _extreme(choose: Function, x: Any, y: Any) -> Any:
    return choose(x, y)


def _to_float(x: Any) -> float:
    value = float(x)
    if value == 0 and x:
        return _SMALLEST if x > 0 else -_SMALLEST
    return math.copysign(_LARGEST, value) if math.isinf(value) and MP.isfinite(x) else value


_TO_EXACT = np.frompyfunc(MP.mpf, 1, 1)
_TO_FLOAT = np.frompyfunc(_to_float, 1, 1)

EXACT = Exact()
WIDE = Wide()
