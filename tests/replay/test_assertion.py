"""The first difference between two runs and its cause, through ``assert_reproducible``."""

import itertools
import re
import subprocess
import sys
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import numlens

# In each case ``call`` counts the calls from 0, and stands for whatever differs between runs.
DIFFERING = {
    "unseeded": (
        "ND201",
        """
        torch.ones(3).mul(2)
        torch.default_generator.manual_seed(call)
        nn.Linear(3, 3)  # here
        """,
    ),
    "reseeded": (
        "ND204",
        """
        torch.manual_seed(0); x = torch.randn(99)
        torch.manual_seed(call)
        F.dropout(x)  # here
        """,
    ),
    "own generator": (
        "ND204",
        "torch.randperm(99, generator=torch.Generator().manual_seed(call))  # here",
    ),
    "a list": ("ND290", "x = torch.tensor([1, call])  # here\nx + 1"),
    "an array": ("ND290", "x = torch.from_numpy(np.full(3, call))  # here\nx[1:] + 1"),
    "the second of two arrays": (
        "ND290",
        """
        x = torch.from_numpy(np.ones(3))
        y = torch.as_tensor(np.full(3, call))  # here
        x + y
        """,
    ),
    "an array that only Python reads": (
        "ND290",
        "torch.from_numpy(np.full(3, call)).tolist()  # here",
    ),
    "an array changed later": (
        "ND290",
        """
        array = np.zeros(3); x = torch.from_numpy(array); x + 1
        array[1] = call
        x + 1  # here
        """,
    ),
    "a tensor changed through NumPy": (
        "ND290",
        "x = torch.zeros(3); x.numpy()[1] = call\nx.sum()  # here",
    ),
    "a row of a large array": (
        "ND290",
        """
        array = np.zeros((2048, 1024)); x = torch.from_numpy(array); array[5] = call
        x[[1, 2]]
        x[[4, 5]]  # here
        """,
    ),
    "dropout under inference mode": (
        "ND201",
        """
        torch.manual_seed(call)
        with torch.inference_mode():
            x = F.linear(torch.ones(9, 9), torch.eye(9)).T.reshape(-1).to(torch.float64)
            F.dropout(x)  # here
        """,
    ),
    "a number": ("ND290", "x = torch.ones(3)\nx * (call + 0.5)  # here"),
    "a slice": ("ND290", "x = torch.arange(9)\nx = x[call : call + 2]  # here\nx + 1"),
    "a shape": ("ND290", "torch.zeros(call + 1)  # here"),
    "a sign of zero": ("ND290", "torch.tensor([-0.0 if call else 0.0])  # here"),
    "a sparse tensor": ("ND290", "s = torch.eye(3).to_sparse()\ns * (call + 1)  # here"),
    "an optimiser's step": (
        "ND290",
        """
        w = torch.ones(3, requires_grad=True); w.sum().backward()
        torch._foreach_add_([w.data], [w.grad], alpha=call + 1)  # here
        """,
    ),
    "a detour": (
        "ND490",
        """
        x = torch.ones(3)
        for step in range(4):
            x = x + 1
            if step == 2 and call:
                x = x.sin()  # here
        """,
    ),
    "one more turn": (
        "ND490",
        """
        def finish(x): return x.sum()
        x = torch.ones(3)
        for _ in range(3 - call):
            x = x * 2  # here
        finish(x)
        """,
    ),
    "an early end": ("ND490", "x = torch.ones(3)\nif not call: x.cos()  # here"),
    "the same operation in another branch": (
        "ND490",
        "x = torch.ones(3)\nif call: x * 2  # here\nelse: x * 3",
    ),
    "a thread": (
        "ND290",
        """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool: x = pool.submit(torch.full, (3,), call).result()
        x + 1  # here
        """,
    ),
    "a worker": (
        "ND290",
        """
        torch.manual_seed(0)
        for batch in torch.utils.data.DataLoader(torch.ones(4).numpy() * call, num_workers=1):
            batch * 2  # here
        """,
    ),
    "a worker without a seed": (
        "ND201",
        """
        torch.manual_seed(call)
        collate = lambda items: torch.rand(3)
        for batch in torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=collate):
            batch * 2  # here
        """,
    ),
    "a shuffling loader without a seed": (
        "ND201",
        """
        torch.manual_seed(call)
        for batch in torch.utils.data.DataLoader(range(9), shuffle=True, num_workers=1):  # here
            batch * 2
        """,
    ),
    "the statistics of a batch norm": (
        "ND290",
        "layer = nn.BatchNorm1d(3, momentum=call / 2)\nlayer(torch.eye(3))  # here",
    ),
    "a saved entry": ("ND290", "torch.save({'w': torch.ones(2), 'ids': [call]}, 'a.pt')  # here"),
    "files in another order": (
        "ND290",
        "for n, ids in enumerate([[1], [2]][:: 1 - 2 * call]): torch.save(ids, f'{n}.pt')  # here",
    ),
    "a saved array": ("ND290", "torch.ones(1)\nnp.savez('a.npz', ids=np.full(2, call))  # here"),
    "tensors in another order": (
        "ND290",
        "parts = [torch.ones(2), torch.zeros(2)]\ntorch.stack(parts[:: 1 - 2 * call])  # here",
    ),
    "another of two tensors": ("ND290", "x = torch.arange(4.0).unbind()\nx[call].sin()  # here"),
    "memory of another size": ("ND290", "torch.empty(call + 1).fill_(2)  # here"),
    "unwritten memory": (
        "ND106",
        "x = torch.empty(4); x[:3] = 1; y = x.clone()\ny.sum()  # here",
    ),
    "a weight that is never set": (
        "ND106",
        "w = nn.Parameter(torch.Tensor(3, 3))\nF.linear(torch.ones(2, 3), w, w[0])  # here",
    ),
}

AGREEING = {
    "memory that is written in parts": """
        x = torch.empty(6, 4)
        x[0] = 1; x[torch.tensor([1, 2])] = 2.0; x.index_copy_(0, torch.tensor([3]), x[:1] * 3)
        y = torch.cat([x, x]).double()
        x[:4].sum(), y[:4].sum(), torch.where(torch.arange(6)[:, None] < 4, x, 0).sum()
    """,
    "memory that is written whole": """
        torch.manual_seed(0)
        a, b, c = torch.empty(3, 3), torch.empty(0), torch.ones(3, 3)
        torch.zeros_like(a) + a.new_ones(3), torch.addmm(a, c, c, beta=0)
        torch.mm(c, c, out=a).sum(), torch.add(c, 1, out=b).sum(), torch.Tensor(5).normal_() * 2
        c.resize_(4, 3)[3] = 5; c.sum()
        torch.empty(3, dtype=torch.long).fill_(2) + 1
    """,
    "an array that is written after it is wrapped": """
        x = torch.from_numpy(np.full(4, call + 0.5))
        x[torch.tensor([0, 1])] = 1.0; x[2:] = 2
        x.sum()
        array = np.full(4, call); y = torch.from_numpy(array); array[:] = 3; y.sum()
    """,
    "a loader that needs no seed": """
        torch.manual_seed(call)
        for batch in torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2): batch.sum()
    """,
    "workers that finish in another order": """
        import time
        class Slow(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, n):
                time.sleep(0.1 * ((n + call) % 2))
                return {"x": torch.rand(n + 1), "y": torch.ones(2, dtype=torch.long)}
        torch.manual_seed(0)
        for batch in torch.utils.data.DataLoader(Slow(), num_workers=2): batch["x"].sum()
    """,
    "a generator that is not drawn from": """
        torch.manual_seed(call); q = torch.ones(1, 1, 2, 2)
        F.scaled_dot_product_attention(q, q, q), F.dropout(q, 0.0)
    """,
    "kernels with work areas": """
        torch.manual_seed(0); x = torch.randn(5, 2, 4, requires_grad=True)
        y = nn.LSTM(4, 4)(x)[0].log_softmax(2)
        F.ctc_loss(y, torch.tensor([[1, 2], [3, 0]]), [5, 3], [2, 1]).backward()
        nn.BatchNorm1d(2).eval()(x), nn.EmbeddingBag(3, 2)(torch.tensor([[0, 1]]))
    """,
    "a tensor that is resized after use": "x = torch.ones(2) + 1; x.resize_(99)",
    "a line with a comment": "x = torch.tensor([call])  # numlens: ignore[ND290]\nx + 1",
    "a saved set, and a path of the run's own": """
        import os
        os.makedirs(folder := os.path.abspath(f"run{call}"))
        words = {"a": 1, "b": 2} if call else {"b": 2, "a": 1}
        torch.save({"words": words, "best": f"{folder}/best.pt"}, f"{folder}/last.pt")
    """,
    "not a number": "torch.zeros(3) / 0",
}


def repeated(script):
    calls = itertools.count()
    return lambda: script.run(call=next(calls)) and None


def failure(function):
    with pytest.raises(AssertionError) as caught:
        numlens.assert_reproducible(function)
    return str(caught.value)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("case", DIFFERING)
def test_the_first_difference_is_named_with_its_cause(source, case):
    code, text = DIFFERING[case]
    script = source(text)
    message = failure(repeated(script))
    assert message.startswith(f"calls 1 and 2 first differ at script.py:{script.marked[0]}\n")
    assert f"\n{code} " in message


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.parametrize("case", AGREEING)
def test_there_is_no_false_alarm(source, case):
    assert numlens.assert_reproducible(repeated(source(AGREEING[case]))) is None


def test_a_race_in_the_backward_pass_belongs_to_its_forward_line(source, monkeypatch):
    script = source("""
        torch.manual_seed(0); x = torch.randn(3, requires_grad=True)
        y = x[torch.arange(99) % 3]  # here
        (y * torch.randn(99)).sum().backward()
    """)
    # A real race needs idle cores. This one moves the kernel's last bit in the second call.
    from numlens._torch.operators import DispatchedCall

    run, nudges = DispatchedCall.run, iter([1.0, 1 + 2e-7])
    racing = lambda c: run(c) * next(nudges) if c.operator.kernel == "index_put" else run(c)  # noqa: E731
    monkeypatch.setattr(DispatchedCall, "run", racing)
    message = " ".join(failure(repeated(script)).split())
    assert f"script.py:{script.marked[0]}" in message
    assert re.search(r"ND102 after \d+ equal operations, a race: indexing by a tensor", message)
    assert "in the backward pass; deterministic mode fixes it" in message


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_workers_data_is_told_from_a_loaded_file(source):
    assert "from a worker process" in failure(repeated(source(DIFFERING["a worker"][1])))
    script = source("""
        if not call: torch.save(torch.ones(3), "state.pt")
        state = torch.load("state.pt")
        torch.save(state + 1, "state.pt")
    """)
    script.run(call=0)
    assert "reads a loaded tensor" in failure(lambda: script.run(call=1))


def test_it_counts_the_operations_that_agreed(source):
    script = source("x = torch.ones(3)\nfor _ in range(6): x = x + 1\nx * call")
    assert "after 7 equal operations" in failure(repeated(script))


def test_it_says_when_a_difference_washes_out(source):
    script = source("x = torch.full((3,), call); x.zero_(); x + 1; x + 2")
    assert "the last 3 operations agree again" in failure(repeated(script))


def test_a_later_run_can_be_the_one_that_differs(source):
    script = source("torch.ones(2) * (call == 2)")
    numlens.assert_reproducible(repeated(script))
    with pytest.raises(AssertionError, match="calls 1 and 3"):
        numlens.assert_reproducible(repeated(script), runs=3)


def test_state_left_by_the_first_call_is_explained():
    weight = torch.zeros(3)
    assert "start from the same state" in " ".join(failure(lambda: weight.add_(1)).split())


def test_returned_values_are_compared():
    calls = itertools.count()
    assert "return different values" in failure(lambda: {"loss": [next(calls), torch.ones(2)]})
    numlens.assert_reproducible(lambda: (object(), float("nan"), torch.ones(2).numpy()))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: SimpleNamespace(history=deque([n])),
        lambda n: {frozenset({n, "a"})},
        lambda n: torch.nn.Dropout(n / 2),
        lambda n: np.random.default_rng(n),
        lambda n: np.array([None, n]),
    ],
)
def test_returned_objects_are_compared_by_their_contents(make):
    calls = itertools.count()
    assert "return different values" in failure(lambda: make(next(calls)))
    numlens.assert_reproducible(lambda: make(0))


async def later():
    return torch.randn(1)


@pytest.mark.parametrize(
    "function",
    [later, lambda: (torch.randn(1) for _ in "a"), lambda: {"losses": map(torch.randn, [1])}],
)
def test_work_that_has_not_run_is_refused(function):
    with pytest.raises(numlens.NumlensError, match="has not run"):
        numlens.assert_reproducible(function)


def test_a_process_that_cannot_be_seen_is_refused():
    with pytest.raises(numlens.NumlensError, match="cannot see the processes started at"):
        numlens.assert_reproducible(lambda: subprocess.run([sys.executable, "-c", ""]))


def test_an_error_in_the_function_passes_through():
    with pytest.raises(ZeroDivisionError):
        numlens.assert_reproducible(lambda: 1 / 0)


@pytest.mark.parametrize(("fn", "runs"), [(3, 2), (list, 1)])
def test_misuse_is_refused(fn, runs):
    with pytest.raises(numlens.NumlensError):
        numlens.assert_reproducible(fn, runs=runs)
