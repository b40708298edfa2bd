"""Recording the steps of each process of a script."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from numlens._launch.jobs import JobContext
from numlens._launch.process_log import followed
from numlens._launch.starts import ProcessKind
from numlens._torch.job import TorchJob

_RUN = "run"


@dataclass(frozen=True)
class StepJob(TorchJob):
    """Its fields are those of a ``RunHeader``, which would import NumPy before the script does."""

    follows = frozenset({ProcessKind.PYTHON})  # A pool's workers take their tasks in any order.

    command: str
    rank: int
    ranks: int
    max_steps: int | None
    halts: bool
    """Whether the process ends itself at the bound, or waits to be ended."""

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        from numlens._compare.recorder import StepRecorder
        from numlens._compare.records import RunHeader
        from numlens._compare.run_file import RunWriter

        process = "" if context.process.kind is ProcessKind.MAIN else context.process.described()
        header = RunHeader(self.command, self.rank, self.ranks, self.max_steps, process)
        at_bound = partial(context.reach_bound, halt=self.halts)
        writer, on_error = RunWriter(context.folder / _RUN, header), partial(self.give_up, context)
        with StepRecorder(writer, context.home, on_error, self.max_steps, at_bound).recording():
            yield

    def give_up(self, context: JobContext, error: Exception) -> None:
        context.give_up(error)
        if self.max_steps is not None:  # Nothing counts towards the bound any more.
            context.reach_bound(halt=self.halts)


def run_files(folder: Path) -> list[Path]:
    """The file of each process of a run that imported PyTorch."""
    return [path for process in followed(folder) if (path := process.folder / _RUN).exists()]
