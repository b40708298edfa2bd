"""What ``numlens.trace`` reports, and where."""

import pytest

from tests.releases import since
from tests.torch.scripts import traced

CASES = {
    "sums": """
        torch.zeros(3).scatter_add(0, many, v)  # here
        torch.zeros(3).index_add_(0, many.int(), v, alpha=2)  # here
        torch.index_add(torch.zeros(3), 0, many, v, out=torch.empty(3))  # here
        torch.zeros(3).scatter_reduce(0, many, v, "mean")  # here
        torch.zeros(3).scatter_(0, many, v, reduce="add")  # here
        torch.zeros(3, dtype=torch.cfloat).index_add(0, many, v.cfloat())  # here
        torch.bincount(many, v)  # here
        v.cumsum(0)  # here
    """,
    "harmless sums": """
        torch.zeros(24).scatter_add(0, once, v)
        torch.zeros(3, dtype=torch.long).index_add(0, many, once)
        torch.zeros(3).index_add(0, many, torch.ones(24))
        torch.zeros(3).index_add(0, many, once.float())
        torch.zeros(3).index_add(0, many, torch.full((24,), 0.1))
        torch.zeros(3).index_add(0, many[:0], v[:0])
        torch.zeros(3).scatter_reduce(0, many, v, "amax")
        torch.zeros(8, 3).scatter_add(1, many.view(8, 3), v.view(8, 3))
        torch.zeros(()).scatter_add(0, torch.tensor(0), torch.tensor(0.3))
        torch.bincount(many)
        torch.zeros(3, device="meta").index_add(0, many.to("meta"), v.to("meta"))
    """,
    "harmless scans": "many.cumsum(0), (v > 0).float().cumsum(0), v.view(4, 6).cumsum(1)",
    "whole numbers too large to be exact": """
        torch.zeros(3).index_add(0, many, (v * 1e9).round())  # here
        torch.zeros(3).half().index_add(0, many, once.half() * 100)  # here
    """,
    "a repeat that comes late": """
        index = torch.arange(10_000); index[-1] = index[-2]
        torch.zeros(10_000).index_add(0, index, torch.randn(10_000))  # here
    """,
    "writes": """
        y = torch.zeros(24)
        y[many] = v  # here
        y[many] += v  # here
        y[[1, -23]] = v[:2]  # here
        y.index_copy(0, many, v)  # here
        y.long().scatter(0, many, once)  # here
        y.view(4, 6)[:, many[:6]] = v.view(4, 6)  # here
        y[once] = v
        y[many] = 1.5
        y[many] += 1
        y[many] = v[many]
        y[v > 0] = v[v > 0]
        y.view(8, 3)[torch.arange(24) // 3, many] = v
        y.scatter(0, many, 2.0)
        y[many] = torch.full((24,), torch.nan)
    """,
    "gradients": """
        a = x.gather(0, many)  # here
        b = x.repeat_interleave(many + 1)  # here
        c = x.cummax(0).values  # here
        d = x.take(many)  # here
        e = F.pad(image, (2, 2, 2, 2), mode="replicate")  # here
        f = F.grid_sample(image, torch.rand(1, 5, 5, 2), align_corners=False)  # here
        g = nn.EmbeddingBag(3, 2, mode="max")(many.view(6, 4))  # here
        for y in (a, b, c, d, e, f, g): back(y)
    """,
    "harmless gradients": """
        back(x.gather(0, once)), back(x.sort().values), back(x.topk(3).values)
        back(x.view(4, 6).max(1).values), back(x.repeat_interleave(2)), back(x[many])
        back(F.adaptive_avg_pool2d(image, 1)), back(F.max_pool2d(image, 3, 1))
        back(F.interpolate(image, scale_factor=2)), back(F.pad(image, (1, 1), value=3))
        back(nn.EmbeddingBag(3, 2)(many.view(6, 4))), back(nn.Embedding(3, 2)(many))
        back(x.prod()), back(x.cumprod(0))
        F.adaptive_avg_pool2d(image, 3)
        back(F.adaptive_avg_pool2d(image.detach(), 3) * x[0])
    """,
    "long products and sparse sums": """
        v.cumprod(0), torch.randn(2, 5000).logcumsumexp(1)
        torch.randn(5000).logcumsumexp(0)  # here
        sparse = torch.sparse_coo_tensor(many[None], v, (3,), check_invariants=True)
        sparse.coalesce().to_dense()
        sparse.to_dense()  # here
    """,
    "losses": """
        target = torch.randint(2, (1, 7, 7))
        F.cross_entropy(image, target)  # here
        back(F.cross_entropy(image, target, reduction="none"))
        back(F.cross_entropy(x.view(8, 3), many[:8]))
    """,
    "races on the CPU": """
        torch.set_num_threads(2)
        big = torch.arange(40_000) % 24
        back(x[big])  # here
        torch.zeros(24).index_put_((big,), torch.randn(40_000), accumulate=True)  # here
        back(torch.randn(3, 2000, requires_grad=True)[many])  # here
        back(x.double()[big])
        back(x[big[:1000]])
        torch.set_num_threads(1)
        back(x[big])
    """,
    "deterministic mode": """
        torch.set_deterministic_debug_mode("error")
        torch.zeros(3).index_add(0, many, v)
        back(x.gather(0, many))
        back(F.adaptive_avg_pool2d(image, 3))  # here
        back(nn.Conv2d(2, 2, 3)(image))
        torch.set_deterministic_debug_mode("default")
        torch.zeros(3).index_add(0, many, v)  # here
    """,
    "convolutions": """
        layer = nn.Conv2d(2, 2, 3)
        back(layer(image))  # here
        with torch.no_grad(): layer(image)
        torch.backends.cudnn.deterministic = True
        back(layer(image))
    """,
    "attention": """
        q = torch.randn(1, 2, 8, 4, requires_grad=True)
        back(F.scaled_dot_product_attention(q, q, q))  # here
        back(F.scaled_dot_product_attention(q, q, q, dropout_p=0.1))  # here
        back(F.scaled_dot_product_attention(q.double(), q.double(), q.double()))
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            y = F.scaled_dot_product_attention(q, q, q)
        back(y)
        back(torch.softmax(q @ q.mT, -1) @ q), back(nn.MultiheadAttention(4, 2)(*[q[0]] * 3)[0])
        back(nn.TransformerEncoderLayer(4, 2, 8)(q[0]))  # here
    """,
    "least squares": """
        square = v.view(6, 4)
        torch.linalg.lstsq(square, square)  # here
        torch.linalg.lstsq(square, square, driver="gelsy")  # here
        torch.linalg.lstsq(square, square, driver="gelsd")
    """,
    "comments": """
        v.cumsum(0)  # numlens: ignore
        # numlens: ignore[ND1]
        v.cumsum(0)
        v.cumsum(0)  # numlens: ignore[ND102]  # here
    """,
    "tuning": """
        layer = nn.Conv2d(2, 2, 3)
        setattr(torch.backends.cudnn, "benchmark", True)
        torch.backends.cudnn.benchmark = False
        layer(image)
        setattr(torch.backends.cudnn, "benchmark", True)  # here
        layer(image)
        torch.backends.cudnn.benchmark = False
    """,
    "inference mode": """
        with torch.inference_mode():
            F.cross_entropy(image, torch.randint(2, (1, 7, 7)))  # here
            torch.zeros(3).index_add(0, many, v)  # here
            F.adaptive_avg_pool2d(image, 3), x.index_select(0, many)
    """,
    "in place on a view": """
        y = torch.zeros(2, 3)
        y[0].index_add_(0, many, x)  # here
        z = y.square()
        (slope,) = torch.autograd.grad(z.square().sum(), x, create_graph=True)
        back(slope)
    """,
    "only in the second backward pass": """
        y = torch.zeros(24).index_add(0, once, x)
        table = torch.randn(3, requires_grad=True)
        picked = table.index_select(0, many)  # here
        (slope,) = torch.autograd.grad((y * picked).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
    """,
    "checkpoints": """
        from torch.utils.checkpoint import checkpoint
        def block(t):
            return t.index_select(0, many).sin()  # here
        back(checkpoint(block, x, use_reentrant=False))
        back(checkpoint(block, x, use_reentrant=True))
    """,
    "a backward pass in Python": """
        class Pick(torch.autograd.Function):
            @staticmethod
            def forward(ctx, t): return t[many]
            @staticmethod
            def backward(ctx, g):
                return torch.zeros(24).index_add(0, many, g)  # here
        back(Pick.apply(x))
    """,
    "forward in one thread and backward in another": """
        from concurrent.futures import ThreadPoolExecutor
        def work():
            torch.zeros(3).index_add(0, many, v)  # here
            return x.sin().gather(0, many)  # here
        with ThreadPoolExecutor(1) as pool: y = pool.submit(work).result()
        back(y)
    """,
    "function transforms": """
        def f(t):
            return t.index_select(0, many).sin().mul(v).sum()  # here
        torch.func.vmap(torch.func.grad(f))(torch.randn(2, 3))
    """,
    "a call over several lines": """
        y = (
            torch.zeros(3)
            .index_add(0, many, v)  # here
            .square()
        )
    """,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=since("torch", "2.6")) if c == "harmless scans" else c for c in CASES],
)
def test_the_marked_lines_are_reported(with_data, case):
    script = with_data(CASES[case])
    report = traced(script)
    assert [(f.path, f.line) for f in report.findings] == [("script.py", n) for n in script.marked]
    assert not [remark for remark in report.remarks if "the values of" in remark]


def test_a_site_has_one_finding_with_its_calls_and_callers(with_data):
    script = with_data("""
        def pool(t):
            größe = torch.zeros(3).scatter_add(0, many, t)  # here
            return größe
        for _ in range(3): pool(v)
        (slope,) = torch.autograd.grad(pool(x).pow(3).sum(), x, create_graph=True)
        back(slope)
    """)
    (finding,) = traced(script).findings
    line = script.marked[0]
    assert (finding.code, finding.op, finding.calls) == ("ND101", "scatter_add", 5)
    assert (finding.column, finding.end_line, finding.end_column) == (13, line, 51)
    assert (finding.phase, finding.devices) == ("both", ("cuda",))
    assert (finding.confidence, finding.deterministic_mode) == ("certain", "fixed")
    assert [note.line for note in finding.notes] == [line + 2, line + 3]


@pytest.mark.parametrize(
    ("call", "op", "code", "mode"),
    [
        ("x.index_select(0, many)", "index_select", "ND102", "fixed"),
        ("x.take_along_dim(many, 0)", "take_along_dim", "ND102", "fixed"),
        ("F.interpolate(image, 3, mode='area')", "interpolate", "ND102", "raises"),
        ("nn.AdaptiveMaxPool2d(3)(image)", "adaptive_max_pool2d", "ND102", "raises"),
        ("nn.MaxPool3d(2, 1)(image[None])", "max_pool3d", "ND102", "raises"),
        ("x.stft(8, window=v[:8], return_complex=True).abs()", "stft", "ND102", "raises"),
    ],
)
def test_a_shared_kernel_is_named_after_the_call(with_data, call, op, code, mode):
    (finding,) = traced(with_data(f"back({call})")).findings
    assert (finding.op, finding.code, finding.deterministic_mode) == (op, code, mode)
    assert finding.phase == "backward"


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("F.adaptive_avg_pool2d(image, 7)", "did not overlap"),
        ("F.avg_pool3d(image, 2, 1)", "adds in order"),
        ("F.local_response_norm(image, 2)", "adds in order"),
    ],
)
def test_what_only_raises_is_possible_and_says_why(with_data, call, reason):
    (finding,) = traced(with_data(f"back({call})")).findings
    assert (finding.confidence, finding.deterministic_mode) == ("possible", "raises")
    assert reason in finding.notes[0].message


def test_a_race_that_needs_more_data_is_a_remark(with_data):
    script = with_data("back(x[many])  # here")
    report = traced(script)
    assert not report.findings
    assert f"script.py:{script.marked[0]} did not race" in report.remarks[0]


def test_a_library_is_a_site_and_the_users_line_a_caller(with_data, tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "pooling_library.py").write_text(
        "def inner(t, i): return t.new_zeros(3).index_add(0, i, t)\n"
        "def middle(t, i): return inner(t, i)\n"
        "def outer(t, i): return middle(t, i)\n"
    )
    monkeypatch.syspath_prepend(library)
    script = with_data("import pooling_library; pooling_library.outer(v, many)  # here")
    (finding,) = traced(script).findings
    path = str(library.relative_to(tmp_path) / "pooling_library.py")
    assert (finding.path, finding.line) == (path, 1)
    assert [(n.path, n.line) for n in finding.notes] == [(path, 2), ("script.py", *script.marked)]


def test_a_report_prints_and_displays(with_data):
    report = traced(with_data("v.cumsum(0)"))
    assert "| v.cumsum(0)\n" in str(report)
    assert "ND101" in report._repr_html_()
