"""What numlens does without one of PyTorch's private names."""

import sys

import pytest

import numlens
from numlens._torch import internals


def test_without_a_private_name_it_degrades_and_says_so(source, numlens_command):
    script = source("""
        x = torch.randn(3, requires_grad=True)
        y = x.gather(0, torch.arange(9) % 3)
        y.mul(torch.randn(9)).sum().backward()  # here
    """)
    removal = "import torch, runpy, sys; del torch._C._current_autograd_node\n"
    block = "import numlens\nwith numlens.trace() as r: runpy.run_path('script.py')\nprint(r)"

    run = numlens_command(launcher=(sys.executable, "-c", removal + block))
    assert f"script.py:{script.marked[0]}" in run.stdout
    assert "has no torch._C._current_autograd_node, so backward" in run.stdout


def test_without_an_essential_name_it_refuses():
    with pytest.raises(numlens.NumlensError, match=r"has no torch\._ops\.Gone\. Use a newer"):
        internals._require("torch._ops", "Gone")


@pytest.mark.parametrize("release", ["2.2.2", "2.40.0+cpu"])
@pytest.mark.parametrize("command", ["trace", "replay", "explain", "compare script.py"])
def test_a_release_that_has_not_been_run_is_named(source, numlens_command, command, release):
    script = source("""
        weight = torch.ones(3, requires_grad=True)
        weight.sum().backward(); torch.optim.SGD([weight], 0.1).step()
    """)
    claim = f"import torch; torch.__version__ = {release!r}\n"
    script.path.write_text(claim + script.path.read_text())
    run = numlens_command(*command.split(), "--format", "json", "script.py")
    assert f"and this is {release}." in " ".join(run.report["remarks"])


def test_a_release_that_would_crash_is_refused(monkeypatch):
    monkeypatch.setattr("torch.__version__", "2.1.2")
    with pytest.raises(numlens.NumlensError, match="needs torch 2.2 or later, and this is 2.1.2"):
        numlens.assert_reproducible(lambda: None)
