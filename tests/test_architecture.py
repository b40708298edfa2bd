"""The claims of docs/architecture.md that import-linter cannot check."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import numlens

SOURCE = Path(numlens.__file__).parent
ROOT = Path(__file__).parents[1]
# Those of named tuples, of the standard library's sys and threading, and of Jupyter.
PYTHONS_OWN = {"_asdict", "_replace", "_fields", "_field_defaults", "_make", "_getframe", "_target"}


def texts(*packages):
    paths = (path for package in packages for path in sorted((SOURCE / package).rglob("*.py")))
    return {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in paths}


def private_names(text):
    """The private names that source takes from another object or package, as it spells them."""
    names = []
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name):
                names.append(name)
            case ast.Import(names=aliases):
                names += [part for alias in aliases for part in alias.name.split(".")]
            case ast.ImportFrom(module=module, names=aliases) if not module.startswith("numlens"):
                names += [*module.split("."), *(alias.name for alias in aliases)]
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr"), args=[_, ast.Constant(name), *_]
            ):
                names.append(name)
            case ast.Call(func=ast.Name(id="import_module"), args=[ast.Constant(name)]):
                names += name.split(".")
            case ast.keyword(arg=str(name)):
                names.append(name)
    own = set(re.findall(r"(?:def |self\.)(_\w+)", text))
    return {name for name in names if name.startswith("_") and not name.endswith("__")} - own


@pytest.mark.parametrize(
    "text",
    [
        "node._x()",
        "import torch._x.y",
        "from torch.utils import _x",
        "getattr(torch, '_x', None)",
        "import_module('torch._x')",
        "F.pool(image, _x=1)",
    ],
)
def test_each_way_to_use_a_private_name_is_found(text):
    assert private_names(f"self._mine, kind.__name__\n{text}") == {"_x"}


@pytest.mark.parametrize(
    "packages, allowed",
    [
        (("_torch", "_trace", "_replay", "_measure"), "_torch/internals"),
        (("_jax", "_decompile", "_explain", "_stabilize", "_cli"), "_jax/internals"),
    ],
)
def test_only_internals_uses_a_frameworks_private_names(packages, allowed):
    used = {path: private_names(text) - PYTHONS_OWN for path, text in texts(*packages).items()}
    assert any(names for path, names in used.items() if path.startswith(allowed))
    assert {p: names for p, names in used.items() if names and not p.startswith(allowed)} == {}


def test_no_lint_rule_looks_inside_a_term():
    for path, text in texts("_lint/rules").items():
        assert not re.search(r"\.term\b|\bsummary\b.* import ", text), path


def test_a_lint_rule_changes_nothing_that_it_is_given():
    for path, text in texts("_lint/rules").items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(
                node.ctx, ast.Load
            ):
                owner = ast.unparse(node.value)
                assert not re.search(r"\b(checker|model|project|scope|call)\b", owner), path


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name.lstrip("_")
        for text in texts(".").values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_each_path_in_the_architecture_exists():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    named = set(re.findall(r"`([\w/]+(?:/|\.py|\.toml))`", text))
    paths = [*SOURCE.rglob("*"), *(ROOT / "tests").rglob("*")]
    known = [path.as_posix() + "/" * path.is_dir() for path in [*paths, ROOT / "tests"]]
    assert len(named) > 40
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in known)] == []
