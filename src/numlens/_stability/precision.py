"""What each floating-point format can hold, and how wrong a result in it may be."""

from functools import cache
from math import log10
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

# The relative error above which a result is wrong, by the format's number of fraction bits.
_TOLERANCES = {7: 6e-2, 10: 1e-2, 23: 1e-4, 52: 1e-10}


class Precision(NamedTuple):
    """A format's limits. An absolute error below ``floor`` is lost in its underflow."""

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
def precision_of(dtype: Any) -> Precision:
    info: Any = jnp.finfo(dtype)
    eps, tiny = float(info.eps), float(info.tiny)
    # float16 has subnormals, and so little range that none of it can be spared.
    floor = tiny if info.bits < 32 and tiny > 1e-10 else tiny / eps
    tolerance = _TOLERANCES.get(info.nmant, 4 * eps)
    return Precision(np.dtype(dtype).name, eps, tiny, float(info.max), tolerance, floor)


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def relative_error(got: Any, want: Any, floor: Any = 0.0) -> Any:
    """Elementwise, in float64. Infinite where only one of the two is a finite number."""
    got, want = np.asarray(got, np.float64), np.asarray(want, np.float64)
    with np.errstate(all="ignore"):
        error = np.abs(got - want) / (np.abs(want) + floor)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    error = np.where(np.isfinite(got) & np.isfinite(want), np.minimum(error, 1e300), np.inf)
    return np.where(same, 0.0, error)


def number(value: float, dtype: Any = None) -> str:
    """A value as messages show it: as short as its format allows, or to six digits."""
    if dtype is not None and not is_float(dtype):
        return str(int(value))
    if dtype is not None and np.dtype(dtype).kind == "f":
        shortest = float(str(np.dtype(dtype).type(value)))
        return repr(shortest) if abs(shortest) < 1e7 else _scientific(shortest)
    rounded = float(f"{value:.{6 if dtype is None else 3}g}")
    return repr(rounded) if abs(rounded) < 1e7 else _scientific(rounded)


def _scientific(value: float) -> str:
    return np.format_float_scientific(value, trim="-")
