"""How the processor time and the memory of ``numlens lint`` grow with ten times the input.

    python benchmarks/lint_scaling.py

Both are counted beyond those of a run on an empty file.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HEAD = "import os\nimport torch\nimport torch.nn.functional as F\n"
LAYER = """
def resize{n}(x, mode="bicubic"):
    return F.interpolate(x, scale_factor=2, mode=mode)

class Layer{n}(torch.nn.Module):
    def __init__(self, root):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(8))
        self.files = os.listdir(root)
        self.reset()

    def reset(self):
        torch.nn.init.ones_(self.weight)

    def forward(self, x, edge_index):
        row, col = edge_index
        if self.training:
            x = resize{n}(x * self.weight)
        return x.index_add(0, col, x[row])
"""
STEP = "    if flag:\n        x = x.index_add(0, index, x + {n})\n"


def layers(count: int) -> str:
    return HEAD + "".join(LAYER.format(n=n) for n in range(count))


SHAPES: dict[str, Callable[[int], dict[str, str]]] = {
    "files": lambda size: {f"m{n}.py": layers(10) for n in range(size // 10)},
    "classes in one file": lambda size: {"a.py": layers(size)},
    "statements in one function": lambda size: {
        "a.py": "def f(x, index, flag):\n" + "".join(STEP.format(n=n) for n in range(4 * size))
    },
}


def cost(files: dict[str, str]) -> tuple[float, float]:
    """Seconds of processor time, and the largest process in the system's own unit."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command = [sys.executable, "-m", "numlens", "lint", "--no-cache", "--format", "json"]
        quiet = subprocess.DEVNULL
        child = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
        _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit("numlens lint failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss


def main() -> None:
    idle = cost({"a.py": ""})
    for title, make in SHAPES.items():
        small, large = cost(make(500)), cost(make(5000))
        time, memory = ((b - c) / (a - c) for a, b, c in zip(small, large, idle, strict=True))
        print(f"10 x the {title}: {time:.1f} x the time, {memory:.1f} x the memory")


if __name__ == "__main__":
    main()
