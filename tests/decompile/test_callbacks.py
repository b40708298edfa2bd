"""Printing, host callbacks and checks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback

import numlens
from tests.decompile.checks import assert_same, assert_tidy, body, round_trip

X = jnp.arange(3.0)


class State(NamedTuple):
    position: jax.Array


def printed(capsys, fn, *args):
    fn(*args)
    jax.effects_barrier()
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: jax.debug.print("x is {} and \"{y}\"\n'{}' \\ #]", x, x[0], y=2.0),
        lambda x: jax.debug.print("{label}: {0[a]}", {"a": x}, label="loss", ordered=True),
        lambda x: jax.debug.print("no values"),
        lambda x: jax.debug.print("{}", State(x)),
        lambda x: [jax.debug.print("{}", x, ordered=True) for _ in range(2)],
        lambda x: lax.map(lambda item: jax.debug.print("{:.1f}", item, ordered=True), x),
        jax.vmap(lambda x: jax.debug.print("{}", x, ordered=True)),
    ],
)
def test_prints_the_same(fn, capsys):
    program = numlens.decompile(fn)(X)
    assert_tidy(program.source)
    assert printed(capsys, program, X) == printed(capsys, fn, X) != ""


def test_a_print_survives_printing(capsys):
    text = str(jax.make_jaxpr(lambda x: jax.debug.print("a] {y} # it's", y=x))(X))
    assert printed(capsys, numlens.decompile_jaxpr(text), X) == "a] [0. 1. 2.] # it's\n"


def test_a_callback_is_a_keyword_parameter():
    def shifted(x, *, by):
        return {"sum": x + by}

    def fn(x):
        return jax.pure_callback(shifted, {"sum": x}, x, by=x[1], vmap_method="sequential")["sum"]

    program = round_trip(fn, X)
    assert_tidy(program.source)
    assert "def fn(x, *, shifted_callback):" in program.source
    assert_same(X - 1, program(X, shifted_callback=lambda x, by: x - by))
    assert_same(jax.vmap(fn)(jnp.eye(3)), jax.vmap(program)(jnp.eye(3)))


def test_a_callback_of_a_custom_tree_is_given_flat():
    program = round_trip(lambda x: jax.pure_callback(lambda s: np.sin(s.position), x, State(x)), X)
    assert "one by one" in program.source


def test_effects_keep_their_order_and_number():
    seen = []

    @jax.jit
    def fn(x):
        io_callback(lambda v: seen.append(("first", float(v))), None, x[0], ordered=True)
        for _ in range(2):
            jax.debug.callback(lambda v, tag: seen.append((tag, float(v))), x[1], "again")
        return x + 1

    program = numlens.decompile(lambda x: 2 * fn(x))(X)
    assert seen == []
    assert_same(2 * (X + 1), program(X))
    jax.effects_barrier()
    assert sorted(seen) == [("again", 1.0), ("again", 1.0), ("first", 0.0)]


def test_a_printed_callback_must_be_supplied():
    program = numlens.decompile_jaxpr(
        str(jax.make_jaxpr(lambda x: jax.pure_callback(np.sin, x, x))(X))
    )
    assert "leaves out the functions of its host callbacks" in program.source
    assert_same(-X, program(X, callback=np.negative))


def guarded(x):
    checkify.check(x[0] >= 0, "{} is negative, in {where}", x[0], where=x)
    return jnp.sqrt(x)


def rethrowing(x):
    def inner(x):
        checkify.check(x[0] >= 0, "first")
        checkify.check(x[1] >= 0, "second")
        return jnp.log(x)[x[2].astype(int)]

    error, result = checkify.checkify(inner, checkify.all_checks)(x)
    checkify.check_error(error)
    return result


def test_a_check_keeps_its_message():
    program = round_trip(guarded, X)
    assert '"{} is negative, in {where}"' in body(program)
    assert checkify.checkify(program)(X - 1)[0].get() == checkify.checkify(guarded)(X - 1)[0].get()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([-1, 1, 1], "first"),
        ([1, -1, 1], "second"),
        ([1, 1, -1], "nan"),
        ([1, 1, 7], "out-of-bounds"),
    ],
)
def test_each_error_of_a_rethrow_is_told_apart(x, message):
    program = numlens.decompile(rethrowing)(X)
    assert checkify.checkify(program)(jnp.ones(3))[0].get() is None
    assert checkify.checkify(program)(jnp.array(x, float))[0].get().startswith(message)


def test_a_checkified_function_returns_its_error():
    program = numlens.decompile(checkify.checkify(guarded))(X)
    assert program(X)[0].get() is None
    assert program(X - 1)[0].get().startswith("-1.0 is negative")
