"""Random keys and bits. JAX's functions take one key, so arrays of keys need ``vmap``."""

import math

import jax
import numpy as np

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import (
    SPELLINGS,
    Spelt,
    call_with,
    forwarding,
    refusal,
    spells,
)
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import Code, bare, call, dotted, method
from numlens._ir import Atom, Constant, Operation, Shape

_DEFAULT_IMPL = "threefry2x32"

SPELLINGS.update(
    random_clone=forwarding("jax.random.clone"),
    random_unwrap=forwarding("jax.random.key_data"),
    rng_bit_generator=forwarding("lax.rng_bit_generator", "shape"),
    rng_uniform=forwarding("lax.rng_uniform", "shape"),
)


def _mapped(op: Operation, function: str, rank: int, *operands: object, **params: object) -> Code:
    """``function`` applied along the first ``rank`` axes of the operands."""
    single = call_with(op, function, *operands, **params)
    if not rank:
        return single
    given = {key: value for key, value in params.items() if value is not None}
    code = call("partial", dotted(function), **given) if given else dotted(function)
    for _ in range(rank):
        code = call("jax.vmap", code)
    return call(code, *operands)


def _impl(impl: str) -> str | None:
    return None if impl == _DEFAULT_IMPL == jax.config.values["jax_default_prng_impl"] else impl


def _spread(atom: Atom, shape: Shape) -> Atom | Code:
    return atom if atom.type.shape == shape else call("jnp.broadcast_to", atom, shape)


@spells("random_seed")
def _seed(module: Module, op: Operation, impl: str) -> Code:
    return _mapped(op, "jax.random.key", len(op.type.shape), *op.inputs, impl=_impl(impl))


@spells("random_wrap")
def _wrap(module: Module, op: Operation, impl: str) -> Code:
    return call("jax.random.wrap_key_data", *op.inputs, impl=_impl(impl))


@spells("random_split")
def _split(module: Module, op: Operation, shape: Shape) -> Code:
    (key,), count = op.inputs, shape[0] if len(shape) == 1 else shape
    if not key.type.shape:
        return call("jax.random.split", key, *([] if count == 2 else [count]))
    return _mapped(op, "jax.random.split", len(key.type.shape), key, num=count)


@spells("random_fold_in")
def _fold_in(module: Module, op: Operation) -> Code:
    shape = op.type.shape
    key, data = (_spread(atom, shape) for atom in op.inputs)
    data = bare(data) if isinstance(data, Constant) and data.is_scalar else data
    return _mapped(op, "jax.random.fold_in", len(shape), key, data)


@spells("random_bits")
def _bits(
    module: Module, op: Operation, bit_width: int, shape: Shape, num_streams: int = 1
) -> Spelt:
    (key,) = op.inputs
    rank = len(key.type.shape)
    if num_streams == 1:
        return _mapped(op, "jax.random.bits", rank, key, shape=shape, dtype=op.type.dtype)
    if (num_streams, bit_width, str(key.type.dtype)) != (2, 32, "key<fry>"):
        raise refusal(op, "only Threefry's two streams have a public form. Use that generator.")
    words = call("jax.random.key_data", _mapped(op, "jax.random.split", rank, key, num=shape))
    return Step(tuple(op.outputs), call("jnp.unstack", words, axis=-1))


@spells("random_gamma")
def _gamma(module: Module, op: Operation, log_space: bool) -> Code:
    key, alpha = op.inputs
    function = "jax.random.loggamma" if log_space else "jax.random.gamma"
    return _mapped(op, function, len(key.type.shape), key, alpha, dtype=op.type.dtype)


@spells("random_poisson")
def _poisson(module: Module, op: Operation, dtype: np.dtype) -> Code:
    key, rate = op.inputs
    return _mapped(op, "jax.random.poisson", len(key.type.shape), key, rate, dtype=dtype)


@spells("threefry2x32")
def _threefry(module: Module, op: Operation) -> Spelt:
    """One hash for each element: a key of two words, and two counters."""
    shape = op.type.shape
    words = [method(_spread(atom, shape), "ravel") for atom in op.inputs]
    keys, counters = (call("jnp.stack", pair, axis=1) for pair in (words[:2], words[2:]))
    hashed = call(call("jax.vmap", dotted("threefry_2x32"), out_axes=1), keys, counters)
    return Step(tuple(op.outputs), method(hashed, "reshape", (2, *shape)))


@spells("iota_2x32_shape")
def _wide_iota(module: Module, op: Operation, shape: Shape) -> list[Step]:
    size, word = math.prod(shape), np.dtype("uint32")
    if isinstance(size, int) and size > np.iinfo(word).max:
        raise refusal(op, "its counters do not fit in 32 bits. Draw fewer numbers at once.")
    high, low = op.outputs
    return [
        Step(high, call("jnp.zeros", shape, word)),
        Step(low, method(call("jnp.arange", size, dtype=word), "reshape", shape)),
    ]
