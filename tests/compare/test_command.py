"""``numlens compare`` on commands, and on files that are no saved runs."""

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from numlens._cli import cli
from tests.compare.programs import TRAIN, save
from tests.torch.scripts import JSON


def test_a_saved_run_stands_in_for_a_command(source, numlens_command):
    source(TRAIN)
    saved = numlens_command("compare", "--max-steps", "5", "--save", "one.run", "-m script")
    assert (saved.returncode, "saved 5 steps" in saved.said) == (0, True)
    run = numlens_command(
        "compare", *JSON, "one.run", "OMP_NUM_THREADS=1 python script.py resume order"
    )
    assert (run.returncode, run.findings[0]["op"]) == (1, "batch")
    assert run.report["evidence"]["setup"]["thread_count"] == "1"


@pytest.mark.exhaustive
def test_spawned_ranks_are_compared(source, numlens_command):
    source("""
        import sys
        def train(rank, scale):
            model = nn.Linear(3, 1)
            model(torch.randn(4, 3) * scale**rank).sum().backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, (len(sys.argv),), nprocs=2)
    """)
    assert numlens_command("compare", "script.py", "script.py").returncode == 2
    (finding,) = numlens_command("compare", "--pin", *JSON, "script.py", "script.py two").findings
    assert finding["notes"][-1]["message"].startswith("in process 2 (started at script.py:")


def invoked(*words):
    result = CliRunner().invoke(cli, ["compare", *words])
    result.said = " ".join(result.stderr.split())
    return result


def test_runs_without_an_optimizer_do_not_pass(source):
    script = source("nn.Tanh()(torch.ones(2))")
    run = invoked(save(script, "one.run"), save(script, "other.run"))
    assert (run.exit_code, "takes no step" in run.said) == (2, True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data.replace(b'"version":1', b'"version":2'), "version 2 of the format"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data.replace(b'{"step":[', b'{"step":[1,', 1), "is damaged"),
        (lambda data: data.replace(b"numlens run", b"numlens recording"), "for `numlens replay"),
        (lambda data: b"", "neither a script nor a saved run"),
    ],
)
def test_a_bad_file_is_refused(source, tmp_path, change, words):
    sound = save(source(TRAIN), "one.run", "short")
    (tmp_path / "bad.run").write_bytes(change((tmp_path / sound).read_bytes()))
    run = invoked(sound, "bad.run")
    assert (run.exit_code, words in run.said) == (2, True), run.said


def test_damage_never_ends_in_an_error_of_numlens(source, tmp_path):
    data = (tmp_path / save(source(TRAIN), "one.run", "short")).read_bytes()
    (tmp_path / "copy.run").write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    assert invoked("one.run", "copy.run").exit_code == 0

    @settings(
        derandomize=True,
        max_examples=150,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, len(data)), st.integers(0, 9), st.text('019.-e[]{},"AZ/', max_size=3))
    def damaged(start, length, patch):
        (tmp_path / "bad.run").write_bytes(data[:start] + patch.encode() + data[start + length :])
        assert "numlens itself" not in invoked("--format=html", "one.run", "bad.run").said

    damaged()


@pytest.mark.parametrize(
    "words",
    [
        ("--save", "data.txt", "script.py"),
        ("--save", "one.run", "script.py one.run"),
        ("-o", "one.run", "one.run", "script.py"),
        ("-o", "data.txt", "one.run", "script.py --data=data.txt"),
        ("script.py",),
        ("script.py 'open", "script.py"),
        ("", "script.py"),
    ],
)
def test_a_wrong_command_runs_and_replaces_nothing(source, tmp_path, words):
    save(source(TRAIN), "one.run", "short")
    (tmp_path / "data.txt").write_text("1 2 3")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run = invoked(*words)
    assert (run.exit_code, "numlens itself" in run.said) == (2, False)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
