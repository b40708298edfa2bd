"""``numlens replay`` as a user runs it."""

import os

import pytest
import torch

from tests.torch.scripts import JSON


def test_replay_starts_fresh_processes(source, numlens_command):
    script = source("""
        torch.tensor([int(input())])
        torch.tensor([hash(word) for word in ("a", "b")])  # here
        print("once")
    """)
    run = numlens_command("replay", "script.py", stdin="7\n")
    assert run.returncode == 1
    assert run.stdout.startswith("once\nND290 after 1 equal operation, the values that enter")
    assert f"script.py:{script.marked[0]}:1" in run.stdout


def test_a_recording_is_compared_in_another_folder(source, numlens_command, tmp_path, environment):
    text = """
        import itertools, sys
        torch.manual_seed(0); torch.set_num_threads(int(sys.argv[1]))
        for step in itertools.count():
            x = torch.randn(3)
            x * (step == 20 and torch.get_num_threads())  # here
    """
    source(text)
    saved = numlens_command("replay", "--save", "one.rec", "--max-ops", "99", "script.py", "1")
    assert (saved.returncode, "stopped after 99 operations" in saved.said) == (0, True)
    (tmp_path / "moved").mkdir()
    moved = source(f"\n\n{text}", "moved/edited.py")
    same = numlens_command("replay", "--against", "one.rec", "moved/edited.py", "1")
    assert (same.returncode, same.stdout) == (0, "No findings in 99 operations of 2 runs.\n")
    assert "no proof" in same.said and "numlens trace" in same.said
    other = numlens_command("replay", "--against", "one.rec", *JSON, "moved/edited.py", "2")
    (finding,) = other.findings
    assert (finding["line"], finding["code"]) == (moved.marked[0], "ND290")
    assert finding["notes"][-1]["message"] == "thread count: 1 in the recording, 2 in run 1"
    assert not os.listdir(environment["TMPDIR"])


def test_save_overwrites_nothing_else(source, numlens_command, tmp_path):
    script = source("torch.ones(1); 1 / 0")
    assert (
        "will not overwrite" in numlens_command("replay", "--save", "script.py", "script.py").said
    )
    assert "1 / 0" in script.path.read_text()
    assert numlens_command("replay", "--save", "run.rec", "script.py").returncode == 2
    assert not (tmp_path / "run.rec").exists()


def test_one_run_alone_is_refused(numlens_command):
    assert "nothing to compare" in numlens_command("replay", "--runs", "1", "script.py").said


@pytest.mark.exhaustive
def test_a_real_race_is_caught(source, numlens_command):
    script = source("""
        torch.manual_seed(0); torch.set_num_threads(4)
        bias = torch.randn(10, requires_grad=True)
        for _ in range(8):
            y = bias[torch.randint(10, (2_000_000,))]  # here
            (y * torch.randn(len(y))).sum().backward()
    """)
    (finding,) = numlens_command("replay", *JSON, "script.py").findings
    assert (finding["line"], finding["code"]) == (script.marked[0], "ND102")


@pytest.mark.exhaustive
def test_spawned_workers_find_the_script(source, numlens_command):
    source("""
        class Noise(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, n): return torch.rand(2)
        if __name__ == "__main__":
            torch.manual_seed(0)
            options = {"num_workers": 2, "multiprocessing_context": "spawn"}
            print(sum(torch.utils.data.DataLoader(Noise(), **options)))
    """)
    run = numlens_command("replay", "script.py")
    assert (run.returncode, "worker processes started at script.py:9" in run.said) == (0, True)


@pytest.mark.exhaustive
def test_a_later_run_that_fails_shows_its_error(source, numlens_command):
    source("import os; torch.ones(1); os.mkdir('made'); torch.ones(2)")
    run = numlens_command("replay", *JSON, "script.py")
    assert (run.returncode, run.findings) == (2, [])
    assert "Traceback" in run.stderr and "run 2 of the script failed: FileExistsError" in run.said


@pytest.mark.exhaustive
def test_nothing_is_saved_if_a_later_run_fails(source, numlens_command, tmp_path):
    source("import os; torch.ones(1); os.mkdir('made')")
    run = numlens_command("replay", "--runs", "2", "--save", "run.rec", "script.py")
    assert (run.returncode, (tmp_path / "run.rec").exists()) == (2, False)


def test_save_keeps_what_the_script_wrote_under_that_name(source, numlens_command, tmp_path):
    source("torch.save(torch.ones(1), 'weights.pt')")
    run = numlens_command("replay", "--save", "weights.pt", "script.py")
    assert (run.returncode, "will not overwrite weights.pt" in run.said) == (2, True)
    assert torch.load(tmp_path / "weights.pt").tolist() == [1]
