"""Reductions, windows and sorting: the operations that take a function of scalars."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._jax.hlo.attributes import choice, pairs
from numlens._jax.hlo.elementwise import function_for, ordered_bits
from numlens._jax.hlo.rules import Array, NoRule, RuleInput, defines, operator_of
from numlens._jax.hlo.tree import MlirRegion

_MONOIDS = ("add", "and", "maximum", "minimum", "multiply", "or", "xor")
_TRIALS = 4096  # Of a comparator. With three keys, each order of their values is then tried.
_FLOATS = (-np.inf, -2, -1, -0.0, 0.0, 1, 2, np.inf)


def _reduced(
    use: RuleInput, operands: Sequence[Array], reduce: Callable[..., object]
) -> Sequence[Array]:
    """JAX knows a sum or a maximum by its function and its initial value."""
    count = len(operands) // 2
    if (name := operator_of(use.node.regions[0])) in _MONOIDS:
        results = reduce(*operands, function_for(str(name), operands[0].dtype))
    else:
        arrays, initial = list(operands[:count]), list(operands[count:])
        results = reduce(arrays, initial, lambda left, right: use.functions[0](*left, *right))
    return jax.tree.leaves(results)


@defines("reduce")
def _reduce(use: RuleInput, *operands: Array) -> Sequence[Array]:
    return _reduced(use, operands, partial(lax.reduce, dimensions=use.integers("dimensions")))


@defines("reduce_window")
def _reduce_window(use: RuleInput, *operands: Array) -> Sequence[Array]:
    rank = operands[0].ndim
    reduce = partial(
        lax.reduce_window,
        window_dimensions=use.integers("window_dimensions"),
        window_strides=use.integers("window_strides", rank),
        padding=pairs(use.attributes.get("padding"), rank),
        base_dilation=use.integers("base_dilations", rank),
        window_dilation=use.integers("window_dilations", rank),
    )
    return _reduced(use, operands, reduce)


@defines("select_and_scatter")
def _select_and_scatter(use: RuleInput, x: Array, source: Array, initial: Array) -> Array:
    """The gradient of a pool, which JAX makes only by differentiating one."""
    select, scatter = use.node.regions
    is_comparison = operator_of(select) == "compare"
    direction = choice(select.nodes[0].attributes["comparison_direction"]) if is_comparison else ""
    is_zero = isinstance(initial, np.ndarray) and not initial.any()
    if direction not in ("GE", "LE") or operator_of(scatter) != "add" or not is_zero:
        raise NoRule
    if not use.type.inexact:
        raise NoRule
    function, identity = (lax.max, -np.inf) if direction == "GE" else (lax.min, np.inf)

    def pool(operand: jax.Array) -> jax.Array:
        window, strides = use.integers("window_dimensions"), use.integers("window_strides", x.ndim)
        padding = pairs(use.attributes.get("padding"), x.ndim)
        start = np.array(identity, x.dtype)
        pooled: jax.Array = lax.reduce_window(operand, start, function, window, strides, padding)
        return pooled

    gradient: jax.Array = jax.vjp(pool, jnp.asarray(x))[1](jnp.asarray(source))[0]
    return gradient


@defines("top_k", "topk")
def _top_k(use: RuleInput, x: Array) -> Sequence[Array]:
    if not use.attributes.get("largest", True):
        raise NoRule
    return lax.top_k(x, use.types[0].shape[-1])


def approximate_top_k(
    use: RuleInput, comparator: MlirRegion, x: Array, indices: Array
) -> Sequence[Array]:
    given = use.attributes.get("mhlo.backend_config") or use.attributes["backend_config"]
    (comparison,) = comparator.nodes
    search = {"GT": lax.approx_max_k, "LT": lax.approx_min_k}
    values, places = search[choice(comparison.attributes["comparison_direction"])](
        jnp.asarray(x),
        given["top_k"],
        given["reduction_dim"],
        given["recall_target"],
        given["reduction_input_size_override"],
        given["aggregate_to_topk"],
    )
    return values, jnp.take_along_axis(indices, places, given["reduction_dim"])


@defines("sort")
def _sort(use: RuleInput, *operands: Array) -> Sequence[Array]:
    """A comparator is known by what it says of every kind of pair, however it is written."""
    (region,) = use.node.regions
    read = {number for node in region.all_nodes() for number in node.operands}
    count = 1 + max(n // 2 for n, each in enumerate(region.arguments) if each.number in read)
    axis, is_stable = use.attributes.get("dimension", -1), bool(use.attributes.get("is_stable"))
    arrays = list(map(jnp.asarray, operands))
    for key, with_nan in _orders():
        if _compares_by(use, [x.dtype for x in operands], count, key, with_nan):
            if key is None:
                return lax.sort(arrays, axis, is_stable, count)
            keys = [jnp.asarray(key(x)) for x in operands[:count]]
            return lax.sort([*keys, *arrays], axis, is_stable, count)[count:]
    raise NoRule


_Key = Callable[[Array], Array] | None  # What to sort in place of an operand. None is JAX's order.


def _orders() -> Iterator[tuple[_Key, bool]]:
    """Each with whether it must hold for NaN too. XLA leaves a plain ``<`` of NaNs undefined."""
    yield from ((None, True), (ordered_bits, True), (lambda x: ~ordered_bits(x), True))
    yield from (
        (None, False),
        (lambda x: ~ordered_bits(jnp.where(x == 0, jnp.zeros_like(x), x)), False),
    )


def _compares_by(
    use: RuleInput, dtypes: Sequence[np.dtype], count: int, key: _Key, nan: bool
) -> bool:
    random = np.random.default_rng(0)

    def sample(dtype: np.dtype) -> np.ndarray:
        is_float = jnp.issubdtype(dtype, jnp.floating)
        values = (*_FLOATS, *[np.nan, -np.nan] * nan) if is_float else (-2, -1, 0, 1, 2)
        return np.asarray(random.choice(values, _TRIALS)).astype(dtype)

    def agrees(samples: list[jax.Array]) -> jax.Array:
        is_less = jnp.zeros(_TRIALS, bool)
        for place in reversed(range(count)):
            left, right = map(key or _as_jax_sorts, samples[2 * place : 2 * place + 2])
            is_less = lax.lt(left, right) | (lax.eq(left, right) & is_less)
        return jnp.all(jax.vmap(use.functions[0])(*samples)[0] == is_less)

    with jax.core.eval_context():
        return bool(jax.jit(agrees)([sample(dtype) for dtype in dtypes for _ in "ab"]))


def _as_jax_sorts(x: Array) -> Array:
    """Both zeros are equal, and every NaN comes last."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    return ordered_bits(jnp.where(jnp.isnan(x), jnp.nan, jnp.where(x == 0, jnp.zeros_like(x), x)))
