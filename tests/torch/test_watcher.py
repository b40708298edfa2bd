"""Watching changes nothing in the program, and says what it could not see."""

import signal
import sys
import threading
from importlib.machinery import EXTENSION_SUFFIXES
from types import SimpleNamespace

import pytest
import torch

import numlens
from numlens._torch import internals, origins
from numlens._torch.generator_states import global_state
from numlens._torch.watcher import Watcher
from tests.releases import since
from tests.torch.scripts import posix, traced


@pytest.mark.parametrize(
    "expression",
    [
        "slopes(lambda t: t.prod(1))",
        "slopes(lambda t: t.cumprod(1))",
        "slopes(torch.linalg.det)",
        "slopes(lambda t: t.masked_fill(square > 0, t[0, 0]) * square)",
        "torch.inference_mode()(torch.fft.hfft2)(square + 1j * square.T)",
        "torch.linalg.pinv(square + 1j * square.T)",
        "cast(nn.MultiheadAttention(8, 2), square, square + 1, square + 2)[0]",
        "torch.inference_mode()(torch.func.vmap(nn.Linear(8, 2)))(square)",
        "torch.inference_mode()(nn.Linear(8, 8, bias=False))(torch.randn(3, 5, 8).transpose(0, 1))",
        "cast(torch.linalg.multi_dot, [square] * 3)",
        "cast(F.scaled_dot_product_attention, *[square[None]] * 3)",
        pytest.param(
            "cast(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval(), square[None])",
            marks=since("torch", "2.7"),
        ),
    ],
)
def test_watching_changes_no_bit(source, expression):
    script = source(f"""
        torch.manual_seed(0)
        square = torch.randn(8, 8)
        def slopes(f):
            t = square.clone().requires_grad_()
            (first,) = torch.autograd.grad(f(t).square().sum(), t, create_graph=True)
            return torch.stack([first, *torch.autograd.grad(first.square().sum(), t)])
        def cast(f, *args):
            with torch.inference_mode(), torch.autocast("cpu"): return f(*args)
        result = {expression}
    """)
    plain = script.run()["result"]
    with numlens.trace():
        watched = script.run()["result"]
    torch.testing.assert_close(watched, plain, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_says_what_it_could_not_see(with_data):
    script = with_data("""
        import threading
        library = torch.library.Library("numlens_test", "DEF")
        library.define("mystery(Tensor t) -> Tensor")
        library.impl("mystery", lambda t: t + 1, "CPU")
        torch.ops.numlens_test.mystery(v)  # here
        list(torch.utils.data.DataLoader(range(2), num_workers=1))  # here
        def prefetch(): pass  # here
        threading.Thread(target=prefetch, daemon=True).start()
    """)
    kernel, loader, daemon = script.marked
    said = " ".join(traced(script).remarks)
    assert f"numlens_test::mystery at script.py:{kernel}" in said
    assert f"worker processes started at script.py:{loader}." in said
    assert f"prefetch (script.py:{daemon})" in said


def test_nothing_is_read_while_a_cuda_graph_is_captured(with_data, monkeypatch):
    script = with_data("""
        capturing.append(True)
        v.cumsum(0)  # here
        capturing.clear()
    """)
    capturing = []
    with numlens.trace() as report, monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: bool(capturing))
        script.run(capturing=capturing)
    assert not report.findings
    assert f"CUDA graph at script.py:{script.marked[0]}," in report.remarks[0]


def test_a_triton_kernel_is_named_once(monkeypatch):
    class JITFunction:
        __name__ = "clear"

        def run(self):
            return "launched"

    monkeypatch.setitem(sys.modules, internals.TRITON, SimpleNamespace(JITFunction=JITFunction))
    watcher = Watcher(".")
    with watcher.watching(lambda call: call.run()):
        assert [JITFunction().run() for _ in range(2)] == ["launched"] * 2
    assert " ".join(watcher.unobserved.sentences()).count("the Triton kernel clear at") == 1


def test_the_file_that_pyg_generates_is_not_taken_for_the_users(source):
    generated = source("def propagate(f): return f()", "nn.GCNConv_propagate_4fa_v8ks.py").run()
    script = source("""
        v, many = torch.randn(24), torch.arange(24) % 3
        def aggregate(): return torch.zeros(3).index_add(0, many, v)
        propagate(aggregate)  # here
    """)
    with numlens.trace() as report:
        script.run(propagate=generated["propagate"])
    ((caller,),) = (finding.notes for finding in report.findings)
    assert (caller.path, caller.line) == ("script.py", *script.marked)


@pytest.mark.parametrize("kind", ["mps", "xpu"])
def test_the_generators_of_other_devices_are_read(monkeypatch, kind):
    state = torch.zeros(8, dtype=torch.uint8)
    backend = SimpleNamespace(is_available=lambda: True, get_rng_state=lambda device: state)
    monkeypatch.setattr(torch, kind, backend)
    before = global_state(torch.device(kind))
    state += 1
    assert before.digest != global_state(torch.device(kind)).digest


def test_a_native_extension_is_named(tmp_path, monkeypatch):
    for name, link in (("fused_kernels", b"libc10.so c10.dll"), ("unrelated", b"libm.so")):
        path = tmp_path / f"{name}{EXTENSION_SUFFIXES[0]}"
        path.write_bytes(b"\0" + link)
        monkeypatch.setitem(sys.modules, f"{name}._C", SimpleNamespace(__file__=str(path)))
    with numlens.trace() as report:
        pass
    said = " ".join(report.remarks)
    assert "fused_kernels" in said and "unrelated" not in said


def test_compiled_code_stays_compiled_and_is_named(with_data):
    script = with_data("""
        graphs = []
        def backend(graph, inputs): return graphs.append(graph) or graph.forward
        def wave(t): return t.sin() + 1  # here
        torch.compile(wave, backend=backend, fullgraph=True)(v)
        assert len(graphs) == 1
    """)
    try:
        assert f"generated for wave (script.py:{script.marked[0]})" in traced(script).remarks[0]
    finally:
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()  # Later tests would be told of this graph.


def test_overrides_are_consulted_as_often_as_without_a_watch(with_data):
    script = with_data("""
        seen = []
        class Logged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                seen.append(function.__name__)
                return super().__torch_function__(function, types, args, kwargs)
        back(x.as_subclass(Logged).gather(0, many))  # here
        layer = nn.LazyLinear(2); layer(v); layer.weight.data.mul_(2)
    """)
    plain = script.run()["seen"]
    with numlens.trace() as report:
        assert script.run()["seen"] == plain
    assert len(report.findings) == 1


def test_the_watch_ends_with_its_block(with_data):
    start = threading.Thread.start
    with pytest.raises(ZeroDivisionError), numlens.trace() as report:
        with_data("v.cumsum(0); 1 / 0").run()
    torch.randn(9).cumsum(0)
    assert [finding.calls for finding in report.findings] == [1]
    assert internals.modes_on() == 0
    assert threading.Thread.start is start


def test_a_forgotten_node_falls_back_to_the_backward_call(with_data, monkeypatch):
    monkeypatch.setattr(origins, "_KEPT", 8)
    script = with_data("""
        y = x.gather(0, many)
        for _ in range(20): y = y.sin()
        y.square().sum().backward()  # here
        back(x.gather(0, many))  # here
    """)
    assert [finding.line for finding in traced(script).findings] == script.marked


@pytest.mark.parametrize("runs_first", [False, True])
def test_an_observers_error_waits_for_the_end_and_each_call_runs_once(runs_first):
    def observer(call):
        if runs_first:
            call.run()
        raise KeyError("a bug")

    total = torch.zeros(1)
    with pytest.raises(numlens.NumlensError, match="a bug"), Watcher("").watching(observer):
        total.add_(1).add_(1)
    assert total.item() == 2


def test_a_kernels_error_is_the_programs_and_the_watch_goes_on(with_data):
    script = with_data("""
        try: v.index_add(0, many + 99, v)
        except (IndexError, RuntimeError): v.cumsum(0)  # here
    """)
    assert [finding.line for finding in traced(script).findings] == script.marked


@posix
def test_a_signal_handlers_exception_reaches_the_program():
    def time_out(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, time_out)
    try:
        watcher = Watcher("").watching(lambda call: signal.raise_signal(signal.SIGUSR1))
        with watcher, pytest.raises(TimeoutError):
            torch.ones(1)
    finally:
        signal.signal(signal.SIGUSR1, previous)
