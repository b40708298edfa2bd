"""A failed write loses and overwrites nothing."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from numlens import NumlensError
from numlens._files import write_files


def test_a_link_keeps_its_target_and_a_file_its_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o750)
    link.symlink_to(real)
    write_files({link: b"new"})
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o750,
    )


def test_a_late_failure_puts_the_earlier_files_back(tmp_path, monkeypatch):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    first.write_text("old")
    replace = Path.replace

    def fail_on_third(self, target):
        if target == third:
            raise OSError(28, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_on_third)
    with pytest.raises(NumlensError, match="third: No space left"):
        write_files({first: b"new", second: b"new", third: b"new"})
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "old"}


def test_a_read_only_file_is_refused_with_all_the_others(tmp_path):
    free, locked = tmp_path / "free", tmp_path / "locked"
    free.write_text("old")
    locked.write_text("old")
    locked.chmod(0o444)
    with pytest.raises(NumlensError, match="locked: it is read-only"):
        write_files({free: b"new", locked: b"new"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


def test_a_file_is_copied(tmp_path):
    (tmp_path / "source").write_text("text")
    write_files({tmp_path / "copy": tmp_path / "source"})
    assert (tmp_path / "copy").read_text() == "text"


# Sends itself a signal at the Nth call that changes the folder, and checks the files at each call.
SIGNALLED = """
import signal, sys
from pathlib import Path
from numlens._files import write_files

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
paths, countdown = [Path(name) for name in "abc"], int(sys.argv[2])

def on_event(event, arguments):
    global countdown
    if event in ("os.rename", "os.remove", "os.chmod"):
        assert all(path.read_text() in ("old", "new") for path in paths)
        countdown -= 1
        if countdown == 0:
            signal.raise_signal(signal.Signals[sys.argv[1]])

sys.addaudithook(on_event)
write_files(dict.fromkeys(paths, b"new"))
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_after_a_signal_at_any_step_all_files_are_changed_or_none(tmp_path, name):
    seen = set()
    for step in itertools.count(1):
        for file in "abc":
            (tmp_path / file).write_text("old")
        command = [sys.executable, "-c", SIGNALLED, name, str(step)]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert sorted(os.listdir(tmp_path)) == ["a", "b", "c"]
        (content,) = {path.read_text() for path in tmp_path.iterdir()}
        if run.returncode == 0:
            break
        assert run.returncode == -signal.Signals[name], run.stderr
        seen.add(content)
    assert seen == {"old", "new"}
