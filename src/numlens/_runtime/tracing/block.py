"""``with numlens.trace() as report``."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import TYPE_CHECKING

from numlens._extras import require
from numlens._report import Finding, Findings, Report, Sources, render
from numlens._report.sources import read_running
from numlens._runtime.reports import report_of

if TYPE_CHECKING:
    from numlens._runtime.tracing.tracer import Tracer


class TraceReport:
    """What ``numlens.trace`` has seen. Printing it gives the ``text`` format."""

    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer

    @property
    def findings(self) -> list[Finding]:
        """One finding for each site that would vary, in the order of their places."""
        return Findings(self._tracer.findings())

    @property
    def remarks(self) -> list[str]:
        """Sentences on the run as a whole, such as what could not be seen."""
        return list(self._tracer.remarks())

    def __str__(self) -> str:
        report = self._report()
        return render(report) + "".join(f"note: {remark}\n" for remark in report.remarks)

    def __repr__(self) -> str:
        return f"<TraceReport with {len(self.findings)} findings>"

    def _repr_html_(self) -> str:
        from numlens._report.as_html import fragment

        return fragment(self._report())

    def _report(self) -> Report:
        sources = Sources(read_running)
        return report_of("trace", self._tracer.outcome(), sources=sources)


def trace() -> AbstractContextManager[TraceReport]:
    """Watch a block of PyTorch code for operations that would vary, on CUDA or on the CPU.

    No GPU is needed. Run the backward pass inside the block too::

        with numlens.trace() as report:
            model(batch).sum().backward()
        assert not report.findings, report
    """
    require("torch", "numlens.trace")
    return _traced(sys._getframe(1))


@contextmanager
def _traced(root: FrameType) -> Iterator[TraceReport]:
    from numlens._runtime.tracing.tracer import Tracer
    from numlens._runtime.watch.watcher import Watcher

    watcher = Watcher(os.getcwd(), root)
    tracer = Tracer(watcher)
    with watcher.watching(tracer):
        yield TraceReport(tracer)
