"""This process's place in a distributed run, and talking to the numlens of the other ranks."""

import json
import os
import socket
import time
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

from numlens._errors import NumlensError
from numlens._runtime.outcome import Outcome, merge

# The variables for rank and size: torchrun, Open MPI, MPICH and Intel MPI, srun.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_AGENT_STORE = "TORCHELASTIC_USE_AGENT_STORE"
_POLL = 0.05


class Ranks:
    """Under ``torchrun`` the ranks meet in its store, so they need no shared folder."""

    def __init__(self) -> None:
        self.rank, self.size = _place()
        self._store = _connect() if os.environ.get(_AGENT_STORE) == "True" else None
        self._exchanges = 0

    @property
    def merging(self) -> bool:
        return self._store is not None and self.size > 1

    @property
    def reports(self) -> bool:
        """Whether this process hands over a report."""
        return self.rank == 0 or not self.merging

    def own(self, path: Path) -> Path:
        """This rank's file: ``run.rank1.rec`` for ``run.rec``."""
        return ranked(path, self.rank) if self.size > 1 else path

    def output(self, path: Path | None) -> Path | None:
        """Where this process's report goes."""
        return path if path is None or self.merging else self.own(path)

    def require_reruns(self, option: str, advice: str) -> None:
        if self.size > 1 and not self.merging:
            raise NumlensError(
                f"{option} runs the script more than once, which across ranks needs torchrun. "
                + advice
            )

    def flag(self, name: str) -> None:
        if self._store is not None:
            self._store.add(name, 1)

    def flagged(self, name: str) -> int:
        """How many ranks have raised a flag."""
        return 0 if self._store is None else int(self._store.add(name, 0))

    def share(self, value: Any) -> list[Any]:
        """Give a JSON value to all ranks, and get each rank's."""
        if not self.merging:
            return [value]
        gathered = self._gather(json.dumps(value), None)
        key = f"shared/{self._exchanges}"
        if self.rank == 0:
            self._post(key, json.dumps([json.loads(text) for _, text in gathered]))
        self._wait([key], None)
        values: list[Any] = json.loads(self._store.get(key))  # type: ignore[union-attr]
        return values

    def gather(self, outcome: Outcome, patience: float | None = None) -> list[tuple[int, Outcome]]:
        """The outcomes that this process is to report, each with its rank."""
        if not self.merging:
            return [(self.rank, outcome)]
        return [
            (rank, Outcome.loads(text)) for rank, text in self._gather(outcome.dumps(), patience)
        ]

    def merged(self, outcomes: list[tuple[int, Outcome]]) -> Outcome:
        if self.size == 1:
            return outcomes[0][1]
        return merge(outcomes) if outcomes else Outcome()

    def new_rendezvous(self) -> dict[str, str]:
        """The environment for a further run. The store still holds the last run's addresses."""
        if self._store is None:
            return {}
        one_node = os.environ.get("GROUP_WORLD_SIZE", "1") == "1"
        host = os.environ["MASTER_ADDR"] if one_node else socket.getfqdn()
        host, port = self.share([host, _free_port()] if self.rank == 0 else None)[0]
        return {_AGENT_STORE: "False", "MASTER_ADDR": host, "MASTER_PORT": str(port)}

    def _gather(self, text: str, patience: float | None) -> list[tuple[int, str]]:
        self._exchanges += 1
        keys = [f"gathered/{self._exchanges}/{rank}" for rank in range(self.size)]
        self._post(keys[self.rank], text)
        if self.rank != 0:
            return []
        self._wait(keys, patience)
        store: Any = self._store
        return [(n, store.get(key).decode()) for n, key in enumerate(keys) if self._posted(key)]

    def _post(self, key: str, text: str) -> None:
        self._store.set(key, text)  # type: ignore[union-attr]
        self.flag(f"{key}/posted")

    def _posted(self, key: str) -> bool:
        return self.flagged(f"{key}/posted") > 0

    def _wait(self, keys: list[str], patience: float | None) -> None:
        """Poll, since the store's own waiting cannot be interrupted."""
        start = time.monotonic()
        for key in keys:
            while not self._posted(key):
                if patience is not None and time.monotonic() - start > patience:
                    return
                time.sleep(_POLL)


def ranked(path: Path, rank: int) -> Path:
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def _place() -> tuple[int, int]:
    for names in _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal() and int(rank) < int(size):
            return int(rank), int(size)
    return 0, 1


def _connect() -> Any:
    distributed = import_module("torch.distributed")
    host, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")
    try:
        store = distributed.TCPStore(host, int(port), timeout=timedelta(seconds=60))
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise NumlensError(f"cannot reach torchrun's store at {host}:{port}: {reason}") from None
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return distributed.PrefixStore(f"numlens/{attempt}", store)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
