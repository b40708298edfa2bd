"""Projects as people keep them: what git ignores, how they pin PyTorch, and their notebooks."""

import json
import random
import subprocess
from pathlib import Path

import pytest

import numlens
from numlens._lint import config, torch_version
from numlens._lint.discovery import Discovery

LISTING = "import os\nfirst = os.listdir('.')[0]\n"
WHEEL = "https://example.org/torch-2.4.1%2Bcu121-cp311-cp311-linux_x86_64.whl"
PINS = {
    "included": {
        "requirements.txt": "-r a/b.txt",
        "a/b.txt": "-r b.txt\n-c c",
        "a/c": "torch==2.4",
    },
    "included, as PowerShell saves it": {
        "requirements.txt": "numpy\r\n-r base.txt\r\n".encode("utf-16"),
        "base.txt": "torch==2.4.1\r\n".encode("utf-16"),
    },
    "address": {"requirements.txt": f"torch @ {WHEEL}#sha256=00"},
    "address with a marker": {"requirements.txt": f"{WHEEL}; os_name == 'x'\ntorch==2.4.0"},
    "conda with a space": {"environment.yml": "- pytorch-cuda=12.1\n- pytorch 2.4.*"},
    "conda for a GPU": {"environment-gpu.yaml": "- conda-forge::pytorch-gpu=2.4"},
    "conda with pip": {"env.yml": "- pip:\n  - -r pins.txt", "pins.txt": "torch==2.4.1"},
    "pixi": {"pixi.toml": "[dependencies]\npytorch-gpu = '2.4.*'"},
    "Pipenv": {"Pipfile.lock": '{"default": {"torch": {"version": "==2.4.1"}}}'},
    "Poetry by Python": {
        "pyproject.toml": "[tool.poetry.dependencies]\n"
        "torch = [{version = '1.13', python = '<3.8'},"
        " {source = 'a', version = '2.4.1', python = '^3.8'}]"
    },
    "after a build requirement and an extra": {
        "pyproject.toml": "[build-system]\nrequires = ['torch==1.13']\n[project]\n"
        "optional-dependencies.old = ['torch==2.0']\ndependencies = ['torch==2.4.1']"
    },
    "setup.py": {
        "setup.py": "setup(setup_requires=['torch==1.13'], extras_require={'a': ['torch==2.0']},"
        " install_requires=['torch==2.4.1'])"
    },
    "setup.cfg": {"setup.cfg": "setup_requires =\n  torch==1.13\ninstall_requires =\n  torch==2.4"},
}
IGNORE_LINES = (
    *("*", "!*/", "!*.py", "a/", "!a/", "a/**", "!a/b/", "!a/b/*.py", "/b", "b", "!b", "x.py"),
    *("!x.py", "**/b/y1.py", "a/*", "*/x.py", "y[[:digit:]].py", "!/a", "# a", "b/**/x.py"),
)


def git(*arguments):
    return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout


def notebook(*cells, language="python"):
    cells = [{"cell_type": "code", "source": cell} for cell in cells]
    return json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": language}}})


@pytest.mark.parametrize("name", PINS)
def test_the_pin_is_found(project, name):
    project(PINS[name])
    assert torch_version.choose(config.load(["."], {})).version == (2, 4)


def test_the_active_conda_environment_gives_the_release(project, monkeypatch):
    project({"env/lib/python3.10/site-packages/torch-2.4.1.dist-info/METADATA": ""})
    monkeypatch.setenv("CONDA_PREFIX", str(Path("env").absolute()))
    assert torch_version.choose(config.load(["."], {})).version == (2, 4)


def test_the_files_are_those_that_git_keeps(project):
    folders = ("", "a/", "b/", "a/b/", "b/a/", "a/b/a/")
    project({folder + name: "" for folder in folders for name in ("x.py", "y1.py")})
    git("init")
    choices = random.Random(0)
    for _ in range(150):
        lines = choices.sample(IGNORE_LINES, choices.randint(1, 5))
        project({".gitignore": "\n".join(lines)})
        kept = git("ls-files", "--others", "--exclude-standard", "*.py").split()
        assert Discovery(["."], config.load(["."], {})).files == sorted(kept), lines


def test_tracked_files(project, run):
    project({".gitignore": "data/\n", "data/load.py": LISTING, "scratch.py": LISTING})
    assert "Leave out --tracked" in run("--tracked").stderr
    git("init")
    git("add", "--force", "data/load.py")
    assert [f.path for f in numlens.lint()] == ["data/load.py", "scratch.py"]
    assert [f.path for f in numlens.lint(tracked=True)] == ["data/load.py"]
    assert numlens.lint(tracked=True, exclude="data/") == []


def test_a_broken_cell_and_another_language_are_named(project, run):
    shell = 'd["k"] = !ls\nprint("a=%d" % 1)'
    project({"a.ipynb": notebook("rerun (this", shell, LISTING, ">>> x = 1\n>>> y = 2")})
    project({"b.ipynb": notebook("x <- 1", language="R")})
    result = run("--format", "json")
    report = json.loads(result.stdout)
    assert result.exit_code == 2 and [finding["cell"] for finding in report["findings"]] == [3]
    (broken,), (skipped,) = report["errors"], report["remarks"]
    assert "cell 1, line 1" in broken["message"] and "language is R" in skipped


@pytest.mark.parametrize("sign", ["=", " "])
def test_the_env_magic_sets_a_variable(project, sign):
    total = "import jax\njax.ops.segment_sum(x, ids, 4)"
    flags = f"%env XLA_FLAGS{sign}--xla_gpu_deterministic_ops=true"
    project({"a.ipynb": notebook(flags, total), "b.ipynb": notebook("%env XLA_FLAGS", total)})
    assert [finding.path for finding in numlens.lint()] == ["b.ipynb"]


def test_a_relative_cache_home_is_ignored(project, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path))
    project({"a.py": LISTING})
    numlens.lint()
    assert (tmp_path / ".cache" / "numlens").exists() and not Path("relative").exists()
