"""Holding back the signals that would end the process, for work that must not stop halfway."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

# Windows has only the first two.
_ENDING = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


@contextmanager
def signals_deferred() -> Iterator[Sequence[int]]:
    """Collect Ctrl-C and its like in the list that this gives, and deliver them after the block.

    Only the main thread can set a signal's handler, so in any other thread nothing is deferred.
    """
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():
                for number in _ENDING:
                    # None is a handler that was set outside Python, and could not be put back.
                    if (previous := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                        handlers.callback(signal.signal, number, previous)
                        signal.signal(number, lambda number, _: received.append(number))
            yield received
    finally:
        for pending in dict.fromkeys(received):
            signal.raise_signal(pending)
