"""Two gloo ranks with DistributedDataParallel under ``torchrun``, on a network of their own."""

import json
import subprocess
import sys

import pytest

from numlens._report import Finding, Note
from numlens._runtime.launch.ranks import Ranks
from numlens._runtime.outcome import Outcome, merge

pytest.importorskip("torch")

# torchrun listens on every interface, so it runs where there is only loopback.
ISOLATED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1")

TRAIN = """
    import sys, torch.distributed as dist
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 9), nn.Linear(9, 1)))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        x = torch.randn(24, 4)
        if rank == 1:
            x = x * x[:, 0].cumsum(0)[:, None]  # here
        if rank == 1 and step == 2 and "fail" in sys.argv:
            raise ValueError("no more")
        if rank == 1 and step == 2:
            x = x + (random.random() if "vary" in sys.argv else 0.5)  # here
        y = torch.zeros(3, 1).index_add(0, torch.arange(24) % 3, model(x))  # here
        y.square().mean().backward()
        optimiser.step()
    dist.destroy_process_group()
"""


@pytest.fixture
def torchrun(numlens_command, environment, tmp_path):
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a network namespace")
    environment["GLOO_SOCKET_IFNAME"] = "lo"

    def run(command, *arguments):
        output = tmp_path / "report.json"
        output.unlink(missing_ok=True)
        options = ("--format=json", "--output", output.name)
        launcher = (*ISOLATED, sys.executable, *TORCHRUN)
        result = numlens_command(command, *options, *arguments, launcher=launcher)
        assert output.exists(), result.stderr
        report = json.loads(output.read_text())
        result.errors = [error["message"] for error in report["errors"]]
        result.findings = report["findings"]
        result.places = [(f["line"], f["ranks"]) for f in result.findings]
        return result

    return run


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
def test_impact_across_ranks(source, torchrun):
    source(TRAIN + "    print(y.tolist())\n")
    assert all(f["impact"] > 0 for f in torchrun("trace", "--impact", "script.py").findings)


def test_another_launcher_gets_a_file_a_rank(monkeypatch, tmp_path):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "3")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    ranks = Ranks()
    assert ranks.reports and ranks.output(tmp_path / "out.json").name == "out.rank3.json"


def test_merging_sums_calls_and_joins_callers():
    def outcome(caller, phase):
        place = {"path": "a.py", "line": 1, "column": 1, "end_line": 1, "end_column": 2}
        note = Note(message="called from here", path="b.py", line=caller)
        finding = Finding(
            **place, code="ND101", message="m", help="h", phase=phase, calls=2, notes=(note,)
        )
        return Outcome.loads(Outcome(findings=[finding], remarks=["r"], operations=5).dumps())

    merged = merge([(0, outcome(7, "forward")), (2, outcome(8, "backward"))])
    (finding,) = merged.findings
    assert (finding.calls, finding.ranks, finding.phase) == (4, (0, 2), "both")
    assert [note.line for note in finding.notes] == [7, 8]
    assert (merged.remarks, merged.operations) == (["r"], 10)
