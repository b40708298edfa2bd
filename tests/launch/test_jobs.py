"""A job for a module that is no framework, and how its errors are kept apart from the script's."""

import os
import sys
import tempfile

import pytest

from numlens._launch.launcher import launching
from numlens._launch.ranks import Ranks
from numlens._launch.script import Script

JOB_MODULE = """
import sys
from contextlib import contextmanager
from numlens._launch.jobs import Job

class ColoursJob(Job):
    awaited_import = "colorsys"

    def __init__(self, failing=None):
        self.failing = failing

    def step(self, name):
        print(name)
        if name == self.failing:
            raise KeyError(name)

    def prepare(self, context):
        self.step("prepare")

    @contextmanager
    def watching(self, context):
        self.step("start")
        yield
        self.step("finish")
        print(sorted({"jax", "numpy", "torch"} & set(sys.modules)))
"""


@pytest.fixture
def launch(tmp_path, monkeypatch, capfd):
    """Runs a script with a ``ColoursJob``, and gives the run, its printed lines and its errors."""
    (tmp_path / "colours_job.py").write_text(JOB_MODULE)
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    from colours_job import ColoursJob

    def run(text, failing=None):
        (tmp_path / "script.py").write_text(text)
        with launching(Script("script.py"), Ranks(), spare_stdout=False, reruns=False) as launcher:
            finished = launcher.run(ColoursJob(failing), {"PYTHONPATH": str(tmp_path)})
        assert not os.listdir(tmp_path / "temporary")
        printed = capfd.readouterr()
        return finished, printed.out.splitlines(), printed.err

    yield run
    del sys.modules["colours_job"]


def test_a_job_starts_at_the_import_that_it_names(launch):
    run, lines, errors = launch("print('before')\nimport colorsys\nprint('after')")
    assert lines == ["prepare", "before", "start", "after", "finish", "[]"]
    assert (run.errors, errors) == ([], "")


def test_without_that_import_it_never_starts(launch):
    run, lines, _ = launch("print('alone')")
    assert (lines, run.errors) == (["prepare", "alone"], [])


@pytest.mark.parametrize("step", ["prepare", "start", "finish"])
def test_a_jobs_error_is_not_the_scripts(launch, step):
    run, lines, errors = launch("import colorsys\nprint('ran')", failing=step)
    assert (run.script_error, "ran" in lines) == (None, step != "prepare")
    assert f"with KeyError: '{step}'" in run.own_error.message
    assert "Traceback" not in errors


def test_a_scripts_error_is_not_the_jobs(launch):
    run, lines, errors = launch("import colorsys\ne = OSError('mine'); e.add_note('see'); raise e")
    assert (run.own_error, run.script_error.message) == (None, "the script failed: OSError: mine")
    assert "finish" in lines and errors.count("  File") == 1


def test_an_import_by_another_thread_is_refused(launch):
    run, _, _ = launch("import threading\nthreading.Timer(0, __import__, ['colorsys']).start()")
    assert "a thread imported colorsys" in run.own_error.message
