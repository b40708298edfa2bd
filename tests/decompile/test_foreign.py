"""Other libraries' primitives, and JAX's hooks whose rules have no source."""

import runpy
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.custom_derivatives import linear_call
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir, xla

import numlens
from tests.decompile.checks import (
    assert_differentiates_alike,
    assert_same,
    assert_tidy,
    normal,
    round_trip,
)

X = normal(3)


def primitive(name, impl):
    made = Primitive(name)
    made.def_impl(impl)
    made.def_abstract_eval(lambda x, **params: x)
    mlir.register_lowering(made, mlir.lower_fun(impl, multiple_results=False))
    return made


def test_the_implementation_is_written_with_the_primitives_own_derivative():
    quantise = primitive("quantise", lambda x, steps: jnp.round(steps * x) / steps)
    ad.defjvp(quantise, lambda tangent, x, steps: tangent)

    def fn(x):
        return jnp.sin(quantise.bind(x, steps=4)) + quantise.bind(x, steps=2)

    program = round_trip(fn, X)
    assert "# The traced implementation of quantise." in program.source
    assert_differentiates_alike(fn, program, X)
    assert_tidy(program.source)


def test_without_a_derivative_it_raises_when_differentiated():
    program = round_trip(primitive("twice", lambda x: 2 * x).bind, X)
    with pytest.raises(NotImplementedError):
        jax.grad(lambda x: program(x).sum())(X)


def test_a_name_that_jax_has_too_is_not_mistaken():
    assert_same(jnp.cos(X), round_trip(primitive("sin", jnp.cos).bind, X)(X))


def compiled_only():
    made = primitive("mystery", jnp.sin)
    made.def_impl(partial(xla.apply_primitive, made))
    return made


@pytest.mark.parametrize("made", [primitive("mystery", np.sin), compiled_only()])
def test_what_cannot_be_traced_is_refused_at_the_users_line(made):
    def fn(x):
        return made.bind(x)

    with pytest.raises(numlens.Unsupported, match="mystery") as caught:
        numlens.decompile(fn)(X)
    error = caught.value
    assert (error.primitive, error.path) == ("mystery", __file__)
    assert error.line == fn.__code__.co_firstlineno + 1


def test_a_composite_keeps_its_body():
    program = round_trip(lambda x: lax.composite(jnp.tanh, name="my.tanh")(x), X)
    assert "composite operation" in program.source


def test_linear_call_keeps_its_transpose():
    def fn(x):
        return linear_call(lambda r, v: v * r, lambda r, v: -v * r, X, x)

    assert_differentiates_alike(fn, round_trip(fn, X), X)


def test_a_rule_that_refuses_one_input_serves_the_others():
    @jax.custom_jvp
    def scaled(x, scale):
        return x * scale

    @partial(scaled.defjvp, symbolic_zeros=True)
    def _(primals, tangents):
        assert isinstance(tangents[1], jax.custom_derivatives.SymbolicZero)
        return scaled(*primals), 7 * tangents[0]

    program = round_trip(scaled, X, X)
    assert_same(jnp.full(3, 7.0, jnp.float32), jax.grad(lambda x: program(x, X).sum())(X))
    with pytest.raises(NotImplementedError, match="refuses"):
        jax.grad(lambda scale: program(X, scale).sum())(X)


def test_a_foreign_function_call_keeps_its_attributes():
    def fn(x):
        return jax.ffi.ffi_call("norm", x, input_layouts=[(1, 0)])(x, eps=np.float32(0.5), mode="a")

    program = numlens.decompile(fn)(normal(2, 3))
    traced = [jax.make_jaxpr(each)(normal(2, 3)).eqns[0] for each in (fn, program.function)]
    assert traced[0].params == traced[1].params


def decay(start, rate, **options):
    diffrax = pytest.importorskip("diffrax")
    term = diffrax.ODETerm(lambda t, y, k: -k * y)
    return diffrax.diffeqsolve(term, diffrax.Heun(), 0, 1, 0.125, start, rate, **options).ys


def test_a_diffrax_solve_with_default_settings():
    program = round_trip(decay, X, X[0], tolerance=1e-6)
    assert "def decay(start, rate):" in program.source


@pytest.mark.exhaustive
def test_a_diffrax_solve_stands_alone(tmp_path):
    numlens.decompile(decay)(X, X[0]).save(tmp_path / "solve.py")
    solve = runpy.run_path(str(tmp_path / "solve.py"))["decay"]
    assert_same(decay(X, X[1]), solve(X, X[1]), tolerance=1e-6)
    gradients = [jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1))(X, X[1]) for f in (decay, solve)]
    assert_same(*gradients, tolerance=1e-5)


@pytest.mark.exhaustive
def test_a_failing_solve_raises_its_message():
    program = numlens.decompile(partial(decay, max_steps=2))(X, X[0])
    with pytest.raises(Exception, match="maximum number of solver steps"):
        jax.block_until_ready(program(X, X[0]))


@pytest.mark.exhaustive
def test_an_adaptive_solve_under_grad_and_vmap():
    diffrax = pytest.importorskip("diffrax")
    solve = partial(decay, stepsize_controller=diffrax.PIDController(1e-3, 1e-5))
    rates = jnp.array([0.1, 9.0])
    round_trip(jax.grad(lambda *args: solve(*args).sum(), (0, 1)), X, rates[0], tolerance=1e-4)
    program = numlens.decompile(solve)(X, rates[0])
    assert_same(*(jax.vmap(f, (None, 0))(X, rates) for f in (solve, program)), tolerance=1e-5)


@pytest.mark.exhaustive
def test_a_lineax_solve():
    lineax = pytest.importorskip("lineax")

    def solve(matrix, vector):
        return lineax.linear_solve(lineax.MatrixLinearOperator(matrix), vector).value

    args = normal(3, 3) + 3 * jnp.eye(3), X
    assert_differentiates_alike(solve, round_trip(solve, *args, tolerance=1e-5), *args)
