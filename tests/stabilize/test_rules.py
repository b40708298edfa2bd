"""Every rewrite is an identity: mpmath gives both sides the same value and the same gradient."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import erf, erfc, gammaln, ndtr

from numlens import FaultKind
from numlens._decompile.execute import Runner
from numlens._explain.jax_backend import allowing_nans
from numlens._explain.precision import precision_of
from numlens._explain.shadow.arithmetic import EXACT, MP, WIDE
from numlens._ir import Type
from numlens._ir.functions import FUNCTIONS
from numlens._jax.trace.live import read_function
from numlens._stabilize.algebra import difference, series
from numlens._stabilize.algebra.expression import call, leaves, number
from numlens._stabilize.algebra.numeric import as_graph, evaluate
from numlens._stabilize.rules import RULES, cancellation, log_space, masks, scaling, special, taylor
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.lifting import Lifting, operator_of
from numlens._stabilize.search.reference import Reference, compute

V, W = np.array([0.3, 1.1, 0.7]), np.array([0.9, 0.2, 0.4])
M = np.array([[0.3, 1.2, 0.5], [0.8, 0.1, 1.4]])
exp, log, sqrt, sigmoid = jnp.exp, jnp.log, jnp.sqrt, jax.nn.sigmoid

EXAMPLES = {
    log_space.in_log_space: [
        (lambda x: log(2 + 3 * exp(x)), 0.4),
        (lambda x, y: exp(x) / (exp(x) + exp(y) + 1), 0.4, -0.4),
        (lambda x: (exp(x) - exp(-x)) / (exp(-x) + exp(x)), -0.4),
        (lambda x: jnp.log2(jnp.cosh(x) * 2**x), 0.4),
        (lambda x: jnp.log1p(-sigmoid(x)), 0.4),
        (lambda x: log(jnp.expm1(x)) - log(jnp.sinh(x)), 0.4),
        (lambda x: log(jax.nn.softplus(x)), 0.4),
        (lambda x: log(jax.nn.softplus(x)), -50.0),
        (lambda m: log(jax.nn.softmax(m, axis=0)[1]), M),
        (lambda v, w: log((w * exp(v)).sum()), V, W),
        (lambda m, v: exp(m) @ v / exp(m).sum(1), M, V),
        (lambda v: log(jnp.cumsum(exp(v))), V),
        (lambda v, w: jnp.prod(v - 0.5) / jnp.prod(w) ** 0.25, V, W),
    ],
    log_space.as_power: [(lambda x, y: exp(2 * y * log(x) - x), 0.4, 0.7)],
    masks.double_where: [
        (lambda x: jnp.where(x > 1, sqrt(x), log(x)), 0.4),
        (lambda x: jnp.maximum(log(x), -0.5), 2.0),
    ],
    masks.zero_factor: [(lambda x, y: 3 * x * log(y), 0.4, 0.7)],
    masks.zero_slope: [(sqrt, 0.4), (jnp.arccos, 0.4), (lambda x, y: x**y, 0.4, 0.7)],
    masks.quarantine: [(log, 0.4)],
    masks.empty_softmax: [
        (jax.nn.softmax, M),
        (lambda v, w: w * exp(v) / (w * exp(v)).sum(), V, W),
    ],
    masks.empty_mean: [(lambda v, w: (v * w).sum() / w.sum(), V, W)],
    masks.vanishing_pole: [(lambda x, a: 1 / (1 + a / x), 0.4, 0.7)],
    special.undo_inverse: [
        (lambda u: jnp.arctanh(jnp.tanh(u)), 0.4),
        (lambda u: jnp.log1p(jnp.expm1(2 * u)), -0.4),
    ],
    special.undo_logit: [
        (lambda u: log(sigmoid(u) / (1 - sigmoid(u))), 0.4),
        (lambda u: jnp.log1p(-1 / (1 + exp(u))) - log(1 / (1 + exp(u))), -0.4),
    ],
    special.log_of_growth: [
        (lambda u: log(jnp.cosh(u)), -45.0),
        (lambda u: log(jnp.sinh(u)), 45.0),
        (lambda u: log(jnp.expm1(u)), 0.4),
    ],
    special.log_of_tanh_slope: [(lambda u: log(1 - jnp.tanh(u) ** 2), -0.4)],
    special.log_binomial: [
        (lambda r, k: gammaln(k + r) - gammaln(r) - gammaln(k + 1), 4.5, 0.7),
        (lambda n, k: gammaln(k) + gammaln(n) - gammaln(n + k + 1), 4.5, 0.7),
    ],
    special.normal_tail: [
        (lambda a, b: log(ndtr(b) - ndtr(a)), 0.4, 1.5),
        (lambda z: log(ndtr(z)), -1.4),
        (lambda z: log(0.5 * (1 + erf(z / 3))), 0.4),
        (lambda z: log(erfc(z)), 0.4),
    ],
    special.log_beta: [(lambda n, k: gammaln(n + k) - gammaln(n) - gammaln(k + 1), 4.5, 0.7)],
    log_space.weights_outside: [
        (lambda w, a, b: jnp.logaddexp(log(w) + a, log(1 - w) + b), 0.3, 0.4, -2.0),
        (lambda w, m: jax.nn.logsumexp(log(w) + m, axis=1), W, M),
    ],
    cancellation.near_one: [
        (lambda x: log((1 - x) / (1 + x)), 0.4),
        (lambda x, n: (1 + x) ** n, 0.4, 2.5),
        (lambda x: jnp.arccos(1 - x), 0.4),
        (lambda x: jnp.arccosh(1 + x), 0.4),
    ],
    cancellation.subtract_exactly: [
        (lambda x: 1 / (x + 1) - 2 / x + 1 / (x - 1), 0.4),
        (lambda x: (x + 1) * log(x + 1) - x * log(x), 0.4),
        (lambda x, y: (x + 1) ** y - x**y, 0.4, 0.3),
        (lambda x, y: x**y - x ** (y + 1), 0.4, 0.3),
        (lambda x, y: x**3 - y**3, 0.4, -0.3),
        (lambda x: jax.lax.rsqrt(x) - 1 / sqrt(x + 1), 0.4),
        (lambda b, c: sqrt(b * b + c) - b, 0.4, 0.3),
        (lambda b, c: sqrt(b * b + c) - b, -0.4, 0.3),
        (lambda x: jnp.cbrt(x**3 + 1) - x, 0.4),
        (lambda x: exp(x) * jnp.cos(x) - 1, 0.4),
        (lambda x: 1 - jnp.cos(x) ** 2, 0.4),
        (lambda x: jnp.sin(x) ** 2 - 1, 0.4),
        (lambda x: jnp.cosh(x) ** 2 - 1, 0.4),
        (lambda v, w: (v + w).sum() - v.sum(), V, W),
        (lambda m: jnp.prod(1 + m, axis=1) - 1, M),
    ],
    cancellation.cancel_factors: [(lambda x, y: (x - y) * (x + y) / (y - x), 0.4, 0.3)],
    cancellation.centre: [(lambda v, w: (v * w).sum() - v.sum() * w.sum() / 3, V, W)],
    cancellation.subtract_first: [
        (lambda v, w: v @ v + w @ w - 2 * (v @ w), V, W),
        (lambda a, b: (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T, M, M[::-1] + 1),
    ],
    taylor.guarded_series: [
        (lambda x, k: jnp.sin(k * x) / x, 0.003, 2.0),
        (lambda x: 1 / x - 1 / jnp.tan(x), -0.003),
        (lambda c: jnp.arccos(c) ** 2, 0.998),
        (lambda x: x * (log(x + 1) - log(x)), 400.0),
        (lambda x: jnp.pi / 2 - jnp.arctan(x) - 1 / x, 400.0),
    ],
    scaling.rescale: [
        (lambda x, y: sqrt(x * x + y**2 + 0.5), 4.0, -0.3),
        (lambda m: m / sqrt((m**2).sum(1))[:, None], M),
        (lambda v, w: v @ w / (jnp.linalg.norm(v) * jnp.linalg.norm(w)), V, W),
        (lambda v: log((v**2).sum()), V),
    ],
    scaling.accumulate_wider: [(lambda v: sqrt((v * v).sum()), V)],
}
AT_ZERO = (masks.zero_factor, masks.empty_mean, masks.vanishing_pole)  # They need a zero to apply.
CHECKED_OTHERWISE = {
    scaling.accumulate_wider: {"rtol": 1e-7},  # Its constants are rounded to float32.
    special.log_binomial: {"system": WIDE},
    special.log_beta: {"system": WIDE},  # mpmath cannot run all that JAX's betaln is made of.
}
KINDS = {
    masks.zero_factor: FaultKind.DIVISION_BY_ZERO,
    log_space.weights_outside: FaultKind.DIVISION_BY_ZERO,
    masks.quarantine: FaultKind.MASKED_BRANCH,
    masks.empty_softmax: FaultKind.DOMAIN,
}


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True), allowing_nans(), MP.workprec(300):
        yield


def lifted(function, args):
    """The function's expression, and the value of each of its leaves."""
    graph = InlinedProgram(
        read_function(function, [Type(np.dtype(float), np.shape(x)) for x in args])
    ).graph
    chosen = [operation for operation in graph.operations if operator_of(operation)]
    expr = Lifting(graph, chosen, {}, {}).of(graph.outputs[0])
    values = dict(zip(graph.inputs, args, strict=True))
    return expr, {leaf: np.asarray(values[leaf.atom]) for leaf in leaves(expr)}


def graph_of(expr, point, shape):
    types = {leaf: Type(x.dtype, x.shape) for leaf, x in point.items()}
    return as_graph(expr, types, Type(np.dtype(float), shape))


def assert_identity(before, after, point, rtol=1e-11, system=EXACT):
    """The slopes of ``before`` are differences. Those of ``after`` follow JAX's own rules."""
    random = np.random.default_rng(0)
    weights, args = random.uniform(1, 2, before.shape), list(point.values())
    directions = {n: random.uniform(1, 2, x.shape) for n, x in enumerate(args)}
    original, rewritten = (graph_of(expr, point, before.shape) for expr in (before, after))
    want = Reference(original, EXACT, weights.ravel(), []).at(args, directions).numbers

    def value_and_slopes(*xs):
        value, pull = jax.vjp(lambda *xs: Runner().run(rewritten, xs)[0], *xs)
        return [value, *((g * directions[n]).sum() for n, g in enumerate(pull(weights)))]

    graph = read_function(value_and_slopes, [value.type for value in rewritten.inputs])
    got = compute(system, graph, [system.lift(x) for x in args])
    assert np.isfinite(want).all()
    np.testing.assert_allclose(
        np.concatenate([system.view(x).ravel() for x in got]), want, rtol, 1e-15
    )


def context_for(rule, expr, point):
    def agree(a, b):
        return np.allclose(evaluate(a, point), evaluate(b, point), rtol=1e-9)

    return SimpleNamespace(
        precision=precision_of(jnp.float16 if rule is scaling.accumulate_wider else np.float64),
        kind=KINDS.get(rule, FaultKind.OVERFLOW),
        differentiated=True,
        given=expr,
        whole=expr,
        failing=lambda part: np.asarray(evaluate(part, point)) * (rule not in AT_ZERO),
        goes_wrong=lambda part: True,
        is_fixed=lambda part: False,
        agree=agree,
    )


def test_every_rule_has_examples():
    assert set(EXAMPLES) == set(RULES)


@pytest.mark.parametrize(
    "rule, example",
    [
        pytest.param(rule, example, id=f"{rule.__name__}-{n}")
        for rule, examples in EXAMPLES.items()
        for n, example in enumerate(examples)
    ],
)
def test_rule_is_an_identity(rule, example):
    expr, point = lifted(example[0], example[1:])
    proposed = {rewrite.expr for rewrite in rule(expr, context_for(rule, expr, point))} - {expr}
    assert proposed
    for rewritten in proposed:
        assert_identity(expr, rewritten, point, **CHECKED_OTHERWISE.get(rule, {}))


@pytest.mark.parametrize("name", difference._DIFFERENCES)
def test_difference_of_a_function(name):
    _, point = lifted(lambda a, b: a - b, (0.7, 0.2))
    a, b = point
    assert_identity(
        call(name, a) - call(name, b), difference._DIFFERENCES[name](a, b, a - b), point
    )


@pytest.mark.parametrize("name, limit", difference._TAILS, ids=lambda key: str(key)[:8])
@pytest.mark.parametrize("x", [0.6, -0.3])
def test_distance_from_a_limit(name, limit, x):
    a, point = lifted(lambda a: a, (x,))
    assert_identity(call(name, a) - number(limit), difference._TAILS[name, limit](a), point)


@pytest.mark.parametrize("name", sorted(set(series._RULES) - {"cast"}))
def test_series_of_a_function(name):
    centre = 1.5 if name == "acosh" else 0.5
    t, point = lifted(lambda t: t, (0.002,))
    operands = (centre + t, 2 - t)[: 1 + (name in ["add", "sub", "mul", "div", "pow", "logaddexp"])]
    expr = call(name, *operands)
    found = taylor._ExpansionPoint(t, 0).expansion(9).series(expr)
    assert_identity(expr, sum(c.expression() * t**p for p, c in found.terms.items()), point)


def test_complementary_error_function_is_known():
    expr, point = lifted(lambda x: (1 - erf(x)) * (1 - erfc(x)), (0.4,))
    assert_identity(
        expr, difference.settled(expr.args[0]) * difference.settled(expr.args[1]), point
    )


def test_the_functions_that_lack_a_series_or_a_difference():
    """A new row of ``FUNCTIONS`` needs both, or a place in these lists."""
    neither = {"abs", "ceil", "floor", "sign", "digamma", "lgamma", "erfc"}
    assert set(FUNCTIONS) - set(series._RULES) == neither
    assert set(FUNCTIONS) - set(difference._DIFFERENCES) - neither == {
        "acosh",
        "asinh",
        "erf",
        "rsqrt",
    }
