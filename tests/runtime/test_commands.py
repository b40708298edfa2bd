"""``numlens trace`` and ``numlens replay`` as a user runs them. Each run has to import PyTorch."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

pytest.importorskip("torch")

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and process groups")
SUM = "torch.zeros(3).index_add(0, torch.arange(24) % 3, torch.randn(24))"
JSON = ("--format", "json")


def test_the_script_behaves_as_under_python(tmp_path, numlens_command):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "click.py").write_text("NAME = 'a neighbour'\n")
    (tmp_path / "tools" / "show.py").write_text(
        "import atexit, os, pickle, sys, click\n"
        "print(sorted(globals()), 'torch' in sys.modules, 'numpy' in sys.modules)\n"
        "os.environ['OMP_NUM_THREADS'] = '1'\n"
        "import torch\n"
        "class Mine: pass\n"
        "print(__name__, __file__, __spec__, sys.argv, sys.path, click.NAME, input())\n"
        "print(torch.get_num_threads(), type(pickle.loads(pickle.dumps(Mine()))))\n"
        "os.chdir('tools'); torch.manual_seed(0)\n"
        f"atexit.register(lambda: print({SUM}))\n"
    )
    arguments = ["tools/show.py", "--format", "-m", "--help", "--", "two words"]
    plain = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, input="typed\n", capture_output=True, text=True
    )
    run = numlens_command("trace", "--format=json", "-o", "out.json", *arguments, stdin="typed\n")
    assert (run.stdout, run.stderr, run.returncode) == (plain.stdout, "", 1)
    (finding,) = json.loads((tmp_path / "out.json").read_text())["findings"]
    assert (finding["path"], finding["line"]) == (os.path.join("tools", "show.py"), 9)


def test_a_module_runs_and_json_keeps_standard_output(source, numlens_command):
    source(f"import sys; print(__spec__.name, sys.argv[1:]); {SUM}; sys.exit(0)", "train.py")
    run = numlens_command("trace", *JSON, "-m", "train", "-x")
    assert (run.returncode, len(run.findings), run.stderr) == (1, 1, "train ['-x']\n")
    assert run.findings[0]["notes"] == []


def test_a_failing_script_shows_its_error_and_what_was_seen(source, numlens_command):
    script = source(f"{SUM}  # here\ntorch.ones(2) @ torch.ones(3)")
    run = numlens_command("trace", *JSON, "script.py")
    assert (run.returncode, [f["line"] for f in run.findings]) == (2, script.marked)
    assert "failed: RuntimeError: inconsistent tensor size" in run.report["errors"][0]["message"]
    frames = [line for line in run.stderr.splitlines() if line.startswith("  File")]
    assert frames == [f'  File "{script.path}", line 3, in <module>']


@pytest.mark.exhaustive
@pytest.mark.parametrize("command", ["trace", "replay"])
def test_a_script_may_leave_by_os_exit(source, numlens_command, command):
    source(f"import os; torch.manual_seed(0); {SUM}; os._exit(0)")
    run = numlens_command(command, *JSON, "script.py")
    assert (run.report["errors"], "without notice" in run.said) == ([], False)


@posix
def test_a_crash_loses_no_finding(source, numlens_command):
    source(f"import os\n{SUM}\nos.kill(os.getpid(), 9)")
    run = numlens_command("trace", *JSON, "script.py")
    assert (run.returncode, len(run.findings)) == (2, 1)
    assert "killed by signal 9" in run.said


@pytest.mark.parametrize("command", ["trace", "replay"])
@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        ("", ["absent.py"], "cannot run absent.py"),
        ("", ["-m", "absent"], "No module named absent"),
        ("def (:", ["plain.py"], "failed: SyntaxError"),
        ("raise SystemExit(3)", ["plain.py"], "exited with status 3"),
        ("", ["-o", "absent/out.json", "plain.py"], "cannot write absent"),
        ("", ["-o", "plain.py", "plain.py"], "will not write a report"),
    ],
)
def test_what_cannot_run_is_refused(tmp_path, numlens_command, command, text, arguments, words):
    (tmp_path / "plain.py").write_text(text)
    run = numlens_command(command, *arguments)
    assert (run.returncode, words in run.said) == (2, True), run.stderr
    assert (tmp_path / "plain.py").read_text() == text
    assert "numlens/_" not in run.stderr


def test_a_script_without_pytorch_is_no_proof(tmp_path, numlens_command):
    (tmp_path / "plain.py").write_text("print('hello')")
    run = numlens_command("trace", "plain.py")
    assert "did not import PyTorch" in run.said and run.stdout.startswith("hello\n")


def test_impact_ranks_by_what_reaches_the_results(source, numlens_command):
    script = source("""
        group, values = torch.arange(4000) % 3, torch.randn(4000) * random.random()
        unused = torch.zeros(3).index_add(0, group, values)  # here
        print(torch.zeros(3).scatter_add(0, group, values).tolist())  # here
    """)
    run = numlens_command("trace", "--impact", *JSON, "script.py")
    matters, idle = run.findings
    assert [idle["line"], matters["line"]] == script.marked
    assert idle["impact"] == 0 and 1e-9 < matters["impact"] < 1e-3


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


def is_running(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True).stdout
    return bool(state.strip()) and not state.strip().startswith(b"Z")


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_leaves_nothing_behind(source, tmp_path, environment, name):
    source("""
        import multiprocessing, os, time
        for batch in torch.utils.data.DataLoader(torch.ones(9), num_workers=1, timeout=60):
            workers = [child.pid for child in multiprocessing.active_children()]
            print(os.getpid(), *workers, flush=True)
            time.sleep(120)
    """)
    with subprocess.Popen(
        [sys.executable, "-m", "numlens", "replay", "--save", "run.rec", "script.py"],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell starts a background job with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        started = process.stdout.readline().split()
        process.send_signal(getattr(signal, name))
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, len(started), b"Traceback" in errors) == (130, 2, False)
    deadline = time.monotonic() + 10
    while any(is_running(int(number)) for number in started) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(is_running(int(number)) for number in started)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["script.py"]
    assert not os.listdir(environment["TMPDIR"])


@posix
@pytest.mark.exhaustive
def test_an_interrupted_trace_still_reports(source, tmp_path, environment):
    source(f"import time\n{SUM}\nprint(flush=True)\ntime.sleep(120)")
    command = [sys.executable, "-m", "numlens", "trace", "script.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.terminate()
        assert b"ND101" in process.communicate(timeout=60)[0]
    assert process.returncode == 130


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
