"""Two gloo ranks with DistributedDataParallel under ``torchrun``, on a network of their own."""

import pytest

# A thread of gloo's that is still at work when Python exits aborts the process, with or without
# numlens. The threads end with the group, which the model holds, as does a module of PyTorch's that
# is first imported once there is one.
TRAIN = """
    import gc, sys, torch._dynamo, torch.distributed as dist
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 9), nn.Linear(9, 1)))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        x = torch.randn(24, 4)
        if rank == 1 and step == 2 and "bug" in sys.argv:
            sys.modules["numlens._torch.catalog_match"].CatalogMatcher.of = None
        if rank == 1:
            x = x * x[:, 0].cumsum(0)[:, None]  # here
        if rank == 1 and step == 2 and "fail" in sys.argv:
            raise ValueError("no more")
        if rank == 1 and step == 2:
            x = x + (random.random() if "vary" in sys.argv else 0.5)  # here
        y = torch.zeros(3, 1).index_add(0, torch.arange(24) % 3, model(x))  # here
        y.square().mean().backward()
        optimiser.step()
    del model
    dist.destroy_process_group()
    gc.collect()
"""


def test_trace_merges_the_ranks(source, torchrun):
    scan, _, pool = source(TRAIN).marked
    run = torchrun("trace", "script.py")
    assert run.places == [(scan, [1]), (pool, [0, 1])]
    assert [finding["calls"] for finding in run.findings] == [4, 8]
    assert run.returncode == 1


@pytest.mark.exhaustive
def test_replay_keeps_the_ranks_apart(source, torchrun, numlens_command, tmp_path):
    _, noise, _ = source(TRAIN).marked
    assert torchrun("replay", "--save", "run.rec", "script.py").returncode == 0
    assert sorted(path.name for path in tmp_path.glob("*.rec")) == [
        "run.rank0.rec",
        "run.rank1.rec",
    ]
    same = torchrun("replay", "--against", "run.rec", "script.py")
    assert (same.returncode, same.findings) == (0, [])
    other = torchrun("replay", "--against", "run.rec", "script.py", "vary")
    assert other.places == [(noise, [1])]
    assert "reaches 1 other rank" in other.findings[0]["notes"][-1]["message"]
    assert "on 2 ranks" in numlens_command("replay", "--against", "run.rec", "script.py").said


@pytest.mark.exhaustive
def test_replay_reruns_and_bounds_all_ranks_together(source, torchrun):
    _, noise, _ = source(TRAIN).marked
    assert torchrun("replay", "script.py", "vary").places == [(noise, [1])]
    bounded = torchrun("replay", "--max-ops", "60", "script.py", "vary")
    assert (bounded.returncode, bounded.findings, bounded.errors) == (0, [], [])


@pytest.mark.exhaustive
def test_a_failing_rank_is_named_and_the_rest_reported(source, torchrun):
    source(TRAIN)
    run = torchrun("trace", "script.py", "fail")
    assert len(run.findings) == 2
    assert "on rank 1, the script failed: ValueError: no more" in run.errors


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", [("trace",), ("replay", "--save", "run.rec")])
def test_numlens_failing_on_one_rank_is_named_and_saves_nothing(source, torchrun, command):
    script = source(TRAIN)
    (error,) = torchrun(*command, "script.py", "bug").errors
    assert error.startswith("on rank 1, numlens could not watch the whole run")
    assert not list(script.path.parent.glob("*.rec"))


@pytest.mark.exhaustive
def test_impact_across_ranks(source, torchrun):
    source(TRAIN + "    print(y.tolist())\n")
    run = torchrun("trace", "--impact", "script.py")
    assert (run.errors, [f["notes"] for f in run.findings]) == ([], [[], []])
    assert all(f["impact"] > 0 for f in run.findings)


@pytest.mark.exhaustive
def test_compare_names_the_rank_on_which_the_runs_part(source, torchrun):
    source(TRAIN)
    assert torchrun("compare", "script.py", "script.py").returncode == 0
    run = torchrun("compare", "script.py", "script.py vary")
    assert (run.findings[0]["op"], run.findings[0]["ranks"]) == ("batch", [1])
    assert run.report["comparison"]["parted_at"] == 3
