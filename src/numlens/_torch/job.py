"""What the commands that run a PyTorch script share. Importing this does not import PyTorch."""

from numlens._catalog.report import FindingReport
from numlens._launch.jobs import Job
from numlens._launch.outcome import RunOutcome
from numlens._phrases import counted

NOTHING_RAN = (
    "the script did not import PyTorch. If it starts the real work in other processes, put numlens "
    "inside the launcher, as in `torchrun -m numlens`."
)


class TorchJob(Job):
    """A job that starts when the script imports PyTorch."""

    awaited_import = "torch"
    relay_files = ("_ops.py",)


def report_of(command: str, outcome: RunOutcome, *, scope: str = "") -> FindingReport:
    """The report for the formats. ``scope`` follows the number of operations: ``"of 2 runs"``."""
    return FindingReport(
        command=command,
        findings=outcome.findings,
        errors=outcome.errors,
        scope=f"{counted(outcome.operations, 'operation')} {scope}".rstrip(),
        torch_version=outcome.framework_version,
        remarks=outcome.remarks,
    )
