"""How a script runs, fails and is interrupted under ``numlens trace`` and ``numlens replay``."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.torch.scripts import JSON, SUM, posix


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
