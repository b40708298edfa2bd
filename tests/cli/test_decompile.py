"""``numlens decompile``: its targets, arguments and output."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

from numlens import NumlensError
from numlens._cli import cli
from numlens._cli.target.values import ArgumentReader

SOFTPLUS = "lambda x: jnp.log(1 + jnp.exp(x))"
PRINTED = "{ lambda ; a:f32[] b:f32[]. let\n c:f32[] = sin a\n d:f32[] = mul c b in (d,) }\n"
MODEL = """
import argparse
import jax.numpy as jnp
import numpy as np
from layers import activation

argparse.ArgumentParser().parse_args()
print("loading")

def loss(params, x, mode="sum", *, repeats=1):
    print("tracing")
    return repeats * getattr(jnp, mode)(activation(x @ params["w"]))

def example():
    return {"w": np.ones((2, 3))}, np.ones(2)

class Net:
    apply = staticmethod(activation)

def project(x):
    return x @ np.cos(np.arange(300.0)).reshape(3, 100)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("lab/kit").mkdir(parents=True)
    files = {
        "lab/model.py": MODEL,
        "lab/layers.py": "from jax.numpy import tanh as activation\n",
        "lab/json.py": "def f(x): return -x\n",
        "lab/kit/__init__.py": "SCALE = 3.0\n",
        "lab/kit/parts.py": "from . import SCALE\ndef scaled(x): return SCALE * x\n",
        "broken.py": "x = 1\ny = x / 0\n",
        "script.py": "raise SystemExit(3)\n",
        "sine.txt": PRINTED,
    }
    for name, text in files.items():
        Path(name).write_text(text)
    np.savez("params.npz", w=np.ones((2, 3), np.float32))
    np.save("x.npy", np.ones(2, np.float32))
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__") or vars(module).get("__path__", "")):
            del sys.modules[name]


def run(*args, status=0, **options):
    result = CliRunner().invoke(cli, ["decompile", *args], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def function(*args, **options):
    namespace = {}
    exec(run(*args, "--name", "main", **options).stdout, namespace)
    return namespace["main"]


def test_the_gradient_of_a_lambda():
    gradient = function(SOFTPLUS, "100.0", "--grad")
    assert jnp.isnan(gradient(100.0)) and gradient(0.0) == 0.5


def test_a_lambdas_line_can_be_shown():
    assert "jnp.log(1 + jnp.exp(x))" in run(SOFTPLUS, "1.0", "--lines").stdout


@pytest.mark.parametrize(
    ("target", "result"),
    [
        ("lab/model.py:Net.apply", np.tanh(0.5)),
        ("lab/kit/parts.py:scaled", 1.5),
        ("lab.kit.parts:scaled", 1.5),
        ("lab/json.py:f", -0.5),
        ("jax.numpy:square", 0.25),
        ("jax.grad(lambda x: x**3)", 0.75),
        ("lambda x:x", 0.5),
    ],
)
def test_targets(target, result):
    assert function(target, "0.5")(0.5) == pytest.approx(result)


@pytest.mark.parametrize(
    "args",
    [
        ["params.npz", "x.npy"],
        ['{"w": [[1., 1., 1.], [1., 1., 1.]]}', "[1., 1.]"],
        ["{'w': f32[n,3]}", "f32[n]"],
        ["x=x.npy", "params=params.npz"],
        ["--args-from", "lab/model.py:example"],
    ],
)
def test_forms_of_arguments(args):
    gradient = function("lab/model.py:loss", *args, "--grad")
    found = gradient({"w": jnp.zeros((2, 3))}, jnp.array([1.0, 2.0]))
    np.testing.assert_array_equal(found["w"], [[1, 1, 1], [2, 2, 2]])


def test_static_and_differentiated_arguments():
    args = ["params.npz", "x.npy", "'mean'", "repeats=2", "--static", "repeats"]
    gradient = function("lab/model.py:loss", *args, "--argnums", "x,0")
    by_x, by_params = gradient({"w": jnp.zeros((2, 3))}, jnp.ones(2), "mean", repeats=2)
    assert by_x.shape == (2,) and by_params["w"][0, 0] == pytest.approx(2 / 3)


def test_a_symbolic_size_serves_every_batch():
    mean = function("lambda x: x.mean(axis=0)", "f32[batch,2]")
    np.testing.assert_array_equal(mean(jnp.ones((7, 2))), [1, 1])


def test_x64_lasts_for_one_command():
    assert "x: f64[]" in run("lambda x: x + 1", "1.0", "--x64").stdout
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("-3", -3),
        ("-1e-3", -0.001),
        ("-inf", -np.inf),
        ("NaN", np.nan),
        ("1-2j", 1 - 2j),
        ("(2, 3)", (2, 3)),
        ("'f32[2] x.npy'", "f32[2] x.npy"),
        ("[1, -jnp.inf]", jnp.array([1, -jnp.inf])),
        ("[[1], [2, 3]]", [jnp.array([1]), jnp.array([2, 3])]),
        ("{'a': [{'b': x.npy}, None]}", {"a": [{"b": jnp.ones(2)}, None]}),
    ],
)
def test_literals(word, expected):
    found = ArgumentReader(False, print).read(word)
    assert jax.tree.map(type, found) == jax.tree.map(type, expected)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_negative_numbers_are_not_options():
    assert function("lambda a, b, c: a * b", "-3.0", "-1e-3", "-inf")(2.0, 3.0, 0.0) == 6


def test_rounding_a_file_is_said():
    np.save("wide.npy", np.ones(2))
    assert "rounded to float32" in run("jnp.sin", "wide.npy").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_printed_jaxpr(encoding):
    Path("saved.txt").write_text(PRINTED, encoding=encoding)
    for found in (function("saved.txt"), function("-", input=PRINTED.encode(encoding))):
        assert found(jnp.pi / 2, 2.0) == 2


def test_a_printed_jaxpr_differentiated_with_its_constants():
    text = PRINTED.replace("; a:f32[] b:f32[]", "b:f32[]; a:f32[]")
    assert function("-", "3.0", "--grad", input=text)(0.0) == 3
    assert function("-", "--grad", input=text)(5.0, 0.0) == 5
    assert function("sine.txt", "--argnums", "1")(jnp.pi / 2, 9.0) == 1


def test_large_constants_go_beside_the_output():
    args = "lab/model.py:project", "f32[3]"
    assert "--output" in run(*args).stderr
    assert run(*args, "-o", "saved.py").stdout == ""
    assert runpy.run_path("saved.py")["project"](jnp.ones(3)).shape == (100,)


def test_colour_only_when_wanted():
    assert "\x1b[" not in run(SOFTPLUS, "1.0").stdout
    assert "\x1b[" in run(SOFTPLUS, "1.0", env={"FORCE_COLOR": "1", "NO_COLOR": None}).stdout


def test_what_the_users_code_prints_stays_off_standard_output():
    Path("noisy.py").write_text("import os\nos.write(1, b'raw')\ndef f(x): print('hi'); return x\n")
    command = [sys.executable, "-m", "numlens", "decompile", "noisy.py:f", "1.0"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "raw" in done.stderr and "hi" in done.stderr
    assert "raw" not in done.stdout and "hi\n" not in done.stdout and "def f(x):" in done.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["absent.py:f", "1.0"], "no such file"),
        (["lab/model.py"], "Write lab/model.py:name"),
        (["lab/model.py:los"], "Did you mean loss?"),
        (["lab/kit/parts.py:SCALE"], "is a float, not a function"),
        (["absent.txt"], "cannot find absent.txt"),
        (["lab"], "Is a directory"),
        (["broken.py:f"], "broken.py:2: division by zero"),
        (["script.py:f"], "exits with status 3"),
        (["lambda x: (", "1.0"], "never closed"),
        (["lambda x, y: x", "1.0"], "It takes (x, y)."),
        ([SOFTPLUS, "1.0", "--gard"], "--grad"),
        ([SOFTPLUS, "100", "--grad"], "as floats"),
        ([SOFTPLUS, "1.0", "--argnums", "2"], "the arguments are: 0 (x)"),
        ([SOFTPLUS, "[1., 2.]", "--grad"], "scalar"),
        ([SOFTPLUS, "print(1)"], "cannot read the argument print(1)"),
        ([SOFTPLUS, "[4294967296]"], "too large"),
        ([SOFTPLUS, "f64[2]"], "Add --x64"),
        ([SOFTPLUS, "f32[-2]"], "whole number or a name"),
        ([SOFTPLUS, "absent.npy"], "cannot read absent.npy"),
        ([SOFTPLUS, "objects.npy"], "pickled"),
        ([SOFTPLUS, "cut.npz"], "cannot read cut.npz"),
        (["sine.txt", "1.0"], "leaves out no constants"),
    ],
)
def test_a_refusal_says_why_and_keeps_the_output(args, message):
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    Path("cut.npz").write_bytes(Path("params.npz").read_bytes()[:60])
    Path("out.py").write_text("kept")
    assert message in " ".join(run(*args, "-o", "out.py", status=2).stderr.split())
    assert Path("out.py").read_text() == "kept"


def test_any_argument_is_read_or_refused():
    pieces = """[ ] ( ) { } , , : - + ' 1 2.5 1e999 1j 99999999999 nan None True 'a' f32[ i8[2] b *
        x.npy params.npz ... = \\ \0 float( np.inf""".split()  # noqa: SIM905
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        word = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        try:
            jax.tree.leaves(
                ArgumentReader(True, print).read(rng.choice(["%s", "[%s]", "{1: %s}"]) % word)
            )
            outcomes.add("read")
        except NumlensError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
