"""Each file in ``cases`` marks the lines to report: ``# ND101``, or ``# ND101?`` if only possible.

``# --- name.py`` starts another file of the same project, and ``# torch 2.1`` sets the release.
"""

import re
from pathlib import Path

import pytest

import numlens

CASES = sorted((Path(__file__).parent / "cases").glob("*.txt"))


def projects():
    for path in CASES:
        for block in re.split(r"(?m)^# === ", path.read_text(encoding="utf-8"))[1:]:
            title, _, text = block.partition("\n")
            yield pytest.param(text, id=f"{path.stem}: {title}")


@pytest.mark.parametrize("text", list(projects()))
def test_marked_lines_are_reported_and_no_others(project, text):
    parts = ["case.py", *re.split(r"(?m)^# --- (\S+)\n", text)]
    files = dict(zip(parts[::2], parts[1::2], strict=True))
    project(files)
    wanted = {
        (name, number, mark)
        for name, source in files.items()
        for number, line in enumerate(source.split("\n"), 1)
        for mark in re.findall(r"(?<=[#,] )ND\d{3}\??", line)
    }
    release = re.search(r"(?m)^# torch (\S+)", text)
    findings = numlens.lint(torch_version=release[1] if release else "2.13", no_cache=True)
    found = {(f.path, f.line, f.code + "?" * (f.confidence == "possible")) for f in findings}

    def shown(marks):
        return [f"{m}: {files[p].splitlines()[n - 1].strip()}" for p, n, m in sorted(marks)]

    assert not found ^ wanted, f"missed {shown(wanted - found)}, and false {shown(found - wanted)}"
