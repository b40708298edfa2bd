"""What holds for the package and for every command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import numlens

ROOT = Path(__file__).parents[2]
COMMANDS = ["decompile", "explain", "stabilize", "lint", "rule", "trace", "replay", "measure"]
FOUNDING = ["lambda x: jnp.log(1 + jnp.exp(x))", "100.0", "--grad"]


def python(*args, **env):
    command = [sys.executable, *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | env)


def test_version():
    assert python("-m", "numlens", "--version").stdout == f"numlens {numlens.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_fits_the_terminal(command):
    assert f"numlens {command} " in python("-m", "numlens", "--help").stdout
    text = python("-m", "numlens", command, "--help", COLUMNS="80").stdout
    assert f"  numlens {command}" in text
    assert max(map(len, text.splitlines())) <= 80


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


@pytest.mark.parametrize(
    ("words", "offered"),
    [("sta", "stabilize"), ("lint --form", "--format"), ("lint --format sa", "sarif")],
)
def test_shell_completion(words, offered):
    env = {"COMP_WORDS": f"numlens {words}", "COMP_CWORD": str(len(words.split()))}
    run = python("-m", "numlens", _NUMLENS_COMPLETE="bash_complete", **env)
    assert f"plain,{offered}\n" in run.stdout


@pytest.mark.exhaustive
def test_an_installed_wheel_works_away_from_the_checkout(tmp_path):
    pip = ["-m", "pip", "-q"]
    assert python(*pip, "wheel", "--no-deps", "-w", str(tmp_path), str(ROOT)).returncode == 0
    wheel, site = next(tmp_path.glob("*.whl")), str(tmp_path / "site")
    assert python(*pip, "install", "--no-deps", "--target", site, str(wheel)).returncode == 0
    script = shutil.copy(ROOT / "examples" / "train.py", tmp_path)
    assert site in python("-c", "import numlens; print(numlens.__file__)", PYTHONPATH=site).stdout
    assert "exp_x" in python("-m", "numlens", "decompile", *FOUNDING, PYTHONPATH=site).stdout
    assert (
        "<html" in python("-m", "numlens", "lint", "--format=html", script, PYTHONPATH=site).stdout
    )
