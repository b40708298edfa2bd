"""``numlens explain`` and ``numlens stabilize``, as they are run."""

import json
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

from numlens._cli import cli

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


def test_explain_points_into_a_decompiled_jaxpr(printed):
    [fault] = json.loads(run("explain", "-", "100.0", "--format=json", input=printed).stdout)[
        "faults"
    ]
    source = run("decompile", "-", input=printed).stdout.splitlines()
    assert source[fault["line"] - 1] == fault["source"]
    assert "jnp.exp" in fault["source"]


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
    assert "unchanged" in healthy.stderr
