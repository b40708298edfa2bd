"""Numbers as messages show them."""

import numpy as np

from numlens._ir import Type

_LARGEST_PLAIN = 1e7  # From here up, float32 has no digit after the point, so show an exponent.
_DIGITS_SHOWN, _HALF_DIGITS_SHOWN = 6, 3  # For a shadow, and for bfloat16 and smaller formats.


def number(value: float, dtype: np.dtype | None = None) -> str:
    """A value as short as its format allows or, without one, to six digits."""
    if dtype is None:
        return rounded(value, _DIGITS_SHOWN)
    if not Type(dtype, ()).inexact:
        return str(int(value))
    if dtype.kind == "f":
        return _plain(float(str(dtype.type(value))))
    return rounded(value, _DIGITS_SHOWN if dtype.kind == "c" else _HALF_DIGITS_SHOWN)


def rounded(value: float, digits: int = _HALF_DIGITS_SHOWN) -> str:
    """A value to some significant digits. A whole number of ordinary size keeps all of its own."""
    is_whole = abs(value) < _LARGEST_PLAIN and value == int(value)
    return _plain(float(value if is_whole else f"{value:.{digits}g}"))


def _plain(value: float) -> str:
    if abs(value) < _LARGEST_PLAIN:
        return repr(value)
    return np.format_float_scientific(value, trim="-")


def index_text(element: tuple[int, ...]) -> str:
    """``[2, 0]``, or nothing for a scalar."""
    return f"[{', '.join(map(str, element))}]" if element else ""
