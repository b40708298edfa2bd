"""Installed away from the checkout with one extra, each command works or names the one it needs."""

import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parents[1]
# What the user has installed already, and numlens must leave alone.
OWN = {"jax": ["jax==0.8.2", "jaxlib==0.8.2", "numpy==2.0.2"], "torch": ["torch==2.13.0"]}
FOUNDING = "'lambda x: jnp.log(1 + jnp.exp(x))' 100.0 --grad"
# Each command, with the extras that it needs in the order in which it asks, and what it prints.
COMMANDS = {
    "lint --format html train.py": ([], "<html"),
    "rule scatter_add": ([], "ND101"),
    "run shuffled.py": ([], "[2, 1, 0, 4, 3]"),
    f"decompile {FOUNDING}": (["jax"], "exp_x"),
    "decompile softplus_grad.jaxpr": (["jax"], "exp_x"),
    f"explain {FOUNDING}": (["jax"], "overflows float32"),
    f"stabilize {FOUNDING}": (["jax"], "softplus"),
    f"stabilize {FOUNDING} --plot error.png": (["jax", "plot"], "softplus"),
    "stabilize --diff embedding.py": (["jax"], "is_zero"),
    "trace forces.py": (["torch"], "ND102"),
    "replay augment.py": (["torch"], "ND290"),
    "compare resume.py 'resume.py --resume'": (["torch"], "ND690"),
    "measure scatter_add": (["torch"], "scatter_add"),
    "server": (["server"], ""),
}
EXPLAINED = {"jax": ("embedding.py", "1 fault"), "torch": ("train.py", "No NaN")}


def run(*command, cwd=None):
    return subprocess.run(
        list(map(str, command)), cwd=cwd, input="", capture_output=True, text=True
    )


def succeeded(*command, cwd=None):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    """Of a wheel, and of a git repository that holds the files as they are now."""
    folder = tmp_path_factory.mktemp("built")
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in ("init", "add .", "commit --message copy"):
        succeeded(*git, *words.split(), cwd=folder)
    succeeded(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", cwd=folder)
    repository = folder.as_uri().replace("file://", "git+file://localhost")  # pip 23 needs a host.
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git": repository}


@pytest.mark.parametrize("extra", ["", "jax", "torch", "plot", "server"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_each_command_works_or_names_its_extra(addresses, source, extra, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    work = shutil.copytree(ROOT / "examples", tmp_path / "work")
    (work / "shuffled.py").write_text("import random\nrandom.shuffle(x := [*range(5)])\nprint(x)")
    venv.create(tmp_path / "env", with_pip=True)
    programs = Path(sysconfig.get_path("scripts", "venv", {"base": tmp_path / "env"}))
    if own := OWN.get(extra, []):
        succeeded(programs / "pip", "install", *own)
    succeeded(programs / "pip", "install", f"numlens[{extra}] @ {addresses[source]}")
    installed = succeeded(programs / "pip", "freeze")
    assert [pin for pin in own if pin not in installed] == []

    script, verdict = EXPLAINED.get(extra, EXPLAINED["jax"])
    explain = {f"explain {script}": ([extra if extra in EXPLAINED else "jax"], verdict)}
    for command, (needed, shown) in (COMMANDS | explain).items():
        result = run(programs / "numlens", *shlex.split(command), cwd=work)
        assert "Traceback" not in result.stderr, command
        if missing := [each for each in needed if each != extra]:
            assert (result.returncode, f"[{missing[0]}]" in result.stderr) == (2, True), command
        else:
            assert result.returncode < 2 and shown in result.stdout, (command, result.stderr)
