"""``explain`` gives the same verdicts whatever the machine's long double and its products are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import numlens
from numlens._decompile import execute

COUNT = 50_000  # Too many for mpmath.
RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(128, 128))


@pytest.fixture(autouse=True)
def short_long_double(monkeypatch):
    """As on Apple silicon and on Windows."""
    monkeypatch.setattr(np, "longdouble", np.float64)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def blamed(explanation):
    return [f.source[f.column - 1 : f.end_column - 1] for f in explanation.faults]


def between(low, high):
    return np.linspace(low, high, COUNT)


LOSSES = {
    "1 - jnp.cos(x)": (lambda x: (1 - jnp.cos(x)) / x**2, between(1e-9, 1e-8)),
    "jnp.exp(x) - 1": (lambda x: (jnp.exp(x) - 1) / x, between(1e-30, 1e-25)),
    "jnp.sqrt(x + 1) - jnp.sqrt(x)": (lambda x: jnp.sqrt(x + 1) - jnp.sqrt(x), between(1e20, 1e21)),
    "x @ x / COUNT - x.mean() ** 2": (lambda x: x @ x / COUNT - x.mean() ** 2, 1e9 + between(0, 1)),
    "1 - lax.erf(x)": (lambda x: jnp.full(COUNT, 2.0) * (1 - lax.erf(x)), 7.0),
    "jnp.exp(x)": (lambda x: jnp.log(1 + jnp.exp(x)), between(800, 900)),
}


@pytest.mark.parametrize("expression", LOSSES)
def test_a_fault_of_a_large_float64_program_is_found(float64, expression):
    function, x = LOSSES[expression]
    explanation = numlens.explain(function)(x)
    assert blamed(explanation) == [expression]
    assert np.isfinite(explanation.faults[0].expected)
    assert explanation.remarks == ()


def network(w, x):
    hidden = jnp.tanh(x @ w / 10)[np.arange(200) % 50]
    return jax.nn.log_softmax(jnp.pad(hidden, 1, constant_values=-1e9)).cumsum(0)[-2, 1:-1].mean()


HEALTHY = {
    "a gradient": (jax.grad(network), MATRIX, MATRIX.T),
    "a residual": (lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1, between(-5, 5)),
    "steps": (lambda x: jnp.floor(x**0.5) + x % 0.1, np.arange(COUNT, dtype=float)),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_large_float64_program_is_clean(float64, name):
    function, *args = HEALTHY[name]
    explanation = numlens.explain(function)(*args)
    assert (explanation.faults, explanation.remarks) == ((), ())


def test_a_large_float64_program_is_repaired(float64):
    x = between(1e-9, 1e-8)
    stable = numlens.stabilize(lambda x: (1 - jnp.cos(x)) / x**2)(x)
    np.testing.assert_allclose(stable(x), 0.5, rtol=1e-12)


def test_a_repair_is_checked_beyond_the_range_of_float64():
    x = RANDOM.uniform(900, 1000, (30, 40)).astype(np.float32)
    stable = numlens.stabilize(lambda x: jnp.log(jnp.exp(x).sum(-1)))(x)
    np.testing.assert_allclose(stable(x), jax.nn.logsumexp(x, -1), rtol=1e-6)
    assert stable.repairs[0].error_after < 1e-6


def test_a_shadow_that_is_no_more_precise_is_named(float64):
    def function(a):
        factor = lax.linalg.cholesky(a @ a.T + jnp.eye(len(a)))
        return lax.fori_loop(0, 100, lambda _, x: x * 0.99, factor)

    line = function.__code__.co_firstlineno
    (remark,) = numlens.explain(function)(MATRIX).remarks
    assert remark.startswith("not seen: lost accuracy in cholesky at ")
    assert f":{line + 1} and the loop at " in remark and f":{line + 2}." in remark
    assert numlens.stabilize(function)(MATRIX).remarks == (remark,)
    assert numlens.explain(jnp.linalg.inv)(MATRIX.astype(np.float32)).remarks == ()


@pytest.fixture
def tensor_cores(monkeypatch):
    """Products as a GPU computes them by default, from operands rounded to TF32."""
    apply = execute.apply

    def rounding(operation, args):
        is_default = "precision" not in operation.params
        if operation.primitive == "dot_general" and is_default:
            args = [lax.reduce_precision(arg, 8, 10) for arg in args]
        return apply(operation, args)

    monkeypatch.setattr(execute, "apply", rounding)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


W = MATRIX.astype(np.float32)


def test_tf32_products_are_no_fault(tensor_cores, monkeypatch):
    explanation = numlens.explain(jax.grad(network))(W, W.T)
    assert explanation.faults == ()
    assert "float32 products run in TF32" in explanation.remarks[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert numlens.explain(jax.grad(network))(W, W.T).faults


def test_a_fault_after_a_tf32_product_is_still_found(tensor_cores):
    assert blamed(numlens.explain(lambda w: 1 - jnp.cos(w @ w * 1e-6))(W)) == [
        "1 - jnp.cos(w @ w * 1e-6)"
    ]


def test_the_highest_precision_is_judged_as_float32(tensor_cores):
    with jax.default_matmul_precision("highest"):
        explanation = numlens.explain(lambda w: 1 - jnp.cos(w @ w * 1e-3))(np.abs(W) / 5)
    assert (len(explanation.faults), explanation.remarks) == (1, ())


def test_a_coarse_product_that_the_user_asked_for_is_no_fault():
    explanation = numlens.explain(lambda w: jnp.dot(w, w, precision="BF16_BF16_F32"))(W)
    assert explanation.faults == ()
    assert "run in bfloat16" in explanation.remarks[0]
