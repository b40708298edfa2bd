"""Which forward call made each autograd node."""

import threading

from torch.autograd.graph import Node

from numlens._torch import internals
from numlens._torch.operators import CallOrigin

_KEPT = 1 << 20  # Nodes remembered for each thread, so that memory stays flat over a long run.
_THREADS_KEPT = 64  # Likewise, for a program that starts a new thread at every step.


class NodeOrigins:
    """The origins of one thread's latest nodes. Autograd numbers each thread's nodes in order."""

    def __init__(self) -> None:
        self._first = self.next = internals.next_node_number()
        self._ring: list[CallOrigin] = []
        self._distinct: dict[CallOrigin, CallOrigin] = {}

    def assign(self, stop: int, origin: CallOrigin) -> None:
        """Give ``origin`` to the nodes that have none yet, and whose numbers are below ``stop``."""
        origin = self._distinct.setdefault(origin, origin)  # Each node then costs one pointer.
        for number in range(self.next, stop):
            if len(self._ring) < _KEPT:
                self._ring.append(origin)
            else:
                self._ring[(number - self._first) % _KEPT] = origin
        self.next = stop

    def get(self, number: int) -> CallOrigin | None:
        if max(self._first, self.next - _KEPT) <= number < self.next:
            return self._ring[(number - self._first) % _KEPT]
        return None


class NodeOriginsByThread:
    """A ``NodeOrigins`` for each watched thread."""

    def __init__(self) -> None:
        self._local = threading.local()
        self._threads: list[NodeOrigins] = []

    def start_thread(self) -> None:
        """Begin to keep the origins of the calling thread's nodes."""
        self._local.origins = NodeOrigins()
        self._threads.append(self._local.origins)
        if len(self._threads) > _THREADS_KEPT:
            del self._threads[1]  # The first is that of the thread that began the watch.

    def of_this_thread(self) -> NodeOrigins:
        if not hasattr(self._local, "origins"):  # PyTorch passes modes on to threads of its own.
            self.start_thread()
        origins: NodeOrigins = self._local.origins
        return origins

    def of(self, node: Node) -> CallOrigin | None:
        """The origin of a node that any of the threads made, if it is still remembered."""
        if (number := internals.node_number(node)) is None:
            return None
        name = node.name()
        if name.endswith("CopySlices"):  # Made after the in-place operation that it wraps.
            number -= 1
        own = self.of_this_thread().get(number)
        if len(self._threads) == 1 or (own and _could_make(own, name)):
            return own
        # A node does not say which thread made it, but its name tells the operator.
        others = (origins.get(number) for origins in reversed(self._threads))
        return next((origin for origin in others if origin and _could_make(origin, name)), own)


def _could_make(origin: CallOrigin, node_name: str) -> bool:
    """Whether a node is named after the origin's operator, as ``IndexAddBackward0`` is."""
    return node_name.lower().startswith(origin.operator.replace("_", "") + "backward")
