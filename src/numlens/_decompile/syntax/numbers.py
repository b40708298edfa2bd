"""Numbers in the shortest text that gives back the same bits."""

import math
from functools import lru_cache

import jax.numpy as jnp
import numpy as np

from numlens._decompile.syntax.code import PRIMARY, SUM, UNARY, Code, dotted

_MOST_DIGITS = 17  # Enough for any float64.
_WHOLE_BELOW = 2**24  # Up to here float32 holds every whole number, so all its digits are exact.


def number(value: complex, dtype: np.dtype | None = None) -> Code:
    """A Python number, rounded as far as storing it in ``dtype`` allows."""
    if isinstance(value, int):
        return Code((repr(value),), UNARY if value < 0 else PRIMARY)
    if isinstance(value, float):
        return _real(abs(value), math.copysign(1, value) < 0, dtype)
    return _complex(value, None if dtype is None else jnp.finfo(dtype).dtype)


@lru_cache(maxsize=1024)
def _real(size: float, negative: bool, dtype: np.dtype | None) -> Code:
    if not math.isfinite(size):
        parts = dotted(f"jnp.{size}").parts
    elif dtype is not None and _same(math.pi, size, dtype) and dtype.itemsize >= 4:
        parts = dotted("jnp.pi").parts
    else:
        parts = (_shortest(size, dtype),)
    return Code(("-", *parts), UNARY) if negative else Code(parts)


def _shortest(size: float, dtype: np.dtype | None) -> str:
    """Whole numbers keep their digits: 65504.0 says more than 65500.0, though both round alike."""
    if (
        dtype is not None
        and dtype != np.float64
        and not (size.is_integer() and size < _WHOLE_BELOW)
    ):
        candidates = (float(f"{size:.{digits}g}") for digits in range(1, _MOST_DIGITS + 1))
        size = next(candidate for candidate in candidates if _same(candidate, size, dtype))
    text = np.format_float_scientific(size, trim="-") if size >= _WHOLE_BELOW else repr(size)
    return text.replace("e+", "e").replace("e0", "e").replace("e-0", "e-")


def _same(candidate: float, size: float, dtype: np.dtype) -> bool:
    """JAX may round a Python float to float32 on its way to a narrower type."""
    with np.errstate(over="ignore"):
        routes = (candidate, np.float32(candidate)) if dtype.itemsize < 4 else (candidate,)
        return all(float(np.asarray(route).astype(dtype)) == size for route in routes)


def _complex(value: complex, dtype: np.dtype | None) -> Code:
    real, imaginary = number(value.real, dtype), number(abs(value.imag), dtype)
    # Writing a + bj is arithmetic, which loses negative zeros and turns infinities into NaNs.
    plain = all(
        math.isfinite(part) and (part != 0 or math.copysign(1, part) > 0)
        for part in (value.real, value.imag)
    )
    if not plain or len(imaginary.parts) > 1:
        return Code(("complex(", *real.parts, ", ", *number(value.imag, dtype).parts, ")"))
    unit = str(imaginary.parts[0]).removesuffix(".0") + "j"
    if value.real == 0 and value.imag >= 0:
        return Code((unit,))
    return Code((*real.parts, " - " if value.imag < 0 else " + ", unit), SUM)
