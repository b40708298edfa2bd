"""Recording each process of a script."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from numlens._launch.jobs import JobContext
from numlens._launch.launcher import FinishedRun
from numlens._launch.process_log import followed
from numlens._launch.starts import ProcessKind
from numlens._replay.draws import note_draws
from numlens._replay.recording import Recording, RecordingWriter
from numlens._replay.records import RecordingHeader
from numlens._torch.job import TorchJob

_RECORDING = "recording"


@dataclass
class RecordJob(TorchJob):
    """Of a DataLoader's worker, it records only the draws: its batches count when they are read."""

    follows = TorchJob.follows | {ProcessKind.LOADER}

    header: RecordingHeader
    halts: bool
    """Whether the process ends itself at the bound, or waits to be ended."""
    _writer: RecordingWriter | None = None

    def prepare(self, context: JobContext) -> None:
        process = context.process
        description = "" if process.kind is ProcessKind.MAIN else process.described()
        self.header = self.header._replace(
            kind=process.kind, process=process.name, description=description
        )
        self._writer = RecordingWriter(context.folder / _RECORDING, self.header)
        note_draws(self._writer, context.home)

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        from numlens._replay.recorder import Recorder
        from numlens._torch.watcher import Watcher

        assert self._writer is not None
        if context.process.kind is ProcessKind.LOADER:
            yield
            return
        on_error = partial(self.give_up, context)
        watcher = Watcher(context.home, on_error=on_error, processes_followed=True)
        at_bound = partial(context.reach_bound, halt=self.halts)
        with Recorder(watcher, self._writer, self.header, at_bound).recording():
            yield

    def give_up(self, context: JobContext, error: Exception) -> None:
        if self.header.max_ops is None:
            context.give_up(error)
        else:  # Nothing counts towards the bound any more, and the script may never end.
            context.fail(error)
            context.reach_bound(halt=self.halts)


def recordings_of(run: FinishedRun, label: str) -> list[Recording]:
    """That of the script's own process, and of each other that has done something."""
    paths = (process.folder / _RECORDING for process in followed(run.folder))
    own, *others = (
        Recording(path, label) for path in paths if path.exists() and path.stat().st_size
    )
    return [own, *(each for each in others if each.operations or each.draws or any(each.results()))]
