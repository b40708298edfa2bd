"""What the decompiler's tests share: comparing results, and checking a round trip."""

import ast
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ruff.__main__ import find_ruff_bin

import numlens
from tests.releases import since

_RULES = "B,BLE,E,F,I,SIM,UP,W"


def cases(names, first_releases):
    """The names as parameters of a test. Some need a later JAX than the oldest."""
    return [pytest.param(name, marks=since("jax", first_releases.get(name, "0"))) for name in names]


def normal(*shape, dtype=jnp.float32, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return jnp.asarray(values).astype(dtype)


def _numbers(leaf):
    if jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(leaf))
    array = np.asarray(leaf, jax.typeof(leaf).dtype)
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        return np.stack([array.real, array.imag]).astype(float)
    return array.astype(float) if jnp.issubdtype(array.dtype, jnp.floating) else array


def assert_same(expected, actual, tolerance=0.0):
    """Equal structure, types, weak types and values. With no tolerance, equal signs of zero too."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for want, got in zip(jax.tree.leaves(expected), jax.tree.leaves(actual), strict=True):
        wanted, found = jax.typeof(want), jax.typeof(got)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert found.weak_type == wanted.weak_type or wanted.dtype.itemsize < 4
        want, got = _numbers(want), _numbers(got)
        if want.dtype == float and tolerance:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)
            if want.dtype == float:
                assert np.array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def round_trip(fn, *args, tolerance=0.0, **options):
    """Decompile, check that the source gives what ``fn`` does, and return the program."""
    program = numlens.decompile(fn, **options)(*args)
    try:
        assert_same(fn(*args), program.function(*args), tolerance)
    except Exception as error:
        error.add_note(program.source)
        raise
    return program


def assert_differentiates_alike(fn, program, *args):
    def total(function):
        def weighted(first):
            results = jax.tree.leaves(function(first, *args[1:]))
            floats = [jnp.ravel(x) for x in results if jnp.result_type(x) == jnp.float32]
            return sum(x @ jnp.linspace(0.5, 1.5, x.size) for x in floats)

        return jax.jit(jax.grad(weighted))(args[0])

    assert_same(total(fn), total(program.function), tolerance=1e-4)


def assert_tidy(source):
    """The source passes Ruff, is as Ruff would format it, and stands without numlens."""
    for command in (["check", "--select", _RULES], ["format", "--check"]):
        run = subprocess.run(
            [find_ruff_bin(), *command, "--isolated", "--line-length=100", "-"],
            input=source,
            capture_output=True,
            encoding="utf-8",
        )
        assert run.returncode == 0, run.stdout + run.stderr + source
    assert "import numlens" not in source and "jax._src" not in source


def body(program):
    """The main function's statements, without its docstring and the check of its arguments."""
    docstring, first, *_ = ast.parse(program.source).body[-1].body
    skipped = first if isinstance(first, ast.If) else docstring
    lines = program.source.splitlines()[skipped.end_lineno :]
    return "\n".join(line.removeprefix("    ") for line in lines).strip()
