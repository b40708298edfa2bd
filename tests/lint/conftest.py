import pytest
from click.testing import CliRunner

from numlens._cli import cli


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty current folder with its own cache. Call it to write files there."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("CONDA_PREFIX", raising=False)

    def write(files):
        for name, content in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def run(project):
    def invoke(*arguments, **options):
        return CliRunner().invoke(cli, ["lint", *arguments], catch_exceptions=False, **options)

    return invoke
