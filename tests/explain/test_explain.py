"""``explain`` finds the faults that reach a result, at the user's line, and no others."""

import json
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, lax

import numlens
from numlens import FaultKind

A = jnp.array


def faults(function, *args):
    return numlens.explain(function)(*args).faults


def blamed(fault):
    """The user's expression."""
    assert Path(fault.path) == Path(__file__)
    return fault.source[fault.column - 1 : fault.end_column - 1]


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


KINDS = {
    "overflow": (grad(softplus), [100.0], "jnp.exp(x)"),
    "overflow, finite": (lambda x: x / jnp.sqrt(x * x + 1), [1e25], "x * x"),
    "underflow": (lambda x: jnp.log(jax.nn.sigmoid(x)), [-200.0], "jnp.log(jax.nn.sigmoid(x))"),
    "underflow, product": (lambda p: jnp.log(p.prod()), [jnp.full(50, 0.01)], "p.prod()"),
    "underflow, finite": (lambda x: jnp.sqrt(x**2), [1e-25], "x**2"),
    "domain": (lambda x: 2 * jnp.sqrt(x - 1), [0.0], "jnp.sqrt(x - 1)"),
    "division-by-zero": (lambda x: 1 + 1 / (x - 2), [2.0], "1 / (x - 2)"),
    "singular-derivative": (grad(lambda x: jnp.std(x)), [jnp.ones(3)], "jnp.std(x)"),
    "masked-branch": (grad(lambda x: jnp.where(x > 0, x**0.5, 0.0)), [-1.0], "x**0.5"),
    "masked-branch, product": (lambda x: (x > 0) * jnp.log(x), [-1.0], "jnp.log(x)"),
    "cancellation": (lambda x: 2 * (jnp.cos(x) - 1), [1e-4], "jnp.cos(x) - 1"),
    "cancellation, then nan": (
        lambda x: jnp.log((x**2).mean() - x.mean() ** 2),
        [A([1e4, 1e4 + 0.01])],
        "(x**2).mean() - x.mean() ** 2",
    ),
    "linear-algebra": (lambda a: jnp.linalg.inv(a).sum(), [jnp.ones((2, 2))], "jnp.linalg.inv(a)"),
    "out-of-bounds": (lambda x, i: jnp.take(x, i) * 2, [jnp.ones(3), A([3])], "jnp.take(x, i)"),
    "out-of-bounds, clamped": (lambda x, i: x[i].sum(), [jnp.ones(3), A([0, 7])], "x[i]"),
    "out-of-bounds, scalar": (lambda x, i: x[i] * 2, [jnp.ones(3), 7], "x[i]"),
    "input": (grad(lambda w, x: jnp.sin(w * x).sum()), [1.0, A([1, jnp.nan])], "w * x"),
    "division-by-zero, complex": (lambda z: 2 * (1 / z), [A([0j, 1j])], "1 / z"),
    "domain, then an integer": (lambda x: jnp.log(x).astype(int), [-1.0], "jnp.log(x)"),
    "domain, then an index": (
        lambda x: jnp.ones(3)[jnp.log(x).astype(int)],
        [A([-1.0])],
        "jnp.log(x)",
    ),
    "domain, then a count": (
        lambda x: jnp.zeros(3).at[jnp.log(x).astype(int)].add(1),
        [A([-1.0])],
        "jnp.log(x)",
    ),
    "domain, then argmax": (lambda x: jnp.argmax(jnp.log(x)), [A([2.0, -1.0])], "jnp.log(x)"),
    "overflow, int32": (lambda n: jnp.sqrt(n * n), [50_000], "n * n"),
    "overflow, uint8": (lambda a: (a - 5).mean(), [A([3, 9], "uint8")], "a - 5"),
    "overflow, long loop": (
        lambda t: lax.scan(lambda t, _: (t + 10**6, t / 2), t, length=3000)[1],
        [0],
        "t + 10**6",
    ),
    "rounding, integer": (
        lambda n: jnp.cos(n.astype("bfloat16")),
        [A(4001)],
        'n.astype("bfloat16")',
    ),
    "rounding, angle": (lambda t: jnp.sin(t * 1e7), [1.2345], "t * 1e7"),
    "rounding, onto a pole": (
        lambda x: jnp.arctanh(jnp.tanh(x)),
        [11.0],
        "jnp.arctanh(jnp.tanh(x))",
    ),
    "guarded-derivative": (grad(lambda x: jnp.where(x == 0, 0, jnp.sin(x))), [0.0], "x == 0"),
    "unseen": (
        lambda x: jax.pure_callback(np.log, x, x),
        [A([-1.0])],
        "jax.pure_callback(np.log, x, x)",
    ),
}


@pytest.mark.parametrize("case", KINDS)
def test_kind_and_place(case):
    function, args, expression = KINDS[case]
    root = faults(function, *args)[0]
    assert (root.kind, blamed(root)) == (case.partition(",")[0], expression)
    assert root.chain and root.help and root.primitive


def test_every_kind_is_tested():
    in_other_files = {FaultKind.COMPILATION, FaultKind.DIVERGENCE}
    assert {case.partition(",")[0] for case in KINDS} | in_other_files == set(FaultKind)


def mlp(weights, x):
    for w in weights:
        x = x + jnp.tanh(jax.nn.standardize(x) @ w)
    return x - x.mean()


WEIGHTS = list(np.random.default_rng(0).normal(size=(3, 64, 64)).astype(np.float32) / 8)
HEALTHY = {
    "mask": (lambda x: jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf)), A([1.0, -1.0])),
    "mask returned": (lambda x: jax.nn.log_softmax(jnp.where(x > 0, x, -jnp.inf)), A([1.0, -1])),
    "discarded nan": (lambda x: jnp.where(x > 0, jnp.log(x), 0), A([-1.0, 0.0, 2.0])),
    "harmless overflow": (lambda x: 1 / (1 + jnp.exp(-x)), -200.0),
    "saturated tanh": (grad(jnp.tanh), 20.0),
    "confident": (grad(lambda x: -jax.nn.log_softmax(x)[0]), A([20.0, 0.0])),
    "confident loss": (lambda x: jax.nn.logsumexp(x) - x[0], A([20.0, 0.0])),
    "exact difference": (lambda x: x[0] - x[1], A([1.0000001, 1.0])),
    "middle is zero": (lambda x: x - x.mean(), A([0.1, 0.2, 0.3])),
    "clipped on purpose": (lambda x: x.at[A([7])].get(mode="clip"), jnp.ones(3)),
    "running maximum": (
        lambda x: lax.scan(lambda m, v: (jnp.maximum(m, v), m), -jnp.inf, x),
        A([1.0, 2]),
    ),
    "network": (lambda x: mlp(WEIGHTS, x), WEIGHTS[0] * 8),
    "its gradient": (grad(lambda w: (mlp(w, WEIGHTS[0]) ** 2).mean()), WEIGHTS),
    "random": (lambda x: x * jax.random.normal(jax.random.key(0), (5,)), 2.0),
    "complex": (lambda x: jnp.abs(jnp.fft.fft(x)), A([1.0, 2.0, 4.0])),
    "integers": (lambda x: (jnp.sort(x), jnp.argmax(x), x > 1), A([3, 1])),
    "hash": (lambda n: (n * 1_664_525 ^ n >> 3) & 255, A(123_456_789)),
    "random integers": (
        lambda key: jax.random.randint(key, (9,), -(2**31), 2**31 - 1),
        jax.random.key(0),
    ),
    "kinks": (grad(lambda x: (jax.nn.relu(x) + jnp.abs(x)).sum()), jnp.zeros(3)),
    "smooth at a guard": (grad(lambda x: jax.nn.softplus(x) + jax.nn.elu(x)), 0.0),
    "cast through bfloat16": (lambda w: (w @ w).astype("bfloat16").astype("float32"), WEIGHTS[0]),
    "pivots tie": (
        lambda a: jnp.linalg.solve(a * 0.1 * 3, A([1.0, 2])),
        A([[1, 2], [1 + 1e-7, 1]]),
    ),
    "empty": (lambda x: jnp.exp(x).sum(), jnp.zeros((0, 2))),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_no_false_alarm(case):
    assert faults(*HEALTHY[case]) == ()


@pytest.mark.parametrize("dtype, x", [("float16", 12), ("bfloat16", 100), ("float64", 800)])
def test_each_dtype(dtype, x):
    with jax.enable_x64(dtype == "float64"):
        [overflow] = faults(grad(softplus), A(x, dtype))
        [cancellation] = faults(
            lambda x: jnp.sqrt(x + 1) - jnp.sqrt(x), A(x**4 // 2 * 1e6 ** (x > 99), dtype)
        )
    assert overflow.message == f"exp({x}.0) overflows {dtype}"
    assert (cancellation.kind, cancellation.dtype) == ("cancellation", dtype)
    assert cancellation.digits_lost >= 2


def test_chain_element_and_output():
    [fault] = faults(grad(lambda params: softplus(params["w"]).sum()), {"w": A([[0.0, 100.0]])})
    assert fault.chain[0] == "exp(100.0) = inf"
    assert fault.chain[-1].startswith("0.0 * inf = nan")
    assert (fault.element, fault.output, fault.expected) == ((0, 1), 'd_params["w"][0, 1]', 1.0)


def test_independent_faults_come_in_running_order():
    found = faults(lambda x: (jnp.sqrt(-x) + 1, jnp.exp(x))[::-1], 100.0)
    assert [(fault.kind, fault.output) for fault in found] == [
        ("domain", "result[1]"),
        ("overflow", "result[0]"),
    ]


@jax.custom_vjp
def leaky(x):
    return x


leaky.defvjp(lambda x: (x, x), lambda x, g: (g * jnp.log(x),))


@jax.custom_jvp
def steep(x):
    return x


steep.defjvp(lambda xs, ts: (xs[0], ts[0] * jnp.sqrt(xs[0])))

# Earlier releases record no line within the backward function of a custom_vjp.
IN_BACKWARD_FUNCTION = "jnp.log(x)" if jax.__version_info__ >= (0, 12, 2) else "leaky(x)"
NESTED = {
    "jit": (jax.jit(grad(jax.jit(softplus))), 100.0, "jnp.exp(x)"),
    "vmap": (jax.vmap(grad(softplus)), A([1.0, 100.0]), "jnp.exp(x)"),
    "remat": (grad(jax.checkpoint(softplus)), 100.0, "jnp.exp(x)"),
    "cond": (grad(lambda x: lax.cond(x > 0, softplus, jnp.sin, x)), 100.0, "jnp.exp(x)"),
    "custom_vjp": (grad(lambda x: 2 * leaky(x)), -1.0, IN_BACKWARD_FUNCTION),
    "custom_jvp": (grad(steep), -1.0, "jnp.sqrt(xs[0])"),
}


@pytest.mark.parametrize("case", NESTED)
def test_inside_transformations(case):
    function, x, expression = NESTED[case]
    assert blamed(faults(function, x)[0]) == expression


@pytest.mark.parametrize("length, row", [(8, 5), (3000, 1234)])
@pytest.mark.parametrize("reverse", [False, True])
def test_step_of_a_scan(length, row, reverse):
    def total(xs):
        return lax.scan(lambda c, x: (c + jnp.log(x), None), 0.0, xs, reverse=reverse)[0]

    [fault] = faults(total, jnp.ones(length).at[row].set(-1))
    assert (blamed(fault), fault.steps) == ("jnp.log(x)", (row,))


@pytest.mark.parametrize("limit", [5, 500])
def test_step_of_a_while_loop(limit):
    def count_down(x):
        def body(state):
            return state[0] - 1, state[1] + jnp.sqrt(state[0])

        return lax.while_loop(lambda state: state[0] > -20, body, (x, 0.0))[1]

    [fault] = faults(count_down, float(limit))
    assert (blamed(fault), fault.steps) == ("jnp.sqrt(state[0])", (limit + 1,))


def test_stalled_sum_in_half_precision():
    [fault] = faults(
        lambda xs: lax.scan(lambda c, x: (c + x, None), xs[0], xs)[0], jnp.ones(5000, "float16")
    )
    assert (fault.kind, fault.value, fault.expected) == ("cancellation", 2048, 5001)
    assert "accumulate" in fault.help


def test_long_loop_is_not_kept_in_memory():
    def grow(x):
        return lax.fori_loop(0, 4000, lambda _, c: c * 1.03, x)

    tracemalloc.start()
    [fault] = faults(grow, jnp.ones(5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fault.steps == (3001,)
    assert peak < 4000 * 5000 * 4 / 8


@pytest.mark.exhaustive
def test_fault_deep_in_a_flax_transformer():
    nn = pytest.importorskip("flax.linen")

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, x):
            for layer in range(3):
                x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
                hidden = nn.Dense(8)(nn.LayerNorm()(x))
                x = x + (softplus(100 * hidden) if layer == 1 else nn.gelu(hidden))
            return (x**2).mean()

    x = np.random.default_rng(0).normal(size=(1, 4, 8)).astype(np.float32)
    shapes = jax.eval_shape(Transformer().init, jax.random.key(0), x)
    params = jax.tree.map(
        lambda s: np.random.default_rng(1).normal(size=s.shape).astype("f4"), shapes
    )
    [fault] = faults(grad(Transformer().apply), params, x)
    assert (fault.kind, blamed(fault)) == ("overflow", "jnp.exp(x)")


def test_works_under_debug_nans():
    with jax.debug_nans(True):
        assert faults(grad(softplus), 100.0)


def test_static_arguments():
    explained = numlens.explain(lambda x, n: jnp.exp(x * len(range(n))), static_argnums=1)
    assert explained(10.0, 10).faults and not explained(10.0, 2).faults


def test_arguments_need_values():
    with pytest.raises(numlens.NumlensError, match="has no value"):
        faults(softplus, jax.ShapeDtypeStruct((), jnp.float32))


def test_displays_keep_users_text_as_text():
    explanation = numlens.explain(lambda x: {"<b>\x1b[31m": jnp.log(x) if "<i>" else 0})(-1.0)
    html = explanation._repr_html_()
    assert "<mark" in html and "&lt;i&gt;" in html and "<i>" not in html
    assert "\x1b" not in html + repr(explanation)
    assert all(len(line) <= 80 or "-->" in line for line in repr(explanation).splitlines())
    report = json.loads(explanation.to_json())
    assert (report["version"], report["faults"][0]["value"]) == (1, "nan")
