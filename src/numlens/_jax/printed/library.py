"""Telling JAX's own functions by name, since a text does not say where a function was defined."""

import inspect
import sys
from functools import cache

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


def has_jax_rule(name: str, rule_name: str | None, is_jitted: bool) -> bool:
    """Whether a ``custom_jvp_call`` prints as one of JAX's own does, and so has JAX's rule.

    A text shows the name of the rule's function, if it is recent, and whether the body is jitted.
    """
    return any(
        rule_name in (None, getattr(function.jvp, "__name__", None))
        and is_jitted == isinstance(function.fun, jax.stages.Wrapped)
        for function in _custom_jvp_functions()
        if getattr(function, "__name__", None) == name
    )


@cache
def _custom_jvp_functions() -> "set[jax.custom_jvp[object]]":
    """Those that JAX defines, public or private, with or without a ``jit`` around them."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
    values = (value for module in modules for value in vars(module).values())
    jitted = type(jax.jit(int))
    unwrapped = (
        inspect.unwrap(value, stop=lambda f: type(f) is not jitted)
        if type(value) is jitted
        else value
        for value in values
    )
    return {value for value in unwrapped if type(value) is jax.custom_jvp}
