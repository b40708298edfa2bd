"""What a script's process is to do beside running it, and the files through which it answers."""

from contextlib import AbstractContextManager
from pathlib import Path

JOB = "job"
ERROR = "error"
"""The last line of the exception that ended the script."""
BOUNDED = "bounded"
"""Exists once the job has seen as much as it was asked to."""


class Job:
    """Made in numlens's own process, and carried out in the script's."""

    def prepare(self) -> None:
        """Called before the script starts."""

    def watching(self, folder: Path, home: str) -> AbstractContextManager[None]:
        """Entered when the script has imported PyTorch, and left when its process ends.

        Answers go into ``folder``. ``home`` is the working folder in which the script started.
        """
        raise NotImplementedError
