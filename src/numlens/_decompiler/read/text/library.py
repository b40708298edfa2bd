"""Telling JAX's own functions by name, since a text does not say where a function was defined."""

import jax
import jax.scipy.linalg
import jax.scipy.special

_HOMES = (
    jax.numpy,
    jax.nn,
    jax.numpy.linalg,
    jax.numpy.fft,
    jax.random,
    jax.scipy.linalg,
    jax.scipy.special,
)
# Private functions with no public namesake, and public ones that jit a function of their own name.
_HELPERS = frozenset(
    """cumulative_reduction einsum gather lu_solve normal_real reduce_max reduce_min reduce_sum
    roll_dynamic roll_static rewriting_take scatter_impl shuffle threefry_fold_in threefry_seed
    threefry_split""".split()  # noqa: SIM905
)
_WRAPPED = frozenset("cumsum cumprod fft softmax log_softmax".split())  # noqa: SIM905


def is_jax_function(name: str) -> bool:
    """Whether JAX has a function of this name that would show in a jaxpr as a call."""
    public = name.lstrip("_")
    found = [vars(home)[public] for home in _HOMES if public in vars(home)]
    if name != public:
        return bool(found) or public in _HELPERS
    return any(callable(each) and type(each).__name__ != "function" for each in found) or (
        name in _WRAPPED
    )
