"""What holds for the package and for every command."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import numlens
from numlens._extras import OLDEST_JAX

ROOT = Path(__file__).parents[2]
COMMANDS = ["decompile", "explain", "stabilize", "lint", "server", "rule", "measure"]
COMMANDS += ["run", "trace", "replay", "compare"]
FOUNDING = ["lambda x: jnp.log(1 + jnp.exp(x))", "100.0", "--grad"]
WITHOUT_POSIX = """
import os
del os.chown, os.fork, os.killpg, os.register_at_fork
vars(os).pop("sched_getaffinity", None)
"""


def python(*args, **env):
    command = [sys.executable, *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_version():
    assert python("-m", "numlens", "--version").stdout == f"numlens {numlens.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_fits_the_terminal(command):
    text = python("-m", "numlens", command, "--help", COLUMNS="80").stdout
    assert f"  numlens {command}" in text
    assert max(map(len, text.splitlines())) <= 80


def test_help_lists_each_command_under_a_question():
    groups = re.findall(
        r"(?m)^\S.*\?.*\n((?:  \w+ .*[^.]\.\n)+)", python("-m", "numlens", "-h").stdout
    )
    names = [[line.split()[0] for line in group.splitlines()] for group in groups]
    assert names[0] == ["explain", "stabilize"]
    assert sorted(name for group in names for name in group) == sorted(COMMANDS)


def test_importing_and_asking_for_help_load_neither_framework():
    script = """if True:
        import sys, numlens, numlens._cli
        numlens.lint, numlens.Finding
        numlens._cli.cli(["--help"], standalone_mode=False)
        sys.exit(bool({"jax", "torch", "numpy"} & set(sys.modules)))
    """
    assert python("-c", script).returncode == 0


def test_every_public_name_exists():
    assert [getattr(numlens, name).__name__ for name in numlens.__all__] == numlens.__all__
    with pytest.raises(AttributeError):
        numlens.decompyle  # noqa: B018


@pytest.mark.parametrize(
    ("extra", "args"),
    [
        *[("jax", [command, *FOUNDING]) for command in ("decompile", "explain", "stabilize")],
        *[("torch", [command, __file__]) for command in ("trace", "replay")],
        ("torch", ["measure", "index_add"]),
    ],
)
def test_a_missing_extra_is_named(extra, args):
    script = f"import sys, numlens._cli; sys.modules[{extra!r}] = None; numlens._cli.main()"
    run = python("-c", script, *args)
    assert run.returncode == 2
    assert f"[{extra}]" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.fixture
def old_jax(tmp_path):
    """The variables of an environment whose JAX is far too old."""
    for path, text in {
        "jax/__init__.py": "__version__ = '0.4.35'",
        "jax-0.4.35.dist-info/METADATA": "Name: jax\nVersion: 0.4.35\n",
        "script.py": "import jax; print('the script ran')",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    return {"PYTHONPATH": str(tmp_path)}


@pytest.mark.parametrize("command", ["decompile", "explain", "stabilize"])
def test_a_jax_that_is_too_old_is_refused(old_jax, tmp_path, command):
    targets = [FOUNDING] if command == "decompile" else [FOUNDING, [str(tmp_path / "script.py")]]
    for target in targets:
        run = python("-m", "numlens", command, *target, **old_jax)
        said = " ".join(run.stderr.split())
        assert run.returncode == 2
        assert "this is JAX 0.4.35" in said and "printed jaxpr or StableHLO" in said
        assert "Traceback" not in said


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_is_watched_beside_a_jax_that_is_too_old(old_jax, tmp_path):
    (tmp_path / "script.py").write_text("import jax, torch; print(torch.tensor(-1.0).sqrt())")
    run = python("-m", "numlens", "explain", str(tmp_path / "script.py"), **old_jax)
    assert "sqrt(-1.0) has no value" in run.stdout
    assert "0.4.35" in run.stderr


def test_the_oldest_jax_is_the_one_that_is_required_and_tested():
    assert f'"jax>={OLDEST_JAX}"' in (ROOT / "pyproject.toml").read_text("utf-8")
    assert f'"jax=={OLDEST_JAX}"' in (ROOT / "dev.py").read_text("utf-8")


def test_a_script_is_explained_without_what_only_posix_has(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_POSIX)
    script = tmp_path / "script.py"
    script.write_text("import jax.numpy as jnp\nprint(jnp.sqrt(jnp.array(-1.0)))\n")
    for command, words in (("explain", "sqrt(-1.0) has no value"), ("lint", "No findings")):
        run = python("-m", "numlens", command, str(script), PYTHONPATH=str(tmp_path))
        assert words in run.stdout, run.stderr


@pytest.mark.parametrize(
    ("words", "offered"),
    [("sta", "stabilize"), ("lint --form", "--format"), ("lint --format sa", "sarif")],
)
def test_shell_completion(words, offered):
    env = {"COMP_WORDS": f"numlens {words}", "COMP_CWORD": str(len(words.split()))}
    run = python("-m", "numlens", _NUMLENS_COMPLETE="bash_complete", **env)
    assert f"plain,{offered}\n" in run.stdout
