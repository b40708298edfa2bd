"""Reaching numlens on the other ranks through torchrun's store, which needs no shared folder."""

import os
import socket
from datetime import timedelta

from numlens._errors import NumlensError
from numlens._launch.ranks import Ranks
from numlens._phrases import first_line

_SHARES_STORE = "TORCHELASTIC_USE_AGENT_STORE"
_TIMEOUT = timedelta(seconds=60)  # The store is up before the ranks start, so it answers at once.


def find_ranks() -> Ranks:
    """This process's place among the ranks, with torchrun's store if torchrun shares it."""
    return Ranks(_TorchrunStore() if os.environ.get(_SHARES_STORE) == "True" else None)


class _TorchrunStore:
    """A ``RankStore``, under a prefix that keeps numlens's keys apart from the script's."""

    def __init__(self) -> None:
        from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]

        host, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")
        try:
            store = TCPStore(host, int(port), timeout=_TIMEOUT)
        except (RuntimeError, ValueError) as error:
            raise NumlensError(
                f"cannot reach torchrun's store at {host}:{port}: {first_line(error)}."
            ) from None
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = PrefixStore(f"numlens/{attempt}", store)

    def add(self, key: str, amount: int) -> int:
        return self._store.add(key, amount)

    def set(self, key: str, text: str) -> None:
        self._store.set(key, text)

    def get(self, key: str) -> str:
        return self._store.get(key).decode()

    def rerun_environment(self) -> dict[str, str]:
        """A new address to meet at, since torchrun's store still holds the last run's keys."""
        one_node = os.environ.get("GROUP_WORLD_SIZE", "1") == "1"
        host = os.environ["MASTER_ADDR"] if one_node else socket.getfqdn()
        return {_SHARES_STORE: "False", "MASTER_ADDR": host, "MASTER_PORT": str(_free_port())}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
