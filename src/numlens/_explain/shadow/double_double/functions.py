"""The elementary functions of double-double numbers, each good to about 95 bits or more.

``exp``, ``sin`` and ``cos`` take the nearest entry of a table, and a Taylor series from there.
Their inverses correct NumPy's result by one step of Newton's method.
"""

from collections.abc import Callable, Iterable
from functools import cache, wraps
from math import factorial, log, pi, sqrt

import mpmath
import numpy as np
from mpmath import mpf

from numlens._explain.shadow.double_double.number import (
    LARGEST_EXPONENT,
    DoubleDouble,
    Numbers,
    order,
    where,
)

Function = Callable[..., DoubleDouble]

_MP = mpmath.MPContext()
_MP.prec = 120
_EXP_STEPS, _TURN_STEPS = 256, 512  # The entries for each doubling, and for each full turn.
_LARGEST_ANGLE = 1e12  # Beyond it, the nearest entry cannot be found with one float.
_LARGEST_WHOLE_POWER = 64


def from_mpmath(values: Iterable[mpf]) -> DoubleDouble:
    """A flat array of mpmath's numbers, rounded."""
    rows = []
    for value in values:
        fraction, exponent = mpmath.frexp(value) if mpmath.isfinite(value) else (value, 0)
        kept = max(-2 * LARGEST_EXPONENT, min(exponent, 2 * LARGEST_EXPONENT))
        high = float(fraction)
        rows.append((high, float(_MP.fsub(fraction, high)), kept))
    high_parts, low_parts, exponents = np.reshape(rows, (-1, 3)).T
    return DoubleDouble.from_parts(high_parts, low_parts, exponents)


def _constant(value: mpf) -> DoubleDouble:
    return DoubleDouble.of(from_mpmath([value]).packed()[0, ...])


@cache
def _table(name: str) -> np.ndarray:
    if name == "exp":
        return from_mpmath(2 ** _MP.fdiv(n, _EXP_STEPS) for n in range(_EXP_STEPS)).packed()
    return from_mpmath(_MP.sinpi(2 * n / _TURN_STEPS) for n in range(_TURN_STEPS)).packed()


def _series(terms: range, precise: int) -> Function:
    """The polynomial whose coefficients are 1 / n! for n in ``terms``.

    Those after the first ``precise`` add so little that float64 does for them.
    """
    first = [_constant(_MP.fdiv(1, factorial(n))) for n in terms[:precise]]
    later = [1 / factorial(n) for n in terms[precise:]]

    def total(x: DoubleDouble) -> DoubleDouble:
        result = DoubleDouble.of(np.polyval(later[::-1], x.rounded()))
        for coefficient in reversed(first):
            result = result * x + coefficient
        return result

    return total


_LOG_2, _PI = _constant(+_MP.ln2), _constant(+_MP.pi)
_EXP_SERIES = _series(range(1, 11), 5)
_SIN_SERIES, _COS_SERIES = _series(range(1, 15, 2), 3), _series(range(2, 16, 2), 3)


def _like(plain: np.ufunc) -> Callable[[Function], Function]:
    """Let a function of one operand take floats too, and give NumPy's result at 0, inf and NaN."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def complete(operand: Numbers) -> DoubleDouble:
            x = DoubleDouble.of(operand)
            is_ordinary = np.isfinite(x.high) & (x.high != 0)
            if is_ordinary.all():
                return function(x)
            return where(is_ordinary, function(where(is_ordinary, x, 1.0)), plain(x.high))

        return complete

    return decorate


def _exp_parts(x: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
    """``near`` and ``rest``, such that ``exp(x)`` is ``near * (1 + rest)``."""
    size = x.rounded()
    inside = np.abs(size) < LARGEST_EXPONENT * log(2)
    steps = np.where(inside, np.rint(size * (_EXP_STEPS / log(2))), 0).astype(np.int64)
    near = DoubleDouble.of(_table("exp")[steps % _EXP_STEPS]).scaled(steps // _EXP_STEPS)
    small = where(inside, x, 0.0) - _LOG_2 * (steps / _EXP_STEPS)
    return where(inside, near, np.exp(size)), small * _EXP_SERIES(small)


@_like(np.exp)
def _exp(x: DoubleDouble) -> DoubleDouble:
    near, rest = _exp_parts(x)
    return near * (1 + rest)


@_like(np.expm1)
def _expm1(x: DoubleDouble) -> DoubleDouble:
    near, rest = _exp_parts(x)
    return where(np.isinf(near.high), near, (near - 1) + near * rest)


def _log_of(x: DoubleDouble, x_minus_one: DoubleDouble) -> DoubleDouble:
    doublings = np.where(x.high > 0, x.exponent - (x.high < sqrt(0.5)), 0)
    small = where(doublings == 0, x_minus_one, x.scaled(-doublings) - 1)
    guess = np.log1p(small.rounded())
    result = (small - _expm1(guess)) / np.exp(guess) + guess + _LOG_2 * doublings
    return where(x.high > 0, result, np.log(x.high))


@_like(np.log)
def _log(x: DoubleDouble) -> DoubleDouble:
    return _log_of(x, x - 1)


@_like(np.log1p)
def _log1p(x: DoubleDouble) -> DoubleDouble:
    return _log_of(1 + x, x)


@_like(np.sqrt)
def _sqrt(x: DoubleDouble) -> DoubleDouble:
    half = x.exponent // 2
    guess = DoubleDouble.of(np.sqrt(x.parts(2 * half)[0])).scaled(half)
    return guess + (x - guess * guess) / guess.scaled(1)


def _sin(x: DoubleDouble, quarter_turns: int = 0) -> DoubleDouble:
    """The sine of the angle that lies so many quarter turns further."""
    high, low = x.parts()
    inside = np.abs(high) < _LARGEST_ANGLE
    steps = np.where(inside, np.rint(high * (_TURN_STEPS / (2 * pi))), 0).astype(np.int64)
    small = where(inside, x, 0.0) - _PI * (2 * steps / _TURN_STEPS)
    sine, cosine = (
        DoubleDouble.of(_table("sin")[(steps + quarters * _TURN_STEPS // 4) % _TURN_STEPS])
        for quarters in (quarter_turns, quarter_turns + 1)
    )
    square = -(small * small)
    change = cosine * small * _SIN_SERIES(square) + sine * square * _COS_SERIES(square)
    far = np.exp(1j * high) * np.exp(1j * low) * 1j**quarter_turns
    return where(inside, sine + change, far.imag)


def _cos(x: DoubleDouble) -> DoubleDouble:
    return _sin(x, quarter_turns=1)


def _atan2(rise: Numbers, run: Numbers) -> DoubleDouble:
    y, x = DoubleDouble.of(rise), DoubleDouble.of(run)
    unit = np.maximum(x.exponent, y.exponent)
    guess = DoubleDouble.of(np.arctan2(y.parts(unit)[0], x.parts(unit)[0]))
    sine, cosine = _sin(guess), _cos(guess)
    step = (y * cosine - x * sine) / (x * cosine + y * sine)
    return where(np.isfinite(step.high), guess + step, guess)


def _with_sign(x: DoubleDouble, size: DoubleDouble) -> DoubleDouble:
    return where(np.signbit(x.high), -size, size)


def _sinh(x: DoubleDouble) -> DoubleDouble:
    return (_expm1(x) - _expm1(-x)).scaled(-1)


def _cosh(x: DoubleDouble) -> DoubleDouble:
    half = _sinh(x.scaled(-1))
    return 1 + (half * half).scaled(1)


def _tanh(x: DoubleDouble) -> DoubleDouble:
    """Far from zero it is taken from its tail, so that ``1 - tanh(x)`` keeps its digits."""
    grown = _expm1(abs(x).scaled(1))
    return _with_sign(x, where(grown.rounded() > 1, 1 - 2 / (grown + 2), grown / (grown + 2)))


@_like(np.arcsinh)
def _asinh(x: DoubleDouble) -> DoubleDouble:
    return _with_sign(x, _log1p(abs(x) + x * x / (1 + _sqrt(1 + x * x))))


def _acosh(x: DoubleDouble) -> DoubleDouble:
    return _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1))


def _other_side(x: DoubleDouble) -> DoubleDouble:
    """The cosine of the angle whose sine is ``x``."""
    return _sqrt((1 - x) * (1 + x))


def _pow(base: Numbers, power: Numbers) -> DoubleDouble:
    x, y = DoubleDouble.of(base), DoubleDouble.of(power)
    whole = y.rounded()
    if whole.ndim == 0 and not y.low and whole % 1 == 0 and 0 < abs(whole) <= _LARGEST_WHOLE_POWER:
        result = x
        for bit in f"{abs(int(whole)):b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result if whole > 0 else 1 / result
    is_ordinary = np.isfinite(x.high) & (x.high != 0) & np.isfinite(y.high)
    size = _exp(y * _log(abs(x)))
    plain = np.power(np.where(np.isfinite(y.high), x.high, x.rounded()), whole)
    return where(is_ordinary, size * np.power(np.sign(x.high), whole), plain)


def _rem(x: DoubleDouble, y: DoubleDouble) -> DoubleDouble:
    """It takes the quotient of the rounded operands, since a near tie may fall either way."""
    (x_high, x_low), (y_high, y_low) = x.parts(), y.parts()
    plain = np.fmod(x_high, y_high)
    correction: np.ndarray = x_low - (x_high - plain) / y_high * y_low
    return DoubleDouble.of(plain) + correction


def _stepwise(plain: np.ufunc) -> Function:
    """A function such as ``floor``. It looks at the rounded number, for the reason of ``_rem``."""
    return lambda x: where(x.exponent > np.finfo(np.float64).nmant, x, plain(x.rounded()))


def maximum(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return where((order(a, b) >= 0) | np.isnan(a.high), a, b)


ELEMENTARY: dict[str, Function] = {
    "acos": lambda x: _atan2(_other_side(x), x),
    "acosh": _acosh,
    "asin": lambda x: _atan2(x, _other_side(x)),
    "asinh": _asinh,
    "atan": lambda x: _atan2(x, 1.0),
    "atan2": _atan2,
    "atanh": lambda x: (_log1p(x) - _log1p(-x)).scaled(-1),
    "cbrt": lambda x: _with_sign(x, _exp(_log(abs(x)) / 3)),
    "ceil": _stepwise(np.ceil),
    "cos": _cos,
    "cosh": _cosh,
    "div": lambda x, y: DoubleDouble.of(x) / y,
    "exp": _exp,
    "expm1": _expm1,
    "floor": _stepwise(np.floor),
    "log": _log,
    "log1p": _log1p,
    "max": maximum,
    "min": lambda a, b: -maximum(-a, -b),
    "pow": _pow,
    "rem": _rem,
    "sign": lambda x: DoubleDouble.of(np.sign(x.high)),
    "sin": _sin,
    "sinh": _sinh,
    "sqrt": _sqrt,
    "tan": lambda x: _sin(x) / _cos(x),
    "tanh": _tanh,
}
