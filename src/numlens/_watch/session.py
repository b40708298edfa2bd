"""One watch of one process: what the watches of both frameworks report to."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from numlens._error_messages import error_message
from numlens._errors import NumlensError
from numlens._explain.faults import Fault, FaultKind
from numlens._explain.report import line_of
from numlens._extras import refuse_old_jax
from numlens._launch.imports import when_imported
from numlens._watch.outcome import WatchOutcome

if TYPE_CHECKING:
    from numlens._explain.blame.cause import Cause
    from numlens._explain.diagnosis import FaultFinder

_WATCHES = {"jax": "JaxWatch", "torch": "TorchWatch"}
_FIRST_PROGRESS, _LONGEST_SILENCE = 5.0, 60.0  # Seconds. The pauses double between these.


CausedFault = tuple["Cause", Fault]


class FrameworkWatch(Protocol):
    """The watch of one framework, which is made with a ``WatchSession``."""

    def watching(self) -> AbstractContextManager[None]: ...

    def conclude(self, error: BaseException | None) -> None:
        """Judge what is still open, now that the program has ended, perhaps by ``error``."""


class WatchSession:
    """Collects the ``outcome``. Nothing is checked before ``first_step``.

    ``save`` is called whenever the outcome has changed, and ``stop`` once the program has shown
    its fault. ``stop`` does not return.
    """

    def __init__(
        self,
        first_step: int,
        stop: Callable[[], None],
        save: Callable[[WatchOutcome], None] = lambda _: None,
        shows_progress: bool = True,
    ) -> None:
        self.first_step = first_step
        self.outcome = WatchOutcome()
        self.is_over = False
        """Whether a fault, an error or the program's end has ended the watch."""
        self.examine: Callable[[FaultFinder, Sequence[CausedFault]], None] = lambda *_: None
        """Called with a JAX program's faults and the call that has them, before ``stop``."""
        self._stop, self._save, self._shows_progress = stop, save, shows_progress
        self._watches: list[FrameworkWatch] = []
        self._harmless: dict[str, str] = {}  # For a line, the remark that its NaN is no fault.
        self._concluding = False
        self._pause = _FIRST_PROGRESS
        self._next_progress = time.monotonic() + self._pause

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch each framework from its import on."""
        with ExitStack() as stack:
            for name in _WATCHES:
                stack.callback(when_imported(name, partial(self._start, name, stack)))
            self._save(self.outcome)
            yield

    def _start(self, framework: str, stack: ExitStack) -> None:
        try:
            if threading.current_thread() is not threading.main_thread():
                raise NumlensError(f"a thread imported {framework}. Import it in the main thread.")
            if framework == "jax" and not self._can_watch_jax():
                return
            module = import_module(f"{__package__}.for_{framework}.watch")
            watch = getattr(module, _WATCHES[framework])(self)
            stack.enter_context(watch.watching())
            self._watches.append(watch)
        except Exception as error:  # noqa: BLE001 - it must not come out of the program's import
            self.failed(error)

    def _can_watch_jax(self) -> bool:
        """If not, PyTorch is still watched, since a library may import JAX and never use it."""
        try:
            refuse_old_jax("watching a JAX program")
        except NumlensError as refusal:
            self.outcome.errors.append(str(refusal))
            self._save(self.outcome)
            self.tell("this JAX is too old to be watched")
            return False
        return True

    def conclude(self, error: BaseException | None) -> None:
        """Complete the outcome, now that the program has ended, perhaps by ``error``."""
        if self._concluding:
            return
        self._concluding = True
        for watch in self._watches:
            try:
                watch.conclude(error)
            except Exception as own:  # noqa: BLE001 - it is reported
                self.failed(own)
        if self.first_step:
            self.remark(f"not seen: the steps before step {self.first_step:,}.")
        self.is_over = self.outcome.complete = True
        self._save(self.outcome)

    def found(self, faults: Sequence[Fault], received: bool = False) -> None:
        """End the watch, and the program, at its faults."""
        self.outcome.faults, self.outcome.received = list(faults), received
        counted = {self._harmless.get(line_of(fault)) for fault in faults}
        self.outcome.remarks = [text for text in self.outcome.remarks if text not in counted]
        self.is_over = True
        if not self._concluding:
            self.conclude(None)
            self._stop()

    def failed(self, error: Exception) -> None:
        """End the watch at an error of numlens's own. The program goes on."""
        self.is_over = True
        self.outcome.errors.append(error_message(error))
        self._save(self.outcome)
        if not self._concluding:
            self.tell("stopped watching, and says why at the end")

    def remark(self, text: str) -> None:
        if text not in self.outcome.remarks:
            self.outcome.remarks.append(text)

    def remark_on_harmless(self, fault: Fault) -> None:
        """Tell of a NaN or an infinity that the program may show, but that does not matter."""
        if (fault.kind, fault.phase) == (FaultKind.OVERFLOW, "backward"):
            return  # Loss scaling makes these by design.
        text = (
            f"in step {fault.step}, {fault.output} is {fault.value}: {fault.message}, at "
            f"{line_of(fault)}. It reaches no loss and no state, so it is not counted as a fault."
        )
        self.remark(self._harmless.setdefault(line_of(fault), text))

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        """A block that finds the cause of ``what``. If it is cut short, the report says that."""
        cut_short = f"{what}, and numlens was stopped before it had found the cause."
        self.tell(f"{what}; looking into it")
        self.outcome.errors.append(cut_short)
        self._save(self.outcome)
        try:
            yield
        except Exception as error:
            self.outcome.errors.remove(cut_short)
            raise NumlensError(f"{what}, but {error_message(error)}") from error
        self.outcome.errors.remove(cut_short)

    def progressed(self, steps: int) -> None:
        """Note how many steps have begun, and tell the user now and then."""
        self.outcome.steps = max(self.outcome.steps, steps)
        if (now := time.monotonic()) >= self._next_progress:
            self._pause = min(2 * self._pause, _LONGEST_SILENCE)
            self._next_progress = now + self._pause
            self._save(self.outcome)
            state = "no fault so far" if steps > self.first_step else "not watching yet"
            self.tell(f"step {max(steps - 1, 0):,}, {state}" if steps else "no fault so far")

    def tell(self, text: str) -> None:
        """Show a line of progress."""
        if self._shows_progress:
            with suppress(OSError, ValueError):
                print(f"numlens: {text}", file=sys.stderr, flush=True)
