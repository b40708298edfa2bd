"""Running marked source in this process, and the command in another."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]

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
