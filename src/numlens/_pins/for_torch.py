"""PyTorch's pins. Its generators get a first seed, and its settings are held against the script."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType

import torch

from numlens._patching import replaced
from numlens._pins import generators
from numlens._source.frames import calling_frames
from numlens._source.location import frame_location
from numlens._torch import internals
from numlens._torch.loaders import Loader, is_unordered, noticing_loaders
from numlens._torch.sites import TORCH_FOLDER

_REFUSAL = "does not have a deterministic implementation"
_LSTSQ_RESULTS = ("solution", "residuals", "rank", "singular_values")

_patches = ExitStack()
_libraries: list[torch.library.Library] = []  # A library's kernels last as long as it does.


class TorchPins:
    """``say`` is given a sentence wherever a pin overrules the script, or cannot help."""

    def __init__(self, home: str, say: Callable[[str], None]) -> None:
        self._home = home
        self._say = say

    def seed(self) -> None:
        torch.manual_seed(generators.process_seed())

    def pin_entropy(self) -> None:
        def seed(original: Callable[..., object]) -> int:
            return int(torch.manual_seed(generators.entropy(63)).initial_seed())

        for owner in (torch, torch.random):
            _patches.enter_context(replaced(owner, "seed", seed))

    def hold_mode(self, warn_only: bool) -> None:
        """Turn deterministic mode on. Where the script turns it off, it only stops raising."""
        use = torch.use_deterministic_algorithms

        def switch(original: Callable[..., object], *args: object, **kwargs: object) -> None:
            original(*args, **kwargs)
            if not torch.are_deterministic_algorithms_enabled() and not _is_called_by_torch():
                use(True, warn_only=True)
                place = self._place()
                self._say(f"{place} turns deterministic mode off. It stays on, with warn_only.")

        use(True, warn_only=warn_only)
        for name in ("use_deterministic_algorithms", "set_deterministic_debug_mode"):
            _patches.enter_context(replaced(torch, name, switch))
        _patches.enter_context(replaced(sys, "excepthook", self._explain_refusal))
        library = torch.library.Library("aten", "IMPL")
        library.impl("linalg_lstsq", self._least_squares, "CPU")
        _libraries.append(library)

    def hold_cudnn(self) -> None:
        def set_benchmark(original: Callable[..., object], wanted: object) -> None:
            if wanted:
                self._say(f"{self._place()} turns cudnn.benchmark on. It stays off.")
            original(False)

        torch.backends.cudnn.benchmark = False
        _patches.enter_context(internals.setting_benchmark(set_benchmark))

    def notice_unordered_loaders(self) -> None:
        def notice(loader: Loader) -> None:
            if is_unordered(loader):
                self._say(
                    f"not pinned: the order of the batches at {self._place()}, since "
                    "its DataLoader has in_order=False."
                )

        _patches.enter_context(noticing_loaders(notice))

    def _least_squares(
        self, a: torch.Tensor, b: torch.Tensor, rcond: object = None, *, driver: str | None = None
    ) -> object:
        """The default driver reads memory that the mode fills, and then misjudges the rank."""
        if driver in (None, "gelsy"):
            driver = "gelsd"
            self._say(
                f'lstsq at {self._place()} runs with driver="gelsd", since its default '
                "driver can be wrong under deterministic mode."
            )
        real = a.real.dtype
        kinds = zip(_LSTSQ_RESULTS, (a.dtype, real, torch.long, real), strict=True)
        results = {name: a.new_empty(0, dtype=dtype) for name, dtype in kinds}
        return torch.ops.aten.linalg_lstsq.out(a, b, rcond, driver=driver, **results)

    def _explain_refusal(
        self,
        original: Callable[..., object],
        kind: type[BaseException],
        error: BaseException,
        traceback: TracebackType | None,
    ) -> None:
        original(kind, error, traceback)
        if isinstance(error, RuntimeError) and _REFUSAL in str(error):
            self._say(
                "this operation cannot be pinned, and deterministic mode refuses it. `numlens "
                "trace` lists all such, with replacements. To run on regardless, add --warn-only."
            )

    def _place(self) -> str:
        frames = calling_frames(sys._getframe())
        return frame_location(frames[-1], self._home).line_name if frames else "a line"


def _is_called_by_torch() -> bool:
    """PyTorch puts back the settings that it changes."""
    frames = calling_frames(sys._getframe())
    return not frames or frames[0].f_code.co_filename.startswith(TORCH_FOLDER)
