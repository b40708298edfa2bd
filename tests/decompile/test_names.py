"""No name in the output hides another that is still needed."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from tests.decompile.checks import round_trip

X = jnp.array([1.0, -2.0, 3.0])


@jax.tree_util.register_pytree_node_class
class Opaque:
    """A pytree whose leaves can only be reached by ``jax.tree.leaves``."""

    def __init__(self, rate, value):
        self.rate, self.value = rate, value

    def tree_flatten(self):
        return (self.rate, self.value), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_a_loops_variable_named_like_a_pytree_argument():
    def advance(state):
        rate = state.rate

        def outer(i, state):
            return lax.fori_loop(0, 2, lambda i, state: state * rate + 1, state)

        return lax.fori_loop(0, 3, outer, state.value)

    round_trip(advance, Opaque(X, 2 * X))


def test_names_with_a_combining_mark():
    def recentre(y):
        x̄ = y.mean()
        first = x̄

        def body(i, v):
            x̄ = v.max()
            return v - x̄ + first * x̄

        return lax.fori_loop(0, 3, body, y)

    round_trip(recentre, X)


@pytest.mark.parametrize("key", ["\N{MICRO SIGN}", "__1", "x" * 60, "jnp", "len", "_"])
def test_keys_that_make_the_same_name(key):
    other = key.replace("\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}").replace("xx", "xxx")

    def function(first, second):
        a, b = jnp.sin(first[key]), jnp.cos(second[other])
        return lax.fori_loop(0, 2, lambda i, v: v * a + b * first[key], a * b)

    round_trip(function, {key: X}, {other: 2 * X})


def test_a_field_whose_name_python_would_read_as_another():
    pair = namedtuple("Pair", ["\N{MICRO SIGN}", "sigma"])
    round_trip(lambda p: p[0] * p[1], pair(X, 2 * X))
