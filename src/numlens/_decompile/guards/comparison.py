"""Whether two functions agree at some types: by their graphs, or by their values."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from numlens._decompile.simplify.equality import compute_alike
from numlens._ir import Type, all_operations
from numlens._jax.invocation import Function
from numlens._jax.trace.traced import Traced

# Ordinary inputs: on both sides of 1, where many domains end, and small ones, whose sums stay so.
_RANGES = ((0.3, 0.9), (1.2, 3.0), (0.01, 0.2))
# Of the square root of a rounding, since the formula that was repaired may lose half its digits.
_TOLERANCE = 4


def computes_alike(first: Traced, second: Traced) -> bool:
    """Whether both give the same results by the same operations, in whatever order."""
    return first.outputs == second.outputs and compute_alike(first.graph, second.graph, False)


def gives_same_values(traced: Traced, original: Function, repaired: Function) -> bool:
    """Whether the two agree at ordinary inputs, of the types that ``traced`` has.

    A function with effects, or with a loop that other inputs might never end, is not run.
    """
    if any(op.effectful or op.primitive == "while" for op in all_operations(traced.graph)):
        return False

    @jax.jit
    def both(inputs: Sequence[ArrayLike]) -> list[list[ArrayLike]]:
        return [traced.outputs_of(function, inputs) for function in (original, repaired)]

    def agree(bounds: tuple[float, float]) -> bool:
        random = np.random.default_rng(0)
        pairs = zip(traced.graph.inputs, traced.leaves(), strict=True)
        wanted, found = both([_sample(value.type, leaf, random, bounds) for value, leaf in pairs])
        return all(_is_close(got, want) for got, want in zip(found, wanted, strict=True))

    # A wrong size shows at any input, but the original's own fault may show at some.
    return any(map(agree, _RANGES))


def _sample(
    type_: Type, leaf: ArrayLike, random: np.random.Generator, bounds: tuple[float, float]
) -> ArrayLike:
    """Random floats. Indices, masks and keys repeat those of the user's call."""
    if type_.inexact:
        return random.uniform(*bounds, type_.shape).astype(type_.dtype)
    return jnp.resize(jnp.asarray(leaf), type_.shape)


def _numbers(result: ArrayLike) -> np.ndarray:
    is_key = jnp.issubdtype(jnp.result_type(result), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(jnp.asarray(result)) if is_key else result)


def _is_close(got: ArrayLike, want: ArrayLike) -> bool:
    """An infinity, such as a mask's, must be met exactly. A NaN is close to nothing."""
    got, want = _numbers(got), _numbers(want)
    if got.shape != want.shape or not jnp.issubdtype(want.dtype, jnp.inexact):
        return np.array_equal(got, want)
    tolerance = _TOLERANCE * float(jnp.finfo(want.dtype).eps) ** 0.5
    got, want = got.astype(np.complex128), want.astype(np.complex128)
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale)
