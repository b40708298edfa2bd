"""Operations that work on each element alone."""

import numpy as np

from numlens._decompile.emit.constants import weakened
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import (
    SPELLINGS,
    Spelt,
    call_with,
    forwarding,
    spells,
)
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import Code, as_array, binary, call, resolve
from numlens._ir import Operation, Type, Value

_NAMESAKES = """
    abs acos acosh acospi add asin asinh asinpi atan atan2 atan2pi atanh atanpi bessel_i0e
    bessel_i1e cbrt ceil clamp clz complex conj cos cosh cospi digamma div eq erf erf_inv erfc exp
    exp2 exp2m1 expm1 floor fma fmuladd ge gt igamma igamma_grad_a igammac imag is_finite le lgamma
    log log1p log2 log2p1 logistic lt max min mul mulhi ne neg nextafter polygamma population_count
    pow random_gamma_grad real reduce_precision rem round rsqrt shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sinpi sqrt square stage stop_gradient sub tan tanh tanpi zeta
"""
SPELLINGS.update({name: forwarding(f"lax.{name}") for name in _NAMESAKES.split()})
SPELLINGS.update({name: forwarding(f"lax.bitwise_{name}") for name in ("and", "or", "xor", "not")})
SPELLINGS.update(
    add_any=forwarding("lax.add"),
    bitcast_convert_type=forwarding("lax.bitcast_convert_type", "new_dtype"),
    copy=forwarding("jnp.copy"),
    integer_pow=forwarding("lax.integer_pow", "y"),
    regularized_incomplete_beta=forwarding("lax.betainc"),
)

_TOTAL_ORDER = {"eq_to": "==", "le_to": "<=", "lt_to": "<"}


@spells("one_minus_square")
def _one_minus_square(module: Module, op: Operation) -> Code:
    (x,) = op.inputs
    if resolve("lax.one_minus_square"):
        return call("lax.one_minus_square", x)
    return binary(binary(1.0, "-", x), "*", binary(1.0, "+", x))


@spells("polynomial")
def _polynomial(module: Module, op: Operation, **params: object) -> Code:
    return call_with(op, "lax.polynomial", op.inputs[0], op.inputs[1:], **params)


@spells("convert_element_type")
def _convert(module: Module, op: Operation, new_dtype: np.dtype, weak_type: bool) -> Code:
    (x,) = op.inputs
    if not weak_type:
        return call("lax.convert_element_type", x, new_dtype)
    source, target = x.type.family, op.type.family
    # Promotion by a Python number gives a weak type, if that number is of a higher kind.
    if target == "float" and source in ("bool", "int", "uint"):
        return binary(as_array(x), "*", 1.0)
    if target == "int" and source == "bool":
        return binary(as_array(x), "*", 1)
    same = x.type.dtype == new_dtype
    return weakened(x if same else call("lax.convert_element_type", x, new_dtype), op.type)


@spells("select_n")
def _select_n(module: Module, op: Operation) -> Code:
    """Simplifying leaves some operands to broadcast, which ``select_n`` does not do."""
    shape = op.type.shape
    which, *cases = (
        atom if atom.type.shape == shape else call("jnp.broadcast_to", atom, shape)
        for atom in op.inputs
    )
    return call("lax.select_n", which if op.inputs[0].type.shape else op.inputs[0], *cases)


@spells(*_TOTAL_ORDER)
def _compare_in_total_order(module: Module, op: Operation) -> Spelt:
    """Floats in total order are their bits as signed integers, with the negative ones reversed."""
    symbol, type_ = _TOTAL_ORDER[op.primitive], op.inputs[0].type
    if type_.family != "float":
        return binary(as_array(op.inputs[0]), symbol, as_array(op.inputs[1]))
    integer = np.dtype(f"int{8 * type_.dtype.itemsize}")
    steps, ranks = [], []
    for atom in op.inputs:
        bits, rank = (Value(Type(integer, atom.type.shape), hint=n) for n in ("bits", "rank"))
        flipped = binary(bits, "^", int(np.iinfo(integer).max))
        steps.append(Step(bits, call("lax.bitcast_convert_type", atom, integer)))
        steps.append(Step(rank, call("jnp.where", binary(bits, "<", 0), flipped, bits)))
        ranks.append(rank)
    return [*steps, Step(op.outputs[0], binary(ranks[0], symbol, ranks[1]))]
