import os
import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

from numlens._cli import cli


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder. Modules that a test imports from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield Project(tmp_path)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, *parts):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(textwrap.dedent(part) for part in parts), encoding="utf-8")
        return path

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*.py")}

    def stabilize(self, *words):
        """In this process."""
        return CliRunner().invoke(cli, ["stabilize", *words], catch_exceptions=False)

    def python(self, *words):
        environment = {**os.environ, "XLA_FLAGS": ""}
        command = [sys.executable, *words]
        return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
