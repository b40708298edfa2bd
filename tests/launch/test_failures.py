"""When numlens itself cannot go on, it says so with status 2, and loses no file."""

import os
import subprocess
import sys

import pytest

from tests.torch.scripts import JSON, SUM, posix

COMMANDS = [("trace",), ("replay", "--save", "run.rec")]
OLD_RECORDING = '{"format": "numlens recording", "version": 1}\n'
# Each runs inside the script's process, and breaks numlens there.
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))"
BUG = "import numlens._torch.catalog_match as m; m.CatalogMatcher.of = lambda *_: [][0]"


@posix
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("breakage", "words"), [(FULL_DISK, "File too large"), (BUG, "numlens itself failed at _")]
)
def test_the_script_runs_on_and_is_not_blamed(
    source, numlens_command, tmp_path, environment, command, breakage, words
):
    source(f"""
        {breakage}
        total = torch.zeros(1)
        for _ in range(300):
            try: total.add_(1), {SUM}
            except Exception: print("caught")
        print("total", total.item())
    """)
    (tmp_path / "run.rec").write_text(OLD_RECORDING)
    run = numlens_command(*command, *JSON, "script.py")
    (error,) = run.report["errors"]
    assert (run.returncode, words in error["message"]) == (2, True), run.stderr
    assert "no fault of the script" in error["message"]
    assert "total 300.0" in run.said and "caught" not in run.said and "Traceback" not in run.said
    assert (tmp_path / "run.rec").read_text() == OLD_RECORDING
    assert sorted(os.listdir(tmp_path)) == ["run.rec", "script.py"]
    assert not os.listdir(environment["TMPDIR"])


def test_an_endless_script_still_stops_under_a_bound(source, numlens_command):
    source(f"{BUG}\nwhile True: torch.ones(1)")
    run = numlens_command("replay", "--max-ops", "99", "script.py")
    assert (run.returncode, "numlens itself failed" in run.said) == (2, True)


@posix
def test_a_script_that_replaces_its_process_is_not_called_clean(source, numlens_command):
    source("import os, sys; os.execv(sys.executable, [sys.executable, '-c', ''])")
    run = numlens_command("trace", "script.py")
    assert (run.returncode, "ended without notice" in run.said) == (2, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize("command", ["trace", "replay"])
def test_a_report_that_cannot_be_delivered(tmp_path, command, redirection):
    (tmp_path / "plain.py").write_text("")
    shell = ["sh", "-c", f'"$@" {redirection}', "sh"]
    arguments = [*shell, sys.executable, "-m", "numlens", command, "plain.py"]
    run = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (run.returncode, "Traceback" in run.stderr) == (2, False)
    assert "cannot write to standard output" in run.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "trace -o data.txt train data.txt",
        "trace -o data.txt train --data=data.txt",
        "trace -o train train",
        "trace -o empty.py -m empty",
        "replay -o run.rec --against run.rec train",
        "replay -o run.rec --save run.rec train",
        "replay --save run.rec train run.rec",
        "replay --save empty.txt train --data=empty.txt",
        "replay --save empty.txt empty.txt",
        "replay --save empty.py -m empty",
    ],
)
def test_no_input_is_replaced(tmp_path, numlens_command, arguments):
    files = {"train": "print('ran')", "data.txt": "1 2 3", "run.rec": OLD_RECORDING}
    files |= {"empty.txt": "", "empty.py": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    run = numlens_command(*arguments.split())
    assert (run.returncode, run.stdout) == (2, "")
    assert "will not write" in run.said or "both name" in run.said
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_ranks_own_report_replaces_no_input(tmp_path, numlens_command, environment):
    environment |= {"PMI_RANK": "1", "PMI_SIZE": "2"}
    (tmp_path / "plain.py").write_text("")
    (tmp_path / "out.rank1.txt").write_text("data")
    run = numlens_command("trace", "-o", "out.txt", "plain.py", "out.rank1.txt")
    assert (run.returncode, (tmp_path / "out.rank1.txt").read_text()) == (2, "data")
    numlens_command("trace", "-o", "out.txt", "plain.py")
    assert "No findings" in (tmp_path / "out.rank1.txt").read_text()
