"""Which differences are listed, and what each reaches, for two calls in this process."""

import pytest
import torch
import torch._dynamo  # Else the first optimizer imports it, and only the first call has its work.

from numlens._replay.recorder import Recorder
from numlens._replay.recording import Recording, RecordingWriter
from numlens._replay.records import RecordingHeader
from numlens._replay.verdict import RunJudge
from numlens._torch.watcher import Watcher

MODEL = """
import time
torch.manual_seed(0)
model = nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters())
def train(x):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()
"""
WEIGHTS = "the weights"
# Each marked line is one finding, with what it reaches. ``call`` stands for what differs.
CASES = {
    "a timer, and then the data": """
        took = torch.tensor(time.perf_counter()).item()  # here
        train(torch.tensor([[1.0, 2.0, call]]))  # here
        torch.save(model.state_dict(), "model.pt")
    """,
    "a number that only a file gets": """
        train(torch.ones(2, 3))
        score = torch.full((9,), float(call)).sum()  # here
        torch.save({"model": model.state_dict(), "score": score}, "model.pt")
    """,
    "losses that come back from Python": """
        losses = [train(torch.full((2, 3), call + 1.0)) for _ in range(3)]  # here
        torch.tensor(losses).mean()
        torch.ones(2) * losses[0]
    """,
    "sizes that follow from the data": """
        x = torch.arange(9.0) * (call + 1)  # here
        kept = x[x > 4]
        torch.zeros(len(kept)).fill_(3)
        train(torch.ones(len(kept), 3) * kept[:, None])
    """,
    "one generator at many lines": """
        torch.manual_seed(call)
        noise = torch.randn(2, 3)  # here
        train(noise + torch.rand(3))
        torch.manual_seed(0)
        torch.randn(3)
        torch.randn(3, generator=torch.Generator().manual_seed(0))
    """,
    "a shuffling loader": """
        torch.manual_seed(call)
        data = torch.utils.data.TensorDataset(torch.arange(60.0).view(20, 3))
        for (x,) in torch.utils.data.DataLoader(data, 4, shuffle=True):  # here
            train(x)
    """,
    "weights that are loaded over": """
        torch.manual_seed(call)
        model = nn.Linear(3, 1)  # here
        model.load_state_dict({"weight": torch.ones(1, 3), "bias": torch.ones(1)})
        model(torch.ones(3))
    """,
    "a detour, and then the data": """
        if call: torch.ones(5).cos().sum()  # here
        for _ in range(2): train(torch.ones(2, 3))
        train(torch.tensor([[1.0, 2.0, call]]))  # here
    """,
    "a tensor that is trained by hand": """
        w = torch.ones(3, requires_grad=True)
        (w * torch.tensor([1.0, 2.0, call])).sum().backward()  # here
        with torch.no_grad(): w -= w.grad
    """,
    "a model that is freed": """
        def main():
            norm = nn.BatchNorm1d(3)
            norm(torch.eye(3) * (call + 1))  # here
        main()
        torch.ones(1)
    """,
}
REACHED = {
    "a timer, and then the data": [(), (WEIGHTS, "model.pt")],
    "a number that only a file gets": [("model.pt",)],
    "weights that are loaded over": [()],
    "a detour, and then the data": [(), (WEIGHTS,)],
}


def judged(script, folder):
    runs = []
    for call in range(2):
        path, header = folder / f"{call}.rec", RecordingHeader()
        with Recorder(Watcher(str(folder)), RecordingWriter(path, header), header).recording():
            script.run(call=call)
        runs.append([Recording(path, f"call {call}")])
    return RunJudge(*runs).judge()


@pytest.mark.parametrize("case", CASES)
def test_each_cause_is_listed_with_what_it_reaches(source, tmp_path, case):
    script = source(MODEL + CASES[case].replace("\n        ", "\n"))
    verdict = judged(script, tmp_path)
    reached = REACHED.get(case, [(WEIGHTS,)])
    found = [(each.finding.line, each.finding.reaches) for each in verdict.diagnoses]
    assert found == list(zip(script.marked, reached, strict=True))
    differing = {result.name for result in verdict.results if not result.agrees}
    assert differing == {name for names in reached for name in names}


@pytest.mark.parametrize(
    ("picked", "words"),
    [
        ("parts[:: 1 - 2 * call]", "same tensors in another order"),
        ("parts[call::2]", "other tensors"),
    ],
)
def test_other_inputs_are_told_from_a_race(source, tmp_path, picked, words):
    script = source(f"parts = [torch.full((2,), n) for n in range(4)]\ntorch.stack({picked})")
    ((finding, _),) = judged(script, tmp_path).diagnoses
    assert words in finding.message


def test_a_race_that_is_rounded_away_once_still_reaches_the_weights(source, tmp_path):
    shifts = iter([0, 0, 1e-6, 1e-6])
    library = torch.library.Library("numlens_race", "DEF")
    library.define("jitter(Tensor t) -> Tensor")
    library.impl("jitter", lambda t: t + next(shifts), "CPU")
    script = source(f"""{MODEL}
for step in range(2):
    x = torch.ops.numlens_race.jitter(model.weight.detach())  # here
    train(x.round(decimals=2) + call)  # here
""")
    found = [each.finding for each in judged(script, tmp_path).diagnoses]
    assert [(each.line, each.reaches) for each in found] == [(n, (WEIGHTS,)) for n in script.marked]
