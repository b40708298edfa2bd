"""``lint`` must not pass over in silence a line at which ``trace`` is certain."""

import runpy

import pytest

import numlens

torch = pytest.importorskip("torch")

PROGRAM = """\
import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, x, image, edge_index, mask, labels):
        h = self.mix(x)
        {}


def train(device):
    torch.manual_seed(0)
    net = Net().to(device)
    x = torch.randn(16, 8, device=device)
    image = torch.randn(2, 4, 6, 6, device=device, requires_grad=True)
    edges = torch.randint(16, (2, 64), device=device)
    labels = torch.randint(4, (2, 6, 6), device=device)
    out = net(x, image, edges, torch.rand(64, 1, device=device) > 0.2, labels)
    out.backward(torch.randn_like(out))
"""
BODIES = {
    "messages": """
        source, target = edge_index
        messages = h.index_select(0, source) * mask
        return torch.zeros_like(h).index_add(0, target, messages)""",
    "matrix": """
        i, j = torch.where(torch.cdist(x, x) < 4)
        pairs = h.index_select(0, j)
        return torch.zeros_like(h).index_add(0, i, pairs)""",
    "columns": """
        pairs = (x @ x.T > 0).nonzero()
        first = h.index_select(0, pairs[:, 0])
        return first * h.index_select(0, pairs[:, 1])""",
    "neighbours": """
        nearest = torch.cdist(x, x).topk(4, largest=False).indices
        return h.index_select(0, nearest.flatten())""",
    "groups": """
        fourths = torch.arange(16, device=x.device) // 4
        return h.new_zeros(4, 8).index_add(0, fourths, h)""",
    "triangle": """
        row, column = torch.triu_indices(16, 16, device=x.device)
        return h.index_select(0, row)""",
    "scatter": """
        index = edge_index[0][:, None].expand(-1, 8)
        picked = torch.gather(h, 0, index)
        return h.scatter_reduce(0, index, picked, "mean")""",
    "write": """
        out, values = torch.zeros_like(h), h.repeat(4, 1)
        out[edge_index[0]] = values
        return out""",
    "counts": """
        repeats = torch.bincount(edge_index[0], minlength=16)
        return h.repeat_interleave(repeats, dim=0)""",
    "pixels": """
        return F.cross_entropy(image, labels)""",
    "resampling": """
        wide = F.interpolate(image, scale_factor=2, mode="bilinear")
        padded = F.pad(wide, (2, 2, 2, 2), mode="reflect")
        return F.adaptive_avg_pool2d(padded, 3)""",
    "chosen layer": """
        pool = getattr(nn, f"AvgPool{image.dim() - 1}d")
        return pool(3, 1, padding=1)(image)""",
    "sparse": """
        return torch.sparse.mm((x @ x.T).relu().to_sparse(), h)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_lint_reports_each_line_at_which_trace_is_certain(project, name):
    project({"program.py": PROGRAM.format(BODIES[name].lstrip())})
    train = runpy.run_path("program.py")["train"]
    with numlens.trace() as report:
        train("cpu")
    seen = {f.line for f in report.findings if f.confidence == "certain"}
    linted = numlens.lint("program.py", torch_version=str(torch.__version__))
    read = {line for f in linted for line in range(f.line, f.end_line + 1)}
    assert seen and seen <= read
