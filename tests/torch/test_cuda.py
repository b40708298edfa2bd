"""What only a GPU shows. Each script has a process of its own, since a kernel may end the GPU."""

import pytest
import torch

from tests.torch.scripts import JSON

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device"),
]

START = """
    torch.manual_seed(0)
    torch.set_default_device("cuda")
"""
GRAPH = """
    model = nn.Linear(16, 1)
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    x, index = torch.randn(50_000, 16), torch.randint(4, (50_000,))
    def step():
        torch.zeros(4, 1).index_add(0, index, model(x)).square().mean().backward()
        optimizer.step()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model(x).sum().backward()
        optimizer.step()
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for number in range(20):
        x.normal_().mul_({scale} if number == 3 else 1)
        graph.replay()  # here
"""


def explained(numlens_command):
    result = numlens_command("explain", *JSON, "script.py")
    assert "numlens itself" not in result.stdout + result.said
    return result.report


def test_a_healthy_step_in_a_graph_has_no_fault(source, numlens_command):
    source(START + GRAPH.format(scale=1))
    report = explained(numlens_command)
    assert (report["faults"], report.get("errors", [])) == ([], [])


def test_a_nan_from_a_graph_is_placed_at_its_replay(source, numlens_command):
    script = source(START + GRAPH.format(scale=1e30))
    fault = explained(numlens_command)["faults"][0]
    assert (fault["line"], fault["step"]) == (*script.marked, 4)
    assert "CUDA graph" in fault["message"]


def test_replay_does_not_blame_python_for_a_race_in_a_graph(source, numlens_command):
    source(START + GRAPH.format(scale=1))
    (finding,) = numlens_command("replay", *JSON, "script.py").findings
    assert "CUDA graph" in finding["help"]
    assert numlens_command("replay", "--pin", "script.py").returncode == 0


@pytest.mark.parametrize(
    "use", ["F.binary_cross_entropy(p, torch.ones(2))", "p.multinomial(1)", "p.bernoulli()"]
)
def test_a_nan_is_explained_before_a_kernel_asserts(source, numlens_command, use):
    script = source(f"""{START}
    torch.optim.SGD([torch.zeros(1)], 0.1)
    p = torch.tensor([-1.0, 1.0]).sqrt()  # here
    {use}.sum().item()
    """)
    assert [fault["line"] for fault in explained(numlens_command)["faults"]] == script.marked


@pytest.mark.parametrize("command", ["explain", "trace", "replay"])
def test_a_failed_assertion_is_the_scripts_error(source, numlens_command, command):
    source(f"""{START}
    kept = torch.zeros(2).log()
    nn.Embedding(4, 2)(torch.tensor([9])).sum().item()
    """)
    (error,) = numlens_command(command, *JSON, "script.py").report["errors"]
    assert "the script failed" in error["message"] and "device-side assert" in error["message"]


def test_cudnn_is_not_blamed_for_the_nan_that_it_is_given(source, numlens_command):
    script = source(f"""{START}
    model = nn.GRU(4, 8)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scores = model(torch.randn(3, 4))[0].log_softmax(-1)
    F.ctc_loss(scores, torch.tensor([1, 2, 3, 4]), (3,), (4,)).backward()  # here
    optimizer.step()
    """)
    assert [fault["line"] for fault in explained(numlens_command)["faults"]] == script.marked


def test_tuning_a_kernel_is_no_difference(source, numlens_command, environment, tmp_path):
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "cache")
    source(f"""{START}
    model = torch.compile(nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.LayerNorm(512)))
    model(torch.randn(4096, 64)).square().mean().backward()
    """)
    report = numlens_command("replay", *JSON, "script.py").report
    assert (report["findings"], report["errors"]) == ([], [])
    assert "generated for a model." in " ".join(report["remarks"])


def test_tf32_is_named_where_a_gpu_leaves_the_cpu(source, numlens_command):
    source("""
        import sys
        torch.cuda.init()
        torch.manual_seed(0)
        model, x = nn.Conv2d(32, 32, 3).to(sys.argv[1]), torch.randn(8, 32, 16, 16)
        model(x.to(sys.argv[1])).square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    """)
    result = numlens_command("compare", "script.py cpu", "script.py cuda")
    assert "TF32: off in run 1, on for convolutions in run 2" in result.said


@pytest.mark.parametrize("command", ["explain", "replay"])
def test_inductors_own_graphs_run(source, numlens_command, environment, tmp_path, command):
    environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "cache")
    source("""
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 192), nn.GELU()).cuda()
        compiled = torch.compile(model, mode="reduce-overhead")
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(5):
            optimizer.zero_grad()
            compiled(torch.randn(3, 77, 64).cuda()).square().mean().backward()
            optimizer.step()
    """)
    result = numlens_command(command, "script.py")
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_triton_kernel_is_named_as_unseen(source, numlens_command):
    script = source("""
        import triton, triton.language as tl
        @triton.autotune([triton.Config({"N": n}) for n in (64, 128)], key=[])
        @triton.jit
        def clear(x, N: tl.constexpr): tl.store(x + tl.arange(0, N), 0.0)
        clear[(1,)](torch.ones(64, 2, device="cuda"))  # here
    """)
    said = numlens_command("trace", "script.py").said
    assert f"the Triton kernel clear at script.py:{script.marked[0]}" in said
