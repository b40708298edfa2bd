"""No command replaces its own input, and no failure ends with the status for findings."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from click.testing import CliRunner

from numlens._cli import cli

NUMLENS = f"{sys.executable} -m numlens"
FILES = {
    "own_model.py": "import own_helper\n\n\ndef loss(x):\n    return own_helper.softplus(x)\n",
    "own_helper.py": "import jax.numpy as jnp\n\nsoftplus = lambda x: jnp.log(1 + jnp.exp(x))\n",
    "printed.txt": "{ lambda ; a:f32[]. let b:f32[] = exp a in (b,) }\n",
    "listing.py": "import os\n\nfirst = os.listdir('.')[0]\n",
    "config.yaml": "epochs: 1\n",
    "report.json": '{"version": 1, "findings": [{"code": "ND101", "op": "index_add"}]}\n',
    "pyproject.toml": "[tool.numlens]\n",
}
needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs PyTorch")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    np.save("x.npy", np.float32(100))
    os.symlink("own_model.py", "symbolic.txt")
    os.link("printed.txt", "hard.txt")
    yield tmp_path
    for name in ("own_model", "own_helper"):
        sys.modules.pop(name, None)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def shell(line):
    return subprocess.run(line, shell=True, capture_output=True, text=True)


@pytest.mark.parametrize(
    "line",
    [
        "decompile own_model.py:loss 100.0 -o own_model.py",
        "decompile own_model:loss 100.0 -o ./own_helper.py",
        "decompile printed.txt -o hard.txt",
        "explain own_model.py:loss x.npy -o x.npy",
        "explain own_model.py:loss 100.0 -o symbolic.txt",
        "stabilize own_model.py:loss 100.0 -o own_model.py",
        "stabilize own_model.py:loss 100.0 -o new.png --plot new.png",
        "lint --no-cache -o listing.py",
        "lint --no-cache --fix -o listing.py",
        "lint --no-cache --diff -o listing.py",
        "lint --no-cache -o pyproject.toml",
        pytest.param("trace -o config.yaml listing.py --config=config.yaml", marks=needs_torch),
        pytest.param("replay -o listing.py listing.py", marks=needs_torch),
        pytest.param("replay -o run.rec --save run.rec listing.py", marks=needs_torch),
        pytest.param("measure --from report.json -o report.json", marks=needs_torch),
    ],
)
def test_an_output_that_is_an_input_is_refused(folder, line):
    before = contents(folder)
    result = CliRunner().invoke(cli, line.split())
    assert result.exit_code == 2
    assert "will not write" in result.stderr or "both name" in result.stderr
    assert contents(folder) == before


def test_standard_input_is_an_input(folder):
    run = shell(f"{NUMLENS} lint --no-cache - -o listing.py < listing.py")
    assert (run.returncode, (folder / "listing.py").read_text()) == (2, FILES["listing.py"])


def test_an_earlier_result_is_replaced(folder):
    for format, start in (("json", "{"), ("concise", "listing.py:3")):
        CliRunner().invoke(cli, ["lint", "--no-cache", "--format", format, "-o", "result.txt"])
        assert (folder / "result.txt").read_text().startswith(start)


@pytest.mark.parametrize("stream", ["/dev/stdout", "/dev/fd/1"])
def test_a_redirected_stream_is_appended_to(folder, stream):
    (folder / "log").write_text("earlier\n")
    shell(f"{NUMLENS} lint --no-cache --format concise -o {stream} >> log")
    assert (folder / "log").read_text().startswith("earlier\nlisting.py:3")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "line",
    [
        "lint --no-cache > /dev/full",
        "lint --no-cache -o /dev/full",
        "lint --no-cache >&-",
        "lint --no-cache - <&-",
        "lint --no-cache -o missing/report.txt",
        "rule ND101 > /dev/full",
        "--help > /dev/full",
        "lint --help > /dev/full",
    ],
)
def test_a_failure_of_the_system_is_a_message_and_status_2(folder, line):
    run = shell(f"{NUMLENS} {line}")
    assert run.returncode == 2
    assert "error: " in run.stderr
    assert "Traceback" not in run.stderr


def test_findings_are_reported_with_standard_error_closed(folder):
    run = shell(f"{NUMLENS} lint --no-cache --format concise 2>&-")
    assert (run.returncode, run.stdout[:12]) == (1, "listing.py:3")


def test_an_unforeseen_error_is_status_2(folder, monkeypatch):
    monkeypatch.setattr("numlens._cli.reporting.render", lambda *_, **__: 1 / 0)
    result = CliRunner().invoke(cli, ["lint", "--no-cache"])
    assert result.exit_code == 2
    assert "numlens itself failed" in result.stderr
    assert "ZeroDivisionError" in result.stderr


def test_an_unknown_primitive_is_shown_but_not_saved(tmp_path):
    text, saved = "{ lambda ; a:f32[]. let\nb:f32[] = smooth a in (b,) }", tmp_path / "out.py"
    shown = CliRunner().invoke(cli, ["decompile", text])
    assert (shown.exit_code, "return smooth(x)" in shown.stdout) == (0, True)
    refused = CliRunner().invoke(cli, ["decompile", text, "-o", str(saved)])
    assert (refused.exit_code, saved.exists()) == (2, False)
    assert "smooth at <jaxpr>:2" in " ".join(refused.stderr.split())
