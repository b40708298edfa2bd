"""Faults whose cure lies in several formulas: each as a module, and as a patch."""

import runpy
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import numlens

RANDOM = np.random.default_rng(0)
IMPORTS = "import jax\nimport jax.numpy as jnp\nfrom jax import lax\n\n\n"


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def shares(*shape):
    return RANDOM.uniform(0.1, 0.9, shape).astype(np.float32)


def in_float64(function, *args):
    with jax.enable_x64(True):
        wide = (np.asarray(x, float) if np.asarray(x).dtype.kind == "f" else x for x in args)
        return np.asarray(function(*map(jnp.asarray, wide)))


def assert_close(got, want, tolerance=1e-4):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.fixture
def repaired(project):
    """From a file's source: its ``f``, the repaired module, and ``f`` from the patched file."""

    def repair(source, args, transform=lambda f: f):
        path = project.write("model.py", IMPORTS, source)
        original = transform(runpy.run_path(str(path))["f"])
        program = numlens.stabilize(original)(*args)
        assert not program.remaining and program.diff
        subprocess.run(["patch", "--quiet", path], input=program.diff, text=True, check=True)
        return original, program, transform(runpy.run_path(str(path))["f"])

    return repair


ROTATIONS = {
    "cross products": """\
        def f(vector):
            angle = jnp.linalg.norm(vector)
            axis, point = vector / angle, jnp.arange(3.0)
            side = jnp.cross(axis, point)
            return point + jnp.sin(angle) * side + (1 - jnp.cos(angle)) * jnp.cross(axis, side)
        """,
    "a matrix, divided by the square": """\
        def f(w):
            square = jnp.dot(w, w)
            theta = jnp.sqrt(square)
            skew = jnp.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])
            return jnp.sin(theta) / theta * skew + (1 - jnp.cos(theta)) / square * skew @ skew
        """,
    "quaternions in rows": """\
        def f(w):
            rows = jnp.stack([w, w + 1])
            angle = jnp.linalg.norm(rows, axis=-1, keepdims=True)
            return jnp.concatenate([jnp.cos(angle / 2), jnp.sin(angle / 2) * rows / angle], -1)
        """,
    "a length that is written twice, with a curvature": """\
        def f(v, c=0.5):
            return jnp.arctanh(c * jnp.linalg.norm(v)) * v / jnp.linalg.norm(v)
        """,
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_a_formula_that_divides_by_a_length_is_smooth_at_zero(repaired, name):
    zero, direction = np.zeros(3, np.float32), np.float32([0.6, -0.48, 0.64])
    original, *forms = repaired(ROTATIONS[name], [zero], jax.jacrev)
    for form in forms:
        assert_close(form(zero), in_float64(original, 1e-5 * direction))
        for length in (0.01, 0.099, 0.101, 0.9):
            assert_close(form(length * direction), in_float64(original, length * direction))


@pytest.mark.parametrize(
    "function",
    [
        lambda v: v / jnp.linalg.norm(v),
        lambda v: v / jnp.linalg.norm(v) * jnp.cos(jnp.linalg.norm(v)),
    ],
)
def test_the_direction_of_a_zero_vector_is_not_made_up(function):
    with pytest.raises(numlens.NoStableForm):
        numlens.stabilize(jax.jacrev(function))(np.zeros(3, np.float32))


def test_a_length_that_is_also_returned_keeps_its_value(project):
    source = """\
        def scaled(w):
            theta = jnp.linalg.norm(w)
            return jnp.sin(theta) * w / theta, theta


        def f(w):
            return scaled(w)[0]
        """
    path = project.write("model.py", IMPORTS, source)
    assert project.stabilize("model.py:f", "[0.0,0.0]", "--fix").exit_code == 0
    vector, length = runpy.run_path(str(path))["scaled"](jnp.zeros(2))
    assert not vector.any() and length == 0


MISSING = {
    "where": "jnp.where(jnp.isnan(y), 0.0, (x @ w - y) ** 2).sum() / 4",
    "a factor": "jnp.sum(~jnp.isnan(y) * (x @ w - y) ** 2) / 4",
    "the where of a mean": "jnp.mean((x @ w - y) ** 2, where=~jnp.isnan(y))",
    "nanmean": "jnp.nanmean((x @ w - y) ** 2)",
}


@pytest.mark.parametrize("name", MISSING)
def test_a_missing_label_leaves_the_gradient_of_the_others(repaired, name):
    w, x, y = normal(3), normal(5, 3), np.float32([1, 2, np.nan, -1, 0])
    _, *forms = repaired(f"def f(w, x, y):\n    return {MISSING[name]}\n", [w, x, y], jax.grad)
    for form in forms:
        for labels in (y, y[[2, 0, 1, 3, 4]]):
            seen = ~np.isnan(labels)
            assert_close(form(w, x, labels), (x[seen] @ w - labels[seen]) @ x[seen] / 2)


def test_masked_rows_are_filled_before_a_network_and_others_are_not(repaired):
    source = """\
        def model(w, x):
            return jnp.tanh(jnp.tanh(x @ w) @ w.T).sum(-1)


        def f(w, x, keep):
            return jnp.where(keep, model(w, x) ** 2, 0.0).sum()
        """
    w, x, keep = normal(3, 4), normal(5, 3), np.arange(5) != 1
    x[1] = np.nan
    original, *forms = repaired(source, [w, x, keep], jax.grad)
    for form in forms:
        assert_close(form(w, x, keep), original(w, x[keep], keep[keep]))
        assert np.isnan(form(w, x, ~keep)).any()


def test_missing_data_that_reaches_the_other_rows_is_not_filled():
    def loss(w, x, keep):
        return jnp.where(keep, (w * x - (w * x).mean()) ** 2, 0.0).sum()

    with pytest.raises(numlens.NoStableForm):
        numlens.stabilize(jax.grad(loss))(2.0, np.float32([1, np.nan, 2]), np.arange(3) != 1)


@pytest.mark.parametrize(
    "formula",
    [
        "x / (jnp.sqrt(0.001 * x * x / 0.001) + eps)",
        "x * lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1e-12)",
        "x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-12)",
    ],
)
def test_an_epsilon_that_float16_loses_is_added_in_float32(repaired, formula):
    x = np.float16([[0, 0], [0.5, -2]])
    original, *forms = repaired(f"def f(x, eps=1e-8):\n    return {formula}\n", [x])
    for form in forms:
        assert form(x).dtype == np.float16
        assert_close(form(x), in_float64(original, x), 2e-3)


LOOPS = {
    "a product with signs": """\
        def f(rows):
            total, _ = lax.scan(lambda total, p: (total * p, None), 1.0, -rows[:, 0])
            return jnp.log(total)
        """,
    "the forward algorithm, with each step's likelihood": """\
        def f(rows):
            def step(alpha, row):
                alpha = alpha @ jnp.array([[0.9, 0.1], [0.0, 1.0]]) * row
                return alpha, alpha.sum()

            _, likelihoods = lax.scan(step, jnp.ones(2) / 2, rows)
            return jnp.log(likelihoods[-1])
        """,
    "a posterior in a fori_loop": """\
        def f(rows):
            belief = lax.fori_loop(0, len(rows), lambda n, belief: belief * rows[n], jnp.ones(2))
            return belief / belief.sum()
        """,
    "a sum of exponentials": """\
        def f(rows):
            return jnp.log(lax.scan(lambda c, x: (c + jnp.exp(200 * x), None), 0.0, rows[:, 0])[0])
        """,
}


@pytest.mark.parametrize("name", LOOPS)
def test_what_a_loop_accumulates_is_moved_to_log_space(repaired, name):
    rows = jnp.asarray(shares(200, 2))
    original, *forms = repaired(LOOPS[name], [rows])
    for form in forms:
        for each in (rows, jnp.asarray(shares(200, 2))):
            assert_close(form(each), in_float64(original, each))


def test_a_rescaled_loop_has_the_right_gradient():
    def log_product(ps):
        return jnp.log(lax.scan(lambda total, p: (total * p, None), 1.0, ps)[0])

    ps = shares(150)
    assert_close(numlens.stabilize(jax.grad(log_product))(ps)(ps), 1 / ps)


def test_a_loop_whose_logarithm_is_taken_elsewhere_is_shown_and_not_written(project):
    source = """\
        def likelihood(p):
            return lax.fori_loop(0, 200, lambda n, total: total * p, 1.0)


        def f(p):
            return jnp.log(likelihood(p))
        """
    project.write("model.py", IMPORTS, source)
    before = project.files()
    result = project.stabilize("model.py:f", "0.1", "--fix")
    assert (result.exit_code, project.files()) == (1, before)
    assert "in f: return jnp.log(likelihood(p))" in result.stderr


def test_a_product_that_is_too_small_itself_is_not_repaired():
    with pytest.raises(numlens.NoStableForm):
        numlens.stabilize(lambda p: lax.fori_loop(0, 200, lambda n, c: c * p, 1.0))(3.0)


@pytest.mark.parametrize(
    "product, shape",
    [
        (lambda u, s, vt: u @ vt, (3, 2)),
        (lambda u, s, vt: vt.T / s @ u.T, (2, 3)),
        (lambda u, s, vt: u @ jnp.diag(jnp.tanh(s)) @ u.T, (3, 2)),
    ],
    ids=["polar factor", "pseudo-inverse", "left vectors"],
)
def test_a_function_through_the_svd_has_a_slope_where_values_repeat(product, shape):
    def function(a):
        result = product(*jnp.linalg.svd(a, full_matrices=False))
        return jnp.sum(result * jnp.arange(result.size).reshape(result.shape))

    repeated, other = np.eye(*shape, dtype=np.float32), normal(*shape)
    program = numlens.stabilize(jax.grad(function))(repeated)
    assert_close(program(repeated), in_float64(jax.grad(function), repeated + 1e-5 * other), 1e-3)
    assert_close(program(other), in_float64(jax.grad(function), other))


def test_the_nearest_rotation_is_not_taken_for_the_polar_factor():
    def function(a):
        u, _, vt = jnp.linalg.svd(a)
        return (u * jnp.array([1, jnp.sign(jnp.linalg.det(a))]) @ vt)[0, 1]

    with pytest.raises(numlens.NoStableForm):
        numlens.stabilize(jax.grad(function))(np.eye(2, dtype=np.float32))


def test_a_matrix_function_keeps_its_scalar():
    def function(a, t):
        w, v = jnp.linalg.eigh(a)
        return (v * jnp.exp(t * w) @ v.T)[0, 1]

    program = numlens.stabilize(jax.grad(function))(jnp.eye(2), 1.0)
    assert_close(program(jnp.eye(2), 2.0), np.exp(2) * (1 - np.eye(2)))


def test_a_label_of_zero_passes_no_slope_to_its_probability():
    def cross_entropy(p, y):
        return -jnp.sum(y * jnp.log(p))

    certain = np.float32([0, 1])
    assert_close(
        numlens.stabilize(jax.grad(cross_entropy))(certain, certain)(certain, certain), [0, -1]
    )
    with pytest.raises(numlens.NoStableForm):  # The slope by that label is infinite.
        numlens.stabilize(jax.grad(cross_entropy, 1))(certain, certain)


def test_a_weight_of_zero_keeps_its_slope(repaired):
    source = "def f(w, logs):\n    return jax.nn.logsumexp(jnp.log(w) + logs)\n"
    weights, logs = np.float32([0, 0.3, 0.7]), normal(3)
    _, *forms = repaired(source, [weights, logs], jax.grad)
    for form in forms:
        assert_close(form(weights, logs), np.exp(logs) / (weights @ np.exp(logs)))
