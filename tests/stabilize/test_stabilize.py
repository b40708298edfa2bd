"""``stabilize`` gives source that is right where the function failed, and everywhere else too.

Each formula is written once, and runs both on JAX and, for the right answers, on mpmath.
"""

import runpy
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import grad, lax

import numlens

MP = mpmath.MPContext()
MP.dps = 600
NAMES = ["exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "cosh", "atan", "acos"]
EXACT = SimpleNamespace(
    **{name: np.frompyfunc(getattr(MP, name), 1, 1) for name in NAMES}, where=np.where
)
A = jnp.array
slow = pytest.mark.exhaustive


def sigmoid(m, x):
    return 1 / (1 + m.exp(-x))


def softmax(m, x):
    return m.exp(x) / m.exp(x).sum()


def norm(m, x):
    return m.sqrt((x * x).sum())


def case(name, rule, formula, *inputs, marks=(), slope=False, dtype="float32"):
    """Only the first input is shown to ``stabilize``."""
    return pytest.param(rule, formula, inputs, slope, dtype, id=name, marks=marks)


CASES = [
    case("swish", "log-space", lambda m, x: x * sigmoid(m, x) + x, -100, 0, 2, 500, slope=True),
    case("tanh", "log-space", lambda m, x: (m.exp(2 * x) - 1) / (m.exp(2 * x) + 1), 60, 1e-5, -300),
    case("softmax", "log-space", softmax, [100, 99], [-200, -201], [0, 1]),
    case(
        "both sides of a cross-entropy",
        "log-space",
        lambda m, z, y: y * m.log(sigmoid(m, z)) + (1 - y) * m.log(1 - sigmoid(m, z)),
        *[(30, 0.0), (-120, 1.0), (0, 0.3)],
        slope=True,
    ),
    case(
        "long product",
        "log-space",
        lambda m, p: m.log(p.prod()),
        [1e-20] * 3,
        [1e20] * 3,
        [-1, -2, 3],
    ),
    case(
        "where", "double-where", lambda m, x: m.where(x > 1, abs(x) ** 0.5, x / 2), 0, 4, slope=True
    ),
    case(
        "norm", "zero-slope", lambda m, x: norm(m, x) + x[0], [0, 0], [3, 4], [1e-9, 0], slope=True
    ),
    case("x log x", "xlogy", lambda m, p: -p * m.log(p), 0, 0.3, 1e-9),
    case(
        "both ends", "xlogy", lambda m, p: p * m.log(p) + (1 - p) * m.log(abs(1 - p)) + 1, 0, 1, 0.3
    ),
    case("0 / 0", "series", lambda m, x, k: m.sin(k * x) / x, (0, 3), (1e-9, -1), (0.01, 900)),
    case("log1p", "log1p", lambda m, x: m.log((1 - x) / (1 + x)), 1e-7, -1e-20, 0.9),
    case("conjugate", "conjugate", lambda m, x: m.sqrt(x + 1) - m.sqrt(x), 1e8, 1e30, 0),
    case(
        "fractions",
        "common-denominator",
        lambda m, x: 1 / (x + 1) - 2 / x + 1 / (x - 1),
        1e3,
        -1e8,
        0.5,
    ),
    case(
        "sines",
        "sum-to-product",
        lambda m, x, h: m.sin(x + h) - m.sin(x),
        (1, 1e-6),
        (-2, 1e-12),
        (1, 2),
    ),
    case("batch", "series", lambda m, x: x - m.sin(x), [1e-3, 2], [0.05, -1e-8], [0.4, 0.6]),
    case(
        "variance",
        "centre",
        lambda m, x: (x * x).sum() / 2 - (x.sum() / 2) ** 2,
        [1e4, 1e4 + 1],
        [1, 3],
    ),
    case(
        "hypot",
        "scale",
        lambda m, a, b: m.sqrt(a * a + b * b),
        (3e25, 4e25),
        (3e-25, 4e-25),
        (0, 0),
    ),
    case(
        "float16", "float32", lambda m, a, b: m.sqrt(a * b), (300, 400), (6e4, 6e4), dtype="float16"
    ),
    case(
        "bfloat16",
        "log-space",
        lambda m, x: m.log(1 + m.exp(x)),
        100,
        0,
        dtype="bfloat16",
        marks=slow,
    ),
    case(
        "float64",
        "expm1",
        lambda m, x: 3 * (m.exp(x) - 1),
        1e-12,
        -1e-200,
        2,
        dtype="float64",
        marks=slow,
    ),
    case(
        "logcosh",
        "asymptote",
        lambda m, x: m.log(m.cosh(x)),
        100,
        -500,
        0.1,
        slope=True,
        marks=slow,
    ),
    case(
        "mixture",
        "log-space",
        lambda m, x, w: m.log(w @ m.exp(x)),
        ([200, 201], [0.3, 0.7]),
        ([-300, -301], [1, 2]),
        slope=True,
        marks=slow,
    ),
    case(
        "entropy",
        "log-space",
        lambda m, x: (softmax(m, x) * m.log(softmax(m, x))).sum(),
        [0, 120, 119],
        [1, 2, 0],
        slope=True,
        marks=slow,
    ),
    case(
        "quadratic",
        "conjugate",
        lambda m, b, c: m.sqrt(b * b - 4 * c) - b,
        (1e4, 1),
        (-1e4, 1),
        (0, -4),
        marks=slow,
    ),
    case(
        "annuity",
        "expm1",
        lambda m, r, n: ((1 + r) ** n - 1) / r,
        (1e-6, 12),
        (1e-8, 360),
        (0, 5),
        (0.05, 12),
        marks=slow,
    ),
    case("log1mexp", "log1p", lambda m, x: m.log(1 - m.exp(-x)), 1e-7, 20, 0.5, marks=slow),
    case(
        "arctan",
        "sum-to-product",
        lambda m, n: m.atan(n + 1) - m.atan(n),
        1e4,
        1e12,
        -3,
        marks=slow,
    ),
    case("langevin", "series", lambda m, x: 1 / m.tanh(x) - 1 / x, 1e-4, 0, 0.2, -30, marks=slow),
    case("angle", "series", lambda m, c: m.acos(c) ** 2, 1, 0.999, 0, slope=True, marks=slow),
    case(
        "rotation",
        "series",
        lambda m, v: (v * m.sin(norm(m, v)) / norm(m, v)).sum(),
        [0, 0],
        [1, -2],
        slope=True,
        marks=slow,
    ),
    case(
        "distance",
        "subtract-first",
        lambda m, a, b: a @ a + b @ b - 2 * (a @ b),
        ([1e3, 2e3], [1000.1, 2e3]),
        ([1, 2], [3, 1]),
        marks=slow,
    ),
    case(
        "unit vector",
        "scale",
        lambda m, x: x / norm(m, x),
        [3e-25, 4e-25],
        [3e25, -4e25],
        marks=slow,
    ),
]


def right_answer(formula, args, slope):
    """Just beside the input, so that a limit is found; a slope is a central difference."""
    lift = np.frompyfunc(lambda x: MP.mpf(x) + MP.mpf("1e-250"), 1, 1)
    point = [np.asarray(lift(np.asarray(arg, float)), object) for arg in args]

    def value(first):
        return np.array(
            np.frompyfunc(MP.re, 1, 1)(formula(EXACT, first[()], *(x[()] for x in point[1:])))
        )

    if not slope:
        return value(point[0]).astype(float)
    steps = np.eye(point[0].size, dtype=int).reshape(-1, *point[0].shape).astype(object) * MP.mpf(
        "1e-100"
    )
    slopes = [
        (value(np.asarray(point[0] + h)) - value(np.asarray(point[0] - h))) / MP.mpf("2e-100")
        for h in steps
    ]
    return np.array(slopes, float).reshape(point[0].shape)


def rules_of(program):
    return {rule for repair in program.repairs for rule in repair.rules}


@pytest.mark.parametrize("rule, formula, inputs, slope, dtype", CASES)
def test_repair(rule, formula, inputs, slope, dtype, tmp_path):
    def function(*args):
        return formula(jnp, *args)

    with jax.enable_x64(dtype == "float64"):
        rows = [
            [A(x, dtype) for x in (row if isinstance(row, tuple) else (row,))] for row in inputs
        ]
        program = numlens.stabilize(grad(function) if slope else function)(*rows[0])
        assert rule in rules_of(program) and not program.remaining
        assert program.repairs[0].error_after < program.repairs[0].error_before
        program.save(tmp_path / "stable.py")
        saved = runpy.run_path(tmp_path / "stable.py")[program.name]
        rtol = {"float32": 1e-4, "float64": 1e-10}.get(dtype, 2e-2)
        for args in rows:
            for result in (saved(*args), jax.jit(saved)(*args)):
                assert result.dtype == dtype
                want = right_answer(formula, args, slope)
                np.testing.assert_allclose(
                    np.asarray(result, float), want, rtol, 1e-6 if slope else 1e-240
                )


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


def looped(x):
    return lax.scan(lambda total, step: (total + softplus(x * step), None), 0.0, A([0.0, 1.0]))[0]


def until_done(x):
    return lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, softplus(s[1])), (0, x))[1]


NESTED = {
    "scan": grad(looped),
    "while": jax.jacfwd(until_done),
    "cond in jit": jax.jit(grad(jax.jit(lambda x: lax.cond(x > 0, softplus, jnp.sin, x)))),
    "value_and_grad": lambda x: jax.value_and_grad(softplus)(x)[1],
}


@pytest.mark.parametrize("name", NESTED)
def test_inside_control_flow(name):
    program = numlens.stabilize(NESTED[name])(100.0)
    assert program(100.0) == program(1000.0) == 1
    np.testing.assert_allclose(program(0.5), NESTED[name](0.5), 1e-6)


def test_primal_is_printed_with_its_transformations():
    def loss(x, params):
        hidden = x * params["w"]
        return softplus(hidden), hidden

    function = jax.vmap(grad(loss, 1, has_aux=True), (0, None))
    program = numlens.stabilize(function)(A([1.0, 100.0]), {"w": 1.0})
    assert "def loss(x, params):" in program.source and "jax.nn.softplus(hidden)" in program.source
    assert "jax.vmap(jax.grad(loss, argnums=1, has_aux=True), in_axes=(0, None))" in program.source
    assert program(A([0.0, 100.0]), {"w": 1.0})[0]["w"].tolist() == [0, 100]


@slow
def test_gradient_without_its_primal():
    masked = grad(lambda x: jnp.where(x > 1, jnp.sqrt(x), x / 2))
    assert numlens.stabilize(lambda x: masked(x))(-2.0)(-2.0) == 0.5
    program = numlens.stabilize(lambda x: grad(jnp.linalg.norm)(x))(jnp.zeros(2))
    np.testing.assert_allclose(
        [program(jnp.zeros(2)), program(A([3.0, 4]))], [[0, 0], [0.6, 0.8]], 1e-6
    )


def test_every_run_of_a_line_is_repaired():
    program = numlens.stabilize(lambda x, y: (softplus(x), softplus(y)))(100.0, 0.0)
    assert len(program.repairs) == 1 and "exp(" not in program.source.rpartition('"""')[2]


def test_custom_derivatives_are_kept():
    @jax.custom_jvp
    def doubled_slope(x):
        return x

    doubled_slope.defjvp(lambda xs, ts: (xs[0], 2 * ts[0]))
    assert numlens.stabilize(grad(lambda x: softplus(doubled_slope(x))))(100.0)(100.0) == 2


def test_convention_is_named():
    program = numlens.stabilize(lambda x: jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf)))(
        A([-1.0, -2])
    )
    assert program.repairs[0].convention and "by convention" in program.source
    assert program(A([-1.0, -2])).tolist() == [0, 0] and program(A([1.0, -2])).tolist() == [1, 0]


@slow
def test_repeated_eigenvalues():
    def by_eigh(a):
        values, vectors = jnp.linalg.eigh(a)
        return (vectors * jnp.exp(values) @ vectors.T)[0].sum()

    program = numlens.stabilize(grad(by_eigh))(jnp.eye(2))
    for a in (jnp.eye(2), A([[1.0, 0.5], [0.5, -1.0]]), A([[1.0, 1e-5], [1e-5, 1.0]])):
        want = grad(lambda a: jax.scipy.linalg.expm((a + a.T) / 2)[0].sum())(a)
        np.testing.assert_allclose(program(a), want, 1e-4, 1e-5)


@slow
def test_logarithm_of_a_determinant():
    program = numlens.stabilize(lambda a: jnp.log(jnp.linalg.det(a)))(1e-12 * jnp.eye(4))
    np.testing.assert_allclose(program(1e12 * jnp.eye(4)), 4 * np.log(1e12), 1e-6)


@slow
def test_large_arrays():
    x = np.random.default_rng(0).normal(size=(64, 300)).astype(np.float32)
    x[7, 5] = 200
    program = numlens.stabilize(grad(lambda x: jnp.log(jnp.exp(x).sum(1)).sum()))(x)
    np.testing.assert_allclose(program(x), jax.nn.softmax(x), 1e-4, 1e-7)


REFUSED = {
    "pole": (lambda x: jnp.sin(x) / x**2, 0.0, "division-by-zero"),
    "infinite slope": (grad(jnp.sqrt), 0.0, "singular-derivative"),
    "slowly infinite slope": (grad(lambda p: p * jnp.log(p)), 0.0, "singular-derivative"),
    "no limit": (lambda x: x / jnp.linalg.norm(x), jnp.zeros(2), "division-by-zero"),
    "too large": (jnp.exp, 100.0, "overflow"),
    "nan input": (softplus, jnp.nan, "input"),
    "indefinite": (jnp.linalg.cholesky, A([[1.0, 2.0], [2.0, 1.0]]), "linear-algebra"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_no_stable_form(name):
    function, x, kind = REFUSED[name]
    with pytest.raises(numlens.NoStableForm) as refusal:
        numlens.stabilize(function)(x)
    assert kind in [fault.kind for fault in refusal.value.explanation.faults]


def test_healthy_function_is_unchanged():
    program = numlens.stabilize(softplus)(1.0)
    assert program.repairs == program.remaining == ()
    assert program.source == numlens.decompile(softplus)(1.0).source


def test_a_weight_of_zero_does_not_hide_the_logarithm_of_a_negative_number():
    program = numlens.stabilize(jax.value_and_grad(lambda a, b: jnp.exp(-b * jnp.log(a))))(0.0, 0.0)
    assert program(0.0, 0.0) == (1, 0)
    assert jnp.isnan(program(-3.0, 0.0)[0])
