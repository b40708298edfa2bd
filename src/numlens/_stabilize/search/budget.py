"""The time that a search may take, and what it says meanwhile."""

import time
from collections.abc import Callable

from numlens._stabilize import thresholds


class OutOfTime(Exception):
    """The budget is spent."""


class Budget:
    """``seconds`` count from now. ``tell`` is given a line of progress every few of them."""

    def __init__(self, seconds: float, tell: Callable[[str], None] = lambda _: None) -> None:
        self.seconds, self._tell = seconds, tell
        self.is_spent = False
        self.task = ""
        """What is being searched for."""
        self._start = time.monotonic()
        self._next_progress = thresholds.PROGRESS_SECONDS

    @property
    def timeout(self) -> float | None:
        """``seconds``, if a search has been cut short."""
        return self.seconds if self.is_spent else None

    def end_within(self, seconds: float) -> None:
        self.seconds = min(self.seconds, time.monotonic() - self._start + seconds)

    def check(self) -> None:
        """Raise ``OutOfTime`` once the time is up."""
        elapsed = time.monotonic() - self._start
        if elapsed > self.seconds:
            self.is_spent = True
            raise OutOfTime
        if elapsed > self._next_progress:
            self._next_progress = elapsed + thresholds.PROGRESS_SECONDS
            self._tell(f"{self.task} ({elapsed:.0f} s of at most {self.seconds:.0f})")
