"""For the tests of the PyTorch commands: running marked source here, and numlens in a process."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from importlib.util import find_spec

import pytest

import numlens

# What each folder's conftest.py takes from here.
__all__ = [
    "collect_ignore_glob",
    "environment",
    "numlens_command",
    "source",
    "torchrun",
    "with_data",
]

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and process groups")


SUM = "torch.zeros(3).index_add(0, torch.arange(24) % 3, torch.randn(24))"
JSON = ("--format", "json")

# torchrun listens on every interface, so it runs where there is only loopback.
ISOLATED = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1")

DATA = """
many = torch.arange(24) % 3
once = torch.randperm(24)
x = torch.randn(24, requires_grad=True)
v = torch.randn(24)
image = torch.randn(1, 2, 7, 7, requires_grad=True)
def back(y): (y * torch.randn_like(y)).square().sum().backward()
"""

PREAMBLE = "import random, numpy as np, torch, torch.nn.functional as F; from torch import nn\n"


class Source:
    """A file in which ``# here`` marks the lines to be reported."""

    def __init__(self, path, text):
        self.path = path
        text = PREAMBLE + textwrap.dedent(text)
        path.write_text(text, encoding="utf-8")
        lines = enumerate(text.splitlines(), 1)
        self.marked = [number for number, line in lines if line.endswith("# here")]
        self._text = text

    def run(self, **names):
        exec(compile(self._text, str(self.path), "exec"), names)
        return names


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Writes a script into a new working folder, and puts PyTorch's settings back afterwards."""
    import torch

    monkeypatch.chdir(tmp_path)
    threads, cudnn = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.manual_seed(0)
    yield lambda text, name="script.py": Source(tmp_path / name, text)
    torch.set_num_threads(threads)
    torch.set_deterministic_debug_mode(0)
    torch.backends.cudnn.deterministic = cudnn


@pytest.fixture
def environment():
    """For a command, with a TMPDIR of its own. It is short, as a socket's path has to be."""
    kept = {k: v for k, v in os.environ.items() if k not in ("PYTHONHASHSEED", "FORCE_COLOR")}
    with tempfile.TemporaryDirectory() as folder:
        yield kept | {"TMPDIR": folder}


@pytest.fixture
def numlens_command(tmp_path, environment):
    """Runs the command. With ``--format json``, the result has ``report`` and ``findings``."""

    def run(*arguments, stdin="", launcher=(sys.executable,)):
        result = subprocess.run(
            [*launcher, "-m", "numlens", *arguments],
            cwd=tmp_path,
            env=environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )
        result.said = " ".join(result.stderr.split())
        if "json" in arguments and result.stdout:
            result.report = json.loads(result.stdout)
            result.findings = result.report.get("findings")
        return result

    return run


def traced(script):
    with numlens.trace() as report:
        script.run()
    return report


@pytest.fixture
def with_data(source):
    """Like ``source``, with the tensors of ``DATA`` defined first."""
    return lambda text: source(DATA + textwrap.dedent(text))


def loopback_only():
    """The words that run a command with no other network. Skips the test if that cannot be had."""
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a network namespace")
    return ISOLATED


@pytest.fixture
def torchrun(numlens_command, environment, tmp_path):
    launcher = (*loopback_only(), sys.executable, *TORCHRUN)
    environment["GLOO_SOCKET_IFNAME"] = "lo"

    def run(command, *arguments):
        output = tmp_path / "report.json"
        output.unlink(missing_ok=True)
        options = ("--format=json", "--output", output.name)
        result = numlens_command(command, *options, *arguments, launcher=launcher)
        assert output.exists(), result.stderr
        report = result.report = json.loads(output.read_text())
        result.errors = [error["message"] for error in report.get("errors", [])]
        result.findings = report.get("findings", [])
        result.places = [(f["line"], f["ranks"]) for f in result.findings]
        return result

    return run
