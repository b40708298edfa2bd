"""Running marked source inside ``numlens.watch()``."""

import runpy
import textwrap
from typing import NamedTuple

import pytest

import numlens

__all__ = ["watched"]


class Watched(NamedTuple):
    explanation: numlens.Explanation
    marked: list[int]

    @property
    def fault(self):
        """The first fault, which must be on a marked line."""
        assert self.explanation.faults, self.explanation
        assert self.explanation.faults[0].line in self.marked, self.explanation
        return self.explanation.faults[0]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Runs a script in which ``# here`` marks the lines that may be blamed."""
    monkeypatch.chdir(tmp_path)

    def run(*parts, **options):
        text = "\n".join(map(textwrap.dedent, parts))
        path = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        path.write_text(text, encoding="utf-8")
        with numlens.watch(**options) as explanation:
            runpy.run_path(str(path))
        lines = enumerate(text.splitlines(), 1)
        return Watched(explanation, [number for number, line in lines if line.endswith("# here")])

    return run
