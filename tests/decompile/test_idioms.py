"""Code written the usual way comes back as it was written."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tests.decompile.checks import body, normal, round_trip

VALUES = {
    "x": normal(3, 4),
    "y": normal(3, 4, seed=1),
    "v": normal(4),
    "t": normal(2, 3, 4),
    "square": normal(4, 4) + 4 * jnp.eye(4),
    "half": normal(4, dtype=jnp.bfloat16),
    "i": jnp.array([2, -1, 0]),
    "j": jnp.array([1, 9, -2]),
    "n": jnp.int32(2),
    "key": jax.random.key(0),
    "raw": jax.random.PRNGKey(0),
}

UNCHANGED = """
x - (y - v)
(x + y) * v / (x * y)
(-x) ** 2 + 0.1
(x > 0.0) & (y <= 1e-5)
i // 2 + i % 3
half * 0.1
i / j
x[1]
x[:, 1:3]
x[:-1, ::2]
x[:, 1::2]
x.at[:, 1::2].add(1.0)
x[..., None]
t[..., -1]
v[:, None] - v
x[::-1]
x[n]
x[:, n]
x[i]
x[:, i]
x[i, j]
t[:, i, j]
x[i, 1:3]
x[jnp.arange(3), i]
x.at[i].get(mode="fill")
x.at[i].add(y)
x.at[i, j].max(1.5)
x.at[:, 1].set(0.0)
x.at[n].set(v)
x.at[1:].multiply(2.0)
jnp.take(x, i, axis=0)
jnp.take_along_axis(x, i[:, None], axis=1)
jax.ops.segment_sum(x, i, num_segments=5)
lax.dynamic_slice(x, (n, 1), (1, 2))
x @ square
x @ v
x.T @ y
x @ y.T
t @ square
t @ t.mT
jnp.einsum("bqd,bkd->qk", t, t)
jnp.outer(v, v)
jnp.matmul(x, square, precision="highest")
t.transpose(1, 2, 0)
x.reshape(2, 6)
x.ravel()
x.astype(jnp.float16)
jnp.where(x > y, x, 0.0)
jnp.clip(x, -1.0, 1.0)
jnp.clip(x, max=1.0)
jnp.maximum(x, v)
jnp.isnan(x)
x.sum()
x.sum(axis=0)
half.sum()
(x > y).sum(axis=-1)
x.mean(axis=-1, keepdims=True)
t.max(axis=(0, 2))
x.argmin(axis=0)
(x > y).any()
jnp.var(x, axis=0)
jnp.var(x, axis=-1, ddof=1)
jnp.std(x, axis=-1, keepdims=True)
jnp.cumsum(x, axis=0)
jnp.sort(x, axis=0)
jnp.argsort(v)
jnp.zeros((2, 3))
jnp.ones(3, jnp.int32)
jnp.arange(4) * v
jnp.eye(4) + square
jnp.tril(square)
jnp.triu(square, k=1)
jnp.stack([x, y], axis=1)
jnp.concatenate([x, y])
jnp.pad(x, 1)
jnp.broadcast_to(v, (3, 4))
jnp.round(x)
jnp.logaddexp(x, y)
jnp.fft.rfft(x)
jax.nn.softmax(x)
jax.nn.softmax(v)
jax.nn.logsumexp(v, keepdims=True)
x.sum(keepdims=True)
jax.nn.softmax(t, axis=1)
jax.nn.log_softmax(x)
jax.nn.logsumexp(x)
jax.nn.logsumexp(x, axis=-1)
jax.nn.logsumexp(x, axis=0, keepdims=True)
jax.nn.relu(x)
jax.nn.gelu(x)
jax.nn.gelu(x, approximate=False)
jax.nn.silu(x)
jax.nn.elu(x)
jax.nn.leaky_relu(x, 0.2)
jax.nn.softplus(x)
jax.nn.sigmoid(x)
jax.nn.one_hot(i, 5)
jax.scipy.special.xlogy(x, y)
jax.random.normal(key, (2, 3))
jax.random.normal(raw, (3,), dtype=jnp.bfloat16)
jax.random.uniform(key, (3,), minval=-1.0, maxval=2.0)
jax.random.randint(key, (3,), 0, 9)
jax.random.bernoulli(key, 0.25, (3,))
jax.random.categorical(key, x)
jax.random.truncated_normal(key, -1.0, 1.0, (2,))
jax.random.dirichlet(key, v)
jax.random.split(raw, 3)
jax.random.fold_in(key, n)
jnp.linalg.norm(x)
jnp.linalg.norm(x, axis=-1, keepdims=True)
jnp.linalg.solve(square, v)
jnp.linalg.inv(square)
jnp.linalg.det(square)
jnp.linalg.cholesky(square)
jnp.diag(v)
jnp.trace(square)
jnp.roll(v, 1)
jnp.diff(v)
jnp.cross(x[:, :-1], y[:, 1:])
jnp.linspace(0.0, 1.0, 4) * v
jnp.searchsorted(v, x)
lax.fori_loop(0, 3, lambda k, total: total + k, v)
lax.fori_loop(0, n, lambda k, total: total * v, v)
lax.cond(n > 1, lambda: x + y, lambda: x)
lax.while_loop(lambda left: left.sum() > 1.0, lambda left: left / 2.0, v)
"""


def function_of(expression):
    used = [name for name in VALUES if re.search(rf"(?<![\w.]){name}\b(?!=)", expression)]
    function = eval(f"lambda {', '.join(used)}: {expression}", {"jax": jax, "jnp": jnp, "lax": lax})
    return function, *(VALUES[name] for name in used)


@pytest.mark.parametrize("expression", UNCHANGED.strip().splitlines())
def test_an_idiom_comes_back_as_written(expression):
    tolerance = 1e-5 if "@" in expression or "einsum" in expression else 0
    assert body(round_trip(*function_of(expression), tolerance=tolerance)) == f"return {expression}"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("x * 1.0", "x"),
        ("x + 0.0", "x + 0.0"),
        ("0.0 - x", "0.0 - x"),
        ("x + -y", "x - y"),
        ("x**3.0", "x**3.0"),
        ("x.T.T", "x"),
        ("lax.div(i, j)", "lax.div(i, j)"),
        ("lax.rem(i, j)", "lax.rem(i, j)"),
        ("lax.shift_right_logical(i, 1)", "lax.shift_right_logical(i, 1)"),
        ("lax.round(x)", "lax.round(x)"),
        ("lax.rsqrt(x)", "lax.rsqrt(x)"),
        ("lax.clamp(0.0, x, 1.0)", "lax.clamp(0.0, x, 1.0)"),
        ("x.sum() / 12", "x.sum() / 12.0"),
        (
            "i.astype('uint32') + jnp.uint32(4294967295)",
            "i.astype(jnp.uint32) + jnp.uint32(4294967295)",
        ),
        ("(x > 0).astype('float32') * y", "(x > 0.0).astype(jnp.float32) * y"),
        ("jnp.expand_dims(v, 0)", "v[None]"),
        ("jnp.tensordot(x, y, (0, 0))", "x.T @ y"),
        (
            "jax.vmap(lambda row, k: row.at[k].get(mode='clip'))(x, i)",
            'x.at[jnp.arange(3), i].get(mode="clip")',
        ),
    ],
)
def test_only_what_is_exact_is_simplified(written, expected):
    assert body(round_trip(*function_of(written), tolerance=1e-6)) == f"return {expected}"
