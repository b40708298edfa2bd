"""The number system for a reference that is too large for mpmath."""

import numpy as np
from numpy.typing import ArrayLike

from numlens._explain.shadow.arithmetic import Arithmetic, Wide, within_float64
from numlens._explain.shadow.budget import has_float64
from numlens._explain.shadow.double_double.system import DoubleDoubleSystem
from numlens._ir import Graph


class _LongDouble(Wide):
    def lift(self, array: ArrayLike) -> np.ndarray:
        return np.asarray(array).astype(np.longdouble, copy=False)

    def view(self, array: np.ndarray) -> np.ndarray:
        array = self.lift(array)
        return within_float64(array, like=array)


_LONG_DOUBLE, _DOUBLE_DOUBLE = _LongDouble(), DoubleDoubleSystem()


def wide_system(graph: Graph) -> Arithmetic:
    """One with more digits and more range than float64.

    Long double is several times faster than double-double, but on x86 it has only 11 bits more than
    float64, and on Apple silicon and Windows none.
    """
    is_wider = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant
    return _LONG_DOUBLE if is_wider and not has_float64(graph) else _DOUBLE_DOUBLE
