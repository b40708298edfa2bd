"""The pins, and setting them in each process of a run."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from typing import TYPE_CHECKING

from numlens._error_messages import error_message
from numlens._launch.imports import when_imported
from numlens._launch.lineage import Participant, ProcessIdentity
from numlens._launch.starts import ProcessKind
from numlens._phrases import listed
from numlens._pins import generators
from numlens._terminal import printable, wrap

if TYPE_CHECKING:
    from numlens._catalog.evidence import RunReport


class Pin(StrEnum):
    """One source of variation that can be fixed. The values are public."""

    RANDOM = auto()
    NUMPY = auto()
    ENTROPY = auto()
    TORCH = auto()
    HASHES = auto()
    DETERMINISTIC = auto()
    CUDNN = auto()


_PINNED = {
    Pin.RANDOM: "random",
    Pin.NUMPY: "NumPy's global generator",
    Pin.ENTROPY: "generators that are made without a seed",
    Pin.TORCH: "PyTorch's generators",
    Pin.HASHES: "string hashes",
    Pin.DETERMINISTIC: "deterministic mode with cuBLAS's workspace",
    Pin.CUDNN: "cuDNN's choice of algorithms",
}
"""What each pin fixes, to name it in a sentence."""

_said: set[str] = set()
_installed: list["Pins"] = []


@dataclass(frozen=True)
class Pins(Participant):
    seed: int = 0
    chosen: frozenset[Pin] = frozenset(Pin)
    warn_only: bool = False
    """Whether an operation that has no deterministic form warns, where it would raise."""

    def without(self, *pins: Pin) -> "Pins":
        return replace(self, chosen=self.chosen.difference(pins))

    def in_order(self) -> list[Pin]:
        return [pin for pin in Pin if pin in self.chosen]

    def sentence(self) -> str:
        """What is pinned."""
        return f"pinned with seed {self.seed}: {listed([_PINNED[pin] for pin in self.in_order()])}."

    def noted_in(self, report: "RunReport") -> "RunReport":
        """The report of a run under these pins."""
        data = {"seed": self.seed, "pinned": self.in_order(), "warn_only": self.warn_only}
        return replace(report, pins=data, remarks=[self.sentence(), *report.remarks])

    def variables(self) -> dict[str, str]:
        wanted = {
            Pin.HASHES: ("PYTHONHASHSEED", str(self.seed)),
            Pin.DETERMINISTIC: ("CUBLAS_WORKSPACE_CONFIG", ":4096:8"),  # Needed up to PyTorch 2.9.
        }
        own = {name: text for name, text in os.environ.items() if text not in ("", "random")}
        return {
            name: own.get(name, text) for pin, (name, text) in wanted.items() if pin in self.chosen
        }

    def enter(self, process: ProcessIdentity) -> None:
        generators.start_stream(self.seed, process)
        if Pin.RANDOM in self.chosen:
            generators.seed_random()
        if (
            self in _installed
        ):  # A fork keeps the generators of NumPy and PyTorch, as it always does.
            return
        _installed.append(self)
        if Pin.ENTROPY in self.chosen:
            generators.pin_entropy()
        if Pin.NUMPY in self.chosen:
            when_imported("numpy.random", generators.seed_numpy)
        when_imported("torch", partial(self._pin_torch, os.getcwd()))

    def announce(self, child: ProcessIdentity) -> None:
        if child.kind is ProcessKind.POOL and child.started_at and child.started_by_user:
            say(
                f"not pinned: which worker of the pool at {child.started_at.line_name} takes which "
                "task. A task that draws random numbers must seed them itself."
            )

    def _pin_torch(self, home: str) -> None:
        try:
            self._set_torch_pins(home)
        except Exception as error:  # noqa: BLE001 - it must not come out of the script's import
            say(f"not pinned: a part of PyTorch, so the run may not repeat. {error_message(error)}")

    def _set_torch_pins(self, home: str) -> None:
        from numlens._pins.for_torch import TorchPins

        pins = TorchPins(home, say)
        if Pin.TORCH in self.chosen:
            pins.seed()
        if Pin.ENTROPY in self.chosen:
            pins.pin_entropy()
        if Pin.DETERMINISTIC in self.chosen:
            pins.hold_mode(self.warn_only)
        if Pin.CUDNN in self.chosen:
            pins.hold_cudnn()
        pins.notice_unordered_loaders()


def say(sentence: str) -> None:
    """Tell the user something from inside the script's process, once."""
    if sentence not in _said:
        _said.add(sentence)
        with suppress(OSError, ValueError):
            print(wrap(printable(sentence), "numlens: ", "  "), file=sys.stderr, flush=True)
