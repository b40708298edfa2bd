"""Dtypes by the names that people and jaxprs write: ``f32``, ``float32``, ``key<fry>``."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_SHORT = (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))
_KEYS = {"key<fry>": "threefry2x32", "key<rbg>": "rbg", "key<urbg>": "unsafe_rbg"}


def dtype_named(name: str) -> Any:
    """The dtype, or None if JAX has none of that name."""
    if name in _KEYS:
        return _key_dtype(_KEYS[name])
    return _numeric().get(name)


def is_available(dtype: Any) -> bool:
    """Whether arrays can have this dtype now. The 64-bit ones need JAX's x64 mode."""
    return not isinstance(dtype, np.dtype) or jax.dtypes.canonicalize_dtype(dtype) == dtype


@cache
def _key_dtype(impl: str) -> Any:
    return jax.eval_shape(lambda: jax.random.key(0, impl=impl)).dtype


@cache
def _numeric() -> dict[str, Any]:
    scalars = (value for value in vars(jnp).values() if type(value) is type(jnp.float32))
    dtypes = {np.dtype(scalar).name: np.dtype(scalar) for scalar in scalars}
    dtypes["float0"] = jax.dtypes.float0
    for name, dtype in list(dtypes.items()):
        for long, short in _SHORT:
            name = name.replace(long, short)
        dtypes[name] = dtype
    return dtypes
