"""Random programs come back right, whatever their operations, derivative rules and names."""

import random
import runpy
import warnings

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import numlens
from tests.decompile.checks import assert_same, assert_tidy, round_trip
from tests.decompile.test_names import Opaque

DTYPES = ["float32"] * 4 + ["bfloat16", "float16", "int32", "int8", "uint32", "bool", "complex64"]
SHAPES = [(), (1,), (3,), (4,), (3, 1), (1, 4), (3, 4), (4, 3), (2, 3, 4)]
SCALARS = [0, 1, -1, 2, 3, 0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 1e30, np.inf, True, np.float32(0.3)]
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0]


def axis(rng, x):
    return rng.randrange(-x.ndim, x.ndim)


def some_axes(rng, x):
    return rng.choice([None, axis(rng, x), tuple(n for n in range(x.ndim) if rng.random() < 0.5)])


def key(rng, size):
    start, stop = rng.choice([None, 0, 1, -2]), rng.choice([None, -1, 2, size])
    return rng.choice([slice(start, stop, rng.choice([1, 1, 2, -1])), 0, -1, slice(None), None])


def indices(y):
    return jnp.nan_to_num(jnp.real(y).astype(jnp.float32) * 3).clip(-9, 9).astype(jnp.int32)


def mode(rng):
    return rng.choice([None, "clip", "fill"])


def functions(names):
    return [getattr(jnp, name) for name in names.split()]


UNARY = functions("""
    abs negative sign floor ceil round exp log1p tanh sqrt square isnan isfinite real conj
    logical_not invert ravel transpose flip cumsum sort argsort nan_to_num tril zeros_like
""")
BINARY = functions("""
    add subtract multiply divide floor_divide remainder maximum minimum less equal arctan2
    greater_equal bitwise_and bitwise_xor left_shift right_shift logical_or logaddexp
""")
STEPS = [
    *[lambda r, x, y, f=f: f(x) for f in UNARY],
    *[lambda r, x, y, f=f: f(x, y) for f in BINARY],
    *[lambda r, x, y, f=f: f(x, r.choice(SCALARS)) for f in BINARY],
    *[lambda r, x, y, f=f: f(r.choice(SCALARS), x) for f in BINARY[:6]],
    *[
        lambda r, x, y, f=f: f(x, some_axes(r, x), keepdims=r.random() < 0.5)
        for f in functions("sum mean max min prod any all var")
    ],
    lambda r, x, y: jnp.real(x).argmax(axis(r, x)),
    lambda r, x, y: x.astype(r.choice(DTYPES)),
    lambda r, x, y: x ** r.choice([2, 3, -1, 0.5, 2.0]),
    lambda r, x, y: x[tuple(key(r, size) for size in x.shape)],
    lambda r, x, y: x.at[tuple(key(r, size) for size in x.shape)].set(r.choice([0, 1])),
    lambda r, x, y: x[indices(y)],
    lambda r, x, y: x[..., indices(y)],
    lambda r, x, y: x.at[indices(y), indices(y)].get(mode=mode(r)),
    lambda r, x, y: x.at[indices(y)].add(1, mode=mode(r)),
    lambda r, x, y: x.at[:, indices(y)].max(x[0, 0], mode=mode(r)),
    lambda r, x, y: jnp.take_along_axis(x, indices(x), axis(r, x), mode=mode(r)),
    lambda r, x, y: jax.vmap(lambda row, i: row[i])(x, indices(x).reshape(len(x), -1)[:, 0]),
    lambda r, x, y: lax.dynamic_slice_in_dim(x, indices(y).ravel()[0], 2),
    lambda r, x, y: jnp.where(x > y, x, r.choice([y, *SCALARS])),
    lambda r, x, y: jnp.where(x != 0, 1.0, r.choice([0.0, 2])),
    lambda r, x, y: jnp.clip(x, r.choice([None, 0, -1]), 1),
    lambda r, x, y: jnp.broadcast_to(x, (2, *x.shape)) * y,
    lambda r, x, y: lax.broadcast_in_dim(x, (*x.shape, 4), range(x.ndim)) - y,
    lambda r, x, y: jnp.full_like(x, r.choice(SCALARS[:10])) / y,
    lambda r, x, y: x.reshape(r.choice([(-1, 1), (1, -1), (2, -1), (-1, 1, 3)])),
    lambda r, x, y: jnp.moveaxis(x, 0, -1),
    lambda r, x, y: jnp.stack([x, y], axis(r, x)),
    lambda r, x, y: jnp.concatenate([x, y, x], axis(r, x)),
    lambda r, x, y: jnp.pad(x, (r.randrange(2), 1), constant_values=r.choice([0, 1])),
    lambda r, x, y: jnp.roll(x, 1, axis(r, x)),
    lambda r, x, y: jnp.outer(x, y),
    lambda r, x, y: x + jnp.arange(x.shape[-1]),
    lambda r, x, y: x * np.linspace(0, 1, x.shape[-1], dtype=np.float32),
    lambda r, x, y: lax.div(x, y),
    lambda r, x, y: lax.rem(x, y),
    lambda r, x, y: jax.nn.softmax(x, axis(r, x)),
    lambda r, x, y: jax.nn.relu(x),
    lambda r, x, y: jax.nn.gelu(x),
    lambda r, x, y: lax.stop_gradient(x),
    lambda r, x, y: jax.jit(lambda a, b: a * b + a)(x, y),
    lambda r, x, y: lax.cond(y.ravel()[0] > 0, lambda v: v + v, lambda v: v, x),
    lambda r, x, y: lax.scan(lambda c, row: (jnp.maximum(c, row), c), x[0], x, reverse=True)[1],
    lambda r, x, y: lax.fori_loop(0, 3, lambda i, v: v + v, x),
]


def array(rng, shape, dtype):
    values = np.array([rng.gauss(0, 2) for _ in range(int(np.prod(shape)))]).reshape(shape)
    if "float" in dtype and values.size > 1:
        values.flat[rng.randrange(values.size)] = rng.choice(EDGES)
    if dtype == "complex64":
        return jnp.asarray(values + 1j * values.T.reshape(shape), dtype)
    return jnp.asarray(abs(values) if dtype == "uint32" else values, jnp.float32).astype(dtype)


def random_program(seed, steps=8):
    """A function and its arguments. Steps that JAX rejects for the types at hand are left out."""
    rng = random.Random(seed)
    args = [array(rng, rng.choice(SHAPES), rng.choice(DTYPES)) for _ in range(3)]
    args.append(jnp.asarray(rng.choice([0.5, 2])))  # A weakly typed one.
    types, plan = [jax.typeof(arg) for arg in args], []
    while len(plan) < steps:
        step, choices = rng.choice(STEPS), rng.random()
        places = [max(rng.randrange(len(types)) for _ in range(2)), rng.randrange(len(types))]
        try:
            made = jax.eval_shape(
                lambda x, y: step(random.Random(choices), x, y),  # noqa: B023
                *(types[place] for place in places),
            )
        except (TypeError, ValueError, IndexError, OverflowError, NotImplementedError):
            continue
        if 0 < made.size <= 200:
            types.append(made)
            plan.append((step, choices, places))

    def program(first, second, third, weak):
        values = [first, second, third, weak]
        for step, choices, places in plan:
            values.append(step(random.Random(choices), *(values[place] for place in places)))
        return values[-4:]

    return program, args


def references(function, *args):
    """JAX compiles a few functions whole and leaves no trace of it, so either result is right."""
    replayed = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(function)(*args))
    return list(zip(function(*args), replayed(*jax.tree.leaves(args)), strict=True))


def assert_one_of(wanted, results, note, tolerance=0.0):
    for (original, replayed), result in zip(wanted, results, strict=True):
        try:
            assert_same(original, result, tolerance)
        except AssertionError as error:
            error.add_note(note)
            assert_same(lax.select(False, original, replayed), result, tolerance)


def check(seed):
    with warnings.catch_warnings(action="ignore"):
        function, args = random_program(seed)
        program = numlens.decompile(function, literal=seed % 5 == 0)(*args)
        assert_one_of(references(function, *args), program.function(*args), program.source)
    assert_tidy(program.source)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_comes_back_exactly(seed):
    check(seed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(25, 1000))
def test_many_more_random_programs(seed):
    check(seed)


# Few bodies and few slopes, so that most programs have equal rules and different ones on one body.
BODIES = [jnp.sin, jnp.sign, jax.nn.relu.fun, lambda x: x]
SLOPES = [0.5, 2.0]


def forward_rule(rng, depth):
    """A function whose slope is a constant times itself, or times another such function."""
    function, slope = jax.custom_jvp(rng.choice(BODIES)), rng.choice(SLOPES)
    inner = forward_rule(rng, depth - 1) if depth and rng.random() < 0.6 else function
    function.defjvp(lambda p, t: (function(*p), slope * inner(*p) * t[0]))
    return function


def reverse_rule(rng):
    function, inner = jax.custom_vjp(rng.choice(BODIES)), forward_rule(rng, 1)
    function.defvjp(lambda x: (function(x), x), lambda x, g: (inner(x) * g,))
    return function


def gradient_rule(rng):
    slope = rng.choice(SLOPES)
    return jax.custom_gradient(lambda x: (jnp.sin(x), lambda g: (slope * x * g,)))


RULES = [lambda r: forward_rule(r, 2), reverse_rule, gradient_rule, lambda r: jax.nn.relu]
SETTINGS = [
    lambda f: f,
    lambda f: f,
    jax.jit,
    jax.vmap,
    jax.checkpoint,
    lambda f: lambda x: lax.scan(lambda c, v: (c + f(v), f(c)), x[0], x)[1],
    lambda f: lambda x: lax.cond(x[0] > 0, f, jnp.cos, x),
]


def check_rules(seed):
    rng = random.Random(seed)
    steps = [rng.choice(SETTINGS)(rng.choice(RULES)(rng)) for _ in range(4)]
    weights = jnp.array([0.5, -1.0, 2.0])

    def function(x):
        total = x
        for step in steps:
            total = 0.5 * total + step(x) * step(total)
        return total @ weights

    def derivatives(f):
        slope = jax.grad(f)
        return jax.jit(lambda x: (slope(x), jax.grad(lambda v: slope(v) @ weights)(x)))

    x = jnp.array([rng.uniform(-1, 1) for _ in range(3)])
    program = round_trip(function, x, tolerance=1e-6)
    assert_tidy(program.source)
    assert_same(derivatives(function)(x), derivatives(program.function)(x), tolerance=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_random_rules_keep_their_first_and_second_derivatives(seed):
    check_rules(seed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(8, 100))
def test_many_more_random_rules(seed):
    check_rules(seed)


# Names that the output also uses for arguments, imports, constants, functions and its own values,
# and names that Python normalises.
NAMES = """
    state new_state state_2 x new_x carry step if_true partial np jax len max bool TABLE helper
    arrays x\N{COMBINING MACRON} \N{MICRO SIGN} \N{GREEK SMALL LETTER MU}
    \N{LATIN SMALL LIGATURE FI}
""".split()  # noqa: SIM905
NESTINGS = [
    "lax.fori_loop(0, 2, lambda _, v: {0}(v), {1})",
    "lax.cond({1}[0] > 0, {0}, lambda v: v * {2}, {1})",
    "lax.map({0}, jnp.stack([{1}, {2}]))[0]",
    "jit({0})({1})",
]


def colliding_block(rng, names, visible, depth):
    """The lines of a function's body, which reads its enclosing functions' values by aliases."""
    lines = []
    for place in range(3):
        first, second = rng.choice(visible), rng.choice(visible)
        value = f"jnp.sin({first}) * {second} + table()"
        if depth and place == 1:
            function, parameter, alias = rng.choice(names), rng.choice(names), f"given{depth}"
            inner = colliding_block(rng, names, [*visible, alias], depth - 1)
            lines += [f"def {function}({parameter}):", f"    {alias} = {parameter}"]
            lines += [f"    {line}" for line in inner]
            value = rng.choice(NESTINGS).format(function, first, second)
        name, alias = rng.choice(names), f"kept{depth}{place}"
        lines += [f"{name} = {value}", f"{alias} = {name}"]
        visible = [*visible, alias]
    return [*lines, f"return {' + '.join(visible)}"]


def check_names(seed, folder):
    rng = random.Random(seed)
    names = rng.sample(NAMES, 3)
    argument = rng.choice(names)
    body = colliding_block(rng, names, ["rate", "value"], 2)
    lines = [f"def {rng.choice(names)}({argument}):"]
    lines += [f"    {line}" for line in [f"rate, value = unpack({argument})", *body]]
    (path := folder / "colliding.py").write_text("\n".join(lines), encoding="utf-8")
    table = jnp.array([0.1, 0.2, 0.3])
    given = {"jnp": jnp, "lax": lax, "jit": jax.jit, "table": lambda: table}
    given["unpack"] = jax.tree.leaves
    *_, function = runpy.run_path(str(path), given).values()
    make = rng.choice([Opaque, lambda *leaves: dict(enumerate(leaves))])
    round_trip(function, make(2 * table, 1 - table), tolerance=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_random_names_hide_nothing(seed, tmp_path):
    check_names(seed, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(12, 200))
def test_many_more_random_names(seed, tmp_path):
    check_names(seed, tmp_path)
