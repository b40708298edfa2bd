"""Refs are read and written in the order that the original did."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl

import numlens
from tests.decompile.checks import (
    assert_differentiates_alike,
    assert_same,
    assert_tidy,
    body,
    normal,
    round_trip,
)
from tests.releases import since

X = normal(6, 3)


def read_then_write(x, i):
    ref = jax.new_ref(x)
    before = ref[i]
    ref[i] = 0.0 * before
    ref[0, 1] += 2.0
    return before, ref[i], jax.freeze(ref)


def strided(x, i):
    ref = jax.new_ref(x)
    ref[::2, 1:] = ref[1::2, :2]
    return ref[...], ref[:, 1], ref[2:2]


def repeated_indices(x, i):
    ref = jax.new_ref(x)
    jax.ref.addupdate(ref, jnp.stack([i, i]), x[:2])
    jax.ref.addupdate(ref, (slice(1, 3), 0), x[0, :2])
    return jax.ref.swap(ref, (slice(None), 2), x[:, 0]), ref[...]


@jax.jit
def moving_window(x, i):
    ref = jax.new_ref(x)
    ref[pl.ds(i, 2)] = -ref[pl.ds(i + 1, 2)]
    return ref[...]


@jax.jit
def nested_view(x, i):
    ref = jax.new_ref(x)
    ref.at[1:4][i] = x[5]
    return ref[...]


def in_a_loop(x, i):
    total = jax.new_ref(jnp.zeros(3))

    def step(n, _):
        total[...] += x[n] * x[n]

    lax.fori_loop(0, 6, step, None)
    lax.cond(i > 0, lambda: jax.ref.set(total, 0, 1.0), lambda: None)
    return total[...]


@jax.jit
def emptied(x, i):
    ref = jax.ref.empty_ref(jax.ShapeDtypeStruct((3,), jnp.float32))
    ref[...] = x[i]
    result = ref[...]
    jax.ref.free_ref(ref)
    return result


@pytest.mark.parametrize(
    "fn",
    [
        read_then_write,
        strided,
        repeated_indices,
        moving_window,
        nested_view,
        in_a_loop,
        pytest.param(emptied, marks=since("jax", "0.10")),
    ],
)
def test_round_trip(fn):
    assert_tidy(round_trip(fn, X, jnp.int32(1)).source)


@pytest.mark.parametrize("fn", [read_then_write, repeated_indices, moving_window, in_a_loop])
def test_printed(fn):
    program = numlens.decompile_jaxpr(str(jax.make_jaxpr(fn)(X, jnp.int32(1))))
    assert_same(fn(X, jnp.int32(1)), program(X, jnp.int32(1)))


def test_differentiates_alike():
    args = X, 1
    assert_differentiates_alike(read_then_write, round_trip(read_then_write, *args), *args)


def test_a_ref_argument_is_changed():
    def double(ref):
        ref[1:] = 2.0 * ref[1:]

    program = numlens.decompile(double)(jax.new_ref(X))
    ref = jax.new_ref(X)
    program(ref)
    assert_same(X.at[1:].multiply(2.0), ref[...])
    assert "ref[1:] = 2.0 * " in body(program)


def test_a_captured_ref_is_refused():
    ref = jax.new_ref(X)
    with pytest.raises(numlens.Unsupported, match="Pass it as an argument"):
        numlens.decompile(lambda x: ref[...] + x)(X)


@since("jax", "0.12.2")
def test_a_ref_without_derivatives_stays_so():
    def function(x):
        return x * jax.new_ref(x, grad=False)[...]

    live = numlens.decompile(function)(3.0)
    for program in (live, numlens.decompile_jaxpr(str(jax.make_jaxpr(function)(3.0)))):
        assert jax.grad(program)(3.0) == jax.grad(function)(3.0) == 3
