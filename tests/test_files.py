"""A failed write loses and overwrites nothing."""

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
