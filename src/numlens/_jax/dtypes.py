"""Dtypes by the names that people and jaxprs write: ``f32``, ``float32``, ``key<fry>``."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from numlens._ir import Graph, all_operations

_SHORT = (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))
# By the name of a random key's dtype, the name of its generator.
KEY_IMPLEMENTATIONS = {"key<fry>": "threefry2x32", "key<rbg>": "rbg", "key<urbg>": "unsafe_rbg"}


def dtype_named(name: str) -> np.dtype | None:
    """The dtype, or None if JAX has none of that name."""
    if name in KEY_IMPLEMENTATIONS:
        return _key_dtype(KEY_IMPLEMENTATIONS[name])
    return _numeric().get(name)


def is_available(dtype: np.dtype) -> bool:
    """Whether arrays can have this dtype now. The 64-bit ones need JAX's x64 mode."""
    return not isinstance(dtype, np.dtype) or jax.dtypes.canonicalize_dtype(dtype) == dtype


def needs_x64(graph: Graph) -> bool:
    """Whether a graph has values of a dtype that JAX offers only in its 64-bit mode."""
    inner = (atom for op in all_operations(graph) for atom in (*op.inputs, *op.outputs))
    dtypes = {atom.type.dtype for atom in (*graph.inputs, *inner, *graph.outputs)}
    with jax.enable_x64(False):
        return not all(map(is_available, dtypes))


@cache
def _key_dtype(impl: str) -> np.dtype:
    dtype: np.dtype = jax.eval_shape(lambda: jax.random.key(0, impl=impl)).dtype
    return dtype


@cache
def _numeric() -> dict[str, np.dtype]:
    scalars = (value for value in vars(jnp).values() if type(value) is type(jnp.float32))
    dtypes = {np.dtype(scalar).name: np.dtype(scalar) for scalar in scalars}
    dtypes["float0"] = jax.dtypes.float0
    for name, dtype in list(dtypes.items()):
        for long, short in _SHORT:
            name = name.replace(long, short)
        dtypes[name] = dtype
    return dtypes
