"""``with numlens.trace() as report``."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from numlens._catalog.finding import Finding, Findings
from numlens._catalog.report import FindingReport
from numlens._extras import require
from numlens._launch.ignoring import IgnoreComments
from numlens._launch.outcome import RunOutcome
from numlens._report import render
from numlens._torch.job import report_of

if TYPE_CHECKING:
    from numlens._trace.tracer import Tracer


class TraceReport:
    """What ``numlens.trace`` has seen. Printing it gives the ``text`` format."""

    def __init__(self, tracer: "Tracer", folder: str) -> None:
        self._folder = folder
        self._tracer = tracer

    @property
    def findings(self) -> list[Finding]:
        """One finding for each site that would vary, in the order of their places."""
        return Findings(self._outcome().findings)

    @property
    def remarks(self) -> list[str]:
        """Sentences on the run as a whole, such as what could not be seen."""
        return self._outcome().remarks

    def __str__(self) -> str:
        report = self._report()
        return render(report) + "".join(f"note: {remark}\n" for remark in report.remarks)

    def __repr__(self) -> str:
        return f"<TraceReport with {len(self.findings)} findings>"

    def _repr_html_(self) -> str:
        from numlens._report.as_html import fragment

        return fragment(self._report())

    def _report(self) -> FindingReport:
        return report_of("trace", self._outcome())

    def _outcome(self) -> RunOutcome:
        outcome, comments = self._tracer.outcome(), IgnoreComments(self._folder)
        outcome.findings = [each for each in outcome.findings if not comments.ignores(each)]
        outcome.remarks += comments.remarks()
        return outcome


def trace() -> AbstractContextManager[TraceReport]:
    """Watch a block of PyTorch code for operations that would vary, on CUDA or on the CPU.

    No GPU is needed. Run the backward pass inside the block too::

        with numlens.trace() as report:
            model(batch).sum().backward()
        assert not report.findings, report

    If numlens itself fails, the block runs on unwatched, and then ``NumlensError`` is raised.
    """
    require("torch", "numlens.trace")
    return _traced(sys._getframe(1))


@contextmanager
def _traced(root: FrameType) -> Iterator[TraceReport]:
    from numlens._torch.catalog_match import never_varies
    from numlens._torch.watcher import Watcher
    from numlens._trace.tracer import Tracer

    folder = os.getcwd()
    watcher = Watcher(folder, root, skips=never_varies)
    tracer = Tracer(watcher)
    with tracer.tracing():
        yield TraceReport(tracer, folder)
