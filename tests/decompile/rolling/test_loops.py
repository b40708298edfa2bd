"""What tracing unrolled is written as a loop again, and still gives the same bits."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, normal, round_trip

X = normal(2, 4)


def dense_layers(widths):
    pairs = enumerate(zip(widths, widths[1:], strict=False))
    return [{"w": normal(a, b, seed=n) / 3, "b": normal(b, seed=n)} for n, (a, b) in pairs]


def residual_block(layer, x):
    centred = x - x.mean(axis=-1, keepdims=True)
    normed = centred * lax.rsqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
    return x + jax.nn.gelu(normed @ layer["w"] + layer["b"])


def deep_loss(layers, x):
    for layer in layers:
        x = residual_block(layer, x)
    return x.sum()


def mlp(layers, x):
    for layer in layers:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return x


def rolled(function, *args, tolerance=0.0):
    program = round_trip(function, *args, tolerance=tolerance)
    assert_tidy(program.source)
    return program


def test_layers_are_one_loop():
    assert body(rolled(mlp, dense_layers([4] * 9), X)) == (
        'for layer in layers:\n    x = jnp.tanh(x @ layer["w"] + layer["b"])\nreturn x'
    )


def test_layers_of_different_widths_share_the_body():
    assert rolled(mlp, dense_layers([4, 9, 7, 5, 3, 6, 8, 2, 5]), X).source.count("tanh") == 1


def test_a_body_that_shows_its_width_is_not_shared():
    def halves(layers, x):
        for layer in layers:
            x = (
                jnp.tanh(x @ layer["w"] + layer["b"])
                .reshape(2, 2, -1)
                .swapaxes(1, 2)
                .reshape(2, -1)
            )
        return x

    source = rolled(halves, dense_layers([4] + [6] * 8 + [8] * 8), X).source
    assert source.count("for ") == 2


def test_a_gradient_is_as_long_at_any_depth():
    gradient = jax.grad(deep_loss)
    shallow = rolled(gradient, dense_layers([4] * 9), X, tolerance=1e-5).source
    deep = numlens.decompile(gradient)(dense_layers([4] * 31), X).source
    assert shallow.split("def ")[1:3] == deep.split("def ")[1:3]
    assert shallow.partition("saved = []")[2] == deep.partition("saved = []")[2] and deep.endswith(
        "return d_layers\n"
    )
    # The first layer needs no gradient of its input, and the loss itself is not used.
    assert (deep.count("tanh("), deep.count("d_b =")) == (1, 1)
    assert "def residual_block_forward(layer, x):" in deep
    assert "def residual_block_backward(layer, record, d_x):" in deep


def test_numbered_keys_are_taken_in_the_order_of_use():
    def apply(params, x):
        return mlp([params[f"Dense_{n}"] for n in range(12)], x).sum()

    params = {f"Dense_{n}": layer for n, layer in enumerate(dense_layers([4] * 13))}
    source = rolled(jax.grad(apply), params, X, tolerance=1e-6).source
    assert '[params[f"Dense_{i}"] for i in range(12)]' in source


def test_haikus_keys_are_counted_and_name_the_parts_of_a_layer():
    def name(module, n):
        return f"{module}_{n}" if n else module

    def apply(params, x):
        for n in range(12):
            parts = [name("linear", 2 * n), name("linear", 2 * n + 1), name("attend", n) + "/key"]
            first, second, key = (params[part] for part in parts)
            x = jnp.sin(x @ first["w"] + first["b"]) @ second["w"] + second["b"]
            x = x * jnp.tanh(x @ key["w"] + key["b"])
        return x.sum()

    keys = [
        *(name("linear", n) for n in range(24)),
        *(name("attend", n) + "/key" for n in range(12)),
    ]
    params = dict(zip(keys, dense_layers([4] * 37), strict=True))
    source = rolled(jax.grad(apply), params, X, tolerance=1e-5).source
    assert 'params[f"linear_{i}" if i else "linear"] for i in range(0, 24, 2)' in source
    assert "for linear, linear_1, key in zip(" in source and "d_keys.insert(0, " in source


def recurrence(x):
    older, old = x, jnp.cos(x)
    for _ in range(30):
        older, old = old, 2 * x * old - older
    return old


def running_sum(xs):
    total, totals = 0.0, []
    for n in range(len(xs)):
        total = 0.5 * total + xs[n]
        totals.append(total)
    return jnp.stack(totals)


def over_rows(xs):
    state = jnp.zeros(3)
    for row in xs:
        state = jnp.tanh(state + row)
    return state.sum()


def timed(xs):
    x = xs[0]
    for step in range(len(xs)):
        x = x + 0.1 * jnp.sin(x + 0.37 * step)
    return x


def filled_in(xs):
    for n in range(1, len(xs)):
        xs = xs.at[n].add(0.5 * xs[n - 1])
    return xs


def with_keys(xs):
    for key in jax.random.split(jax.random.key(0), len(xs)):
        xs = xs + 0.1 * jax.random.normal(key, (3,))
    return xs


def nested(xs):
    for _ in range(5):
        for _ in range(len(xs) // 4):
            xs = xs + 0.1 * jnp.sin(xs)
        xs = jnp.tanh(xs)
    return xs


UNROLLED = [
    recurrence,
    running_sum,
    over_rows,
    jax.grad(over_rows),
    timed,
    filled_in,
    with_keys,
    nested,
]


@pytest.mark.parametrize("function", UNROLLED, ids=range(len(UNROLLED)))
def test_unrolled_iterations(function):
    program = rolled(function, normal(70, 3))
    assert len(program.source.splitlines()) < 50, program.source


def test_slices_of_different_ranks_are_no_loop():
    def rosenbrock(x):
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    rolled(jax.hessian(rosenbrock), normal(4), tolerance=1e-5)


def test_a_body_with_effects_keeps_their_order(capsys):
    def chatty(x):
        for _ in range(12):
            x = jnp.sin(x) + 1
            jax.debug.print("{}", x, ordered=True)
        return x

    program = numlens.decompile(chatty)(0.5)
    assert program.source.count("debug.print") == 1
    printed = [
        (function(0.5), jax.effects_barrier(), capsys.readouterr().out)
        for function in (chatty, program)
    ]
    assert printed[0][2] == printed[1][2] != ""


def test_layers_with_different_rules_are_not_one_body():
    def scaled_gradient(factor):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda primals, tangents: (primals[0], factor * tangents[0]))
        return identity

    def function(x):
        for n in range(12):
            x = scaled_gradient(1.0 + (n == 5))(jnp.sin(x) + 1)
        return x

    assert_same(jax.grad(function)(0.5), jax.grad(round_trip(function, jnp.float32(0.5)))(0.5))


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint], ids=["jit", "checkpoint"])
def test_an_inner_function_takes_the_tree(wrap):
    def step(layers, x):
        return jax.grad(lambda p: wrap(mlp)(p, x * 2).sum())(layers)

    lengths = [
        len(numlens.decompile(step)(dense_layers([4] * n), X).source.splitlines()) for n in (10, 30)
    ]
    assert lengths[1] <= lengths[0] + 4
    rolled(step, dense_layers([4] * 10), X, tolerance=1e-6)


def test_a_scan_carries_the_tree():
    def train(layers, batches):
        def step(layers, x):
            loss, grads = jax.value_and_grad(lambda p: mlp(p, x).sum())(layers)
            return jax.tree.map(lambda p, g: p - 0.25 * g, layers, grads), loss

        return lax.scan(step, layers, batches)

    source = rolled(train, dense_layers([4] * 12), normal(3, 2, 4), tolerance=1e-5).source
    assert (source.count("0.25"), source.count("tanh(")) == (1, 1)


def test_a_printed_jaxpr_takes_its_many_arrays_as_one_tuple():
    layers, gradient = dense_layers([4] * 13), jax.grad(deep_loss)
    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(gradient)(layers, X)))
    assert "def f(*args):" in program.source and "SimpleNamespace(" in program.source
    assert program.source.count("tanh(") == 2  # The text does not show the first layer to be alike.
    flat = program(*jax.tree.leaves((layers, X)))
    assert_same(tuple(jax.tree.leaves(gradient(layers, X))), flat, tolerance=1e-5)
    with pytest.raises(ValueError, match="25 arrays"):
        program(X)


def test_short_programs_and_literal_ones_stay_as_they_are():
    assert "for " not in body(numlens.decompile(mlp)(dense_layers([4] * 4), X))
    assert numlens.decompile(mlp, literal=True)(dense_layers([4] * 9), X).source.count("tanh(") == 8
