"""Whatever a file holds, the result is findings or a NumlensError."""

import ast
import json
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import numlens
from numlens._source.suppressions import read_suppressions

fuzz = settings(
    derandomize=True,
    deadline=None,
    max_examples=80,
    database=None,
    suppress_health_check=list(HealthCheck),
)
BAD = "import torch\ntorch.histc(x)\n"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


def shaped(**fields):
    """Objects that have some of these fields, each right or of any other shape."""
    return st.fixed_dictionaries({}, optional={k: v | v | v | JSON for k, v in fields.items()})


def lint_or_refuse(**options):
    with suppress(numlens.NumlensError):
        assert all(f.line > 0 and f.column > 0 for f in numlens.lint(no_cache=True, **options))


CELL = made_of(
    BAD, "%", "%%time", "%time ", "!", "?", "\n", "\\", '"""', "(", ")", " ", "x = ", "\r"
)
CELLS = st.lists(shaped(cell_type=st.just("code"), source=CELL | st.lists(CELL)), max_size=3)


@fuzz
@given(shaped(nbformat=st.just(4), cells=CELLS, metadata=shaped(kernelspec=shaped(language=JSON))))
def test_notebooks(project, document):
    project({"a.ipynb": json.dumps(document)})
    lint_or_refuse()


@fuzz
@given(st.binary(max_size=30), st.sampled_from(["utf-8", "utf-16", "rot13", "hex", "cp1252", "?"]))
def test_bytes(project, data, encoding):
    project({"a.py": f"# coding: {encoding}\n{BAD}#".encode() + data})
    lint_or_refuse()


@fuzz
@given(made_of("# numlens:", " ", "ignore", "-file", "[", "]", "ND101", ",", "\n", "'"))
def test_suppressions(text):
    silenced, _ = read_suppressions(text)
    assert all(re.fullmatch(r"|ND\d*", code) for codes in silenced.values() for code in codes)


@fuzz
@given(
    shaped(
        version=st.just(1),
        accepted=st.lists(
            shaped(path=st.text(), code=st.just("ND101"), fingerprint=st.text(), count=st.just(1))
        ),
    )
)
def test_baselines(project, run, document):
    project({"a.py": BAD, "base.json": json.dumps(document)})
    assert run("--baseline", "base.json").exit_code in (1, 2)
    assert run("--baseline", "base.json", "--update-baseline").exit_code in (0, 2)


KEYS = ["torch-version", "device", "deterministic", "select", "exclude", "baseline", "format", "x"]
PATTERN = made_of("*", "**", "/", "!", "[", "]", "\\", "a.py", "\n", "-")


@fuzz
@given(st.dictionaries(st.sampled_from(KEYS), JSON | PATTERN, max_size=2), PATTERN)
def test_settings_and_patterns(project, table, ignored):
    lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    project({"a.py": BAD, "pyproject.toml": "\n".join(["[tool.numlens]", *lines])})
    project({".gitignore": ignored})
    lint_or_refuse()


@fuzz
@given(made_of("torch", "==", ">=", "<", "~=", "=", "2", ".", "1", "*", ",", '"', " ", "99999"))
def test_pins(project, text):
    project({"a.py": BAD, "requirements.txt": text})
    assert len(numlens.lint(no_cache=True)) == 1


def mutated(tree, choose):
    """Swap expressions around and drop arguments, which keeps the names that the rules look for."""
    loads = [n for n in ast.walk(tree) if isinstance(n, ast.Call | ast.Constant | ast.List)]
    loads = [ast.unparse(n) for n in loads if not isinstance(getattr(n, "ctx", None), ast.Store)]
    for node in list(ast.walk(tree)):
        if loads and choose.random() < 0.3:
            other = ast.Name(f"({choose.choice(loads)})")
            if isinstance(node, ast.Call):
                node.args = choose.choice(
                    [node.args[1:], [], [other, *node.args], [ast.Starred(other)], node.args[::-1]]
                )
            elif isinstance(node, ast.Assign | ast.keyword | ast.Subscript):
                node.value = other
    return ast.unparse(tree)


@pytest.mark.parametrize("seed", range(6))
def test_programs(project, seed):
    choose = random.Random(seed)
    texts = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("cases/*.txt"))]
    blocks = [block for text in texts for block in re.split(r"(?m)^# (?:===|---) .*\n", text)]
    project({f"m{n}.py": mutated(ast.parse(block), choose) for n, block in enumerate(blocks)})
    assert len(numlens.lint(no_cache=True, torch_version=choose.choice(["2.0", "2.13"]))) > 50
