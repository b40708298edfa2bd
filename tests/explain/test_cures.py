"""Each cure that ``explain`` gives is applied, and the fault goes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, lax

import numlens

A = jnp.array
HALF = jnp.zeros(3, jnp.float16)
RANDOM = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float32)
MOVE = 1.6 * np.linalg.qr(RANDOM[:, :4])[0]


def kalman_factor(mend):
    def step(cov, _):
        observe = RANDOM[:2, 4:8]
        innovation = observe @ cov @ observe.T + 0.1 * jnp.eye(2)
        gain = jnp.linalg.solve(innovation, observe @ cov).T
        updated = mend(cov - gain @ innovation @ gain.T)
        return MOVE @ updated @ MOVE.T + 0.1 * jnp.eye(4), updated

    return lambda cov: jnp.linalg.cholesky(lax.scan(step, cov, length=25)[1][-1])


def picked(logits, labels):
    return jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0]


def descent(rate):
    def step(w, _):
        return w - rate * grad(lambda w: jnp.mean((RANDOM.T @ w - 1) ** 2))(w), None

    return lambda w: lax.scan(step, w, length=300)[0]


def sinc(at_zero):
    return lambda x: jnp.where(x == 0, at_zero(x), jnp.sin(x) / jnp.where(x == 0, 1, x))


def scaled_norm(x):
    largest = jnp.abs(x).max()
    return largest * jnp.linalg.norm(x / largest)


# The words of the advice, the arguments, the function, and the function with the advice taken.
CURES = {
    "softplus": ([100.0], lambda x: jnp.log(1 + jnp.exp(x)), jax.nn.softplus),
    "log_softmax": ([A([120.0, 0])], lambda z: jnp.log(jax.nn.softmax(z)), jax.nn.log_softmax),
    "log_sigmoid(-z)": (
        [30.0],
        grad(lambda z: jnp.log(1 - jax.nn.sigmoid(z))),
        grad(lambda z: jax.nn.log_sigmoid(-z)),
    ),
    "largest magnitude": ([A([1e30, 1e30])], jnp.linalg.norm, scaled_norm),
    "add logarithms": (
        [jnp.full(50, 0.01)],
        lambda p: jnp.log(p.prod()),
        lambda p: jnp.log(p).sum(),
    ),
    "epsilon of at least 6.1": (
        [HALF],
        lambda g: g / (jnp.abs(g) + 1e-8),
        lambda g: g / (jnp.abs(g) + 6.2e-5),
    ),
    "this part in float32": (
        [HALF],
        lambda g: g / (jnp.abs(g) + 1e-8),
        lambda g: g / (jnp.abs(g.astype("float32")) + 1e-8),
    ),
    "xlogy": ([0.0], lambda x: x * jnp.log(x), lambda x: jax.scipy.special.xlogy(x, x)),
    "jnp.maximum(count, 1)": (
        [jnp.zeros(3)],
        lambda m: (2 * m).sum() / m.sum(),
        lambda m: (2 * m).sum() / jnp.maximum(m.sum(), 1),
    ),
    "jnp.where(labels < 0, 0, labels)": (
        [RANDOM[:2], A([1, -100])],
        lambda z, y: (picked(z, y) * (y >= 0)).sum(),
        lambda z, y: (picked(z, jnp.where(y < 0, 0, y)) * (y >= 0)).sum(),
    ),
    'mode="fill"': (
        [jnp.ones(3), A([7])],
        lambda x, i: x[i],
        lambda x, i: x.at[i].get(mode="fill", fill_value=0),
    ),
    "mask the operand": (
        [-1.0],
        grad(lambda x: jnp.where(x > 0, x**0.5, 0)),
        grad(lambda x: jnp.where(x > 0, jnp.where(x > 0, x, 1) ** 0.5, 0)),
    ),
    "keep the singular point away": (
        [0.0],
        grad(jnp.sqrt),
        grad(lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1.0)), 0.0)),
    ),
    "all masked": (
        [A([False, False])],
        lambda ok: jax.nn.softmax(jnp.where(ok, 1.0, -jnp.inf)),
        lambda ok: jnp.where(ok.any(), jax.nn.softmax(jnp.where(ok, 1.0, -jnp.inf)), 0),
    ),
    "large finite number": (
        [A([True, False])],
        lambda ok: jnp.sin(jnp.where(ok, 0, -jnp.inf)),
        lambda ok: jnp.sin(jnp.where(ok, 0, -1e4)),
    ),
    "rearrange the formula": (
        [2.0, 0.0],
        grad(lambda k, x: 1 / (1 + (k / x) ** 2)),
        grad(lambda k, x: x**2 / (x**2 + k**2)),
    ),
    "log1p": ([1e-6], lambda x: jnp.log(1 + x), jnp.log1p),
    "expm1": ([1e-6], lambda x: jnp.exp(x) - 1, jnp.expm1),
    "cbrt": ([-8.0], lambda x: x ** (1 / 3), jnp.cbrt),
    "(P + P.T) / 2": (
        [jnp.eye(4)],
        kalman_factor(lambda p: p),
        kalman_factor(lambda p: (p + p.T) / 2),
    ),
    "multiple of the identity": (
        [jnp.ones((2, 2))],
        jnp.linalg.inv,
        lambda a: jnp.linalg.inv(a + 1e-2 * jnp.eye(2)),
    ),
    "cast to a float": ([50_000], lambda n: n * n / 2, lambda n: n.astype(float) * n / 2),
    "keep it an integer": (
        [A(1_700_000_123)],
        lambda t: t.astype(float) - 1.7e9,
        lambda t: (t - 1_700_000_000).astype(float),
    ),
    "before the function that levels off": (
        [11.0],
        lambda u: jnp.arctanh(jnp.tanh(u)),
        lambda u: u,
    ),
    "first terms of the function's series": (
        [0.0],
        jax.hessian(sinc(lambda x: 1.0)),
        jax.hessian(sinc(lambda x: 1 - x**2 / 6)),
    ),
    "lower the learning rate": ([jnp.ones(4)], descent(3.0), descent(0.1)),
    "before any use": (
        [A([1, jnp.nan])],
        lambda x: 2 * x,
        lambda x: 2 * jnp.where(jnp.isnan(x), 0, x),
    ),
}


@pytest.mark.parametrize("advice", CURES)
def test_the_advice_cures_the_fault(advice):
    args, faulty, cured = CURES[advice]
    assert advice in numlens.explain(faulty)(*args).faults[0].help
    assert numlens.explain(cured)(*args).faults == ()


def test_a_nan_of_compiled_code_is_found_and_cured():
    args = RANDOM * 1e5, np.float32(1e5 / 3)
    tempered = jax.jit(lambda logits, scale: jax.nn.softmax(logits * scale))
    if np.isfinite(tempered(*args)).all():
        pytest.skip("this processor does not fuse the product and the subtraction")
    [fault] = numlens.explain(tempered)(*args).faults
    assert fault.kind == "compilation" and "subtract before you scale" in fault.help
    assert "softmax" in fault.source[fault.column - 1 : fault.end_column - 1]
    cured = jax.jit(lambda z, scale: jax.nn.softmax((z - z.max(-1, keepdims=True)) * scale))
    assert numlens.explain(cured)(*args).faults == ()


def test_no_mask_is_spoken_of_where_the_user_wrote_none():
    def loss(x):
        return jax.nn.relu(jnp.linalg.norm(x) - 1)

    [fault] = numlens.explain(grad(loss))(jnp.zeros(2)).faults
    assert fault.kind == "singular-derivative"
    assert "mask" not in f"{fault.message} {fault.chain} {fault.help}"


def test_a_row_that_is_all_masked_is_not_put_down_to_a_later_logarithm():
    def loss(ok):
        weights = jax.nn.softmax(jnp.where(ok, 1.0, -jnp.inf))
        return jax.nn.logsumexp(weights)

    [fault] = numlens.explain(loss)(A([False, False])).faults
    assert "all masked" in fault.help and "weights =" in fault.source
