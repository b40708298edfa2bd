"""Set up an environment under .venvs/ and run a task in it. Needs only Python 3.11 or later.

python dev.py demo            run the commands that the README shows
python dev.py test [ARG...]   run the tests, on the oldest supported JAX; ARGs go to pytest
python dev.py test-newest     run the JAX tests on the newest JAX, under Python 3.12 or later
python dev.py test-with PIN   run the tests of JAX or PyTorch on one release, as in torch==2.4.1
python dev.py check           run Ruff, mypy and import-linter
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# PyTorch is pinned to the release that the catalog's CPU facts were observed on.
TORCH = "torch==2.13.0"
RECIPES = ["accelerate", "lightning", "numpyro", "transformers"]  # For docs/recipes.md.
OLDEST = ["-e", ".[dev,torch]", "jax==0.8.2", TORCH, *RECIPES]
NEWEST = ["--upgrade", "-e", ".[dev]", "jax"]
TESTS = {
    "jax": ("ir", "decompile", "explain", "watch/jax", "stabilize", "cli"),
    "torch": ("torch", "watch/torch", "pins", "trace", "replay", "compare", "measure"),
}
PYTEST = ["pytest", "-q", "-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"]


def run(*command: object, allowed: tuple[int, ...] = (0,)) -> None:
    status = subprocess.run([str(part) for part in command], cwd=ROOT, check=False).returncode
    if status not in allowed:
        sys.exit(status)


def environment(name: str, requirements: list[str], python: str = sys.executable) -> Path:
    """The folder of programs of a virtual environment that has the requirements."""
    home = ROOT / ".venvs" / name
    programs = home / ("Scripts" if os.name == "nt" else "bin")
    stamp, wanted = (
        home / "installed.txt",
        f"{requirements}\n{(ROOT / 'pyproject.toml').read_text()}",
    )
    if "--upgrade" in requirements or not stamp.exists() or stamp.read_text() != wanted:
        print(f"Setting up {home.relative_to(ROOT)}; the first time takes minutes.", flush=True)
        run(python, "-m", "venv", home)
        run(programs / "python", "-m", "pip", "install", "-qq", *requirements)
        stamp.write_text(wanted)
    return programs


def recent_python() -> str:
    """The newest JAX does not run on Python 3.11."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
    on_path = (shutil.which(f"python3.{minor}") for minor in range(12, 20))
    candidates = [sys.executable, *on_path, *map(str, sorted(pyenv.glob("3.*/bin/python")))]
    probe = "import ensurepip, sys; sys.exit(sys.version_info < (3, 12))"
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", probe], capture_output=True, check=False).returncode == 0:
            return python
    sys.exit("The newest JAX needs Python 3.12 or later. Install one, and put it on PATH.")


def demo() -> None:
    programs = environment("demo", ["-e", ".[jax,torch]", TORCH])
    readme = (ROOT / "README.md").read_text("utf-8")
    for command in re.findall(r"(?m)^\$ numlens (.*)", readme):
        print(f"\n$ numlens {command}", flush=True)
        run(programs / "numlens", *shlex.split(command), allowed=(0, 1))  # 1 means findings.


def test(*args: str) -> None:
    run(environment("oldest", OLDEST) / "python", "-m", *PYTEST, *args)


def tests_of(framework: str) -> list[str]:
    return [f"tests/{name}" for name in TESTS[framework]]


def test_newest(*args: str) -> None:
    programs = environment("newest", NEWEST, recent_python())
    run(programs / "python", "-m", *PYTEST, *(args or tests_of("jax")))


def test_with(pin: str = "", *args: str) -> None:
    framework, _, release = pin.partition("==")
    if framework not in TESTS or not release:
        sys.exit(__doc__)
    programs = environment(f"{framework}-{release}", ["-e", f".[dev,{framework}]", pin])
    run(programs / "python", "-m", *PYTEST, *(args or tests_of(framework)))


def check() -> None:
    programs = environment("oldest", OLDEST)
    run(programs / "ruff", "check")
    run(programs / "ruff", "format", "--check")
    run(programs / "mypy")
    run(programs / "lint-imports")


TASKS = {
    "demo": demo,
    "test": test,
    "test-newest": test_newest,
    "test-with": test_with,
    "check": check,
}

if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before anything has checked it
        sys.exit("numlens needs Python 3.11 or later.")
    task, *arguments = sys.argv[1:] or [""]
    if task not in TASKS or (arguments and not task.startswith("test")):
        sys.exit(__doc__)
    TASKS[task](*arguments)
