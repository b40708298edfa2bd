"""What the script's process does: run patched files, and look for patches at a fault.

Nothing here may import JAX before the script has, since the script may still configure it.
"""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from numlens._error_messages import error_message
from numlens._launch.jobs import JobContext, writing_temporary_files
from numlens._stabilize.patch import overlay
from numlens._stabilize.thresholds import DEFAULT_SECONDS
from numlens._watch.command import WatchJob

if TYPE_CHECKING:
    from numlens._explain.diagnosis import FaultFinder
    from numlens._stabilize.script.candidates import Candidates
    from numlens._watch.session import CausedFault

_CANDIDATES = "candidates"


@dataclass
class RepairJob(WatchJob):
    """Watches the script with the ``versions`` in place. A search may take ``seconds``."""

    versions: overlay.Versions = field(default_factory=dict)
    seconds: float = DEFAULT_SECONDS

    @contextmanager
    def watching(self, context: JobContext) -> Iterator[None]:
        with overlay.imported(self.versions), super().watching(context):
            assert self._session is not None
            self._session.examine = partial(self._search, context)
            yield

    def _search(
        self, context: JobContext, finder: "FaultFinder", faults: Sequence["CausedFault"]
    ) -> None:
        from numlens._stabilize.script.candidates import Candidates, candidates_for
        from numlens._stabilize.search.budget import Budget

        assert self._session is not None
        budget = Budget(self.seconds, self._session.tell)
        try:
            found = candidates_for(finder, faults, self.versions, budget)
        except Exception as error:  # noqa: BLE001 - the fault is still to be reported
            found = Candidates()
            self._session.outcome.errors.append(f"in the search, {error_message(error)}")
        with writing_temporary_files():
            (context.folder / _CANDIDATES).write_bytes(pickle.dumps(found))


def saved_candidates(folder: Path) -> "Candidates | None":
    """What the job has left in a run's folder. None if the run had no fault in JAX."""
    file = folder / _CANDIDATES
    return pickle.loads(file.read_bytes()) if file.exists() else None
