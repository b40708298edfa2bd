"""``--fix`` changes what it is sure of, and leaves the finding where it is not."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

IMPORTS = "import glob, os, random, zipfile, anyio, numpy, torch\nfrom pathlib import Path\n"
BEFORE = """# coding: latin-1
import os, torch
é = 1; torch.backends.cudnn.benchmark = True  # vite, déjà
torch.backends.cudnn.determinstic = True
torch.use_deterministic_algorithms = True  # a comment
torch.backends.cudnn.benchmrk = True
first = os.listdir(
    "é")[0]
print(first, next(root.glob("*")))"""
AFTER = """# coding: latin-1
import os, torch
é = 1; torch.backends.cudnn.benchmark = False  # vite, déjà
torch.backends.cudnn.deterministic = True
torch.use_deterministic_algorithms(True)  # a comment
torch.backends.cudnn.benchmrk = True
first = sorted(os.listdir(
    "é"))[0]
print(first, next(root.glob("*")))"""


def test_fixes_keep_everything_else(project, run):
    before, after = (text.replace("\n", "\r\n").encode("latin-1") for text in (BEFORE, AFTER))
    project({"a.py": before})
    Path("a.py").chmod(0o755)
    diff = run("--diff")
    assert "+torch.use_deterministic_algorithms(True)  # a comment" in diff.stdout
    assert diff.exit_code == 1 and Path("a.py").read_bytes() == before
    result = run("--fix", "--format", "json", "--torch-version", "2.13")
    assert Path("a.py").read_bytes() == after and os.access("a.py", os.X_OK)
    left = [(f["line"], f["code"]) for f in json.loads(result.stdout)["findings"]]
    assert left == [(6, "ND302"), (9, "ND401")]
    assert run("--diff").exit_code == 0


@pytest.mark.parametrize(
    "marked",
    [
        "x = <glob.glob('*')>[0]",
        "x = list(<glob.iglob('*')>)",
        "x = <os.listdir(<os.listdir()>[0])>[0]",
        "x = [p for p in <(Path(__file__).resolve().parents[1] / 'a').iterdir()>]",
        "x = next(p for p in <Path.cwd().rglob('*')>)",
        "def f(root):\n root = Path(root)\n root /= 'a'\n return list(<root.glob('*')>)",
        "def f(root: Path | None):\n return tuple(<root.parent.iterdir()>)",
        "ROOT = Path('a')\nasync def f():\n for p in <ROOT.iterdir()>: yield p",
        "def f():\n for d in <Path().iterdir()>:\n  for n, p in enumerate(<d.glob('*')>): yield p",
        "class A:\n def __init__(self, r): self.r = Path(r)\n def sorted(self):\n"
        "  return list(<self.r.iterdir()>)",
        "from math import *\nx = <os.listdir()>[0]",
    ],
)
def test_a_known_listing_is_sorted(project, run, marked):
    project({"a.py": IMPORTS + marked.replace("<", "").replace(">", "")})
    assert run("--fix").exit_code == 0
    assert Path("a.py").read_text() == IMPORTS + marked.replace("<", "sorted(").replace(">", ")")


@pytest.mark.parametrize(
    "source",
    [
        # The receiver is not certain to be pathlib's.
        "x = list(zipfile.Path('a').iterdir())",
        "from importlib.resources import files\nx = list(files('a').iterdir())",
        "def f(root): return list(root.glob('*'))",
        "def f(root: Path | zipfile.Path): return list(root.iterdir())",
        "def f(root):\n if isinstance(root, str): root = Path(root)\n return list(root.iterdir())",
        "p = zipfile.Path('a')\ntry: p = Path(b)\nexcept OSError: pass\nx = list(p.iterdir())",
        "p = Path()\nfor _ in 'ab':\n print([*p.iterdir()][0], list(p.iterdir())[0])\n p = other",
        "p = Path()\ndef f():\n global p\n p = other\ndef g(): return list(p.iterdir())",
        "if zipped: from zipfile import Path\nx = list(Path('a').iterdir())",
        "class A:\n def f(self): self.r = Path()\n def g(self): return list(self.r.iterdir())\n"
        "class B(A):\n def f(self): self.r = other",
        "try: from os import listdir\nexcept ImportError: from ftp import listdir\nx = listdir()",
        # A list does not serve.
        "async def f(): return [p async for p in anyio.Path().iterdir()]",
        "async def f(root: Path): return [p async for p in root.iterdir()]",
        "async def f(root): return list(await root.iterdir())[0], os.scandir()",
        "x = next(Path().iterdir())",
        "later = (p for p in Path().glob('*'))",
        "from queue import list\nx = list(Path().iterdir())",
        "x = list(os.scandir())",
        "with os.scandir() as entries: x = list(entries)",
        "x = list({'a', 'b'})",
        # The text would not mean the builtin.
        "sorted = 1; x = os.listdir()[0]",
        "def f():\n x = os.listdir()[0]\n sorted = x",
        "def f(sorted): return lambda: os.listdir()[0]",
        "def f():\n global sorted\n sorted = True\nx = os.listdir()[0]",
        "from helpers import *\nx = os.listdir()[0]",
        "x = f'{os.listdir()[0]=}'",
        "x = [p for p in(Path() / 'a').iterdir()]",
        # The assignment is not a plain one.
        "torch.manual_seed = (0)",
        "(torch.manual_seed) = 0",
        "seed = torch.manual_seed = 0",
        "torch.manual_seed: int = 0",
        "torch.manual_seed, x = 0, 1",
        "fast = torch.backends.cudnn.benchmark = True",
        # The function or the setting would refuse the value.
        "numpy.random.seed = -1",
        "numpy.random.seed = 0.5",
        "torch.manual_seed = 'abc'",
        "def f(seed: int | None): torch.manual_seed = seed",
        "torch.use_deterministic_algorithms = 1",
        "torch.set_deterministic_debug_mode = 'on'",
        "torch.backends.cudnn.determinstic = 1",
        # Other code relies on the assignment, or on the mode being off.
        "random.seed = 1\nprint(random.seed + 1)",
        "random.seed = 1\nrandom.seed += 1",
        "torch.backends.cudnn.determinstic = True\nprint(torch.backends.cudnn.determinstic)",
        "torch.use_deterministic_algorithms = True\ntorch.histc(x)",
    ],
)
def test_what_is_not_safe_is_reported_and_not_fixed(project, run, source):
    project({"a.py": IMPORTS + source})
    assert run("--fix").exit_code == 1 and Path("a.py").read_text() == IMPORTS + source


def test_the_mode_is_not_turned_on_where_cublas_would_refuse_it(project, run):
    project({"a.py": "import torch\ntorch.use_deterministic_algorithms = True\n"})
    assert not run("--diff", "--torch-version", "2.1").stdout
    assert run("--diff", "--torch-version", "2.1", "--device", "cpu").stdout


def test_a_project_module_named_like_the_standard_one_is_not_trusted(project, run):
    project({"a.py": "import glob\nx = glob.glob('*')[0]\n", "glob.py": "def glob(x): ...\n"})
    assert not run("--diff").stdout


def test_a_script_still_runs_after_its_fixes(project, run):
    script = """import os, zipfile
from pathlib import Path
members = [entry.name for entry in zipfile.Path("data/a.zip").iterdir()]
files = [path.name for path in Path("data").iterdir()]
print(members[0], files[0], next(os.scandir("data")).is_file())
"""
    project({"a.py": script, "data/b": "", "data/c": ""})
    with zipfile.ZipFile("data/a.zip", "w") as archive:
        archive.writestr("y", "")
        archive.writestr("x", "")
    run("--fix")
    assert subprocess.check_output([sys.executable, "a.py"], text=True) == "y a.zip True\n"
