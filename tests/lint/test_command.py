"""Files, settings, suppressions, baselines, fixes and the cache, through the command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BAD = "import torch\ntorch.histc(x)\n"
TWO = BAD + "torch.backends.cudnn.benchmark = True\n"


def found(result):
    return [(f["path"], f["line"], f["code"]) for f in json.loads(result.stdout)["findings"]]


@pytest.fixture
def paths(run):
    return lambda *arguments: [path for path, _, _ in found(run("--format", "json", *arguments))]


@pytest.fixture
def codes(run):
    return lambda *arguments: [code for _, _, code in found(run("--format", "json", *arguments))]


def said(result):
    return " ".join(result.stderr.split())


def notebook(*cells):
    cells = [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]
    return json.dumps({"nbformat": 4, "metadata": {}, "cells": cells})


def test_exit_statuses(project, run):
    project({"good.py": "x = 1\n", "bad.py": BAD, "broken.py": "def (:\n"})
    assert [run(name).exit_code for name in ("good.py", "bad.py", "absent.py")] == [0, 1, 2]
    result = run()
    assert result.exit_code == 2 and "bad.py:2:1" in result.stdout and "broken.py" in result.stderr


def test_what_a_folder_search_passes_over(project, paths):
    names = ["a.py", "gen/a.py", "b/x.py", "b/x_kept.py", "env/a.py", "old/a.py", "a.txt"]
    project(dict.fromkeys(names, BAD))
    project({".gitignore": "gen/\n", "b/.gitignore": "x*\n!x_kept.py\n", "env/pyvenv.cfg": ""})
    assert paths("--exclude", "./old") == ["a.py", "b/x_kept.py"]
    assert paths("gen", "b/x.py", "b/x.py") == ["b/x.py", "gen/a.py"]


def test_standard_input(run):
    assert "-:2:1" in run("-", input=BAD).stdout
    assert "2 | torch.histc(x)" in run("--stdin-filename", "a.py", "-", input=BAD).stdout


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + BAD.encode(),
        BAD.replace("\n", "\r\n").encode(),
        BAD.replace("\n", "\r").encode(),
        "# coding: shift_jis\nimport torch; torch.histc('表')".encode("shift_jis"),
        "# coding: latin-1\rimport torch; torch.histc('é')".encode("latin-1"),
    ],
)
def test_encodings_and_line_ends(project, run, data):
    project({"a.py": data})
    assert found(run("--format", "json")) == [("a.py", 2, "ND101")]


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="it parses there")
def test_newer_syntax_is_named(project, run):
    project({"a.py": 'x = t"{y}"\n'})
    assert "Python 3.14, which is newer" in said(run())


def test_limits_are_refused_clearly(project, run):
    project({"big.py": "x = 1\n" * 800_000, "deep.py": "x" + ".y()" * 5000, "a.py": BAD})
    result = run("--format", "json")
    assert found(result) == [("a.py", 2, "ND101")] and result.exit_code == 2
    assert "limit of 4 MiB" in said(result) and "nested too deeply" in said(result)


def test_long_chains_are_linted(project, codes):
    steps = "    x = x.abs() + 1\n" * 3000
    project({"a.py": f"import torch\ndef f(x):\n{steps}    return torch.histc(x{'.T' * 400})\n"})
    assert codes() == ["ND101"]


def test_notebook(project, run):
    cells = [
        ("markdown", "torch.histc(x)"),
        ("code", "%matplotlib inline\n!pip install \\\n  torch\nimport torch\nn = !ls\ntorch?"),
        ("code", "%%bash\ntorch.histc(x) | cat"),
        ("code", "y = (1\n% 2)\nif y:\n    %time z = torch.histc(x)"),
        ("code", "%%time\ntorch.histc(x)  # numlens: ignore"),
    ]
    project({"a.ipynb": notebook(*cells)})
    (finding,) = json.loads(run("--format", "json").stdout)["findings"]
    assert (finding["cell"], finding["line"], finding["column"]) == (4, 4, 15)
    assert "%time z = torch.histc(x)" in run().stdout
    project({"a.ipynb": notebook(*cells, ("code", "\ndef (:"))})
    assert "cell 6, line 2" in said(run())


@pytest.mark.parametrize(
    ("source", "left"),
    [
        ("torch.histc(x)  # numlens: ignore", 0),
        ("torch.histc(x)  # noqa  # numlens:ignore[ND301, nd101] reason", 0),
        ("torch.histc(x)  # numlens: ignore[ND1]", 0),
        ("torch.histc(\n    x\n)  # numlens: ignore[ND101]", 0),
        ("# numlens: ignore[ND101]\ntorch.histc(x)\ntorch.histc(x)", 1),
        ("torch.histc(x)\ntorch.histc(x)\n# numlens: ignore-file[ND101]", 0),
        ("torch.histc(x)  # numlens: ignore[ND102]", 1),
        ("torch.histc(x)  # numlens: ignore[ND101", 1),
        ("torch.histc(x, '# numlens: ignore')", 1),
    ],
)
def test_suppressions(project, codes, source, left):
    project({"a.py": f"import torch\n{source}\n"})
    assert len(codes()) == left


def test_a_senseless_suppression_is_pointed_out(project, run):
    project({"a.py": "x = 1  # numlens: ignroe\n"})
    assert "a.py:1: this comment silences nothing" in said(run())


def test_selection(project, codes):
    project({"a.py": TWO, "b.py": "import torch\ndef f(x): torch.compile(x)\n"})
    assert codes("--select", "ND1,cudnn-benchmark") == ["ND101", "ND301"]
    assert codes("--ignore", "ND3") == ["ND101"]
    assert codes("--select", "ND301", "--ignore", "ND3") == ["ND301"]
    assert codes("--min-confidence", "certain") == ["ND101", "ND301"]


def test_settings_lie_under_flags(project, codes, monkeypatch):
    table = '[tool.numlens]\nignore = ["ND301"]\nexclude = ["src/old"]\nno-cache = true\n'
    project({"pyproject.toml": table, "src/a.py": TWO, "src/old/a.py": BAD})
    monkeypatch.chdir("src")
    assert codes() == ["ND101"]
    assert codes("--select", "ND301") == ["ND301"]
    assert not Path(os.environ["XDG_CACHE_HOME"]).exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('torch_version = "2.1"', "Did you mean torch-version?"),
        ('selct = ["ND1"]', "Did you mean select?"),
        ("torch-version = 2.10", "Put it in quotes"),
        ('select = ["ND9"]', "no rule's code starts with 'ND9'"),
        ('device = "tpu"', "not one of any, cpu, cuda"),
        ("select = [", "cannot read pyproject.toml"),
    ],
)
def test_bad_settings(project, run, line, message):
    project({"pyproject.toml": f"[tool.numlens]\n{line}\n"})
    result = run()
    assert result.exit_code == 2 and message in said(result)


@pytest.mark.parametrize(
    ("name", "text", "release"),
    [
        ("requirements.txt", "torchvision==0.16\n# torch==1.13\ntorch==2.1.2+cu118", "2.1 (pinned"),
        ("requirements.txt", "torch==2.3.*".encode("utf-16"), "2.3 (pinned"),
        ("pyproject.toml", '[project]\ndependencies = ["torch ~= 2.4.1"]', "2.4 (pinned"),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["torch>=1.13,<2.1"]',
            "2.0 (the newest that",
        ),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "2.2.0"', "2.2 (pinned"),
        ("pyproject.toml", '[tool.numlens]\ntorch-version = "2.10"', "2.10 (from [tool.numlens]"),
        ("setup.py", "setup(install_requires=['torch==2.5.0'])", "2.5 (pinned in setup.py"),
        ("environment.yml", "dependencies:\n  - pytorch=1.13.1=py3.9", "1.13 (pinned"),
        ("uv.lock", '[[package]]\nname = "torch"\nversion = "2.6.0"', "2.6 (pinned in uv.lock"),
        (".venv/lib/python3.12/site-packages/torch-2.7.1.dist-info/METADATA", "", "2.7 (installed"),
        ("requirements.txt", "torch>=2.3,<2.6,!=2.5.*", "2.4 (the newest that"),
        ("requirements.txt", "torch==2.1; python_version < '3'\ntorch==2.2", "2.2 (pinned"),
        ("requirements.txt", "torch==1.4.0", "1.9 (the nearest to 1.4"),
    ],
)
def test_where_the_release_comes_from(project, run, name, text, release):
    project({name: text})
    assert f"torch {release}" in " ".join(run().stdout.split())
    assert "torch 2.8 (as asked)" in said(run("--torch-version", "2.8", "--format", "json"))


def test_statistics_and_verbose(project, run):
    project({"a.py": TWO + "torch.histc(y)\n", "old/a.py": BAD})
    result = run("--statistics", "-v", "--exclude", "old")
    assert result.stdout.startswith("2  ND101  unordered-sum\n1  ND301  cudnn-benchmark\n")
    assert "skipped old (exclude)" in said(result) and result.exit_code == 1


def test_baseline_survives_moved_lines(project, run, monkeypatch):
    project({"src/a.py": BAD, "src/b.py": BAD})
    assert run("--baseline", "base.json", "--update-baseline").exit_code == 0
    project({"src/a.py": "import torch\n\nif True:\n    y = torch.histc(\n        x,\n    )\n"})
    monkeypatch.chdir("src")
    assert run("--baseline", "../base.json").exit_code == 0
    project({"src/b.py": BAD + "torch.histc(x)\n"})
    assert found(run("--baseline", "../base.json", "--format", "json")) == [("b.py", 3, "ND101")]
    run("--baseline", "../base.json", "--update-baseline", "b.py")
    assert run("--baseline", "../base.json").exit_code == 0


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 2}', "Upgrade numlens"), ("[1]", "not a baseline")]
)
def test_a_foreign_baseline_is_refused_and_kept(project, run, text, message):
    project({"a.py": BAD, "base.json": text})
    for more in ([], ["--update-baseline"]):
        result = run("--baseline", "base.json", *more)
        assert result.exit_code == 2 and message in said(result)
    assert Path("base.json").read_text() == text


def test_cache_sees_an_edit_in_another_file(project, run, codes):
    use = "import torch.nn.functional as F\nfrom c import MODE\nF.interpolate(x, 2, mode=MODE)\n"
    project({"c.py": "MODE = 'bicubic'", "use.py": use})
    assert codes() == ["ND102"] and "parsed 0 files" in said(run("-v"))
    project({"c.py": "MODE = 'nearest'"})
    assert "parsed 1 file" in said(run("-v")) and codes() == []


def test_a_damaged_cache_is_a_miss(project, codes):
    project({"a.py": BAD})
    assert codes() == ["ND101"]
    for entry in Path(os.environ["XDG_CACHE_HOME"], "numlens", "lint").iterdir():
        entry.write_bytes(entry.read_bytes()[:-3])
    assert codes() == ["ND101"]


def test_many_files_in_parallel_and_no_framework_is_imported(project):
    project({f"m{n}.py": BAD + "# padding\n" * 5000 for n in range(12)} | {"z.py": "def (:"})
    command = [sys.executable, "-X", "importtime", "-m", "numlens", "lint", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert len(found(result)) == 12 and result.returncode == 2
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & {"torch", "jax", "numpy", "rich"}
