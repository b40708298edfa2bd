"""A call that differs from the trace is right, or is refused with what the trace had."""

import dataclasses
import enum
import random
import runpy
import warnings
from functools import partial
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, lax

import numlens
from tests.decompile.checks import assert_same, assert_tidy, normal
from tests.decompile.test_random_programs import array, assert_one_of, random_program, references


def mlp(layers, x):
    for weight, bias in layers:
        x = jnp.tanh(x @ weight + bias)
    return x


def layers(*widths):
    return [(normal(m, n), normal(n)) for m, n in zip(widths, widths[1:], strict=False)]


def mean_loss(layers, x, y):
    return jnp.mean((mlp(layers, x) - y) ** 2)


def regression(rows, *widths):
    return layers(*widths), normal(rows, widths[0]), normal(rows, widths[-1], seed=1)


def unrolled_sum(x):
    return sum(row * n for n, row in enumerate(x))


def masked(x, mask):
    return x if mask is None else x * mask


@dataclasses.dataclass(frozen=True)
class Config:
    rate: float = 0.1
    label: str = "first"
    activation: object = jnp.tanh
    optimizer: object = None


class Mode(enum.Enum):
    SUM, MAX = 1, 2


@partial(jax.tree_util.register_dataclass, data_fields=["weight"], meta_fields=["gain", "label"])
@dataclasses.dataclass
class Scaled:
    weight: object
    gain: float
    label: str = "first"


def configured(x, config):
    return config.activation(x) * config.rate


def static(function):
    return jax.jit(function, static_argnums=1)


X, TABLE = normal(4, 3), np.linspace(0, 1, 6, dtype=np.float32).reshape(3, 2)

# A function, the arguments of its trace, and others.
STILL_RIGHT = {
    "elementwise, with more axes": (lambda x: jnp.log(1 + jnp.exp(x)), [1.0], [X]),
    "a mean": (lambda x: x.mean(axis=0), [X], [normal(8, 5)]),
    "a sum of a scalar": (lambda x: (x**2).sum(), [normal(4)], [normal()]),
    "the last row": (lambda x: x[-1] - x[0], [X], [normal(8, 3)]),
    "more rows": (mlp, [layers(3, 5, 2), X], [layers(3, 5, 2), normal(9, 3)]),
    "one row": (mlp, [layers(3, 5, 2), X], [layers(3, 5, 2), normal(3)]),
    "wider layers": (grad(mean_loss), regression(4, 3, 5, 2), regression(4, 6, 7, 2)),
    "as wide as the batch": (grad(mean_loss), regression(4, 4, 4, 2), regression(4, 6, 7, 2)),
    "a deep network, wider": (mlp, [layers(*[3] * 40), X], [layers(*[5] * 40), normal(9, 5)]),
    "a closed-over matrix": (lambda x: x @ TABLE, [normal(3, 3)], [normal(8, 3)]),
    "a longer scan": (lambda x: lax.scan(lambda c, v: (c + v, c), x[0], x), [X], [normal(9, 2)]),
    "an unused key": (lambda p: 2 * p["w"], [{"w": X}], [{"w": X, "other": X}]),
    "an unused None": (lambda x, mask: 2 * x, [X, None], [X, X]),
    "an unused field": (configured, [X, Config()], [X, Config(label="second")]),
    "an unused static field": (lambda s: s.gain * s.weight, [Scaled(X, 2)], [Scaled(X, 2, "b")]),
    "an equal lambda": (lambda x, f: f(x), [X, lambda v: 2 * v], [X, lambda v: 2 * v]),
    "a float for an integer": (lambda n: n / 2 + 1, [3], [2.5]),
}
REFUSED = {
    "a mean's gradient": (grad(lambda x: jnp.mean(x**2)), [X], [normal(8, 3)], r"x: f32\[4, 3\]"),
    "a training batch": (grad(mean_loss), regression(4, 3, 2), regression(8, 3, 2), "x: f32"),
    "a sum over one row": (lambda x: x.sum(axis=0), [normal(1, 3)], [X], r"f32\[1, 3\]"),
    "a sum of a vector": (lambda x: jnp.sum(x**2), [2.0], [normal(4)], r"x: f32\[\]"),
    "a sum of each row": (lambda x: x.sum(axis=-1), [normal(3)], [X], r"x: f32\[3\]"),
    "a length": (lambda x: x / len(x), [X], [normal(8, 3)], "x: f32"),
    "a root of a width": (lambda x: x * x.shape[-1] ** -0.5, [X], [normal(4, 6)], "x: f32"),
    "a ratio": (lambda x, y: x * (len(x) / len(y)), [X, X], [X, normal(8, 3)], "y: f32"),
    "a Python loop": (unrolled_sum, [X], [normal(8, 3)], "x: f32"),
    "sizes that change together": (
        grad(lambda x, y: jnp.mean((jnp.diff(x) - y) ** 2), 1),
        [normal(5), normal(4)],
        [normal(9), normal(8)],
        "f32",
    ),
    "a layer more": (mlp, [layers(3, 3), X], [layers(3, 3, 3), X], "layers: 2 leaves"),
    "a key more": (lambda p: sum(p.values()), [{"a": X}], [{"a": X, "b": X}], "p: 1 leaf"),
    "an optional key": (lambda p: p["w"] + p.get("b", 0), [{"w": X}], [{"w": X, "b": X}], "p: "),
    "a mask": (masked, [X, None], [X, X], "mask=None"),
    "a mask in a dict": (
        lambda batch: masked(**batch),
        [{"x": X, "mask": None}],
        [{"x": X, "mask": X}],
        "batch: 1 leaf",
    ),
    "a field": (configured, [X, Config()], [X, Config(0.5)], r"config\.rate=0\.1"),
    "a field, under jit": (static(configured), [X, Config()], [X, Config(0.5)], "rate=0.1"),
    "an activation": (configured, [X, Config()], [X, Config(activation=jnp.sin)], "=tanh"),
    "a nested field": (
        lambda x, config: x * config.optimizer.rate,
        [X, Config(optimizer=SimpleNamespace(rate=2))],
        [X, Config(optimizer=SimpleNamespace(rate=3))],
        "optimizer.rate=2",
    ),
    "an enumeration": (lambda x, mode: x * mode.value, [X, Mode.SUM], [X, Mode.MAX], "mode=SUM"),
    "a longer static tuple": (static(lambda x, a: x.sum(a)), [X, (0,)], [X, (0, 1)], "a: 1 leaf"),
    "a static field": (lambda s: s.gain * s.weight, [Scaled(X, 2)], [Scaled(X, 3)], "s.gain=2"),
    "a float to round": (lambda n: jnp.floor(n), [3], [2.5], r"n: i32\[\]"),
}


def with_saved(program, folder):
    assert_tidy(program.source)
    program.save(folder / "saved.py")
    return program, runpy.run_path(str(folder / "saved.py"))[program.name]


@pytest.mark.parametrize("function, traced, other", STILL_RIGHT.values(), ids=STILL_RIGHT)
def test_what_the_source_does_not_depend_on_may_differ(function, traced, other, tmp_path):
    for program in with_saved(numlens.decompile(function)(*traced), tmp_path):
        got, want = (jax.tree.leaves(f(*other)) for f in (program, function))
        for ours, theirs in zip(got, want, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


@pytest.mark.parametrize("function, traced, other, message", REFUSED.values(), ids=REFUSED)
def test_what_it_depends_on_is_checked(function, traced, other, message, tmp_path):
    for program in with_saved(numlens.decompile(function)(*traced), tmp_path):
        assert_same(jax.tree.map(jnp.asarray, function(*traced)), program(*traced), 1e-5)
        with pytest.raises(ValueError, match=f"traced with .*{message}"):
            program(*other)


@pytest.mark.parametrize(
    "function, args",
    [
        (grad(lambda x: jnp.log(1 + jnp.exp(x))), [100.0]),
        (lambda x, w: jax.nn.softmax(x @ w), [X, normal(3, 2)]),
        (lambda x: jnp.arange(4) * x, [normal(4)]),
        (lambda key, x: x + jax.random.normal(key), [jax.random.PRNGKey(0), X]),
    ],
)
def test_a_source_that_assumes_nothing_has_no_check(function, args):
    assert "raise" not in numlens.decompile(function)(*args).source


def test_a_static_argument_may_still_be_left_out():
    program = numlens.decompile(configured, static_argnums=1)(X, Config())
    assert_same(configured(X, Config()), program(X))


def test_another_lambda_is_refused():
    def scaling(factor):
        return lambda v: factor * v

    program = numlens.decompile(lambda x, f: f(x))(X, scaling(2))
    assert_same(2 * X, program(X, scaling(2)))
    for other in (scaling(3), lambda v: v + 2):
        with pytest.raises(ValueError, match="traced with another function in f"):
            program(X, f=other)


def test_a_model_in_another_mode_is_refused():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    model = nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0)))
    program = numlens.decompile(lambda model, x: model(x))(model, X)
    program(model, X)
    model.eval()
    with pytest.raises(ValueError, match="deterministic=False"):
        program(model, X)


def test_an_equinox_model_of_another_depth_is_refused():
    shallow, deep = (eqx.nn.MLP(3, 3, 3, depth, key=jax.random.key(0)) for depth in (1, 2))
    program = numlens.decompile(lambda model, x: model(x))(shallow, X[0])
    with pytest.raises(ValueError, match="traced with model: 6 leaves"):
        program(deep, X[0])


def test_a_large_program_takes_other_rows_but_not_other_weights():
    def scaled(layers, x):
        return mlp(layers, x) / len(layers[-1][1])

    deep = layers(*[3] * 300)
    program = numlens.decompile(scaled)(deep, X)
    assert len(program.source.split("raise ValueError")[0].splitlines()) < 20
    assert_same(scaled(deep, normal(9, 3)), program(deep, normal(9, 3)), 1e-5)
    with pytest.raises(ValueError, match="elements"):
        program(layers(*[3] * 299, 5), X)


def test_the_function_prints_once_however_often_it_is_traced(capsys):
    numlens.decompile(lambda x: print("tracing") or x / len(x))(X)
    assert capsys.readouterr().out == "tracing\n"


@pytest.mark.parametrize("form", [str, lambda jaxpr: jaxpr], ids=["printed", "live"])
def test_a_jaxpr_checks_the_sizes_that_show_in_it(form):
    mean = numlens.decompile_jaxpr(form(jax.make_jaxpr(grad(lambda x: jnp.mean(x**2)))(X)))
    with pytest.raises(ValueError, match=r"traced with x: f32\[4, 3\]"):
        mean(normal(8, 3))
    product = numlens.decompile_jaxpr(form(jax.make_jaxpr(jnp.matmul)(X, TABLE)))
    assert_same(normal(8, 3) @ TABLE, product(normal(8, 3), TABLE), 1e-6)


def test_a_repair_checks_a_size_only_if_it_uses_it():
    logits = jnp.array([100.0, 1, 2, 3])
    total = numlens.stabilize(lambda x: jnp.log(jnp.exp(x).sum()))(logits)
    assert total(jnp.zeros(8)) == pytest.approx(np.log(8))
    mean = numlens.stabilize(lambda x: jnp.log(jnp.exp(x).mean()))(logits)
    with pytest.raises(ValueError, match=r"traced with x: f32\[4\]"):
        mean(jnp.zeros(8))


@jax.tree_util.register_pytree_node_class
class Triple:
    def __init__(self, *arrays):
        self.arrays = arrays

    def tree_flatten(self):
        return self.arrays, None

    @classmethod
    def tree_unflatten(cls, _, arrays):
        return cls(*arrays)


def other_shapes(rng, shapes):
    """Some of the sizes changed, alike in all the arrays; or one array with an axis more."""
    if rng.random() < 0.25:
        chosen = rng.randrange(len(shapes))
        return [(2, *shape) if n == chosen else shape for n, shape in enumerate(shapes)]
    sizes = {size: rng.choice([size, size + 2, 2 * size]) for size in (1, 2, 3, 4)}
    return [tuple(sizes[size] for size in shape) for shape in shapes]


@pytest.mark.parametrize(
    "seed", [*range(15), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(15, 400))]
)
def test_a_random_program_is_right_or_refuses_other_shapes(seed):
    rng = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        flat, (*arrays, weak) = random_program(seed, steps=3)
        pack = Triple if seed % 3 == 0 else lambda *arrays: arrays

        def function(*args):
            return flat(*jax.tree.leaves(args))

        def arguments(arrays):
            return (pack(*arrays), weak) if pack is Triple else (*arrays, weak)

        program = numlens.decompile(function)(*arguments(arrays))
        program(*arguments(arrays))
        for _ in range(4):
            shapes = other_shapes(rng, [x.shape for x in arrays])
            pairs = zip(shapes, arrays, strict=True)
            other = arguments([array(rng, shape, str(x.dtype)) for shape, x in pairs])
            try:
                wanted = references(function, *other)
            except (TypeError, ValueError, IndexError):
                continue
            try:
                got = program(*other)
            except (TypeError, ValueError):
                continue
            assert_one_of(wanted, got, f"{shapes}\n{program.source}", 1e-2)
