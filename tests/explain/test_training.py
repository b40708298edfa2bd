"""``explain`` on what real training programs are made of: optimizers, devices, solvers, sizes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

import numlens
from numlens._explain import jax_backend
from numlens._explain.diagnosis import start
from numlens._explain.shadow import budget
from numlens._jax.trace.live import read_jaxpr


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def faults(function, *args):
    return numlens.explain(function)(*args).faults


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_adam_on_attention_is_healthy(dtype):
    optimizer = optax.adamw(1e-3)

    def loss(params, x):
        params, x = jax.tree.map(lambda a: a.astype(dtype), (params, x))
        keys = x @ params["key"] + params["key_bias"]
        return jnp.mean((jax.nn.softmax(x @ keys.T / 3) @ x - 1).astype("float32") ** 2)

    def step(params, state, x):
        updates, state = optimizer.update(jax.grad(loss)(params, x), state, params)
        return optax.apply_updates(params, updates), state

    params = {"key": normal(0, 8, 8) / 3, "key_bias": jnp.zeros(8)}
    assert faults(step, params, optimizer.init(params), normal(1, 32, 8)) == ()


def test_a_gradient_that_cancels_is_still_a_fault_within_a_step():
    def step(x):
        return x - jax.grad(lambda x: (1 - jnp.cos(x)) / x**2)(x)

    assert [fault.kind for fault in faults(step, 1e-3)][:1] == ["cancellation"]


def test_a_float16_overflow_is_not_put_down_to_a_librarys_mask():
    def loss(q):
        return optax.huber_loss(jax.nn.softmax(q @ q.T).astype("float32"), 0.5).mean()

    assert faults(jax.grad(loss), jnp.float16([[300, 1], [1, 2]]))[0].kind == "overflow"


def test_weights_that_are_enormous_are_named():
    weights = {"a": normal(0, 4, 8) * 1e19}
    [fault] = faults(lambda weights, x: ((x @ weights["a"]) ** 2).sum(), weights, normal(1, 4))[:1]
    assert 'weights["a"][' in fault.help


def exchanges(x):
    def add_neighbours(total, _):
        return total + lax.psum(total, "j"), None

    ring = [(0, 1), (1, 0)]
    return (
        lax.pmean(x, ("i", "j")) + x * lax.axis_index(("j", "i")),
        lax.pmax(x, "i") + lax.ppermute(x, "j", ring[:1]),
        lax.all_gather(x, "j", axis=1).sum(1) + lax.all_gather(x, "i", tiled=True)[1:3],
        lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
        lax.all_to_all(x, "j", 1, 0, tiled=True),
        lax.scan(add_neighbours, x, length=3)[0],
        lax.while_loop(lambda y: lax.pmax(y.max(), ("i", "j")) < 50, lambda y: 2 * y + x, x),
        lax.cond(x.size > 1, lambda y: jax.jit(lambda z: z + lax.psum(z, "i"))(y), jnp.sin, x),
    )


def test_every_collective_is_written_out_as_it_runs():
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("i", "j"))
    mapped = jax.shard_map(
        exchanges, mesh=mesh, in_specs=P("i", "j"), out_specs=P("j", "i"), check_vma=False
    )
    x = normal(0, 4, 8)
    with jax_backend.allowing_nans():
        frame = start(read_jaxpr(jax.make_jaxpr(mapped)(x)), [x])
    assert list(frame.expansions.values()) != [None]
    for result, expected in zip(frame.results, jax.jit(mapped)(x), strict=True):
        np.testing.assert_allclose(result.actual, expected, rtol=1e-5)


@pytest.mark.parametrize("steps", [2, 100])
def test_the_device_of_a_fault_is_named(steps):
    def mean_loss(errors, valid):
        def step(total, _):
            return total + lax.pmean(jnp.sum(errors * valid) / jnp.sum(valid), "i"), None

        return lax.scan(step, 0.0, length=steps)[0]

    valid = jnp.ones((4, 2)).at[2].set(0)
    [fault] = faults(jax.pmap(mean_loss, "i"), jnp.ones((4, 2)), valid)
    assert (fault.device, fault.steps, fault.kind) == (2, (0,), "division-by-zero")
    assert faults(jax.pmap(mean_loss, "i"), jnp.ones((4, 2)), valid + 1) == ()


def test_the_gradient_of_an_adaptive_solve():
    diffrax = pytest.importorskip("diffrax")

    def remaining(level):
        term = diffrax.ODETerm(lambda t, y, _: -0.1 * jnp.sqrt(y))
        control = diffrax.PIDController(1e-3, 1e-5)
        return diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 1, 0.5, level, stepsize_controller=control, max_steps=16
        ).ys.sum()

    explain = numlens.explain(jax.grad(remaining))
    assert explain(jnp.array([1.0, 2.0])).faults == ()
    assert "jnp.sqrt(y)" in explain(jnp.array([1.0, 0.0])).faults[0].source


def newton(start, tolerance):
    def count_steps(x):
        def step(state):
            return state[0] + 1, (state[1] + x / state[1]) / 2

        return lax.while_loop(lambda s: ~(abs(s[1] ** 2 - x) < tolerance), step, (0, start(x)))[0]

    return count_steps


def test_a_loop_that_a_nan_keeps_going_is_left():
    explanation = numlens.explain(newton(lambda x: jnp.sqrt(x - 2), 1e-3))(1.0)
    assert explanation.faults[0].message == "sqrt(-1.0) has no value"
    assert "would never end" in explanation.remarks[0]


def test_a_loop_that_stands_still_is_refused():
    def root(x):
        return lax.while_loop(lambda y: abs(y * y - x) > 1e-12, lambda y: (y + x / y) / 2, x)

    with pytest.raises(numlens.NumlensError, match="never ends"):
        faults(root, 2.0)


def test_a_fault_in_nested_loops_has_both_steps():
    def run(x):
        return lax.fori_loop(0, 60, lambda i, s: lax.fori_loop(0, 60, lambda j, s: s * 1.1, s), x)

    [fault] = faults(run, jnp.ones(3))
    assert fault.steps == divmod(int(np.log(np.finfo("float32").max) / np.log(1.1)), 60)


def test_large_arrays_go_without_a_shadow_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr(budget, "SHADOWED_ELEMENTS", 50_000)

    def loss(w, x):
        return jnp.log(jax.nn.softmax(x @ w)).sum()

    explanation = numlens.explain(jax.grad(loss))(normal(0, 300, 300), normal(1, 2, 300) * 3)
    assert explanation.faults[0].kind == "underflow"
    assert "more than 89,999 elements" in explanation.remarks[0]
    assert explanation.remarks[0] in explanation.to_json() and "note: " in repr(explanation)


def test_a_program_too_large_for_memory_is_refused():
    with pytest.raises(numlens.NumlensError, match="smaller batch"):
        faults(lambda x: jnp.exp(jnp.outer(x, x)).sum(), jnp.ones(1_000_000))
