"""A session follows edits, saved or not, and answers for one file at a time."""

import pytest

from numlens import NumlensError
from numlens._lint import config
from numlens._lint.session import Session
from numlens._lint.workers import summarise_file
from numlens._source import Workspace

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
