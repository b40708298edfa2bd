"""A NaN counts only if it reaches a loss, the weights, a buffer or a fatal check."""

import pytest
import torch

import numlens
from tests.watch.torch.test_faults import LOOP, START

SCALED = """
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
    for step in range(9):
        with torch.autocast("cpu", torch.float16):
            z = model(torch.randn(6, 4)).float()
        loss = {}  # here
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        scaler.step(optimizer)
        scaler.update()
"""
HEALTHY = {
    "mask": LOOP.format("(z @ z.T + torch.full((6, 6), -torch.inf).triu(1)).softmax(-1)[0].sum()"),
    "unused branch": LOOP.format("z.sum() + torch.where(x > 0, x.log(), x).sum()"),
    "missing targets": LOOP.format("(z - torch.tensor([1, torch.nan, 2]))[:, ::2].sum()"),
    "scaler": SCALED.format("z.square().sum()"),
    "placeholder": "    model.register_buffer('best', torch.tensor(torch.nan))\n"
    + LOOP.format("z.sum()"),
    "sparse": LOOP.format("torch.sparse.mm(torch.eye(6).to_sparse(), z).sum()"),
    "lazy": "    model = nn.LazyLinear(3)\n" + LOOP.format("z.sum()"),
    "complex": LOOP.format("torch.fft.fft(z).abs().sum()"),
    "checkpoint": LOOP.format(
        "torch.utils.checkpoint.checkpoint(torch.sin, z, use_reentrant=True).sum()"
    ),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_no_false_alarm(watched, case):
    explanation = watched(START, "import torch.utils.checkpoint", HEALTHY[case]).explanation
    assert (explanation.faults, explanation.remarks) == ((), ())


def test_results_are_unchanged():
    def train():
        torch.manual_seed(0)
        model = torch.nn.TransformerEncoderLayer(8, 2, 16)
        optimizer, mask = torch.optim.AdamW(model.parameters()), torch.full((5, 5), -torch.inf)
        for _ in range(4):
            x = torch.randn(5, 2, 8)
            model(torch.where(x > 0, x.log(), x), mask.triu(1)).square().sum().backward()
            optimizer.step()
        return torch.cat([weight.flatten() for weight in model.parameters()])

    with numlens.watch():
        inside = train()
    assert torch.equal(inside, train())


def test_a_metric_is_only_remarked_on(watched):
    explanation = watched(
        START, LOOP.format("z.sum() + 0 * bool((x * 0 / 0).sum().item())")
    ).explanation
    assert explanation.faults == () and "not counted as a fault" in explanation.remarks[0]


def test_steps_that_no_scale_can_save(watched):
    fault = watched(START, SCALED.format("(z * 0).sqrt().sum()")).fault
    assert fault.spoilt == ("this step, which GradScaler skips", "the weights are still finite")


def test_a_spoilt_buffer_is_named_though_the_loss_is_finite(watched):
    fault = watched(
        START,
        """
        model.register_buffer("average", torch.zeros(()))
        optimizer = torch.optim.SGD(model.parameters(), 1e-3)
        for step in range(9):
            model.average.lerp_(torch.tensor(6.0 - step).log(), 0.1)  # here
            model(torch.ones(4)).sum().backward()
            optimizer.step()
    """,
    ).fault
    assert (fault.step, fault.spoilt[0]) == (6, "buffers, for all later steps: model.average")


def test_a_loss_that_the_program_skips_is_reported(watched):
    loop = LOOP.format("z.sum() / (not bad)").replace(
        "optimizer.zero_grad()", "if not torch.isfinite(loss): continue"
    )
    fault = watched(START, loop).fault
    assert (fault.step, fault.spoilt[0]) == (3, "the loss of this step")


@pytest.mark.parametrize(
    "use",
    [
        lambda p: torch.distributions.Categorical(p, validate_args=True),
        lambda p: torch.multinomial(p, 1),
    ],
)
def test_a_fatal_check_is_explained_and_still_raises(use):
    with pytest.raises((ValueError, RuntimeError)), numlens.watch() as explanation:
        torch.optim.SGD([torch.zeros(1)], 0.1)
        use(torch.tensor([-1.0, 1.0]).sqrt())
    assert explanation.faults[0].message == "sqrt(-1.0) has no value"


def test_a_program_that_does_not_train_answers_for_what_it_reads(watched):
    fault = watched(
        START,
        """
        x = torch.tensor([-1.0, 2.0])
        harmless = torch.where(x > 0, x.log(), 0)
        roots = x.sqrt()  # here
        print(harmless, 2 * roots)
    """,
    ).fault
    assert fault.spoilt == ("a result that the program reads",)


def test_steps_before_the_first_are_not_checked(watched):
    script = LOOP.format(
        "z.sum() + torch.tensor(step - 1.5).log() + torch.tensor(3.0 - step).log()"
    )
    assert watched(START, script, from_step=2).fault.step == 3


def test_a_nan_is_not_blamed_for_an_error_of_shapes():
    with pytest.raises(RuntimeError, match="size"), numlens.watch() as explanation:
        torch.optim.SGD([torch.zeros(1)], 0.1)
        torch.tensor([-1.0, 1.0]).sqrt() - torch.ones(3)
    assert explanation.faults == ()
