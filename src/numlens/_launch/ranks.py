"""This process's place in a distributed run, and its exchanges with numlens on the other ranks."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from numlens._errors import NumlensError
from numlens._launch.outcome import RunOutcome, merge
from numlens._launch.process import POLL
from numlens._launch.rank_variables import UNKNOWN_SIZE, rank_and_size
from numlens._phrases import counted
from numlens._stored import StoredSection

INTERRUPTED_TIMEOUT = 15.0
"""Seconds to wait for the other ranks after an interrupt, which may have ended some."""

_Json = TypeVar("_Json")
_Section = TypeVar("_Section", bound=StoredSection)


class RankStore(Protocol):
    """Keys and values that every rank can reach, such as the store of the ranks' launcher."""

    def add(self, key: str, amount: int) -> int:
        """Add to a counter that starts at 0, and give its new value."""

    def set(self, key: str, text: str) -> None: ...

    def get(self, key: str) -> str: ...

    def rerun_environment(self) -> dict[str, str]:
        """Variables by which the ranks of a further run find each other. Only rank 0 asks."""


class Ranks:
    """With a ``store``, rank 0 reports for all. Without one, each rank reports for itself."""

    def __init__(self, store: RankStore | None = None) -> None:
        self.rank, self.size = rank_and_size()
        self._store = store
        self._exchanges = 0

    @property
    def merging(self) -> bool:
        """Whether there are other ranks, and a way to reach them."""
        return self._store is not None and self.size > 1

    @property
    def reports(self) -> bool:
        """Whether this process delivers a report."""
        return self.rank == 0 or not self.merging

    def own(self, path: Path) -> Path:
        """This rank's file: ``run.rank1.rec`` for ``run.rec``."""
        return path if self.size == 1 else ranked(path, self.rank)

    def read_saved(self, path: Path, read: Callable[[Path], _Section]) -> _Section:
        """What ``read`` makes of this rank's file of a saved run."""
        own = self.own(path)
        # A run of another number of ranks has other file names. Look for it, to say so.
        found = next((p for p in (own, ranked(path, 0), path) if p.exists()), own)
        saved = read(found)
        size = saved.ranks
        if size != self.size and (1 in (size, self.size) or UNKNOWN_SIZE not in (size, self.size)):
            raise NumlensError(
                f"cannot compare with {path}: it was recorded on {_ranks(size)}, and this run has "
                f"{_ranks(self.size)}. Start both in the same way."
            )
        saved = saved if found == own else read(own)
        if saved.rank != self.rank:
            raise NumlensError(f"cannot compare with {own}: it is rank {saved.rank}'s.")
        return saved

    def output(self, path: Path) -> Path:
        """Where this process's report goes."""
        return path if self.merging else self.own(path)

    def require_reruns(self, option: str, advice: str) -> None:
        """Refuse an option that runs the script again, if the ranks cannot do that together."""
        if self.size != 1 and not self.merging:
            raise NumlensError(
                f"{option} runs the script more than once, which across ranks needs torchrun. "
                + advice
            )

    def flag(self, name: str) -> None:
        """Raise this rank's flag of that name."""
        if self._store is not None:
            self._store.add(name, 1)

    def flagged(self, name: str) -> int:
        """How many ranks have raised a flag."""
        return 0 if self._store is None else self._store.add(name, 0)

    def share(self, value: _Json) -> list[_Json]:
        """Give all ranks a value that JSON keeps as it is, and get each rank's."""
        if self._store is None or not self.merging:
            return [value]
        gathered = self._gather(self._store, json.dumps(value), None)
        key = f"shared/{self._exchanges}"
        if self.rank == 0:
            self._post(self._store, key, json.dumps([json.loads(text) for _, text in gathered]))
        self._wait([key], None)
        values: list[_Json] = json.loads(self._store.get(key))
        return values

    def gathered(self, text: str, timeout: float | None = None) -> list[tuple[int, str]]:
        """The texts that this process is to report on, each with its rank: its own, all, or none.

        Ranks that have not given theirs after ``timeout`` seconds are left out.
        """
        if self._store is None or not self.merging:
            return [(self.rank, text)]
        return self._gather(self._store, text, timeout)

    def merged(self, outcome: RunOutcome, timeout: float | None = None) -> RunOutcome:
        """The outcome that this process is to report: those of ``gathered``, as one."""
        if self.size == 1:
            return outcome
        gathered = self.gathered(outcome.to_json(), timeout)
        outcomes = [(rank, RunOutcome.from_json(text)) for rank, text in gathered]
        return merge(outcomes) if outcomes else RunOutcome()

    def rerun_environment(self) -> dict[str, str]:
        """The variables to set for a further run, the same on every rank."""
        if self._store is None:
            return {}
        return self.share(self._store.rerun_environment() if self.rank == 0 else {})[0]

    def _gather(self, store: RankStore, text: str, timeout: float | None) -> list[tuple[int, str]]:
        """Send ``text`` to rank 0, which gets each rank's with its number. The others get none."""
        self._exchanges += 1
        keys = [f"gathered/{self._exchanges}/{rank}" for rank in range(self.size)]
        self._post(store, keys[self.rank], text)
        if self.rank != 0:
            return []
        self._wait(keys, timeout)
        return [(rank, store.get(key)) for rank, key in enumerate(keys) if self._posted(key)]

    def _post(self, store: RankStore, key: str, text: str) -> None:
        store.set(key, text)
        self.flag(f"{key}/posted")

    def _posted(self, key: str) -> bool:
        return self.flagged(f"{key}/posted") > 0

    def _wait(self, keys: list[str], timeout: float | None) -> None:
        """Poll until the keys are posted, since a store's own waiting cannot be interrupted."""
        start = time.monotonic()
        for key in keys:
            while not self._posted(key):
                if timeout is not None and time.monotonic() - start > timeout:
                    return
                time.sleep(POLL)


def _ranks(size: int) -> str:
    return "several ranks" if size == UNKNOWN_SIZE else counted(size, "rank")


def ranked(path: Path, rank: int) -> Path:
    """``run.rank1.rec`` for ``run.rec`` and rank 1."""
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}")
