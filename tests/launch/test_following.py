"""``numlens trace`` in the processes that a script starts."""

from tests.torch.scripts import JSON, SUM


def test_a_rank_that_the_script_starts_is_traced(source, numlens_command):
    script = source(f"""
        import os, subprocess, sys
        if "LOCAL_RANK" in os.environ:
            {SUM}  # here
            if not os.fork():
                {SUM}  # here
                os._exit(0)
            os.wait()
        else:
            subprocess.run([sys.executable, __file__], env=os.environ | {{"LOCAL_RANK": "1"}})
    """)
    run = numlens_command("trace", *JSON, "script.py")
    assert [(each["line"], each["calls"]) for each in run.findings] == [
        (n, 1) for n in script.marked
    ]
    assert (run.report["errors"], run.report["remarks"]) == ([], [])


def test_a_child_keeps_its_path_and_its_own_sitecustomize(tmp_path, numlens_command, environment):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = 'mine'")
    (tmp_path / "show.py").write_text(
        "import sitecustomize, sys; print(sitecustomize.MINE, sys.path)"
    )
    (tmp_path / "start.py").write_text(
        "import show, subprocess, sys; sys.stdout.flush()\n"
        "subprocess.run([sys.executable, 'show.py'])"
    )
    environment["PYTHONPATH"] = str(tmp_path / "site")
    parent, child, *_ = numlens_command("trace", "start.py").stdout.splitlines()
    assert parent == child and child.startswith("mine ")
