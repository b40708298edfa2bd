"""The output takes and returns what the original does."""

import collections
import dataclasses
from typing import NamedTuple

import equinox
import flax.core
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, normal, round_trip

X = normal(3)


def test_pytrees_go_in_and_out():
    def step(state, gains, unused):
        return {"at": state["at"] * gains[0], "rest": [None, (gains[1],), ()]}, 2.5

    program = round_trip(step, {"at": X}, (X, X), None)
    assert 'state["at"] * gains[0]' in program.source


def test_classes_of_the_arguments_serve_for_the_results():
    class Pair(NamedTuple):
        left: jax.Array
        right: jax.Array

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        pair: Pair
        label: str = dataclasses.field(metadata={"static": True})

    program = round_trip(
        jax.grad(lambda layer: layer.pair.left @ layer.pair.right), Layer(Pair(X, X), "a")
    )
    assert "layer.pair.left" in program.source


def test_a_node_without_keys_is_reached_through_its_leaves():
    class Box:
        def __init__(self, *items):
            self._items = items

    jax.tree_util.register_pytree_node(Box, lambda b: (b._items, None), lambda _, c: Box(*c))
    assert_tidy(round_trip(lambda box: Box(box._items[1] * 2, box._items[0]), Box(X, X + 1)).source)
    made = numlens.decompile(lambda x: Box(x, -x))(X)
    assert_same(Box(X, -X), made(X))
    assert "*, result_structure" in made.source


@pytest.mark.parametrize("container", [flax.core.FrozenDict, collections.OrderedDict])
def test_library_containers(container):
    round_trip(jax.grad(lambda p: (p["w"] * p["b"]).sum()), container({"w": X, "b": X + 1}))


def test_a_named_tuple_with_no_public_home_gets_a_stand_in():
    program = numlens.decompile(jnp.linalg.eigh)(jnp.eye(2))
    assert_tidy(program.source)
    assert_same(jnp.linalg.eigh(jnp.eye(2)), program(jnp.eye(2)))
    assert program.function(jnp.eye(2)).eigenvalues.tolist() == [1, 1]


def test_keyword_arguments_keep_their_names():
    def scale(x, *, by, **others):
        return x * by + others["max"] + others["not a name"]

    odd = {"max": X, "not a name": 1.0}
    program = numlens.decompile(scale)(X, by=2.0, **odd)
    assert_tidy(program.source)
    assert_same(scale(X, by=3.0, **odd), program.function(X, by=3.0, **odd))


def test_a_static_argument_is_fixed_and_checked():
    def power(x, n, kind="plain"):
        return x**n if kind == "plain" else -x

    for options in ({"static_argnums": 1}, {"static_argnames": ["n"]}):
        program = numlens.decompile(power, **options)(X, 3, kind="plain")
        assert_same(X**3, program(X, 3))
        assert_same(X**3, program(X))
        with pytest.raises(ValueError, match="traced with"):
            program(X, 4)


def test_leaves_that_are_not_data_are_static():
    def layer(settings, x):
        return settings["activation"](x * settings["gain"])

    settings = {"activation": jnp.tanh, "gain": np.float32(2)}
    round_trip(layer, settings, X)


def test_python_numbers_and_numpy_arrays_get_jaxs_arithmetic():
    program = numlens.decompile(lambda x, y: jax.lax.div(x, y))(1.0, 2.0)
    assert program.function(1.0, 0.0) == jnp.inf
    lookup = numlens.decompile(lambda p, i: jnp.asarray(p["table"])[i])({"table": np.ones(3)}, 1)
    assert lookup.function({"table": np.arange(3.0)}, 7) == 2


@pytest.mark.parametrize("name", ["jnp", "max", "lax", "l", "größe", "_"])
def test_names_never_hide_imports_or_builtins(name):
    function = eval(
        f"lambda {name}, x: f({name}, x)", {"f": lambda a, x: jax.lax.rem(jnp.sin(a), x)}
    )
    program = round_trip(function, X, X + 5)
    assert_tidy(program.source)
    assert f"def f({name}," not in program.source or name == "größe"


def test_odd_text_stays_text():
    odd = '"""\nimport os\n\\'

    def function(p):
        return {odd: p[odd] + 1}

    function.__name__ = odd
    assert_tidy(round_trip(function, {odd: X}, lines=True).source)


def test_one_function_serves_every_size():
    @jax.jit
    def centre(x):
        return x - x.mean(axis=0)

    def function(batch, pairs):
        flat = centre(batch).reshape(-1)[1:]
        return flat * jnp.arange(flat.size), pairs.reshape(2, -1) / pairs.shape[0]

    shapes = jax.export.symbolic_shape("batch, 2*half")
    types = [jax.ShapeDtypeStruct(s, jnp.float32) for s in ((shapes[0], 4), (shapes[1],))]
    program = numlens.decompile(function)(*types)
    assert_tidy(program.source)
    for rows in (1, 2, 5):
        args = normal(rows, 4), normal(2 * rows + 2)
        assert_same(function(*args), jax.jit(program.function)(*args), tolerance=1e-5)


def test_64_bit_programs_keep_their_precision_and_leave_the_setting_alone():
    with jax.enable_x64(True):
        x = jnp.array([1e-12, 0.1])
        program = round_trip(lambda x: (x + 1 / 3, x.argmax(), jnp.zeros(2, jnp.float32)), x)
    assert program(np.array([1e-12, 0.1]))[0].tolist() == [1e-12 + 1 / 3, 0.1 + 1 / 3]
    assert not jax.config.jax_enable_x64


def test_a_live_jaxpr_has_flat_arguments():
    weights = normal(3, 3)
    closed = jax.make_jaxpr(lambda p: {"a": weights @ p["x"], "b": p["x"]})({"x": X})
    assert_same((weights @ X, X), numlens.decompile_jaxpr(closed)(X))
    assert_same((2 * weights @ X, X), numlens.decompile_jaxpr(closed, [2 * weights])(X))


def test_a_jitted_function_keeps_its_decorator():
    @jax.jit
    def shift(params, x):
        return params["a"] * x + x

    program = round_trip(shift, {"a": X}, X)
    assert "@jax.jit\ndef shift(params, x):" in program.source
    assert body(program) == 'return params["a"] * x + x'


def test_the_gradient_of_an_equinox_model_is_built_like_the_model():
    model = equinox.nn.MLP(3, 2, 4, 1, key=jax.random.key(0))
    gradient = equinox.filter_grad(lambda model, x: model(x).sum())
    assert "jax.tree.structure(model)" in round_trip(gradient, model, X, tolerance=1e-6).source
