"""Reordering a site's sums keeps their value and changes their rounding."""

import os
import pickle

import pytest

import numlens
from numlens._torch.differences import relative_change
from numlens._torch.watcher import Watcher
from numlens._trace.reorder import Reorderer
from numlens._trace.results import capturing_results
from tests.releases import since
from tests.torch.scripts import JSON

DATA = """
torch.manual_seed(0); torch.set_num_threads(2)
many, v, x = torch.randint(5, (600,)), torch.randn(600, 2), torch.randn(5, 2, requires_grad=True)
image = torch.randn(2, 3, 20, 20, requires_grad=True)
def slope(y, of): return torch.autograd.grad(y, of, torch.randn_like(y))[0]
result = {}
"""

SUMS = [
    "torch.zeros(5, 2).scatter_add(0, many[:500, None].expand(-1, 2), v)",
    "torch.zeros(2, 5).index_add_(-1, many, v.T, alpha=3)",
    "torch.zeros(5, 2).scatter_reduce(0, many[:, None].expand(-1, 2), v, 'mean')",
    "torch.zeros(3, 2).put(many, v[:, 0], accumulate=True)",
    "torch.ones(5, 99).index_put_((many,), torch.randn(600, 99), accumulate=True)",
    "slope(image[:, many % 3, :, many.expand(2, -1)], image)",
    "torch.bincount(many, v[:, 0])",
    "v[:, 0].cumsum(0)",
    "slope(x.index_select(0, many), x)",
    pytest.param("slope(F.embedding(many.repeat(6, 1), x), x)", marks=since("torch", "2.11")),
    "slope(F.interpolate(image, 47, mode='bicubic'), image)",
    "slope(F.conv2d(image, torch.randn(2, 3, 3, 3)), image)",
    "torch.stack([F.cross_entropy(image * n, many[:40].view(2, 20, 1).expand(-1, -1, 20) % 3) "
    "for n in range(1, 9)])",
]
WRITES = [
    "torch.zeros(5, 2).index_copy(0, many, v)",
    "torch.zeros(5, 2).index_put((many,), v)",
    "F.max_unpool2d(v.view(1, 2, 20, 30), many.view(1, 1, 20, 30).repeat(1, 2, 1, 1), 2)",
]


def change_by_reordering(script):
    with numlens.trace() as report:
        script.run()
    (finding,) = report.findings
    results = []
    for target in (None, (finding.path, finding.line, finding.column, finding.op)):
        watcher = Watcher(os.getcwd())
        with watcher.watching(Reorderer(watcher, target)):
            results.append(script.run()["result"].detach().numpy())
    return relative_change(*results)


@pytest.mark.parametrize("expression", SUMS)
def test_a_reordered_sum_differs_by_rounding_alone(source, expression):
    assert 0 < change_by_reordering(source(DATA.format(expression))) < 1e-5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("expression", WRITES)
def test_a_reordered_write_has_another_winner(source, expression):
    assert change_by_reordering(source(DATA.format(expression))) > 0.1


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x.sum().item(); f'{x[0]:.1f}'", [[3], [1]]),
        ("x.tolist(), (x + 1).numpy()", [[1, 2], [2, 3]]),
        ("repr(x)", [[1, 2]] * 2),
        ("torch.save({'x': x}, 'x.pt')", [[1, 2]]),
        ("y = x * 3", [[3, 6]]),
    ],
)
def test_results_are_the_values_that_leave_pytorch(source, tmp_path, text, values):
    script, path = source(f"x = torch.tensor([1.0, 2.0]); {text}"), tmp_path / "results"
    with capturing_results(path, Watcher(""), lambda call: call.run()):
        script.run()
    with path.open("rb") as file:
        assert [pickle.load(file).tolist() for _ in iter(lambda: file.peek(1), b"")] == values


def test_impact_ranks_by_what_reaches_the_results(source, numlens_command):
    script = source("""
        group, values = torch.arange(4000) % 3, torch.randn(4000) * random.random()
        unused = torch.zeros(3).index_add(0, group, values)  # here
        print(torch.zeros(3).scatter_add(0, group, values).tolist())  # here
    """)
    run = numlens_command("trace", "--impact", *JSON, "script.py")
    matters, idle = run.findings
    assert [idle["line"], matters["line"]] == script.marked
    assert idle["impact"] == 0 and 1e-9 < matters["impact"] < 1e-3
