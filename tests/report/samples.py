"""Reports to render."""

import json
from dataclasses import replace

from numlens._catalog.finding import Finding, Note
from numlens._catalog.report import FindingReport
from numlens._report import Failure
from numlens._source import Workspace

SOURCE = """\
def pool(values, group):
    # One sum for each graph.
    return values.new_zeros(8).index_add(0, group, values * 0.5)

resized = F.interpolate(
    image, mode="bicubic")
"""
CELLS = [{"cell_type": "markdown"}, {"cell_type": "code", "source": "x = torch.randn(3)"}]
NOTEBOOK = json.dumps({"cells": CELLS}).encode()
SUM = Finding(
    path="model.py",
    line=3,
    column=12,
    end_line=3,
    end_column=65,
    code="ND101",
    op="index_add",
    message="index_add adds the values for a repeated index in no fixed order",
    help="Use index_put_ with accumulate=True, which repeats on CUDA (though not on the CPU).",
    devices=("cuda",),
    phase="forward",
    deterministic_mode="fixed",
    notes=(Note(message="called from here", path="train.py", line=40),),
    calls=1200,
    impact=3e-8,
    ranks=(0, 1, 2, 5),
)
RESIZE = Finding(
    path="model.py",
    line=5,
    column=11,
    end_line=6,
    end_column=27,
    code="ND102",
    op="interpolate",
    message="interpolate adds each output's gradient to its neighbours in no fixed order",
    help="Use mode='nearest'.",
    confidence="possible",
    devices=("cpu", "cuda"),
    phase="backward",
    deterministic_mode="raises",
)
SEED = Finding(
    path="study.ipynb",
    cell=2,
    line=1,
    column=5,
    end_line=1,
    end_column=19,
    code="ND201",
    message="the generator is never seeded",
    help="Call `torch.manual_seed` first.",
)


def report(findings=(SUM, RESIZE, SEED), text=None, **fields):
    source = (SOURCE if text is None else text).encode(errors="replace")
    buffers = {finding.path: source for finding in findings} | {"study.ipynb": NOTEBOOK}
    defaults = {
        "command": "lint",
        "errors": [Failure(path="old.py", message="invalid syntax at line 2")],
        "scope": "4 files",
        "torch_version": "2.13",
    }
    return FindingReport(findings=findings, sources=Workspace(buffers), **defaults | fields)


def hostile(text):
    """A report with ``text`` wherever a user's own text can stand."""
    note = Note(message=text, path=text, line=1)
    finding = replace(SUM, path=text, line=1, end_line=1, op=text, message=text, notes=(note,))
    errors = [Failure(path=text, message=text)]
    return report([finding], text, errors=errors, remarks=[text], torch_version=text)


def many(count):
    kinds = (SUM, RESIZE, replace(SEED, cell=None))
    return report([replace(kinds[n % 3], path=f"src/part{n // 10}.py") for n in range(count)])
