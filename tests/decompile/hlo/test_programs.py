"""Programs come back from every form that they are lowered to, and give the same results."""

import random
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, normal

X, KEY = normal(4, 4), jax.random.PRNGKey(1)
FORMS = {
    "stablehlo": lambda lowered: lowered.as_text(debug_info=True),
    "hlo": lambda lowered: lowered.as_text("hlo"),
    "optimised": lambda lowered: lowered.compile().as_text(),
}


def through(form, function, *args, tolerance=1e-5):
    jitted = jax.jit(function, keep_unused=True)
    program = numlens.decompile_hlo(FORMS[form](jitted.lower(*args)))
    wanted = [jnp.asarray(x, x.dtype) for x in jax.tree.leaves(jitted(*args))]
    found = [jnp.asarray(x, x.dtype) for x in jax.tree.leaves(program(*jax.tree.leaves(args)))]
    try:
        assert_same(wanted, found, tolerance)
    except AssertionError as error:
        error.add_note(program.source)
        raise
    return program


def rnn(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, xs[0], xs)[1].sum()


def pooled(x):
    image = lax.conv_general_dilated(x[None, None], x[None, None, :2, :2], (1, 1), "SAME")
    return lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").sum()


def branching(x):
    n = jnp.int32(x[0, 0] * 9)
    y = lax.switch(n, [jnp.sin, jnp.cos, jnp.tanh], lax.cond(x.sum() > 0, jnp.exp, jnp.abs, x))
    return lax.while_loop(lambda y: abs(y).sum() < 99, lambda y: y * 2, y)


def factorisations(x):
    square = x @ x.T + jnp.eye(4)
    values, vectors = jnp.linalg.eigh(square)
    others = jnp.linalg.svd(x, compute_uv=False), jnp.linalg.qr(x), jnp.linalg.cholesky(square)
    return values, abs(vectors), others, jax.grad(lambda a: jnp.linalg.solve(a, x[0]).sum())(square)


def indexing(x):
    rows = jnp.array([3, 0, 7, -1])
    return (
        x[rows],
        x.at[rows].add(1.0),
        x.at[1, ::2].set(0),
        x.argmax(0),
        jnp.argsort(x),
        lax.top_k(x, 2),
        lax.approx_min_k(x, 2, 0),
        x.cumsum(1),
    )


def draws(key):
    first, second = jax.random.split(jax.random.fold_in(key, 3))
    return (
        jax.random.normal(first, (2, 3)),
        jax.random.bernoulli(second, 0.5, (5,)),
        jax.random.bits(key, (2, 2)),
    )


CASES = {
    "scan": (jax.grad(rnn), X, normal(5, 4)),
    "convolution": (jax.grad(pooled), X),
    "control flow": (branching, X),
    "LAPACK": (factorisations, X),
    "indexing": (indexing, X),
    "random": (draws, KEY),
    "other dtypes": (
        lambda x: (jnp.fft.rfft(x) * 2j, x.astype(jnp.bfloat16) * jnp.arange(4, dtype="bfloat16")),
        X,
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", CASES)
def test_a_round_trip(name, form):
    source = through(form, *CASES[name], tolerance=1e-4).source
    assert "x64" not in source and "left open" not in source


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_random_draws_are_calls_again(form):
    source = through(
        form, lambda key: jax.random.normal(jax.random.fold_in(key, 3), (2, 3)), KEY, tolerance=0
    ).source
    assert "return jax.random.normal(jax.random.fold_in(key, 3), (2, 3))" in source


def test_a_function_that_only_has_the_name_of_one_of_jaxs_is_written_out():
    @jax.jit
    def relu(x):
        return jnp.maximum(x, 0.5)

    assert "jax.nn" not in through("stablehlo", lambda x: relu(x) + 1, X).source


def test_a_scan_is_a_scan_again_and_can_be_differentiated():
    program = through("stablehlo", rnn, X, normal(5, 4))
    assert "lax.scan(" in program.source and "dynamic" not in program.source
    assert_same(jax.grad(rnn)(X, normal(5, 4)), jax.grad(program)(X, normal(5, 4)), tolerance=1e-5)


def test_names_and_lines_come_from_the_locations():
    def loss(params, x):
        hidden = jnp.tanh(x @ params["w"])
        return (hidden * hidden).sum()

    text = jax.jit(jax.grad(loss)).lower({"w": X}, X).as_text(debug_info=True)
    program = numlens.decompile_hlo(text, lines=True)
    assert_tidy(program.source)
    assert "def loss(w, x):" in program.source and "= jnp.tanh(x @ w)" in body(program)
    assert f"# test_programs.py:{loss.__code__.co_firstlineno + 1}: hidden =" in program.source


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
def test_layers_are_rolled_up(form):
    def apply(layers, x):
        for w, b in layers:
            x = x + jnp.tanh(x @ w + b)
        return x

    layers = [(normal(4, 4, seed=n) / 3, normal(4, seed=n)) for n in range(12)]
    assert through(form, apply, layers, X).source.count("tanh(") <= 2


def test_64_bit_values_turn_that_mode_on():
    with jax.enable_x64(True):
        text = jax.jit(jnp.exp).lower(np.float64(1)).as_text()
    assert numlens.decompile_hlo(text)(np.float64(1)).dtype == np.float64
    assert not jax.enable_x64.value


def harness_groups():
    groups = {}
    for harness in pytest.importorskip("jax._src.internal_test_util.test_harnesses").all_harnesses:
        # No public function gives the gradient of a pool over integers, so that is left open.
        is_pool = harness.group_name == "select_and_scatter_add"
        if harness.filter("cpu") and not (is_pool and np.dtype(harness.dtype).kind in "biu"):
            groups.setdefault(harness.group_name, []).append(harness)
    return {
        name: sorted(each, key=lambda harness: harness.name)
        for name, each in sorted(groups.items())
    }


GROUPS = harness_groups()


def check_harnesses(group, count):
    for harness in random.Random(group).sample(GROUPS[group], min(count, len(GROUPS[group]))):
        args = harness.dyn_args_maker(np.random.RandomState(0))

        def plain(*args, harness=harness):
            results = jax.tree.leaves(harness.dyn_fun(*args))
            return [jax.random.key_data(x) if "key" in str(x.dtype) else x for x in results]

        if not any("key" in str(getattr(x, "dtype", "")) for x in jax.tree.leaves(args)):
            is_coarse = any(jnp.asarray(x).dtype.itemsize < 4 for x in jax.tree.leaves(args))
            with warnings.catch_warnings(action="ignore"):
                through("stablehlo", plain, *args, tolerance=3e-2 if is_coarse else 1e-4)


@pytest.mark.parametrize("group", list(GROUPS)[::4])
def test_a_sample_of_jaxs_own_cases(group):
    check_harnesses(group, 1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("group", GROUPS)
def test_more_of_jaxs_own_cases(group):
    check_harnesses(group, 4)
