"""Parallel programs, on the four host devices that ``conftest.py`` asks for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType, Mesh, NamedSharding, auto_axes, explicit_axes

import numlens
from tests.decompile.checks import (
    assert_differentiates_alike,
    assert_same,
    assert_tidy,
    body,
    cases,
    normal,
    round_trip,
)

DEVICES = np.array(jax.devices())
RING = Mesh(DEVICES, ("i",))
GRID = Mesh(DEVICES[[[0, 2], [1, 3]]], ("a", "b"))
EXPLICIT = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)
X = normal(8, 4)
SHIFT = [(n, (n + 1) % 4) for n in range(4)]


@jax.custom_vjp
def mixing_gradients(x):
    return 2 * x


mixing_gradients.defvjp(lambda x: (2 * x, x), lambda x, ct: (x * lax.ppermute(ct, "i", SHIFT),))

COLLECTIVES = {
    "own rule": mixing_gradients,
    "searchsorted": lambda x: x * jnp.searchsorted(jnp.sort(x[0]), x),
    "psum": lambda x: x / lax.psum(x, "i"),
    "pmean": lambda x: x - lax.pmean(x.sum(), "i"),
    "extremes": lambda x: lax.pmax(x, "i") - lax.pmin(x, "i") * x,
    "ppermute": lambda x: lax.ppermute(x, "i", SHIFT) * lax.axis_index("i"),
    "all_gather": lambda x: lax.all_gather(x, "i", axis=1).sum(0),
    "tiled gather": lambda x: lax.all_gather(x, "i", tiled=True),
    "grouped gather": lambda x: lax.all_gather(x, "i", axis_index_groups=[[0, 1], [2, 3]])[1],
    "invariant gather": lambda x: lax.all_gather(x, "i", to="invarying").sum(0) + x,
    "psum_scatter": lambda x: lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
    "untiled scatter": lambda x: lax.psum_scatter(x, "i", scatter_dimension=1),
    "all_to_all": lambda x: lax.all_to_all(x, "i", 1, 0),
    "tiled all_to_all": lambda x: lax.all_to_all(x, "i", 1, 0, tiled=True),
    "unreduced": lambda x: lax.psum(lax.pcast(x, "i", to="unreduced"), "i") + x,
    "carry": lambda x: lax.scan(
        lambda total, row: (total + row, None), lax.pcast(jnp.zeros(4), "i", to="varying"), x
    )[0],
    "where": lambda x: jnp.where(lax.axis_index("i") > 1, jnp.ones_like(x), 2.0) + jax.nn.relu(x),
}


def on_ring(fn, **options):
    return jax.jit(jax.shard_map(fn, mesh=RING, in_specs=P("i"), out_specs=P("i"), **options))


@pytest.mark.parametrize("name", cases(COLLECTIVES, {"invariant gather": "0.10"}))
def test_collectives(name):
    assert_tidy(round_trip(on_ring(COLLECTIVES[name]), X).source)


@pytest.mark.parametrize("name", ["psum", "ppermute", "where", "own rule"])
@pytest.mark.parametrize("check_vma", [True, False])
def test_gradients_of_collectives(name, check_vma):
    fn = on_ring(COLLECTIVES[name], check_vma=check_vma)
    round_trip(jax.grad(lambda x: (fn(x) ** 2).sum()), X, tolerance=1e-4)
    assert_differentiates_alike(fn, numlens.decompile(fn)(X), X)


@pytest.mark.parametrize("name", ["psum", "ppermute", "psum_scatter", "all_to_all", "carry"])
def test_printed_collectives(name):
    fn = on_ring(COLLECTIVES[name])
    assert_same(fn(X), numlens.decompile_jaxpr(str(jax.make_jaxpr(fn)(X)))(X))


def test_casts_that_jax_inserts_are_left_out():
    assert "pcast" not in round_trip(on_ring(lambda x: 2.0 * x / lax.psum(x, "i")), X).source


def test_a_mesh_keeps_its_device_order():
    product = jax.shard_map(
        lambda x, w: lax.psum(x @ w, "b"),
        mesh=GRID,
        in_specs=(P("a", "b"), P("b")),
        out_specs=P("a"),
    )
    program = round_trip(product, X, X.T, tolerance=1e-5)
    assert program(X, X.T).sharding.mesh == GRID
    assert_tidy(program.source)


@pytest.mark.parametrize(
    "fn",
    [
        jax.pmap(lambda x, y: jnp.sin(x) * y),
        jax.pmap(
            lambda x, y: (x * y, lax.psum(x, "d")), "d", in_axes=(1, None), out_axes=(1, None)
        ),
        jax.pmap(lambda x, y: x + lax.axis_index("d"), "d", devices=jax.devices()[::-1]),
        jax.grad(lambda x, y: jax.pmap(lambda a, b: jnp.sin(a) @ b)(x, y).sum()),
        jax.vmap(lambda x, y: jax.pmap(jnp.multiply)(x, y)),
    ],
)
def test_pmap(fn):
    args = X[:4], X[4:]
    program = numlens.decompile(fn)(*args)
    assert_tidy(program.source)
    for want, got in zip(*map(jax.tree.leaves, (fn(*args), program(*args))), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_pmap_reads_as_pmap():
    program = round_trip(jax.pmap(lambda x: x / lax.psum(x, "d"), "d"), X[:4])
    assert body(program) == 'return jax.pmap(lambda x: x / lax.psum(x, "d"), axis_name="d")(x)'


ROWS, COLUMNS = NamedSharding(RING, P("i")), NamedSharding(RING, P(None, "i"))
PLACEMENTS = {
    "constraint": jax.jit(lambda x: lax.with_sharding_constraint(2 * x, COLUMNS)),
    "mapped constraint": jax.jit(jax.vmap(lambda x: lax.with_sharding_constraint(x + 1, ROWS))),
    "jit": jax.jit(lambda x: (x + 1, x.T), in_shardings=ROWS, out_shardings=(COLUMNS, None)),
    "put": lambda x: jax.device_put(x, COLUMNS),
    "put on a device": lambda x: jax.device_put(x, jax.devices()[2]) + 1,
    "put several": lambda x: jax.device_put((x, -x), (ROWS, COLUMNS)),
}


@pytest.mark.parametrize("name", PLACEMENTS)
def test_results_live_where_they_did(name):
    fn = PLACEMENTS[name]
    program = round_trip(fn, X)
    assert_tidy(program.source)
    for want, got in zip(jax.tree.leaves(fn(X)), jax.tree.leaves(program(X)), strict=True):
        assert got.sharding.is_equivalent_to(want.sharding, 2)
    assert_same(fn(X), numlens.decompile_jaxpr(str(jax.make_jaxpr(fn)(X)))(X))


def nested(x):
    inner = jax.shard_map(
        lambda y: lax.psum(y, "b"), in_specs=P(None, "b"), out_specs=P(), axis_names={"b"}
    )
    outer = jax.shard_map(
        lambda y: inner(jax.reshard(y, P(None, "b"))), out_specs=P("a"), axis_names={"a"}
    )
    return jax.jit(outer)(x)


INDICES = np.array([1, 0, 3, 3])
EXPLICIT_CASES = {
    "reshard": lambda x: jnp.sin(jax.reshard(x, P("b", "a"))).sum(0),
    "gradient": jax.grad(lambda x: jnp.tanh(x @ np.ones((4, 2), "f") + 1).mean()),
    "contraction": lambda x: jnp.einsum("ij,ik->jk", x, x, out_sharding=P("b")),
    "unreduced": lambda x: jax.reshard(
        jnp.einsum("ij,ik->jk", x, x, out_sharding=P(unreduced={"a"})), P()
    ),
    "creation": lambda x: (jnp.ones_like(x), jnp.arange(4, out_sharding=P("b")), x.astype(int)),
    "reshape": lambda x: x.reshape(32, out_sharding=P("b")),
    "random": lambda x: x + jax.random.normal(jax.random.key(0), x.shape, out_sharding=P("a")),
    "gather": jax.grad(lambda x: (x.at[INDICES].get(out_sharding=P("b")) ** 2).sum()),
    "auto_axes": auto_axes(lambda x: jnp.sort(x, axis=0), out_sharding=P("b")),
    "nested": nested,
}


@pytest.mark.parametrize("name", EXPLICIT_CASES)
def test_explicit_sharding(name):
    fn = EXPLICIT_CASES[name]
    with jax.set_mesh(EXPLICIT):
        x = jax.device_put(X, P("a"))
        program = round_trip(fn, x, tolerance=1e-5)
        assert jax.tree.map(jax.typeof, program(x)) == jax.tree.map(jax.typeof, fn(x))
    assert_tidy(program.source)


def test_printed_explicit_sharding_keeps_the_values():
    with jax.set_mesh(EXPLICIT):
        text = str(jax.make_jaxpr(EXPLICIT_CASES["reshard"])(jax.device_put(X, P("a"))))
    program = numlens.decompile_jaxpr(text)
    assert "on which devices" in program.source
    assert_same(jnp.sin(X).sum(0), program(X))


def test_explicit_axes_is_refused():
    with jax.set_mesh(GRID), pytest.raises(numlens.Unsupported, match="explicit_axes"):
        numlens.decompile(explicit_axes(jnp.sin, in_sharding=P("a")))(X)
