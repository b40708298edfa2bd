"""What a variable of a module holds while the module is traced."""

from typing import TypeAlias

import numpy as np

from numlens._jax.dtypes import is_available
from numlens._jax.hlo.attributes import UNKNOWN_SIZE, tensor_type
from numlens._jax.hlo.broadcasts import Stretched
from numlens._jax.hlo.integers import Narrow, Sizes
from numlens._jax.hlo.rules import Array

# A list stands for a tuple, and None for a token.
Datum: TypeAlias = "Array | Sizes | Narrow | Stretched | list[Datum] | None"


class NeedsX64(Exception):
    """The module has a 64-bit value, and JAX's 64-bit mode is off."""


def as_traced(datum: Datum) -> Datum:
    """The datum as a pytree of arrays."""
    if isinstance(datum, list):
        return list(map(as_traced, datum))
    return None if datum is None else as_tensor(datum)


def as_tensor(datum: Datum) -> Array:
    if datum is None or isinstance(datum, list):
        raise ValueError("it has a tuple or a token where an array should be")
    if isinstance(datum, Narrow):
        if not is_available(datum.dtype):
            raise NeedsX64
        return datum.words.astype(datum.dtype)
    return datum.array() if isinstance(datum, (Sizes, Stretched)) else datum


def as_shape(datum: Datum) -> tuple[int, ...]:
    if isinstance(datum, Stretched) and isinstance(datum.source, np.ndarray):
        datum = np.broadcast_to(datum.source, datum.shape)
    elif isinstance(datum, Sizes):
        datum = datum.numbers
    elif isinstance(datum, Narrow):
        datum = datum.words
    if not isinstance(datum, np.ndarray):
        raise ValueError("its shape is computed in a way that numlens cannot follow")
    return tuple(datum.tolist())


def check_type(declared: str, result: Datum) -> None:
    """Raise unless a result has the type that the module gives it."""
    type_ = tensor_type(declared)
    if type_ is None or isinstance(result, (Narrow, Sizes, Stretched)):
        return
    array = as_tensor(result)
    sizes = zip(type_.shape, array.shape, strict=True)
    if array.dtype != type_.dtype or any(x != UNKNOWN_SIZE and x != y for x, y in sizes):
        raise ValueError(f"it gives {array.dtype}{list(array.shape)} in JAX, and not {declared}")
