"""``numlens explain SCRIPT``, as a process."""

import os
import signal
import subprocess
import sys

import pytest

from tests.torch.scripts import JSON, posix

TRAIN = """
    import sys
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for step in range(4):
        loss = model(torch.ones(4)).sum() / (step != 2 or "--bad" not in sys.argv)  # here
        try:
            loss.backward()
            optimizer.step()
        except BaseException:
            pass
        print("step", step, *sys.argv[1:])
"""


def hide(environment, folder, module):
    """Make a module fail to import, as if it were not installed."""
    (folder / "hidden").mkdir()
    (folder / "hidden" / "sitecustomize.py").write_text(
        f"import sys; sys.modules[{module!r}] = None"
    )
    environment["PYTHONPATH"] = str(folder / "hidden")


def test_a_fault_ends_the_script_and_needs_no_jax(source, numlens_command, environment, tmp_path):
    script = source(TRAIN)
    hide(environment, tmp_path, "jax")
    run = numlens_command("explain", *JSON, "script.py", "--bad", "--format", "x")
    [fault] = run.report["faults"]
    assert (fault["path"], [fault["line"]], fault["step"]) == (str(script.path), script.marked, 2)
    assert run.returncode == 1
    assert "step 1 --bad --format x" in run.said and "step 2" not in run.said


def test_jax_needs_no_pytorch(numlens_command, environment, tmp_path):
    pytest.importorskip("jax")
    (tmp_path / "job.py").write_text("import jax.numpy as jnp\nprint(jnp.log(-1.0))\n")
    hide(environment, tmp_path, "torch")
    run = numlens_command("explain", "--format", "concise", "-m", "job")
    assert run.returncode == 1 and run.stdout.startswith("nan\njob.py:2:7")


def test_a_healthy_command_runs_to_its_end(source, numlens_command, environment, tmp_path):
    (tmp_path / "bin").mkdir()
    command = source(TRAIN, "bin/fit").path
    command.write_text(f"#!{sys.executable}\n{command.read_text()}")
    command.chmod(0o755)
    environment["PATH"] += f"{os.pathsep}{command.parent}"
    run = numlens_command("explain", "fit")
    assert run.returncode == 0
    assert run.stdout.endswith("step 3\nNo NaN or infinity that matters in 4 steps of fit.\n")


@pytest.mark.parametrize(
    "text, reason",
    [("raise KeyError(3)", "the script failed: KeyError: 3"), ("pass", "ran no JAX or PyTorch")],
)
def test_a_run_that_was_not_seen_whole_is_not_clean(numlens_command, tmp_path, text, reason):
    (tmp_path / "job.py").write_text(text)
    run = numlens_command("explain", *JSON, "job.py")
    assert run.returncode == 2 and reason in run.report["errors"][0]["message"]


def test_an_option_for_functions_is_refused(numlens_command):
    run = numlens_command("explain", "--grad", "job.py")
    assert run.returncode == 2 and "Write job.py:name" in run.said


@posix
def test_an_interrupt_gives_a_report(source, environment, tmp_path):
    source("""
        import signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(torch.tensor(-1.0).sqrt(), flush=True)  # here
        time.sleep(100)
    """)
    process = subprocess.Popen(
        [sys.executable, "-m", "numlens", "explain", "script.py"],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.stdout.readline() == "tensor(nan)\n"
    process.send_signal(signal.SIGTERM)
    assert "sqrt(-1.0) has no value" in process.communicate()[0]
    assert process.returncode == 130


def test_under_torchrun_the_rank_is_named(source, torchrun):
    script = source("""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 2, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(9):
            x = torch.ones(4) * (step != 3 or dist.get_rank() == 0)
            model(x).square().sum().sqrt().backward()  # here
            optimizer.step()
    """)
    run = torchrun("explain", "script.py")
    [fault] = run.report["faults"]
    assert ([fault["line"]], fault["rank"], fault["step"]) == (script.marked, 1, 3)
    assert not run.errors
