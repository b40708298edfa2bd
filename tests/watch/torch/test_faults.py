"""Each kind of PyTorch fault is found at its line, and the advice for it makes it go."""

import pytest

START = """
    import numpy as np, torch, torch.nn.functional as F
    from torch import nn

    torch.manual_seed(0)
    model = nn.Linear(4, 3, bias=False)
"""
LOOP = """
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(5):
        x = torch.randn(6, 4)
        z, bad = model(x), step == 3
        loss = {}  # here
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
MASK = "z.masked_fill(torch.tensor([bad, bad, True]), {})"
LABELS = "torch.full((6,), -100 if bad else 1)"
CTC = "F.ctc_loss(z.log_softmax(-1), torch.tensor([1, 2, 1]), (2 if bad else 6,), (3,){})"
TABLE = "torch.from_numpy(np.array([1, np.nan if bad else 2, 3], 'f'))"
# The words of the advice, the kind, the loss, and the loss with the advice taken.
LOSSES = {
    "F.softplus": (
        "overflow",
        "(1 + (z + 200 * bad).exp()).log().sum()",
        "F.softplus(z + 200 * bad).sum()",
    ),
    "F.log_softmax": (
        "underflow",
        "(z * (1 + 199 * bad)).softmax(-1).log().sum()",
        "(z * (1 + 199 * bad)).log_softmax(-1).sum()",
    ),
    "F.logsigmoid": (
        "cancellation",
        "(1 - (z + 20 * bad).sigmoid()).log().sum()",
        "F.logsigmoid(-z - 20 * bad).sum()",
    ),
    "use bfloat16": (
        "overflow",
        "(z + 1e5 * bad).half().float().sum()",
        "(z + 1e5 * bad).bfloat16().float().sum()",
    ),
    "largest magnitude": (
        "overflow",
        "(z + 1e30 * bad).square().mean().sqrt()",
        "((z + 1e30 * bad) / (1 + 1e30 * bad)).square().mean().sqrt()",
    ),
    "epsilon of at least": (
        "underflow",
        "z.sum() + (x.half() * 0 / (x.half().abs() * (not bad) + 1e-8)).sum()",
        "z.sum() + (x.half() * 0 / (x.half().abs() * (not bad) + 1e-4)).sum()",
    ),
    "centre the data": (
        "cancellation",
        "z.sum() + ((y := x / 99 + 1e3 * bad).square().mean(0) - y.mean(0) ** 2).log().sum()",
        "z.sum() + (x / 99 + 1e3 * bad).var(0).log().sum()",
    ),
    "vector_norm": (
        "singular-derivative",
        "(z * (not bad)).square().sum().sqrt()",
        "torch.linalg.vector_norm(z * (not bad))",
    ),
    "clamp the operand to just inside": (
        "singular-derivative",
        "(z + 99 * bad).tanh().acos().sum()",
        "(z + 99 * bad).tanh().clamp(-1 + 1e-6, 1 - 1e-6).acos().sum()",
    ),
    "mask the operand": (
        "masked-branch",
        "torch.where(z > 0, (z.abs() if not bad else z.relu() + 0 * z).log(), 0).sum()",
        "torch.where(z > 0, torch.where(z > 0, z, 1.0).log(), 0).sum()",
    ),
    "torch.xlogy": (
        "division-by-zero",
        "z.sum() + ((p := x.abs() * (not bad)) * p.log()).sum()",
        "z.sum() + torch.xlogy(p := x.abs() * (not bad), p).sum()",
    ),
    "b.clamp(min=1)": (
        "division-by-zero",
        "z.sum() / torch.tensor(not bad).sum()",
        "z.sum() / torch.tensor(not bad).sum().clamp(min=1)",
    ),
    "take abs": (
        "domain",
        "((z.abs() - 9 * bad) ** 1.5).sum()",
        "((z.abs() - 9 * bad).abs() ** 1.5).sum()",
    ),
    "all masked": (
        "domain",
        MASK.format("-torch.inf") + ".softmax(-1)[:, 0].sum()",
        MASK.format("torch.finfo(z.dtype).min") + ".softmax(-1)[:, 0].sum()",
    ),
    "keep the infinity out": (
        "masked-branch",
        "(z.masked_fill(z > 99 - 199 * bad, -torch.inf) * 0).sum()",
        "(z.masked_fill(z > 99 - 199 * bad, 0.0) * 0).sum()",
    ),
    "correct the mask": (
        "domain",
        "z.masked_fill(z > 99 - 199 * bad, -torch.inf)[0, 0]",
        "z[0, 0]",
    ),
    'reduction="sum"': (
        "division-by-zero",
        f"F.cross_entropy(z, {LABELS})",
        f"F.cross_entropy(z, {LABELS}, reduction='sum') / 6",
    ),
    "correction=0": (
        "division-by-zero",
        "z.sum() + x[0, : 2 - bad].std()",
        "z.sum() + x[0, : 2 - bad].std(correction=0)",
    ),
    "max(x.numel(), 1)": (
        "division-by-zero",
        "z[: 1 - bad].mean()",
        "z[: 1 - bad].sum() / max(z[: 1 - bad].numel(), 1)",
    ),
    "zero_infinity=True": ("domain", CTC.format(""), CTC.format(", zero_infinity=True")),
    "x[x.isfinite()]": (
        "input",
        f"(z[0] * {TABLE}).sum()",
        f"(z[0][(t := {TABLE}).isfinite()] * t[t.isfinite()]).sum()",
    ),
    "eigvalsh": (
        "singular-derivative",
        "torch.linalg.eigh(z.T @ z * (not bad))[1].sum()",
        "torch.linalg.eigvalsh(z.T @ z * (not bad)).sum()",
    ),
}


@pytest.mark.parametrize("advice", LOSSES)
def test_the_advice_cures_the_fault(watched, advice):
    kind, faulty, cured = LOSSES[advice]
    fault = watched(START, LOOP.format(faulty)).fault
    assert (fault.kind, fault.step) == (kind, 3) and advice in fault.help, fault
    assert watched(START, LOOP.format(cured)).explanation.faults == ()


def test_float64_leads_back_to_the_subtraction(watched):
    fault = watched(
        START,
        """
        x = torch.tensor([1e4, 1e4 + 0.01])
        variance = x.square().mean() - x.mean() ** 2  # here
        scale = variance.rsqrt()
        (model(torch.ones(4)) * scale).sum().backward()
    """,
    ).fault
    assert fault.kind == "cancellation"
    assert "not 2.38" in fault.chain[0] and "rsqrt" in fault.chain[1]


def test_a_harmless_nan_in_the_same_tensor_is_not_blamed(watched):
    fault = watched(
        START,
        """
        targets = torch.from_numpy(np.array([np.nan, 0, 1], "f"))
        logs = targets.log()  # here
        (model(torch.ones(4)) - logs)[~targets.isnan()].square().mean().backward()
    """,
    ).fault
    assert fault.message == "log(0.0) is -inf"


def test_a_double_backward_is_blamed_on_its_forward_line(watched):
    fault = watched(
        START,
        """
        optimizer = torch.optim.Adam(model.parameters())
        x = torch.zeros(4, requires_grad=True)
        energy = (model(x).abs() ** 1.5).sum()  # here
        (force,) = torch.autograd.grad(energy, x, create_graph=True)
        (force - 1).square().sum().backward()
        optimizer.step()
    """,
    ).fault
    assert (fault.phase, fault.output) == ("backward", "model.weight[0, 0]")


ADAM = """
    model = nn.Embedding(9, 2).half()
    optimizer = torch.optim.Adam(model.parameters(), foreach={}, eps={})
    model(torch.tensor([1])).float().sum().backward()
    optimizer.step()  # here
"""


@pytest.mark.parametrize("foreach", [False, True])
def test_adams_epsilon_in_float16(watched, foreach):
    assert "eps=1e-4" in watched(START, ADAM.format(foreach, 1e-8)).fault.help
    assert watched(START, ADAM.format(foreach, 1e-4)).explanation.faults == ()


def test_a_learning_rate_that_becomes_nan(watched):
    loop = (
        LOOP.format("z.sum()")
        .replace("  # here", "")
        .replace(
            "optimizer.step()",
            "optimizer.param_groups[0]['lr'] *= np.nan if bad else 1; optimizer.step()  # here",
        )
    )
    fault = watched(START, loop).fault
    assert fault.step == 3 and "learning rate is finite" in fault.help


UNFILLED = """
    torch.use_deterministic_algorithms(True)  # It fills new memory with NaN.
    try:
        model = nn.Linear(4, 3, device="meta").to_empty(device="cpu")  # here
    finally:
        torch.use_deterministic_algorithms(False)
    {}
    model(torch.ones(4)).sum().backward()
"""


def test_a_weight_that_is_never_initialised(watched):
    fault = watched(START, UNFILLED.format("nn.init.zeros_(model.weight)")).fault
    assert "model.bias[0] is never initialised" in fault.message
    assert watched(START, UNFILLED.format("model.reset_parameters()")).explanation.faults == ()


DIVERGING = """
    RATE
    for step in range(40):
        x = 4 * torch.randn(32, 4)
        model.zero_grad()
        (model(x) - 1).square().mean().backward()
        UPDATE
"""


def test_divergence_points_at_the_learning_rate(watched):
    script = DIVERGING.replace("UPDATE", "optimizer.step()")
    script = script.replace(
        "RATE", "optimizer = torch.optim.SGD(model.parameters(), lr={})  # here"
    )
    fault = watched(START, script.format(2.0)).fault
    assert (fault.kind, fault.message) == ("divergence", "the weights diverged from step 0 on")
    assert fault.source[fault.column - 1 : fault.end_column - 1] == "2.0"
    assert watched(START, script.format(0.01)).explanation.faults == ()


def test_divergence_without_an_optimizer(watched):
    script = DIVERGING.replace("RATE", "").replace(
        "UPDATE", "model.weight.data -= 2 * model.weight.grad"
    )
    assert watched(START, script).explanation.faults[0].kind == "divergence"
