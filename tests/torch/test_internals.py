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
