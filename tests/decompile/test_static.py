"""What is static without being declared to numlens: by ``jit``, and by Equinox's filters."""

import runpy
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, normal

X = normal(3)
TOOLS = [numlens.decompile, numlens.stabilize]


def scaled(gain, x, train):
    return (gain * x if train else x).sum()


class Scaler:
    @partial(jax.jit, static_argnums=(0, 2))
    def apply(self, x, train):
        return scaled(2.0, x, train)


BY_NAME = jax.jit(scaled, static_argnames="train")
BY_NUMBER = jax.jit(scaled, static_argnums=2)


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (BY_NAME, (2.0, X)),
        (partial(BY_NUMBER, 2.0), (X,)),
        (jax.grad(BY_NUMBER, 1), (2.0, X)),
        (jax.jit(jax.grad(scaled, 1), static_argnames="train"), (2.0, X)),
        (jax.jit(scaled, static_argnums=-1), (2.0, X)),
        (jax.checkpoint(scaled, static_argnums=2), (2.0, X)),
        (eqx.filter_jit(scaled), (2.0, X)),
        (Scaler().apply, (X,)),
    ],
)
def test_what_a_wrapper_holds_static_is_static(tool, function, args):
    program = tool(function)(*args, True)
    others = [3 * arg for arg in args]
    assert_same(jnp.float32(function(*others, True)), program(*others, True), tolerance=1e-6)
    with pytest.raises(ValueError, match="traced with"):
        program(*args, False)


def test_a_keyword_is_static_if_its_position_is():
    assert numlens.explain(BY_NUMBER)(jnp.inf, X, train=True).faults


@pytest.mark.parametrize("tool", [*TOOLS, numlens.explain])
def test_a_donated_array_is_named_and_none_is_used_up(tool):
    step, params = jax.jit(lambda p: {"w": p["w"] + 1}, donate_argnums=0), {"w": X + 0}
    tool(step)(params)
    assert not params["w"].is_deleted()
    step(params := {"w": X + 0})
    with pytest.raises(numlens.NumlensError, match=r"p\['w'\] has been deleted.*donated"):
        tool(step)(params)


class Ranker(eqx.Module):
    mlp: eqx.nn.MLP
    dropout: eqx.nn.Dropout | None
    margin: float

    def __call__(self, x, key):
        x = self.dropout(x, key=key) if self.dropout else x
        return (self.mlp(x) + self.margin) ** 2


def ranker(dropout, margin=0.5):
    mlp = eqx.nn.MLP(3, "scalar", 4, 1, activation=lambda x: jnp.tanh(x), key=jax.random.key(0))
    return Ranker(mlp, eqx.nn.Dropout(0.25) if dropout else None, margin)


def assert_same_model(expected, actual):
    (want, fixed), (got, kept) = (eqx.partition(tree, eqx.is_array) for tree in (expected, actual))
    assert_same(want, got, tolerance=1e-5)
    assert jax.tree.leaves(fixed) == jax.tree.leaves(kept)


@pytest.mark.parametrize("dropout", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, eqx.filter_jit], ids=["plain", "jit"])
def test_an_equinox_step_trains_its_arrays_alone(wrap, dropout, tmp_path):
    optimizer = optax.sgd(0.1, momentum=0.5)

    @wrap
    def step(model, state, x, key):
        loss, grads = eqx.filter_value_and_grad(lambda model: model(x, key))(model)
        updates, state = optimizer.update(grads, state)
        return eqx.apply_updates(model, updates), state, {"loss": loss, "phase": "train"}

    model, key = ranker(dropout), jax.random.key(1)
    ours = theirs = model, optimizer.init(eqx.filter(model, eqx.is_array))
    program = numlens.decompile(step)(*ours, X, key)
    assert_tidy(program.source)
    program.save(tmp_path / "saved.py")
    for function in (program, runpy.run_path(str(tmp_path / "saved.py"))["step"], program):
        ours, theirs = function(*ours[:2], X, key), step(*theirs[:2], X, key)
        assert_same_model(theirs, ours)


@pytest.mark.parametrize(
    "function",
    [
        eqx.filter_grad(lambda model, x: model(x, None)),
        lambda model, x: optax.tree.norm(eqx.filter(model, eqx.is_inexact_array)),
        lambda model, x: jax.tree.map(lambda a: a / 2 if eqx.is_array(a) else a, model)(x, None),
    ],
    ids=["gradient", "norm", "halved"],
)
def test_a_python_number_is_never_taken_for_a_weight(function):
    model = ranker(False)
    assert_same_model(function(model, X), numlens.decompile(function)(model, X)(model, X))


@pytest.mark.parametrize("dropout", [False, True])
def test_a_number_that_can_be_traced_is(dropout):
    function = eqx.filter_jit(lambda model, x, key, gain: gain * model(x, key))
    model, key = ranker(dropout), jax.random.key(1)
    program = numlens.decompile(function)(model, X, key, 2.0)
    other = eqx.tree_at(lambda model: model.margin, model, 1.5), X, key, 3.0
    assert_same(function(*other), program(*other), tolerance=1e-5)
    if dropout:
        with pytest.raises(ValueError, match="traced with"):
            program(eqx.nn.inference_mode(model), X, key, 2.0)


def test_a_result_may_hold_anything():
    token = object()
    program = numlens.decompile(lambda x: (x + 1, "text", jax.nn.relu, token))(X)
    assert_tidy(program.source)
    assert program(X)[1:] == ("text", jax.nn.relu, token)


def test_a_step_that_returns_its_model_is_repaired():
    @eqx.filter_jit
    def step(model, x):
        loss = lambda model: jnp.log(1 + jnp.exp(model.mlp(x) + model.margin))  # noqa: E731
        return eqx.apply_updates(model, eqx.filter_grad(loss)(model))

    model = ranker(True, 100.0)
    grads = eqx.filter_grad(lambda model: model.mlp(X))(model)
    assert_same_model(eqx.apply_updates(model, grads), numlens.stabilize(step)(model, X)(model, X))
