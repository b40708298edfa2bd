"""How a run went, as the script's process tells it to numlens's own."""

import mmap
from enum import IntEnum
from pathlib import Path

_FILE = "status"
_FIELD_SIZE = 1024  # Bytes: room for a message of a few sentences. A longer one is cut.


class StatusField(IntEnum):
    """Each holds a text, which is empty until the script's process sets it."""

    STARTED = 0
    """numlens has loaded, and the script is about to run."""
    BOUND_REACHED = 1
    """The job has seen as much as it was asked to."""
    SCRIPT_ERROR = 2
    """The exception that ended the script, in one line."""
    OWN_ERROR = 3
    """Why numlens could not do the job, through no fault of the script."""


class RunStatus:
    """A file of fixed size in a run's folder, which both processes map into memory.

    Setting a field needs no new file, descriptor or disk space, so it works when the lack of one
    of those is what has to be reported.
    """

    def __init__(self, folder: Path) -> None:
        with open(folder / _FILE, "r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)

    @classmethod
    def create(cls, folder: Path) -> "RunStatus":
        (folder / _FILE).write_bytes(bytes(_FIELD_SIZE * len(StatusField)))
        return cls(folder)

    def get(self, field: StatusField) -> str:
        return self._memory[_span(field)].rstrip(b"\0").decode("utf-8", "ignore")

    def set(self, field: StatusField, text: str = "yes") -> None:
        """Set a field unless it is set already, since the first error causes the later ones."""
        if not self.get(field):
            data = text.encode("utf-8", "replace")[:_FIELD_SIZE]
            self._memory[_span(field)] = data.ljust(_FIELD_SIZE, b"\0")

    def close(self) -> None:
        self._memory.close()


def _span(field: StatusField) -> slice:
    return slice(field * _FIELD_SIZE, (field + 1) * _FIELD_SIZE)
