"""What the commands that run a PyTorch script share. Importing this does not import PyTorch."""

import shlex
from collections.abc import Sequence

from numlens._catalog.evidence import RunReport
from numlens._launch.jobs import Job
from numlens._launch.outcome import RunOutcome
from numlens._launch.script import Script
from numlens._launch.starts import ProcessKind
from numlens._phrases import counted

NOTHING_RAN = (
    "the script did not import PyTorch, or ran none of its operations, in any process that numlens "
    "could follow. If it hands the work to a scheduler, put numlens inside the job."
)


class TorchJob(Job):
    """A job that starts in each of the script's processes when that imports PyTorch."""

    awaited_import = "torch"
    relay_files = ("_ops.py",)
    follows = frozenset({ProcessKind.PYTHON, ProcessKind.POOL})


def report_of(
    command: str, outcome: RunOutcome, scripts: Sequence[Script] = (), *, scope: str = ""
) -> RunReport:
    """The report for the formats. ``scope`` follows the number of operations: ``"of 2 runs"``."""
    return RunReport(
        command=command,
        findings=outcome.findings,
        errors=outcome.errors,
        scope=f"{counted(outcome.operations, 'operation')} {scope}".rstrip(),
        torch_version=outcome.framework_version,
        remarks=list(dict.fromkeys(outcome.remarks)),
        commands=[shlex.join(script.words()) for script in scripts],
        operations=outcome.operations,
        setup=outcome.setup,
        results=outcome.results,
    )
