"""The search's NumPy run of a formula gives the values and slopes that JAX gives, NaNs included."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from numlens._explain.jax_backend import allowing_nans
from numlens._ir import Type, Value
from numlens._jax.trace.live import read_function
from numlens._stabilize.algebra import sampled
from numlens._stabilize.algebra.expression import Axes, along, leaf, leaves, node
from numlens._stabilize.algebra.numeric import evaluate
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.lifting import Lifting

FLOAT32 = np.dtype(np.float32)
POINTS = (-200, -2.5, -1, -0.3, 0, 0.3, 1, 2.5, 200)


def assert_as_jax(expr, columns, has_shapes):
    parts = leaves(expr)
    with allowing_nans():
        run = sampled.SampledRun(expr, dict(zip(parts, columns, strict=True)), has_shapes)
        weights = np.random.default_rng(0).uniform(1, 2, run.result.shape).astype(FLOAT32)
        got = [run.result, *run.slopes(parts, weights)]
    function = jax.vmap(lambda *xs: evaluate(expr, dict(zip(parts, xs, strict=True))))
    value, pull = jax.vjp(lambda *xs: function(*xs).reshape(weights.shape), *columns)
    for ours, theirs in zip(got, (value, *pull(weights)), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)


@pytest.mark.parametrize("op", sorted(set(sampled._SLOPES) - {"where"}))
def test_elementwise_operator(op):
    count = len(sampled._SLOPES[op])
    args = [leaf(Value(Type(FLOAT32, ())), place) for place in range(count)]
    # JAX's releases differ in the slope of acosh below its domain.
    points = [x for x in POINTS if x >= 0 or op != "acosh"]
    columns = np.array(list(product(points, repeat=count)), FLOAT32).T
    assert_as_jax(node(op, *args), list(columns), has_shapes=False)


@pytest.mark.parametrize("op", [*sampled._ALONG, "prod"])
@pytest.mark.parametrize("axes", [(-1,), (-2,), (-2, -1)], ids=str)
def test_operator_along_axes(op, axes):
    x = leaf(Value(Type(FLOAT32, (2, 3))), 0)
    column = np.random.default_rng(0).choice(POINTS[1:-1], (6, 2, 3)).astype(FLOAT32)
    assert_as_jax(along(op, x, Axes(axes, (2, 3))), [column], has_shapes=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, v: m @ v,
        lambda m, v: m.T[::-1] * v[:, None],
        lambda m, v: jnp.where(m > 0, jnp.sqrt(m), v),
        lambda m, v: jnp.einsum("ij,ij->i", m, m + v),
    ],
    ids=["product", "moves", "masked NaN", "batched product"],
)
def test_formula_of_arrays(function):
    types = [Type(FLOAT32, shape) for shape in ((2, 3), (3,))]
    graph = InlinedProgram(read_function(function, types)).graph
    expr = Lifting(graph, graph.operations, {}, {}).of(graph.outputs[0])
    random = np.random.default_rng(0)
    columns = [random.normal(size=(5, *x.shape)).astype(FLOAT32) for x in leaves(expr)]
    assert_as_jax(expr, columns, has_shapes=True)
