"""``numlens explain`` and ``numlens stabilize``, as they are run."""

import json
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

from numlens._cli import cli
from numlens._report import FORMATS

SOFTPLUS = "lambda x: jnp.log(1 + jnp.exp(x))"


def run(*words, **options):
    return CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False, **options)


@pytest.fixture
def printed():
    return str(jax.make_jaxpr(jax.grad(lambda x: jnp.log(1 + jnp.exp(x))))(100.0))


def assert_is_sigmoid(function):
    xs = np.concatenate([np.linspace(-1000, 1000, 201), np.linspace(-80, 20, 101)])
    assert function(100.0) == 1.0
    np.testing.assert_allclose(jax.vmap(function)(xs), np.exp(-np.logaddexp(0, -xs)), 1e-5, 1e-37)


def test_explain_exits_1_on_a_fault_and_0_without():
    found, clean = (run("explain", SOFTPLUS, x, "--grad") for x in ("100.0", "-3.0"))
    assert (found.exit_code, clean.exit_code) == (1, 0)
    assert found.stdout.startswith("overflow: exp(100.0) overflows float32\n")
    assert "d_x is nan, and should be 1.0" in found.stdout
    assert clean.stdout == "No fault reaches the gradient of a lambda.\n"


def test_explain_as_json(tmp_path):
    run("explain", "lambda x: 1 - jnp.cos(x)", "[1.0, 1e-4]", "--format=json", "-o", tmp_path / "a")
    [fault] = json.loads((tmp_path / "a").read_text())["faults"]
    assert (fault["kind"], fault["element"], fault["digits_lost"]) == ("cancellation", [1], 7)


def marked(fault):
    return fault["source"][fault["column"] - 1 : fault["end_column"] - 1]


def faults(*words, **options):
    return json.loads(run("explain", *words, "--format=json", **options).stdout)["faults"]


def test_explain_points_into_a_printed_jaxpr(printed):
    [fault] = faults("-", "100", input=printed)
    assert (fault["path"], marked(fault)) == ("<stdin>", "exp a")
    assert printed.splitlines()[fault["line"] - 1] == fault["source"]


def _square_root(x):
    return jnp.sqrt(x - 2)


def _with_own_rule(x):
    function = jax.custom_jvp(_square_root)
    function.defjvps(lambda tangent, *_: tangent)
    return function(x)


@pytest.mark.parametrize(
    "function",
    [
        jax.jit(_square_root),
        jax.checkpoint(_square_root),
        _with_own_rule,
        lambda x: jax.lax.scan(lambda c, _: (_square_root(c), None), x + 4, length=3)[0],
        lambda x: jax.lax.while_loop(lambda c: c > 0, _square_root, x + 4),
        lambda x: jax.lax.cond(x > 0, _square_root, jnp.sin, jax.nn.softplus(x)),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_explain_points_inside_the_calls_and_loops_of_a_log(function, encoding, tmp_path):
    lines = ["starting", *(f"[rank0]: {x}" for x in str(jax.make_jaxpr(function)(1.0)).split("\n"))]
    (tmp_path / "log.txt").write_text("\n".join(lines), encoding)
    [fault] = faults(tmp_path / "log.txt", "1.0")
    assert fault["path"] == str(tmp_path / "log.txt")
    assert lines[fault["line"] - 1][fault["column"] - 1 :].startswith(marked(fault))
    assert marked(fault).startswith("sqrt ")


def test_explain_points_the_gradient_of_a_printed_jaxpr_into_its_text():
    text = str(jax.make_jaxpr(lambda x: jnp.sqrt(jax.nn.relu(x) + x * x))(0.0))
    [fault] = faults("-", "0.0", "--grad", input=text)
    assert (fault["kind"], marked(fault)[:5]) == ("singular-derivative", "sqrt ")


def test_a_rule_that_printing_lost_is_not_made_up():
    result = run("explain", "-", "3.0", "--grad", input=str(jax.make_jaxpr(_with_own_rule)(1.0)))
    assert result.exit_code == 2
    assert "lost its derivative rule" in " ".join(result.stderr.split())


def test_explain_finds_an_index_out_of_bounds_in_a_printed_jaxpr():
    text = str(jax.make_jaxpr(lambda x, i: x[i])(jnp.ones(3), 1))
    [fault] = faults("-", "[1., 2., 3.]", "7", input=text)
    assert (fault["kind"], fault["path"]) == ("out-of-bounds", "<stdin>")


def test_a_64_bit_jaxpr_is_explained_in_64_bits():
    text = "{ lambda ; a:f64[]. let b:f64[] = exp a in (b,) }"
    assert not faults(text, "100.0")
    assert faults(text, "1000.0")[0]["message"] == "exp(1000.0) overflows float64"


def test_arguments_of_other_shapes_run_the_decompiled_source(printed):
    result = run("explain", "-", "[1.0, 100.0]", input=printed)
    assert "jnp.exp(x)" in result.stdout and "decompiled" in result.stderr


def test_founding_example(tmp_path):
    result = run("stabilize", SOFTPLUS, "100.0", "--grad", "-o", tmp_path / "stable.py")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "jax.nn.softplus" in result.stderr and "nan or inf before" in result.stderr
    assert_is_sigmoid(runpy.run_path(tmp_path / "stable.py")["grad_f"])


def test_founding_example_from_its_printed_jaxpr(printed):
    namespace = {}
    exec(run("stabilize", "-", "100.0", input=printed).stdout, namespace)
    assert_is_sigmoid(namespace["f"])


def test_no_stable_form_explains_and_writes_nothing(tmp_path):
    result = run("stabilize", "lambda x: 1 / x", "0.0", "-o", tmp_path / "stable.py")
    assert result.exit_code == 1
    assert "division-by-zero" in result.stderr and "no stable form" in result.stderr
    assert not list(tmp_path.iterdir())


def test_remaining_faults_exit_1():
    result = run("stabilize", "lambda x: (jnp.log(1 + jnp.exp(x)), jnp.sqrt(-x))", "100.0")
    assert result.exit_code == 1
    assert "remains: sqrt(-100.0) has no value" in result.stderr
    assert "Not repaired" in result.stdout


@pytest.mark.parametrize("name, start", [("a.png", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_plot(tmp_path, name, start):
    pytest.importorskip("matplotlib")
    assert run("stabilize", SOFTPLUS, "100.0", "--plot", tmp_path / name).exit_code == 0
    assert (tmp_path / name).read_bytes().startswith(start)


def test_plot_needs_a_known_format_and_a_repair(tmp_path):
    pytest.importorskip("matplotlib")
    assert run("stabilize", SOFTPLUS, "100.0", "--plot", tmp_path / "a.txt").exit_code == 2
    healthy = run("stabilize", SOFTPLUS, "1.0", "--plot", tmp_path / "a.png")
    assert (healthy.exit_code, list(tmp_path.iterdir())) == (0, [])
    assert "nothing is changed" in healthy.stderr


@pytest.mark.parametrize("format", FORMATS)
def test_explain_has_every_format(format):
    found, clean = (run("explain", "lambda x: jnp.log(x)", x, "--format", format) for x in "01")
    assert (found.exit_code, clean.exit_code) == (1, 0)
    assert "log(0.0) is -inf" in found.stdout and "-inf" not in clean.stdout


def test_the_caret_allows_for_wide_characters(tmp_path):
    path = tmp_path / "wide.py"
    path.write_text("import jax.numpy as jnp\nf = lambda 損失: 損失 + jnp.log(損失)\n", "utf-8")
    source, carets = run("explain", f"{path}:f", "0.0").stdout.splitlines()[3:5]
    assert carets.index("^") == source.index("jnp.log") + 4
    assert carets.count("^") == len("jnp.log()") + 4
