"""What ``stabilize`` returns: a program that also says what was changed in it."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from numlens._decompile import Program
from numlens._decompile.generated import GeneratedModule
from numlens._errors import NumlensError
from numlens._explain.faults import Fault, Repair
from numlens._extras import require

if TYPE_CHECKING:
    from numlens._stabilize.search.error_curve import ErrorCurve


class StableProgram(Program):
    """A repaired function. ``repairs`` is empty if it was right already.

    ``remaining`` holds the faults that still reach the result, and ``remarks`` says what could not
    be checked.
    """

    def __init__(
        self,
        module: GeneratedModule,
        repairs: Sequence[Repair] = (),
        remaining: Sequence[Fault] = (),
        sweeps: Sequence[Callable[[], "ErrorCurve"] | None] = (),
        diff: Callable[[], str] = str,
        remarks: Sequence[str] = (),
    ) -> None:
        super().__init__(module)
        self.repairs, self.remaining = tuple(repairs), tuple(remaining)
        self.remarks = tuple(remarks)
        self._sweeps, self._diff = sweeps, diff

    @cached_property
    def diff(self) -> str:
        """The repair as a unified diff of the user's files, or ``""``. Nothing is written.

        Its first use searches again, since each change is tried on the source itself.
        """
        return self._diff()

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each repair's error against its input, before and after. Needs ``[plot]``."""
        require("plot", "a plot")
        panels = [(r, sweep) for r, sweep in zip(self.repairs, self._sweeps, strict=True) if sweep]
        if not panels:
            raise NumlensError("no formula was rewritten, so there is nothing to plot.")
        from numlens._stabilize.plot import save_plot

        save_plot(Path(path), panels)
