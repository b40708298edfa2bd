"""On seeded random formulas, a repair is nowhere worse than the original, in value or in slope.

A formula is text in ``a`` and ``b``. It runs on JAX and, for the right answers, on mpmath; nothing
of the search's own reference or samples is used.
"""

import itertools
import random

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import numlens

MP = mpmath.MPContext()
MP.dps = 400
NAMES = ["exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "asinh"]
EPS = float(np.finfo(np.float32).eps)

FRAGILE = [
    "{f}({x}) - {f}({y})",
    "{f}({x} + {y}) - {f}({x})",
    "({f}({x}) - {f}({y})) / ({x} - {y})",
    "({x} - {y}) / ({f}({x}) - {f}({y}))",
    "{x} ** {n} - {y} ** {n}",
    "1 / {x} - 1 / {y}",
    "exp({x}) - {c}",
    "(exp({x}) - 1) / {y}",
    "log({c} + exp({x}))",
    "log(exp({x}) + {c} * exp({y}))",
    "log(exp({x}) - exp({y}))",
    "exp({x}) / (exp({x}) + exp({y}))",
    "{c} / (1 + exp({x}))",
    "{y} * log(1 / (1 + exp({x})))",
    "log(cosh({x}))",
    "log(1 + {x})",
    "log({x} * {y})",
    "{x} * log({y})",
    "exp({x} * log({y}))",
    "(1 + {x}) ** {y} - 1",
    "sqrt({x} ** 2 + {y} ** 2)",
    "sqrt({x} ** 2 + {c}) - {x}",
    "sqrt({x}) * sqrt({x}) / {x}",
    "sin({x}) / {x}",
    "(1 - cos({x})) / {x} ** 2",
    "{x} - {f}({x})",
    "where({x} > {c}, sqrt({x}), {y})",
]
OPERANDS = ["{}", "{}", "{}", "{}", "(-{})", "(2 * {})", "({} / 4)", "({} * {})", "abs({})"]
SURROUNDINGS = ["{}", "{}", "{}", "3 * ({})", "-({})", "({}) * b", "({}) / 8", "({}) ** 2"]

HARD = [0, 1e-25, 1e-7, -3e-5, 1, 1.0001, 300, 300.01, 100, -120, 1e7, 3e25, -2]
PLAIN = [0, 1, -1, 0.5, -0.5, 0.25, 2, -3, 20, -20, 300]


def random_formula(rng):
    x, y = (rng.choice(OPERANDS).replace("{}", name) for name in rng.sample("ab", 2))
    core = rng.choice(FRAGILE).format(
        x=x, y=y, f=rng.choice(NAMES), c=rng.choice([1, 1, 2, 1000]), n=rng.choice([2, 3, 5, 1.5])
    )
    return rng.choice(SURROUNDINGS).format(core)


def real(function):
    return lambda x: result if isinstance(result := function(x), MP.mpf) else MP.nan


def on_jax(formula):
    return eval(f"lambda a, b: {formula}", {name: getattr(jnp, name) for name in [*NAMES, "where"]})


def on_mpmath(formula):
    """The formula just beside a point, so that a limit is found. It is NaN outside its domain."""
    names = {name: real(getattr(MP, name)) for name in NAMES}
    function = eval(f"lambda a, b: {formula}", names | {"where": lambda c, x, y: x if c else y})

    def value(a, b):
        try:
            result = function(a, b)
        except (ZeroDivisionError, OverflowError):
            return MP.nan
        return result if isinstance(result, MP.mpf) else MP.nan

    return value


def right_answers(function, a, b, side=1):
    """The value and both slopes."""
    a, b, step = a + side * MP.mpf("1e-60"), b + side * MP.mpf("3e-60"), MP.mpf("1e-120")
    value = function(a, b)
    slopes = (function(a + step, b) - value) / step, (function(a, b + step) - value) / step
    return [float(x) for x in (value, *slopes)]


def results(function, points):
    """The same for each point, in float32."""
    value, pull = jax.vjp(jax.vmap(function), *jnp.asarray(points, jnp.float32).T)
    return np.column_stack([value, *pull(jnp.ones_like(value))]).astype(float)


def failing_call(formula, rng):
    """A function made of the formula and arguments at which it is wrong, if there are any."""
    points = np.float32(rng.sample(list(itertools.product(HARD, repeat=2)), len(HARD) ** 2))
    function, exact = on_jax(formula), on_mpmath(formula)
    columns = [0, 1] if rng.random() < 0.6 else [1, 0]
    for column in columns:
        for point, got in zip(points, results(function, points), strict=True):
            if "exp" in formula and np.abs(point).max() > 1000:
                continue
            want = right_answers(exact, *point.tolist())[column]
            if 1e-20 < abs(want) < 1e20 and not abs(got[column] - want) < 1e-3 * abs(want):
                return (jax.grad(function) if column else function), point.tolist()
    return None


def fresh_points(rng):
    def number():
        return rng.choice([rng.gauss(0, 2), rng.uniform(-30, 30), 10 ** rng.uniform(-4, 2)])

    drawn = [(number(), number()) for _ in range(100)]
    close = [(a, a * (1 + 10 ** rng.uniform(-5, 0))) for a, _ in drawn[:35]]
    return np.float32([*itertools.product(PLAIN, repeat=2), *drawn, *close]).astype(float)


def regressions(formula, repaired, points):
    """Each point at which the repaired function is worse: what it gives, gave and should give."""
    function, exact = on_jax(formula), on_mpmath(formula)
    want, other = (
        np.array([right_answers(exact, *point, side) for point in points]) for side in (1, -1)
    )
    before, after = results(function, points), results(repaired, points)
    # The original may be right by luck, so its error is the largest among neighbouring inputs.
    jitters = np.random.default_rng(0).uniform(-4 * EPS, 4 * EPS, (4, *points.shape))
    nearby = [before, *(results(function, points * (1 + jitter)) for jitter in jitters)]
    allowed = 8 * np.fmax.reduce(np.abs(nearby - want)) + 1e-3 * np.abs(want) + 1e-30
    # JAX's sigmoid and expm1 have slopes that are right only to some roundings of the value.
    allowed[:, 1:] += 1e-5 + 4 * EPS * np.nan_to_num(np.abs(want[:, :1]))
    # A kink, a jump or a pole has no one right answer.
    answered = np.isclose(want, other, 1e-6, 1e-30) & (np.abs(want) < 1e30)
    answered &= answered[:, :1]
    was_right = np.abs(before - want) <= 0.1 * np.abs(want) + 1e-30
    worse = answered & was_right & ~(np.abs(after - want) <= allowed)
    hidden = ~np.isfinite(before[:, 0]) & np.isfinite(after[:, 0])
    undefined = np.isnan(want[:, 0]) & np.isnan(other[:, 0])
    misleading = answered[:, 0] & ~np.isclose(after[:, 0], want[:, 0], 0.1, 1e-6)
    worse[:, 0] |= hidden & (undefined | misleading)
    return [
        f"{['value', 'slope by a', 'slope by b'][n]} at {points[row]}: {after[row, n]:.6g}, "
        f"was {before[row, n]:.6g}, should be {want[row, n]:.6g}"
        for row, n in np.argwhere(worse)
    ]


def repair_of(formula, rng):
    """The repaired formula itself, also if its gradient failed. None if nothing was repaired."""
    if (call := failing_call(formula, rng)) is None:
        return None
    try:
        program = numlens.stabilize(call[0])(*map(jnp.float32, call[1]))
    except numlens.NoStableForm:
        return None
    defined = {}
    exec(program.source, defined)
    primal = next(f for f in defined.values() if getattr(f, "__globals__", None) is defined)
    return (primal, f"repaired at {call[1]}:\n{program.source}") if program.repairs else None


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(6, 300))]
)
def test_a_repair_is_nowhere_worse(seed):
    rng = random.Random(seed)
    with np.errstate(all="ignore"):
        repair = None
        while repair is None:
            repair = repair_of(formula := random_formula(rng), rng)
        found = regressions(formula, repair[0], fresh_points(rng))
    assert not found, "\n".join([formula, repair[1], *found[:8]])
