"""Work on every leaf of a pytree is one ``jax.tree.map``, and pytrees are handled as wholes."""

import copy
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, normal, round_trip

optax = pytest.importorskip("optax")

PARAMS = {
    f"layer_{n}": {"kernel": normal(3, n + 1, seed=n), "bias": normal(n + 1, seed=n)}
    for n in range(6)
}
GRADS = jax.tree.map(jnp.cos, PARAMS)
RATE = 0.03125


def updater(optimizer):
    def update(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    return update


def test_a_step_of_descent():
    def descend(params, grads):
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)

    assert body(round_trip(descend, PARAMS, GRADS)) == (
        "return jax.tree.map(lambda grad, param: param - 0.1 * grad, grads, params)"
    )


OPTIMIZERS = {
    "adam": optax.adam(RATE),
    "clipped": optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(RATE)),
    "decay of matrices": optax.adamw(RATE, mask=jax.tree.map(lambda p: p.ndim > 1, PARAMS)),
    "decay of some": optax.adamw(
        RATE, mask={name: dict.fromkeys(x, name != "layer_2") for name, x in PARAMS.items()}
    ),
    "adafactor": optax.adafactor(RATE),
    "lamb": optax.lamb(RATE),
    "lion": optax.lion(RATE),
    "momentum": optax.sgd(RATE, momentum=0.9, nesterov=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_learning_rate_stands_once(name):
    optimizer = OPTIMIZERS[name]
    source = round_trip(
        updater(optimizer), PARAMS, optimizer.init(PARAMS), GRADS, tolerance=1e-6
    ).source
    assert_tidy(source)
    assert source.count(str(RATE)) == 1
    assert len(source.splitlines()) < 85, source


def test_moments_have_the_names_of_their_fields():
    optimizer = optax.adam(RATE)
    source = numlens.decompile(updater(optimizer))(PARAMS, optimizer.init(PARAMS), GRADS).source
    assert re.findall(r"(new_\w+) = jax.tree.map", source) == ["new_mu", "new_nu", "new_params"]
    assert "params: 12 arrays of 84 f32" in source


def test_a_loop_that_updates_two_trees_at_once():
    def update(params, speeds):
        new_params, new_speeds = {}, {}
        for key in params:
            new_speeds[key] = 0.9 * speeds[key] + jnp.sin(params[key])
            new_params[key] = params[key] - 0.1 * new_speeds[key]
        return new_params, new_speeds

    params = {f"w{n}": normal(n + 1) for n in range(8)}
    source = round_trip(update, params, jax.tree.map(jnp.cos, params)).source
    assert (source.count("0.9"), source.count("jax.tree.map(")) == (1, 2)


@pytest.mark.parametrize(
    "total",
    [
        lambda tree: sum(jnp.sum(x * x) for x in jax.tree.leaves(tree)),
        lambda tree: jax.tree.reduce(jnp.maximum, jax.tree.map(lambda x: abs(x).max(), tree)),
    ],
)
def test_a_sum_over_the_leaves_is_a_fold(total):
    assert len(body(round_trip(total, PARAMS)).splitlines()) <= 5


def test_leaves_of_other_dtypes_and_scalars_keep_their_own_arithmetic():
    tree = PARAMS | {"half": normal(4, dtype=jnp.bfloat16), "scale": jnp.float32(2.0)}
    optimizer = OPTIMIZERS["clipped"]
    round_trip(updater(optimizer), tree, optimizer.init(tree), tree, tolerance=1e-6)


def test_a_filled_array_takes_the_shape_of_each_leaf():
    def reset(tree):
        return jax.tree.map(lambda x: jnp.stack([x, jnp.zeros_like(x)]).sum(axis=0) + 1, tree)

    round_trip(reset, PARAMS)


def test_numpy_leaves_get_jaxs_arithmetic():
    tree = jax.tree.map(lambda x: np.asarray(x, np.float64), PARAMS)

    def scaled(tree):
        return jax.tree.map(lambda x: jnp.multiply(x, 0.1) + 1, tree)

    assert_same(scaled(tree), numlens.decompile(scaled)(tree).function(tree))


def test_a_subtree_that_passes_through_is_not_taken_apart():
    frozen = {f"w{n}": normal(2, seed=n) for n in range(20)}
    program = round_trip(
        lambda s: {"frozen": s["frozen"], "x": s["x"] + 1}, {"frozen": frozen, "x": jnp.ones(2)}
    )
    assert body(program) == 'return {"frozen": s["frozen"], "x": s["x"] + 1.0}'


def test_a_train_state_is_rebuilt_by_its_structure():
    train_state = pytest.importorskip("flax.training.train_state")
    state = train_state.TrainState.create(apply_fn=None, params=PARAMS, tx=optax.adam(RATE))
    state = state.replace(step=jnp.int32(0))
    program = round_trip(
        lambda state, grads: state.apply_gradients(grads=grads), state, GRADS, tolerance=1e-6
    )
    assert "layer_3" not in program.source


def test_an_equinox_model_keeps_its_functions():
    eqx = pytest.importorskip("equinox")

    def step(model, x):
        grads = eqx.filter_grad(lambda m: jnp.sum(m(x) ** 2))(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -RATE * g, grads))

    model, x = eqx.nn.MLP(2, 1, 3, 9, jnp.tanh, key=jax.random.key(0)), normal(2)
    program = numlens.decompile(step)(model, x)
    assert program.source.count(str(RATE)) == 1 and "equinox.combine(" in program.source
    assert_same(step(model, x)(x), program(copy.deepcopy(model), x)(x), tolerance=1e-6)


def test_an_nnx_model_is_updated_by_its_state():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Block(nnx.Module):
        def __init__(self, rngs):
            self.linear, self.norm = nnx.Linear(3, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs)

        def __call__(self, x):
            return x + jnp.tanh(self.norm(self.linear(x)))

    @nnx.jit
    def step(model, optimizer, x):
        loss, grads = nnx.value_and_grad(lambda model: jnp.mean(model(x) ** 2))(model)
        optimizer.update(model, grads)
        return loss

    model = nnx.Sequential(*(Block(nnx.Rngs(n)) for n in range(6)))
    ours = model, nnx.Optimizer(model, optax.adam(RATE, eps=0.1), wrt=nnx.Param)
    theirs, x = nnx.clone(ours), normal(4, 3)
    program = numlens.decompile(step)(*ours, x)
    assert "layers[4]" not in program.source and program.source.count(str(RATE)) == 1
    for _ in range(2):
        assert_same(step(*theirs, x), program(*ours, x), tolerance=1e-5)
    assert_same(nnx.state(theirs), nnx.state(ours), tolerance=1e-5)
