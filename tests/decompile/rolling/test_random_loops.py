"""Seeded random loops and maps, with all the ways in which iterations can pass their data on."""

import random

import jax
import jax.numpy as jnp
import pytest

import numlens
from numlens._decompile.rolling.periods import periodic_stretches
from tests.decompile.checks import assert_same, normal

UNARY = [
    jnp.sin,
    jnp.tanh,
    jax.nn.relu,
    lambda x: x * 0.5,
    lambda x: x - x.mean(),
    lambda x: x[::-1],
]
BINARY = [
    jnp.add,
    jnp.subtract,
    jnp.maximum,
    lambda x, y: jnp.where(x > 0, x, y),
    lambda x, y: jnp.sin(x * y),
]


def random_body(rng, inputs, length):
    """A function from a list of values to that list with ``length`` more."""
    steps = []
    for known in range(inputs, inputs + length):
        recent = [known - 1, rng.randrange(known)]
        steps.append(
            (rng.choice(UNARY), recent[:1]) if rng.random() < 0.4 else (rng.choice(BINARY), recent)
        )

    def run(values):
        for function, places in steps:
            values.append(function(*(values[place] for place in places)))
        return values

    return run


def random_program(seed):
    rng = random.Random(seed)
    count, carries, length = rng.choice([3, 6, 12]), rng.randint(1, 3), rng.choice([3, 8, 20])
    inputs = carries + 5
    first, second = random_body(rng, inputs, length), random_body(rng, 3, rng.randint(2, 6))
    following = [rng.randrange(inputs + length) for _ in range(carries - 1)] + [-1]
    kept, odd = rng.randrange(inputs, inputs + length), rng.choice([None, None, 0, count // 2])
    order = rng.choice([range(count), range(count)[::-1], rng.sample(range(count), count)])
    keys = rng.choice([list(range(count)), [f"block{n}" for n in range(count)]])
    is_stacked, is_mapped, is_differentiated = (rng.random() < 0.5 for _ in range(3))

    def forward(params, xs, shared):
        state, outputs = [xs[0] + n for n in range(carries)], []
        for n in order:
            layer = params[keys[n]]
            values = first(
                [*state, layer["a"], xs[n], jnp.cos(shared), shared * (n + 2), layer["b"][0]]
            )
            state = [values[place] * 2 if n == odd else values[place] for place in following]
            outputs.append(values[kept])
        x = state[-1]
        for skipped in outputs[::-1]:
            x = second([shared, skipped, x])[-1]
        return x, state, jnp.stack(outputs) if is_stacked else outputs[1:]

    def function(params, xs, shared):
        if not is_differentiated:
            return forward(params, xs, shared)
        grads = jax.grad(lambda *args: forward(*args)[0].sum(), (0, 1))(params, xs, shared)
        if is_mapped:
            return jax.tree.map(lambda p, g: second([p, p, g])[-1], params, grads[0])
        return grads

    layers = [{"a": normal(3, seed=n), "b": normal(2, 3, seed=n)} for n in range(count)]
    params = layers if keys[0] == 0 else dict(zip(keys, layers, strict=True))
    return function, (params, normal(count, 3), normal(3, seed=99))


def check(seed):
    function, args = random_program(seed)
    live = numlens.decompile(function)(*args)
    printed = numlens.decompile_jaxpr(str(jax.make_jaxpr(function)(*args)))
    with jax.disable_jit():  # A compiled ``mean`` rounds otherwise than its sum and its division.
        wanted = function(*args)
        assert_same(wanted, live(*args))
        assert_same(jax.tree.leaves(wanted), jax.tree.leaves(printed(*jax.tree.leaves(args))))


@pytest.mark.parametrize("seed", range(8))
def test_some_random_programs(seed):
    check(seed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(8, 200))
def test_many_random_programs(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(20))
def test_a_repeated_pattern_is_found_among_noise(seed):
    rng = random.Random(seed)
    pattern = [9, *rng.choices(range(3), k=rng.randrange(200))]
    before, times = rng.choices(range(4, 8), k=50), rng.randint(2, 5)
    tokens = before + pattern * times + [8]
    assert (50, len(tokens) - 1, len(pattern)) in periodic_stretches(tokens)
