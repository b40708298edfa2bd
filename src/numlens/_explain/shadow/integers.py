"""The shadows of integers.

An integer array is its own shadow while it is right. Once an element has wrapped around, or was
made from a NaN, the shadow is a float64 array that holds the true number there, or NaN.
"""

from collections.abc import Sequence

import numpy as np

from numlens._explain.shadow.arithmetic import WIDE
from numlens._explain.shadow.backend import Pair
from numlens._explain.shadow.indexing import OUTSIDE, index_rows, scatter_targets
from numlens._explain.shadow.moves import MOVES, move
from numlens._explain.shadow.primitives import on_numbers
from numlens._ir import Operation, Type

_MAY_WRAP = {"add", "sub", "mul", "neg", "abs", "square", "integer_pow", "convert_element_type"}
_MAY_WRAP |= {"reduce_sum", "reduce_prod", "cumsum", "cumprod", "dot_general"}
ARITHMETIC = frozenset(_MAY_WRAP | {"div", "rem", "max", "min", "reduce_max", "reduce_min"})
"""These pass a wrong integer on. An operation on bits does not: a hash wraps on purpose."""


def can_wrap(type_: Type) -> bool:
    """Whether wrapping is a fault in this type. Random bits are uint32, and int64 has no shadow."""
    most_bytes = {"int": 4, "uint": 2}.get(type_.family, 0)
    return type_.kind == "array" and most_bytes > 0 and type_.dtype.itemsize <= most_bytes


def is_integer(type_: Type) -> bool:
    return type_.kind == "array" and type_.family in ("int", "uint")


def is_wrong(pair: Pair) -> bool:
    """Whether it is an integer array with an element that is not the true number."""
    if pair.shadow is pair.actual:
        return False
    return pair.actual.dtype.kind in "iu" and pair.shadow.dtype.kind == "f"


def shadow_from_wide(actual: np.ndarray, wide: np.ndarray, type_: Type) -> np.ndarray:
    """The shadow of anything but floats, from a wider run, whose near ties may fall otherwise."""
    if not can_wrap(type_):
        return actual
    limits = np.iinfo(type_.dtype)
    return _shadow(actual, np.where((wide < limits.min) | (wide > limits.max), wide, actual))


def integer_shadows(
    operation: Operation, args: Sequence[Pair], results: Sequence[np.ndarray]
) -> list[np.ndarray] | None:
    """The shadows of an operation's integer results. None if no element is wrong."""
    true = _true_results(operation, args, results[0])
    if true is None:
        return None
    shadows = list(map(_shadow, results, true))
    return None if all(x is y for x, y in zip(shadows, results, strict=True)) else shadows


def _shadow(actual: np.ndarray, true: np.ndarray) -> np.ndarray:
    return actual if np.array_equal(actual, true) else np.asarray(true, np.float64)


def _true(pair: Pair) -> np.ndarray:
    """A shadow may also differ by a choice, as of pivots, that is as right as the actual one."""
    return pair.shadow if is_wrong(pair) else pair.actual


def _true_results(
    operation: Operation, args: Sequence[Pair], actual: np.ndarray
) -> list[np.ndarray] | None:
    name, given = operation.primitive, operation.inputs[0].type if args else operation.type
    if given.family == "float" and name == "convert_element_type":
        number, limits = args[0].actual.astype(np.float64), np.iinfo(actual.dtype)
        fits = (limits.min - 1 < number) & (number < limits.max + 1)
        return [np.where(fits, actual, np.where(np.isfinite(number), np.trunc(number), np.nan))]
    if given.family == "float" and name in ("argmax", "argmin"):
        return [np.where(np.isnan(args[0].actual).any(operation.params["axes"]), np.nan, actual)]
    inherits = any(map(is_wrong, args))
    if name in MOVES and inherits:
        indexed = name.startswith("dynamic")
        data = [arg.actual if indexed and not arg.actual.ndim else _true(arg) for arg in args]
        return move(operation, data)
    may_wrap = name in _MAY_WRAP and can_wrap(operation.type) and can_wrap(given)
    if not (may_wrap or inherits and name in ARITHMETIC):
        return None
    true = on_numbers(WIDE, operation, [WIDE.lift(_true(arg)) for arg in args])
    return None if true is None else [np.trunc(true)]


def badly_indexed(operation: Operation, args: Sequence[Pair]) -> np.ndarray | None:
    """Which elements of the result were read or written by a wrong index. None if there is none."""
    name = operation.primitive
    if name in ("dynamic_slice", "dynamic_update_slice"):
        starts = args[1 if name == "dynamic_slice" else 2 :]
        return np.ones(operation.type.shape, bool) if any(map(is_wrong, starts)) else None
    if not (name == "gather" or name.startswith("scatter")) or not is_wrong(args[1]):
        return None
    indices = args[1]
    wrong: np.ndarray = np.ravel((indices.actual != indices.shadow).any(-1))[index_rows(operation)]
    if name == "gather":
        return wrong
    targets = scatter_targets(operation, indices.actual)
    written = np.zeros(operation.type.shape, bool)
    written.flat[targets[wrong & (targets != OUTSIDE)]] = True
    return written
