"""Functions with rules of their own keep them, and are written once only where that is right."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.custom_derivatives import linear_call

import numlens
from tests.decompile.checks import assert_differentiates_alike, assert_same, assert_tidy, round_trip

X = jnp.array([0.5, -2.0, 3.0])


def with_slope(body, slope):
    function = jax.custom_jvp(body)
    function.defjvp(lambda primals, tangents: (function(*primals), slope * tangents[0]))
    return function


def with_slopes(body, slope):
    function = jax.custom_jvp(body)
    function.defjvps(lambda tangent, result, x: slope * tangent)
    return function


def with_cotangent(body, slope):
    function = jax.custom_vjp(body)
    function.defvjp(lambda x: (function(x), None), lambda _, g: (slope * g,))
    return function


def clip_at(limit):
    return jax.custom_gradient(lambda x: (x, lambda g: (jnp.clip(g, -limit / 9, limit / 9),)))


def root(slope):
    return lambda x: lax.custom_root(
        lambda y: slope * y - x, x, lambda f, _: x / 2, lambda g, y: y / g(jnp.ones_like(y))
    )


def solve(slope):
    return lambda x: lax.custom_linear_solve(
        lambda v: 2 * v, x, lambda _, b: b / 2, lambda _, b: b * slope
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def sloped(slope, x):
    return x


sloped.defjvp(lambda slope, primals, tangents: (sloped(slope, *primals), slope * tangents[0]))

FAMILIES = {
    "custom_gradient": clip_at,
    "sign": partial(with_slope, jnp.sign),
    "sign by defjvps": partial(with_slopes, jnp.sign),
    "sign in reverse": partial(with_cotangent, jnp.sign),
    "an array in the closure": lambda slope: with_slope(jnp.sign, np.full(3, slope, np.float32)),
    "static argument": lambda slope: partial(sloped, slope),
    "custom_root": root,
    "custom_linear_solve": solve,
    "linear_call": lambda slope: partial(linear_call, lambda _, v: v, lambda _, v: slope * v, ()),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_two_rules_on_one_body_stay_apart(family):
    first, second = FAMILIES[family](3.0), FAMILIES[family](5.0)

    def function(x):
        looped = lax.scan(lambda v, _: (first(v) + second(v), None), x, length=2)[0]
        return first(x) + 2 * second(x) + jax.jit(first)(x) + 3 * jax.jit(second)(x) + looped

    program = round_trip(function, X)
    assert_tidy(program.source)
    assert_differentiates_alike(function, program, X)


@pytest.mark.parametrize("family", ["custom_gradient", "sign", "sign in reverse", "custom_root"])
def test_equal_rules_are_written_once(family):
    make = FAMILIES[family]
    once = numlens.decompile(make(3.0))(X).source
    twice = numlens.decompile(lambda x: make(3.0)(make(3.0)(x)))(X).source
    assert twice.count("@jax.custom_") == once.count("@jax.custom_")
    assert "NotImplementedError" not in twice


def derivative(function, order):
    for _ in range(order):
        function = jax.grad(function)
    return function


def exponential_until(order, factor):
    """``exp``, whose derivative of this order is too large by ``factor``."""
    function = jax.custom_jvp(lambda x: jnp.exp(x))
    if order == 1:
        function.defjvp(lambda p, t: (jnp.exp(p[0]), factor * jnp.exp(p[0]) * t[0]))
    else:
        inner = exponential_until(order - 1, factor)
        function.defjvp(lambda p, t: (jnp.exp(p[0]), inner(p[0]) * t[0]))
    return function


@pytest.mark.parametrize("order", [2, 3, 4])
def test_rules_that_differ_only_at_a_higher_order(order):
    def function(x):
        return exponential_until(order, 2.0)(x) + exponential_until(order, 5.0)(x)

    assert derivative(round_trip(function, jnp.float32(0)), order)(0.0) == 7


def test_a_derivative_beyond_the_rules_that_were_followed_raises():
    program = round_trip(exponential_until(7, 2.0), jnp.float32(0))
    assert derivative(program, 4)(0.0) == 1
    with pytest.raises(NotImplementedError, match="lost its derivative rule"):
        derivative(program, 5)(0.0)


def test_a_rule_under_vmap_is_not_the_rule_on_the_whole_array():
    unit = jax.custom_vjp(lambda x: x)
    unit.defvjp(lambda x: (x, None), lambda _, g: (g / jnp.abs(g).sum(),))

    def function(x):
        return unit(x) + jax.vmap(unit)(x)

    assert_differentiates_alike(function, round_trip(function, X), X)


@pytest.mark.parametrize("give", [with_slope, with_cotangent])
@pytest.mark.parametrize("transform", [jax.vmap, jax.checkpoint])
def test_a_transformed_rule_that_calls_its_own_function_is_written_once(give, transform):
    inner = transform(give(lambda x: jnp.sin(x), 3.0))
    source = numlens.decompile(jax.value_and_grad(lambda x: inner(inner(x)).sum()))(X).source
    assert "NotImplementedError" not in source


def relu(x):
    return jnp.maximum(x, 0)


@pytest.mark.parametrize("body", [relu, jax.nn.relu.fun, jax.nn.relu, jax.nn.softplus])
@pytest.mark.parametrize("give", [with_slope, with_slopes])
def test_a_users_rule_on_a_namesake_of_a_jax_function(body, give):
    own = give(body, 7.0)

    def function(x):
        return jax.nn.relu(x) + own(x) + jax.jit(own)(x)

    program = round_trip(function, X)
    assert "jax.nn.relu(x)" in program.source
    assert_differentiates_alike(function, program, X)


def test_stabilize_keeps_a_users_rule_on_a_jax_function():
    own = with_slope(jax.nn.relu.fun, 7.0)
    program = numlens.stabilize(lambda x: jnp.log(1 + jnp.exp(own(x))))(jnp.float32(100))
    assert program(100.0) == 100
    assert jax.grad(program)(-1.0) == pytest.approx(3.5)


def test_a_custom_vmap_rule_raises_under_vmap():
    scaled = jax.custom_batching.custom_vmap(lambda x: 3 * x)
    scaled.def_vmap(lambda size, batched, x: (4 * x, batched[0]))
    program = round_trip(lambda x: scaled(x) + 1, X)
    assert_tidy(program.source)
    with pytest.raises(NotImplementedError, match="lost its custom_vmap rule"):
        jax.vmap(program)(jnp.stack([X, X]))
    round_trip(jax.vmap(scaled), X)


def test_sequential_vmap_is_kept():
    function = jax.custom_batching.sequential_vmap(lambda x: jnp.sin(x))
    program, batch = round_trip(function, X), jnp.stack([X, 2 * X])
    assert_same(jax.vmap(function)(batch), jax.vmap(program)(batch))
    assert "scan" in str(jax.make_jaxpr(jax.vmap(program))(batch))


def test_without_rules_the_values_stay_and_differentiating_raises():
    cube = jax.custom_jvp(lambda x: x**3)
    cube.defjvp(lambda primals, tangents: (primals[0] ** 3, 1234.5 * tangents[0]))

    def function(x):
        return jax.nn.relu(cube(x))

    program = numlens.decompile(function, derivative_rules=False)(2.0)
    assert "1234.5" not in program.source and "jax.nn.relu(" in program.source
    assert program(2.0) == 8
    with pytest.raises(NotImplementedError, match="lost its derivative rule"):
        jax.grad(program)(2.0)
