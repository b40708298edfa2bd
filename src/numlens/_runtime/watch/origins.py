"""Which forward call each autograd node goes back to."""

import threading
from typing import Any

from numlens._runtime.watch import internals
from numlens._runtime.watch.operators import Origin

_KEPT = 1 << 20  # Nodes remembered for each thread, so that memory stays flat over a long run.
_THREADS_KEPT = 64


class Ledger:
    """The origins of one thread's latest nodes. Autograd numbers each thread's nodes in order."""

    def __init__(self) -> None:
        self._first = self.next = internals.next_node_number()
        self._ring: list[Origin] = []
        self._distinct: dict[Origin, Origin] = {}

    def claim(self, upto: int, origin: Origin) -> None:
        """Give ``origin`` to the nodes that were made since the last claim."""
        origin = self._distinct.setdefault(origin, origin)  # Each node then costs one pointer.
        for number in range(self.next, upto):
            if len(self._ring) < _KEPT:
                self._ring.append(origin)
            else:
                self._ring[(number - self._first) % _KEPT] = origin
        self.next = upto

    def get(self, number: int) -> Origin | None:
        if max(self._first, self.next - _KEPT) <= number < self.next:
            return self._ring[(number - self._first) % _KEPT]
        return None


class Origins:
    """The ledgers of all threads."""

    def __init__(self) -> None:
        self._local = threading.local()
        self._ledgers: list[Ledger] = []

    def open(self) -> None:
        """Start this thread's ledger."""
        self._local.ledger = Ledger()
        self._ledgers.append(self._local.ledger)
        if len(self._ledgers) > _THREADS_KEPT:
            del self._ledgers[1]  # The first is that of the thread that began the watch.

    def mine(self) -> Ledger:
        if not hasattr(self._local, "ledger"):  # PyTorch passes modes on to threads of its own.
            self.open()
        ledger: Ledger = self._local.ledger
        return ledger

    def of(self, node: Any) -> Origin | None:
        if (number := internals.node_number(node)) is None:
            return None
        name = node.name()
        if name.endswith("CopySlices"):  # Made after the in-place operation that it wraps.
            number -= 1
        own = self.mine().get(number)
        if len(self._ledgers) == 1 or (own and _fits(own, name)):
            return own
        # A node does not say which thread made it, but its name tells the operator.
        others = (ledger.get(number) for ledger in reversed(self._ledgers))
        return next((origin for origin in others if origin and _fits(origin, name)), own)


def _fits(origin: Origin, node_name: str) -> bool:
    return node_name.lower().startswith(origin.operator.replace("_", "") + "backward")
