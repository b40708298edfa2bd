"""From an outcome to the report that the formats take."""

from numlens._catalog import rules
from numlens._report import Report, Sources
from numlens._report.wording import counted
from numlens._runtime.outcome import Outcome

NOTHING_RAN = (
    "the script did not import PyTorch. If it starts the real work in other processes, put numlens "
    "inside the launcher, as in `torchrun -m numlens`."
)


def report_of(
    command: str, outcome: Outcome, *, scope: str = "", sources: Sources | None = None
) -> Report:
    """``scope`` adds to the number of operations: ``"of 2 runs"``."""
    return Report(
        command=command,
        findings=outcome.findings,
        errors=outcome.errors,
        scope=f"{counted(outcome.operations, 'operation')} {scope}".rstrip(),
        torch_version=outcome.torch_version,
        remarks=outcome.remarks,
        titles={code: rule.summary for code, rule in rules().items()},
        sources=sources or Sources(),
    )
