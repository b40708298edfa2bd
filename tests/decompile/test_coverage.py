"""Every primitive that JAX defines has a spelling or a stated reason."""

import importlib
import sys

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive

import numlens
from numlens._decompile.emit.primitives import SPELLINGS
from numlens._decompile.emit.primitives.unsupported import reason_for
from numlens._jax.versions.parameters import _PRIMITIVES
from tests.decompile.checks import cases, normal, round_trip

# Importing jax alone does not load these.
MODULES = (
    "jax.experimental.checkify",
    "jax.experimental.custom_partitioning",
    "jax.experimental.pallas.tpu",
    "jax.experimental.sparse.linalg",
    "jax.extend.core.primitives",
    "jax.scipy.special",
)
EXPANDED_WHEN_READ = {"call_exported", "call_hi_primitive"}


def jax_primitives():
    for name in MODULES:
        importlib.import_module(name)
    return {
        value.name
        for name, module in list(sys.modules.items())
        if name.startswith("jax.") and "pallas" not in name and "mosaic" not in name
        for value in list(vars(module).values())
        if isinstance(value, Primitive)
    }


def test_each_primitive_has_a_spelling_or_a_reason():
    names = {_PRIMITIVES.get(name, name) for name in jax_primitives() - EXPANDED_WHEN_READ}
    assert len(names) > 280
    assert sorted(name for name in names if name not in SPELLINGS and not reason_for(name)) == []


def test_no_primitive_has_both():
    assert [name for name in SPELLINGS if reason_for(name)] == []


def test_the_reason_is_in_the_message():
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    with pytest.raises(numlens.Unsupported, match="custom_lin.*Use reverse mode there"):
        numlens.decompile(lambda x: jax.jvp(identity, (x,), (x,)))(1.0)


def rematerialised_rule(x):
    cube = jax.custom_vjp(lambda x: x**3)
    cube.defvjp(lambda x: (x**3, x), lambda x, ct: (x * ct,), optimize_remat=True)
    return jax.grad(lambda x: jnp.sin(cube(x)).sum())(x)


RARE = {
    "poisson": lambda x: jax.vmap(jax.random.poisson)(
        jax.random.split(jax.random.key(0), 4), x * x
    ),
    "layout": jax.jit(lambda x: with_layout_constraint(x + 1, Layout((0, 1)))),
    "sink": jax.jit(lambda x: (lax.dce_sink(jnp.sin(x)), x + 1)),
    "scaled_dot": lambda x: lax.scaled_dot(x.astype(jnp.bfloat16), x.T.astype(jnp.bfloat16)),
    "ragged_dot": lambda x: lax.ragged_dot(x.T, jnp.stack([x, -x]), jnp.array([12, 20])),
    "remat_opt": rematerialised_rule,
}


@pytest.mark.parametrize("name", cases(RARE, {"scaled_dot": "0.10"}))
def test_rare_primitives(name):
    round_trip(RARE[name], normal(4, 32))


def test_tokens():
    program = numlens.decompile(lambda: lax.after_all(lax.create_token(), lax.create_token()))()
    assert "lax.after_all(lax.create_token(), lax.create_token())" in program.source
