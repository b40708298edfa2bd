"""What the script's process does besides running the script."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from numlens._error_messages import error_message
from numlens._errors import NumlensError
from numlens._launch.lineage import ProcessIdentity
from numlens._launch.starts import ProcessKind
from numlens._launch.status import RunStatus, StatusField

JOB_FILE = "job"
"""In a run's folder: the script, the job and any other participants, pickled."""

_GAVE_UP = "warning: numlens stopped watching. It says why when the script has ended."
_exit_at_once = os._exit  # As it is before the script's process wraps it.


@dataclass(frozen=True)
class JobContext:
    """What a job is given in the script's process."""

    folder: Path
    """A temporary folder for the job's results, which numlens's own process reads afterwards."""
    home: str
    """The working folder in which the script started."""
    status: RunStatus
    process: ProcessIdentity = ProcessIdentity()

    def fail(self, error: Exception) -> None:
        """Report an error of numlens's own, for which the run counts as failed."""
        self.status.set(StatusField.OWN_ERROR, error_message(error))

    def give_up(self, error: Exception) -> None:
        """Report such an error while the script goes on, and warn, since that may take hours."""
        if not self.status.get(StatusField.OWN_ERROR):
            self.fail(error)
            with suppress(OSError, ValueError):
                print(_GAVE_UP, file=sys.stderr, flush=True)

    def reach_bound(self, *, halt: bool) -> None:
        """Report that the job has seen enough. With ``halt``, end the process at once."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        self.status.set(StatusField.BOUND_REACHED)
        if halt:
            _exit_at_once(0)  # An exception could be caught, and a half-trained model be saved.


class Job:
    """Made in numlens's own process, and pickled to be carried out in the script's."""

    awaited_import: ClassVar[str | None] = None
    """The module whose import starts ``watching``. With None, that starts before the script."""
    relay_files: ClassVar[tuple[str, ...]] = ()
    """How the names end of the files through which the job passes the script's calls on.

    A traceback of the script leaves out their frames where numlens called them.
    """
    follows: ClassVar[frozenset[ProcessKind]] = frozenset()
    """The kinds of the script's other processes in which a copy of the job is carried out too."""

    def prepare(self, context: JobContext) -> None:
        """Called before the script starts."""

    def watching(self, context: JobContext) -> AbstractContextManager[None]:
        """Entered when the script has made the awaited import, and left when its process ends.

        An exception from entering or leaving counts as numlens's, and never reaches the script.
        """
        raise NotImplementedError

    def script_ended(self, error: BaseException | None) -> None:
        """Called when the script's code has ended, with its exception, before any exit handler."""

    def give_up(self, context: JobContext, error: Exception) -> None:
        """Called when an error of numlens's own ends the watch. By default the script goes on."""
        context.give_up(error)


@contextmanager
def writing_temporary_files() -> Iterator[None]:
    """Turn an ``OSError`` of the block into a ``NumlensError`` that says how to make room."""
    try:
        yield
    except OSError as error:
        raise NumlensError(
            f"cannot write a temporary file: {error.strerror or error}. "
            "Set TMPDIR to a folder with room."
        ) from error
