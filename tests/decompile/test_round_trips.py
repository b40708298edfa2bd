"""Each family of primitives gives the original's results, as idioms and in literal mode."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

import numlens
from tests.decompile.checks import assert_differentiates_alike, assert_tidy, normal, round_trip

X, IMAGE, KERNEL = normal(4, 4), normal(2, 6, 5, 2), normal(3, 2, 2, 3)
DEFINITE = X @ X.T + jnp.eye(4)
ROWS = jnp.array([3, -1, 9, 0])
KEY = jax.random.key(7)


def gradient(function):
    return jax.grad(lambda x, *rest: jnp.sin(function(x, *rest)).sum())


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (2, 1), "SAME")


def convolve(image, kernel):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(image, kernel, (2, 1), "SAME", (1, 1), (1, 2), layout)


def halve_until_small(x):
    return lax.while_loop(lambda s: s[0].sum() > 0.1, lambda s: (s[0] / 2, s[1] + 1), (abs(x), 0))


def recurrence(weights, x):
    def cell(carry, row):
        state, count = carry
        state = lax.cond(row[0] > 0, jnp.tanh, jnp.sin, weights @ state + row)
        return (state, count + 1), {"size": state.sum(), "count": count}

    return lax.scan(cell, (x[0], 0), x, reverse=True, unroll=2)[1]["size"]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(lambda _, x: (x, None), lambda limit, _, g: (jnp.clip(g, -limit, limit),))


@jax.custom_jvp
def straight_through(x, scale):
    return jnp.round(x * scale), x.argmax()


@straight_through.defjvp
def straight_through_jvp(primals, tangents):
    return straight_through(*primals), (tangents[0] * 3, np.zeros((), jax.dtypes.float0))


def saving(policy):
    return jax.checkpoint(lambda x: jnp.sin(checkpoint_name(x @ x, "square")), policy=policy)


CASES = {
    "scatter modes": (lambda x, i: [x.at[i].min(0, mode=m) for m in ("clip", "drop")], X, ROWS),
    "scatter apply": (lambda x, i: x.at[i].apply(jnp.sin), X, ROWS),
    "gather fill": (lambda x, i: x.at[i].get(mode="fill", fill_value=7), X, ROWS),
    "gather gradient": (gradient(lambda x, i: x[i, ::2] * x[:, i][:, :2]), X, ROWS),
    "windows": (jax.vmap(lambda x, i: lax.dynamic_slice(x, (i,), (2,))), X, ROWS),
    "convolution gradient": (gradient(convolve), IMAGE, KERNEL),
    "pooling gradient": (gradient(max_pool), X),
    "pooling tangent": (lambda x: jax.jvp(max_pool, (x,), (x * x,)), X),
    "integer pooling": (lambda i: lax.reduce_window(i, 0, lax.add, (2,), (1,), "VALID"), ROWS),
    "own reduction": (
        lambda x: lax.reduce((x, x), (0.0, 1.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), (0,)),
        X,
    ),
    "sorting": (lambda x, i: (lax.sort((x[0], i), num_keys=1), lax.top_k(x, 2)), X, ROWS),
    "total order": (lambda x: jnp.searchsorted(jnp.array([-0.0, 0.0, jnp.nan]), x * 0), X),
    "one-item tuples": (lambda x: (jnp.nonzero(x[0], size=2), jnp.gradient(x, axis=(0,))), X),
    "running totals": (lambda x: (lax.cumlogsumexp(x, 1, reverse=True), lax.cummax(x)), X),
    "decompositions": (lambda a: [*lax.linalg.svd(a), *lax.linalg.lu(a), *lax.linalg.eig(a)], X),
    "raw reflectors": (lambda a: tuple(jnp.linalg.qr(a, mode="raw")), X),
    "solve gradient": (gradient(jnp.linalg.solve), DEFINITE, X[0]),
    "cholesky gradient": (gradient(jnp.linalg.cholesky), DEFINITE),
    "conjugate gradients": (lambda a, b: jax.scipy.sparse.linalg.cg(a, b)[0], DEFINITE, X[0]),
    "fourier": (gradient(lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2)), X),
    "special": (lambda x: (lax.betainc(abs(x), 2.0, 0.5), lax.zeta(abs(x) + 2, 1.0)), X),
    "many keys": (
        jax.vmap(lambda k: jax.random.normal(jax.random.fold_in(k, 1), (2,))),
        jax.random.split(KEY),
    ),
    "other generator": (lambda n: jax.random.bits(jax.random.key(n, impl="rbg"), (3,)), ROWS[0]),
    "gamma": (lambda k, a: jax.random.gamma(k, abs(a)), KEY, X[0]),
    "closed-over key": (lambda x: x + jax.random.uniform(KEY, x.shape), X),
    "narrow floats": (lambda x: (x.astype(jnp.float8_e4m3fn) * 2, x.astype(jnp.int4)), X),
    "complex numbers": (lambda x: x * complex(-0.0, np.inf) + (1 - 2j), X),
    "weak results": (
        lambda i, s: (i * 0.5, jnp.full(2, 1.0), jax.grad(lambda t: (t * X).sum())(s)),
        ROWS,
        2.0,
    ),
    "while": (halve_until_small, X),
    "while under vmap": (jax.vmap(halve_until_small), X),
    "switch": (lambda i, x: lax.switch(i, [jnp.sin, jnp.cos, lambda v: v * 2], x), ROWS[2], X),
    "scan": (recurrence, X, X),
    "scan gradient": (gradient(recurrence), X, X),
    "scan of nothing": (lambda x: lax.scan(lambda c, _: (None, x), None, length=3)[1], X),
    "platforms": (lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), X),
    "checkpoint gradient": (gradient(saving(jax.checkpoint_policies.dots_saveable)), X),
}


@pytest.mark.parametrize("literal", [False, True], ids=["idiomatic", "literal"])
@pytest.mark.parametrize("name", CASES)
def test_round_trip(name, literal):
    tolerance = 1e-4 if "gradient" in name else 0
    assert_tidy(round_trip(*CASES[name], tolerance=tolerance, literal=literal).source)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: clip_gradient(0.6, x) * 2 + clip_gradient(0.1, x * x),
        lambda x: straight_through(x, 2.0)[0] * x,
        lambda x: lax.stop_gradient(x) * x,
        lambda x: lax.scan(lambda c, row: (clip_gradient(0.5, c * row), c), x[0], x)[1],
        lambda x: jax.nn.relu(x * jnp.eye(4)) + jax.vmap(jax.nn.softplus)(x),
        lambda x: jnp.ldexp(x, 2),
        lambda x: lax.custom_root(
            lambda y: y**3 - x, x, lambda f, _: jnp.cbrt(x), lambda g, y: y / g(jnp.ones_like(y))
        ),
        lambda x: x[ROWS] + x.at[ROWS].get(mode="clip"),
        lambda x: lax.clamp(0.0, x * jnp.eye(4), 1.0),
        lambda x: lax.fori_loop(0, 3, lambda i, v: jnp.sin(v) * i, x),
    ],
)
def test_the_output_differentiates_as_the_original_does(function):
    program = round_trip(function, X, tolerance=1e-6)
    assert_tidy(program.source)
    assert_differentiates_alike(function, program, X)


def test_a_rule_that_calls_its_own_function_holds_for_higher_derivatives():
    @jax.custom_jvp
    def grow(x):
        return jnp.exp(x)

    grow.defjvps(lambda tangent, result, x: 2 * grow(x) * tangent)
    program = round_trip(grow, jnp.float32(0.0))
    assert jax.grad(jax.grad(jax.grad(program)))(0.0) == 8
    assert program.source.count("defjvp") == 1


def test_a_rule_that_cannot_be_recovered_raises_when_differentiated():
    @jax.custom_jvp
    def no_rule(x):
        return x + 1

    @no_rule.defjvp
    def refuse(primals, tangents):
        raise RuntimeError("not differentiable")

    program = round_trip(lambda x: no_rule(x), jnp.float32(1.0))
    with pytest.raises(NotImplementedError, match="no_rule has lost its derivative rule"):
        jax.grad(program)(1.0)


POLICIES = jax.checkpoint_policies


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        (POLICIES.dots_with_no_batch_dims_saveable, "policies.dots_with_no_batch_dims_saveable"),
        (POLICIES.save_only_these_names("square", "b"), 'save_only_these_names("b", "square")'),
        (
            POLICIES.save_from_both_policies(
                POLICIES.dots_saveable, POLICIES.save_only_these_names("square")
            ),
            "save_from_both_policies(",
        ),
        (lambda *_, **__: True, "policy=checkpoint_policy"),
    ],
)
def test_a_checkpoint_keeps_its_policy(policy, text):
    program = round_trip(saving(policy), X, tolerance=1e-5)
    assert text in program.source
    assert_differentiates_alike(saving(policy), program, X)


def test_the_users_jit_stays_one_function():
    @jax.jit
    def fused(a, b):
        return a * b + a

    program = round_trip(lambda x, v: (fused(x, x), fused(v, v)), normal(50, 9), normal(70))
    assert program.source.count("@jax.jit\ndef fused(a, b):") == program.source.count("@") == 1


def test_the_random_number_setting_travels_with_the_program():
    def draw(key):
        return jax.random.normal(key, (3,))

    with jax.threefry_partitionable(False):
        program, expected = round_trip(draw, KEY), draw(KEY)
    assert program(KEY).tolist() == expected.tolist() != draw(KEY).tolist()
    with pytest.raises(numlens.Unsupported, match="Set that outside"):
        numlens.decompile(jax.threefry_partitionable(False)(draw))(KEY)
