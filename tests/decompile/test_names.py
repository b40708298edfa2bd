"""No name in the output hides another that is still needed."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from numlens._jax.path_labels import path_labels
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


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        ("p/w p/b", "w b"),
        (
            "params/params/Dense_0/kernel params/params/Dense_1/kernel",
            "dense_0_kernel dense_1_kernel",
        ),
        ("s/0/mu/layers/0/w s/0/nu/layers/0/w s/0/count", "mu_layers_0_w nu_layers_0_w count"),
        (
            "p/Block_0/Attention_0/key/bias p/Block_0/Attention_0/out/bias "
            "p/Block_1/Attention_0/key/bias",
            "block_0_key_bias out_bias block_1_key_bias",
        ),
    ],
)
def test_a_leaf_is_named_by_the_keys_that_tell_it_apart(paths, labels):
    assert path_labels([path.split("/") for path in paths.split()]) == labels.split()


def test_gradients_and_cotangents_are_named_after_their_own_layer():
    def step(params, x):
        def loss(params):
            h = x
            for name in ("first", "second"):
                h = jnp.sin(h @ params[name]["kernel"] + params[name]["bias"])
            return h.sum()

        grads = jax.grad(loss)(params)
        return sum((g * g).sum() for g in jax.tree.leaves(grads))

    layer = {"kernel": jnp.ones((3, 3)), "bias": X}
    source = round_trip(
        step, {"first": layer, "second": layer}, jnp.ones((2, 3)), tolerance=1e-6
    ).source
    assert "d_first_kernel = x.T @ d_first_output" in source
    assert "d_second_bias = d_second_output.sum(axis=0)" in source


def test_equal_functions_are_written_once():
    def solve(a, b):
        return jax.scipy.sparse.linalg.cg(lambda v: a @ v, b)[0]

    assert (
        round_trip(solve, 2 * jnp.eye(3) + 0.1, X, tolerance=1e-6).source.count("while_loop(") == 1
    )
