"""Time ``numlens lint`` against what Python needs for the same input, within one run.

    python benchmarks/lint_speed.py [TREE]

The default tree is the installed PyTorch. Times are on the wall, so leave the machine idle.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

PARSE = """
import ast, contextlib, pathlib
for path in pathlib.Path("tree").rglob("*.py"):
    with contextlib.suppress(SyntaxError):
        ast.parse(path.read_bytes())
"""
LINT = ("-m", "numlens", "lint")
SMALL = Path(__file__).resolve().parents[1] / "examples" / "train.py"


def measure(folder: Path, *arguments: str) -> tuple[float, int]:
    """The seconds that Python takes on ``arguments``, and its largest process in MiB."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, _, usage = os.wait4(child.pid, 0)
    return time.perf_counter() - start, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def default_tree() -> Path:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit("name a tree, or install PyTorch")
    return Path(spec.origin).parent


def main() -> None:
    tree = Path(sys.argv[1]) if len(sys.argv) > 1 else default_tree()
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), 0
        for path in tree.rglob("*.py"):
            copy = folder / "tree" / path.relative_to(tree)
            copy.parent.mkdir(parents=True, exist_ok=True)
            lines += copy.write_bytes(data := path.read_bytes()) and data.count(b"\n")
        parse, _ = measure(folder, "-c", PARSE)
        print(f"{lines:,} lines on {os.cpu_count()} cores; ast.parse takes {parse:.1f} s")
        for title in ("cold", "warm", "one file edited"):
            if title == "one file edited":
                copy.write_bytes(copy.read_bytes() + b"\n")
            seconds, memory = measure(folder, *LINT, "--format", "json", "tree")
            print(f"{title}: {seconds:.1f} s, {seconds / parse:.2f} x the parse, {memory} MiB")
        shutil.copy(SMALL, folder)
        commands = [("-c", "import click"), (*LINT, "--no-cache", SMALL.name)]
        rounds = [[measure(folder, *command)[0] for command in commands] for _ in range(15)]
        start, small = map(min, zip(*rounds, strict=True))
        print(f"one small file: {small:.2f} s, {small / start:.1f} x Python importing Click")


if __name__ == "__main__":
    main()
