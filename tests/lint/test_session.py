"""A session follows edits, saved or not, and answers for one file at a time."""

import re
from pathlib import Path

import pytest

from numlens import NumlensError
from numlens._lint import config
from numlens._lint.session import Session
from numlens._lint.workers import summarise_file
from numlens._source import Workspace

CASES = Path(__file__).parent / "cases"
CALLER = "import torch\nfrom helper import MODE\ntorch.nn.functional.pad(x, (1, 1), mode=MODE)\n"


def session_of(workspace, *paths, summarise=None):
    session = Session(workspace, config.load(paths, {}), summarise)
    session.update(*paths)
    return session


def test_an_unsaved_edit_of_one_file_changes_the_findings_of_another(project):
    project({"main.py": CALLER, "helper.py": "MODE = 'constant'\n"})
    workspace, parsed = Workspace(), []

    def summarise(paths):
        parsed.extend(paths)
        return [summarise_file(path, workspace) for path in paths]

    session = session_of(workspace, "main.py", "helper.py", summarise=summarise)
    assert session.outcome_of("main.py").findings == []
    workspace.update("helper.py", b"MODE = 'reflect'\n")
    session.update("helper.py")
    [found] = session.outcome_of("main.py").findings
    assert (found.line, found.column) == (3, 1)
    workspace.update("helper.py")
    session.update("helper.py")
    assert session.outcome_of("main.py").findings == [] and parsed.count("main.py") == 1


def test_a_finding_carries_its_fix(project):
    workspace = Workspace({"new.py": b"import os\nfirst = os.listdir('.')[0]\n"})
    [fix] = session_of(workspace, "new.py").outcome_of("new.py").fixes.values()
    assert [edit.text for edit in fix.edits] == ["sorted(", ")"]


def test_a_file_that_was_not_linted_is_not_called_clean(project):
    session = session_of(Workspace({"broken.py": b"def (", "gone.py": b""}), "broken.py", "gone.py")
    session.remove("gone.py")
    for path in ("broken.py", "gone.py"):
        with pytest.raises(NumlensError, match=f"cannot lint {path}"):
            session.outcome_of(path)


@pytest.mark.parametrize("path", sorted(CASES.glob("*.txt")), ids=lambda path: path.stem)
def test_one_file_has_the_findings_that_a_whole_run_gives_it(project, path):
    for block in re.split(r"(?m)^# === .*\n", path.read_text(encoding="utf-8"))[1:]:
        parts = ["case.py", *re.split(r"(?m)^# --- (\S+)\n", block)]
        files = {name: text.encode() for name, text in zip(parts[::2], parts[1::2], strict=True)}
        session = session_of(Workspace(files), *files)
        alone = [f for name in sorted(files) for f in session.outcome_of(name).findings]
        assert alone == session.outcome().findings
