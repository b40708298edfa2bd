"""Flax NNX steps, which update their model and optimizer in place, still train."""

import runpy

import jax
import jax.numpy as jnp
import optax
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, normal

# A Flax release may not yet import beside the newest JAX.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

X = normal(4, 2)


class Model(nnx.Module):
    def __init__(self, tied=False):
        rngs = nnx.Rngs(0)
        self.layers = nnx.List([nnx.Linear(2, 2, use_bias=False, rngs=rngs) for _ in range(2)])
        self.norm = nnx.BatchNorm(2, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.25, rngs=rngs)
        if tied:
            self.layers[1].kernel = self.layers[0].kernel

    def __call__(self, x):
        return self.layers[1](self.dropout(self.norm(self.layers[0](x))))


def training(tied=False, rate=0.1):
    model = Model(tied)
    optimizer = nnx.Optimizer(model, optax.adam(rate, eps=1e-3), wrt=nnx.Param)
    return model, optimizer, nnx.MultiMetric(loss=nnx.metrics.Average("loss"))


def train_step(model, optimizer, metrics, x):
    loss, grads = nnx.value_and_grad(lambda model: jnp.mean((model(x) - 1) ** 2))(model)
    optimizer.update(model, grads)
    metrics.update(loss=loss)
    return loss


def assert_same_state(expected, actual):
    assert_same(jax.tree.leaves(expected), jax.tree.leaves(actual), tolerance=1e-5)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("step", [train_step, nnx.jit(train_step)], ids=["plain", "jit"])
def test_a_training_step_trains(step, tied, tmp_path):
    example = training(tied)
    program = numlens.decompile(step)(*example, X)
    assert_same_state(training(tied), example)
    assert_tidy(program.source)
    program.save(tmp_path / "saved.py")
    saved = runpy.run_path(str(tmp_path / "saved.py"))[program.name]
    ours, theirs = training(tied), training(tied)
    for function in (program, saved, nnx.jit(saved), step, program):
        assert_same_state((step(*theirs, X), theirs), (function(*ours, X), ours))
    assert ours[1].step[...] == 5


def test_modules_in_containers_and_keywords_are_updated_and_returned():
    def forward(x, *, nets):
        return nets["pair"][1](nets["pair"][0](x)), nets["pair"][0]

    ours, theirs = ({"pair": (Model(), Model())} for _ in range(2))
    program = numlens.decompile(forward)(X, nets=ours)
    for _ in range(2):
        (got, model), (want, _) = program(X, nets=ours), forward(X, nets=theirs)
        assert_same_state((want, theirs), (got, ours))
        assert model is ours["pair"][0]


def test_only_what_changes_is_written_back():
    source = numlens.decompile(nnx.jit(lambda model, x: model(x)))(Model(), X).source
    written = [line.split(" = ")[0].strip() for line in source.splitlines() if "[...] = " in line]
    assert written == [
        f"model.{part}[...]" for part in ("dropout.rngs.count", "norm.mean", "norm.var")
    ]


def test_a_variable_may_change_its_type_and_have_hooks():
    class Doubling(nnx.Variable):
        def set_value(self, value, **options):
            super().set_value(2 * value, **options)

    def make():
        return nnx.Variable(jnp.int32(1)), Doubling(X)

    def step(widened, hooked):
        widened.set_value(widened[...] * X)
        hooked[...] += 1

    ours, theirs = make(), make()
    numlens.decompile(step)(*ours)(*ours)
    step(*theirs)
    assert_same_state(theirs, ours)


def test_a_model_outside_the_arguments_is_refused_and_left_alone():
    model = Model()
    for function in (model, lambda x: model(x), lambda x: nnx.jit(Model.__call__)(model, x)):
        with pytest.raises(numlens.NumlensError, match="as an argument"):
            numlens.decompile(function)(X)
        assert_same_state(Model(), model)


@pytest.mark.parametrize(
    "change", [lambda model, x: model.eval(), lambda model, x: setattr(model, "x", nnx.Cache(x))]
)
def test_a_change_of_structure_is_refused(change):
    with pytest.raises(numlens.Unsupported, match="in place"):
        numlens.decompile(change)(Model(), X)


@pytest.mark.parametrize("wrap", [lambda f: f, nnx.jit], ids=["plain", "jit"])
def test_a_nan_in_the_new_weights_is_explained_and_repaired(wrap):
    def make():
        model = nnx.Linear(1, 1, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
        return model, nnx.Optimizer(model, optax.sgd(0.001), wrt=nnx.Param)

    def step_with(softplus):
        def step(model, optimizer, x):
            optimizer.update(model, nnx.grad(lambda model: softplus(model(x)).sum())(model))

        return wrap(step)

    naive, x = step_with(lambda z: jnp.log(1 + jnp.exp(z))), jnp.array([[100.0], [1.0]])
    ours, theirs = make(), make()
    explanation = numlens.explain(naive)(*ours, x)
    assert explanation.faults[0].kind == "overflow" and "model." in str(explanation)
    program = numlens.stabilize(naive)(*ours, x)
    for _ in range(3):
        program(*ours, x)
        step_with(jax.nn.softplus)(*theirs, x)
        assert_same_state(theirs, ours)
