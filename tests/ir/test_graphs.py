"""A graph means what its operations say, whatever JAX equation they were read from."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from numlens._decompile.execute import Runner
from numlens._decompile.simplify import Simplifier
from numlens._decompile.type_check import SpeltDefinitions
from numlens._explain.shadow.arithmetic import EXACT
from numlens._ir import Graph, Type, While, control_of, fingerprint
from numlens._ir.rewrite import dependents, first_equals, prune
from numlens._jax.printed import read_text
from numlens._jax.trace.live import read_function
from numlens._stabilize.search.reference import compute

X, Y = np.float32([0.5, -1.5, 2]), np.float32([1, 3, -2])
PROGRAMS = {
    "negation": lambda x, y: x + (-y),
    "call": lambda x, y: jax.jit(jnp.multiply)(x, jax.nn.relu(y)),
    "choice": lambda x, y: lax.switch(jnp.argmax(y), [jnp.sin, jnp.cos, jnp.exp], x),
    "scan": lambda x, y: lax.scan(lambda c, v: (c * v + y[0], c), x[0], x, reverse=True)[1],
    "while": lambda x, y: lax.while_loop(lambda v: v[0] < y[1], lambda v: v * x[2], x),
    "batched while": jax.vmap(lambda x, y: lax.while_loop(lambda v: v < 4, lambda v: v + 1, x + y)),
}


def graph_of(function):
    return read_function(function, [Type(X.dtype, X.shape)] * 2)


@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_each_form_of_a_graph_runs_alike_in_each_interpreter(function):
    live = graph_of(function)
    printed = read_text(str(jax.make_jaxpr(function)(X, Y)), None, SpeltDefinitions()).graph
    for graph in (live, Simplifier(literal=False).simplify(live), printed):
        [by_jax] = Runner().run(graph, [X, Y])
        [by_mpmath] = compute(EXACT, graph, [EXACT.lift(X), EXACT.lift(Y)])
        np.testing.assert_allclose(by_jax, function(X, Y), 1e-6)
        np.testing.assert_allclose(EXACT.view(by_mpmath), function(X, Y), 1e-6)


def test_a_changed_operation_does_not_run_its_old_equation():
    graph = graph_of(jnp.add)
    changed = Graph(graph.inputs, [replace(graph.operations[0], primitive="mul")], graph.outputs)
    assert Runner().run(changed, [X, Y])[0].tolist() == (X * Y).tolist()


def test_a_view_names_the_operands_of_a_loop():
    graph = graph_of(lambda x, y: lax.while_loop(lambda v: (v < y).all(), lambda v: v + x, x * y))
    loop = control_of(graph.operations[-1])
    assert isinstance(loop, While) and not loop.is_batched
    assert (loop.consts, loop.test_consts) == (graph.inputs[:1], graph.inputs[1:])
    assert loop.carries == graph.operations[0].outputs


def test_uses_and_repeats():
    graph = graph_of(lambda x, y: (jnp.cos(y), jnp.sin(x) + jnp.sin(x))[1])
    cosine, first, second, total = graph.operations
    assert prune(graph.operations, graph.outputs) == [first, second, total]
    assert list(dependents(graph.operations, graph.inputs[1:])) == [cosine]
    assert first_equals(graph.operations)[second.outputs[0]] is first.outputs[0]


def test_a_fingerprint_sees_constants_and_not_names():
    assert fingerprint(graph_of(lambda x, y: x + 0.0)) == fingerprint(
        graph_of(lambda a, b: a + 0.0)
    )
    assert fingerprint(graph_of(lambda x, y: x + 0.0)) != fingerprint(
        graph_of(lambda a, b: a - 0.0)
    )
