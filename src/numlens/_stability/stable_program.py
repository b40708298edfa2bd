"""What ``stabilize`` returns: a program that also says what was changed in it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from numlens._decompiler import Program
from numlens._decompiler.emit.page import Page
from numlens._errors import NumlensError
from numlens._extras import require
from numlens._stability.faults import Fault, Repair

if TYPE_CHECKING:
    from numlens._stability.repair.sweep import Sweep


class StableProgram(Program):
    """A repaired function. ``repairs`` is empty if it was right already.

    ``remaining`` holds the faults that still reach the result.
    """

    def __init__(
        self,
        page: Page,
        repairs: Sequence[Repair] = (),
        remaining: Sequence[Fault] = (),
        sweeps: Sequence[Callable[[], "Sweep"] | None] = (),
    ) -> None:
        super().__init__(page)
        self.repairs, self.remaining = tuple(repairs), tuple(remaining)
        self._sweeps = sweeps

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each repair's error against its input, before and after. Needs ``[plot]``."""
        require("plot", "a plot")
        panels = [(r, sweep) for r, sweep in zip(self.repairs, self._sweeps, strict=True) if sweep]
        if not panels:
            raise NumlensError("no formula was rewritten, so there is nothing to plot.")
        from numlens._stability.plot import save_plot

        save_plot(Path(path), panels)
