"""The operations of StableHLO and CHLO that work on each element alone."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._jax.hlo.attributes import choice
from numlens._jax.hlo.rules import RULES, Array, RuleInput, defines

_NAMESAKES = """
    abs acos acosh asin asinh atan atan2 atanh bessel_i1e cbrt ceil clamp complex conj cosh digamma
    erf erf_inv erfc exp2 floor imag is_finite lgamma log logistic polygamma real rsqrt
    shift_left shift_right_arithmetic shift_right_logical sign sinh sqrt square tan tanh zeta
"""
_RENAMED = {
    "and": "bitwise_and",
    "cosine": "cos",
    "count_leading_zeros": "clz",
    "divide": "div",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "maximum": "max",
    "minimum": "min",
    "negate": "neg",
    "next_after": "nextafter",
    "not": "bitwise_not",
    "or": "bitwise_or",
    "popcnt": "population_count",
    "remainder": "rem",
    "select": "select",
    "sine": "sin",
    "subtract": "sub",
    "xor": "bitwise_xor",
}
# For each operation, the function of its operands.
FUNCTIONS: dict[str, Callable[..., jax.Array]] = {
    name: getattr(lax, _RENAMED.get(name, name)) for name in (*_NAMESAKES.split(), *_RENAMED)
} | {
    "add": lax.add,
    "fma": getattr(lax, "fma", lambda x, y, z: lax.add(lax.mul(x, y), z)),
    "is_inf": jnp.isinf,
    "is_neg_inf": jnp.isneginf,
    "is_pos_inf": jnp.isposinf,
    "log2": getattr(lax, "log2", jnp.log2),
    "multiply": lax.mul,
    "round_nearest_afz": lax.round,
    "round_nearest_even": partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN),
}
# What XLA's arithmetic means for truth values, which JAX's refuses.
_LOGICAL = {"add": "or", "maximum": "or", "minimum": "and", "multiply": "and"}
_COMPARISONS = {"EQ": lax.eq, "NE": lax.ne, "LT": lax.lt, "LE": lax.le, "GT": lax.gt, "GE": lax.ge}


def function_for(name: str, dtype: np.dtype) -> Callable[..., jax.Array]:
    return FUNCTIONS[_LOGICAL.get(name, name) if dtype == np.bool_ else name]


@defines(*FUNCTIONS)
def _apply(use: RuleInput, *operands: Array) -> Array:
    if use.node.name in ("real", "imag") and not jnp.iscomplexobj(operands[0]):
        return operands[0] if use.node.name == "real" else jnp.zeros_like(operands[0])
    return function_for(use.node.name, use.type.dtype)(*operands)


@defines("power")
def _power(use: RuleInput, base: Array, exponent: Array) -> Array:
    return lax.pow(base, exponent) if use.type.inexact else jnp.power(base, exponent)


@defines("compare")
def _compare(use: RuleInput, left: Array, right: Array) -> Array:
    direction = choice(use.attributes["comparison_direction"])
    if choice(use.attributes.get("compare_type")) == "TOTALORDER":
        left, right = ordered_bits(left), ordered_bits(right)
    return _COMPARISONS[direction](left, right)


def ordered_bits(x: Array) -> Array:
    """Integers whose order is the total order of these floats, in which -0.0 is less than 0.0."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    integer = np.dtype(f"int{8 * x.dtype.itemsize}")
    bits = lax.bitcast_convert_type(x, integer)
    return lax.select(bits < 0, bits ^ np.array(np.iinfo(integer).max, integer), bits)


@defines("convert")
def _convert(use: RuleInput, x: Array) -> Array:
    dtype = use.type.dtype
    if x.dtype == dtype:
        return x
    if jnp.iscomplexobj(x) and use.type.family != "complex":
        x = lax.real(x)
    return lax.convert_element_type(x, dtype)


@defines("bitcast_convert")
def _bitcast_convert(use: RuleInput, x: Array) -> Array:
    return lax.bitcast_convert_type(x, use.type.dtype)


@defines("reduce_precision")
def _reduce_precision(use: RuleInput, x: Array) -> Array:
    return lax.reduce_precision(x, use.attributes["exponent_bits"], use.attributes["mantissa_bits"])


@defines("map")
def _map(use: RuleInput, *operands: Array) -> Array:
    mapped: Array = jnp.vectorize(lambda *scalars: use.functions[0](*scalars)[0])(*operands)
    return mapped


RULES["constant_like"] = lambda use, x: jnp.full_like(x, use.attributes["value"])
