"""What a finding says, beyond its line."""

from pathlib import Path

import pytest

import numlens
from numlens import _catalog

WRAPPER = "def total(out, index, x):\n    return out.index_add(0, index, x)\n"


def lint(**options):
    return numlens.lint(**{"torch_version": "2.13"} | options)


def places(finding):
    return [(note.path, note.line) for note in finding.notes if note.path]


@pytest.mark.parametrize("code", [code for code in _catalog.rules() if not code.endswith("90")])
def test_rule_page_examples(project, code):
    rule = _catalog.rules()[code]
    project({"bad.py": rule.bad, "good.py": rule.good})
    release = rule.torch_version or "2.14"
    assert {finding.code for finding in numlens.lint("bad.py", torch_version=release)} == {code}
    assert numlens.lint("good.py", torch_version=release) == []


def test_fields(project):
    project({"a.py": 'import torch\né = "±", torch.take(\n    x, index)\n'})
    (finding,) = lint()
    assert (finding.path, finding.code, finding.op) == ("a.py", "ND102", "take")
    assert (finding.line, finding.column, finding.end_line, finding.end_column) == (2, 10, 3, 14)
    assert (finding.devices, finding.phase) == (("cuda",), "backward")
    assert (finding.confidence, finding.deterministic_mode) == ("certain", "raises")


def test_a_wrapper_lists_its_callers(project):
    project(
        {
            "src/pkg/__init__.py": "from .total import total\n",
            "src/pkg/total.py": WRAPPER,
            "src/pkg/a.py": "from . import total as add\n\n\ndef f(*a):\n    return add(*a)\n",
            "train.py": "import pkg\n\npkg.total(*data)\nother.total(1)\n",
        }
    )
    (finding,) = lint()
    assert places(finding) == [("src/pkg/a.py", 5), ("train.py", 3)]


def test_a_module_lists_where_it_is_built(project):
    source = "import torch\nclass A(torch.nn.Module):\n def forward(s, x): return x.histc()\nA()\n"
    project({"a.py": source})
    assert places(lint()[0]) == [("a.py", 4)]


def test_says_where_the_deciding_value_was_set(project):
    use = "from torch.nn.functional import interpolate\nimport c\ninterpolate(x, 2, mode=c.MODE)\n"
    project({"c.py": "\nMODE = 'bicubic'\n", "use.py": use})
    (finding,) = lint()
    assert places(finding) == [("c.py", 2)] and "mode='bicubic'" in finding.message


def test_a_possible_finding_gives_its_reason(project):
    project({"a.py": "import torch.nn.functional as F\nF.interpolate(x, 2, mode=m)\n"})
    assert [note.message for note in lint()[0].notes] == ["mode is not known here"]


def test_device_and_declared_mode(project):
    project({"a.py": f"import torch\n{WRAPPER}torch.histc(x)\nx.index_copy_(0, i, v)\n"})
    assert [f.op for f in lint(device="cpu")] == ["index_copy_"]
    assert lint(device="cuda")[2].devices == ("cuda",)
    assert [f.op for f in lint(deterministic=True)] == ["histc"]


def test_an_early_release_is_marked(project):
    project({"a.py": WRAPPER})
    assert "documented" in lint(torch_version="1.10")[0].notes[0].message


def test_common_operations_are_reported_once(project):
    project(dict.fromkeys(["a.py", "b.py"], "import torch\ndef f(): torch.nn.Conv2d(1, 1, 1)\n"))
    (finding,) = lint()
    assert "1 other use" in finding.notes[1].message


def test_lint_raises_where_the_list_would_be_incomplete(project):
    project({"a.py": WRAPPER, "b.py": "def (:\n"})
    with pytest.raises(numlens.NumlensError, match="b.py: syntax error at line 1"):
        lint()
    assert len(lint(paths=[Path("a.py")])) == len(lint(exclude="b.py")) == 1


def test_rocm_has_cudas_findings_and_its_own(project):
    project({"a.py": f"import torch\n{WRAPPER}def f(x):\n    return torch.matmul(x, x)\n"})
    assert [f.op for f in lint()] == ["index_add"]
    assert [(f.op, f.devices) for f in lint(device="rocm")] == [
        ("index_add", ("rocm",)),
        ("matmul", ("rocm",)),
    ]
    assert lint(device="rocm", deterministic=True) == []


def test_the_mode_is_not_trusted_on_mps(project):
    project({"a.py": f"{WRAPPER}x.scatter_add(0, i, v)\n"})
    known, assumed = lint(device="mps", deterministic=True)
    assert (known.confidence, known.deterministic_mode) == ("certain", "unaffected")
    assert (assumed.confidence, assumed.deterministic_mode) == ("possible", None)
    assert "index_put" not in known.help + assumed.help


def test_compiled_code_varies_on_the_cpu(project):
    project({"a.py": "import torch\n@torch.compile\ndef f(x): ...\n"})
    assert [f.code for f in lint(device="cpu")] == ["ND305"]


def test_a_sparse_tensor_is_offered_only_to_layers_that_can_use_it(project):
    project({"a.py": "from torch_geometric import nn\nnn.GCNConv(4, 4)\nnn.GATConv(4, 4)\n"})
    assert ["SparseTensor" in f.help for f in lint()] == [True, False]


def test_notes_stay_inside_their_program(project):
    guard = "import random, torch\nif __name__ == '__main__':\n    "
    project({"fit.py": f"{guard}torch.randn(3)\n", "dice.py": f"{guard}random.seed(1)\n"})
    (finding,) = lint()
    assert places(finding) == []
