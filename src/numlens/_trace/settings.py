"""What varies by a choice of the program's, and by no single operation: tuning and compiling."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from numlens._catalog import rules
from numlens._catalog.finding import CALLED_FROM, Finding, note_at
from numlens._catalog.wording import COMPILED_CODE, COMPILED_WHY
from numlens._source import Location
from numlens._torch import compiled, internals
from numlens._torch.compiled import CompiledRegion
from numlens._torch.operators import DispatchedCall
from numlens._torch.watcher import Watcher

CONVOLUTIONS = frozenset({"convolution", "_convolution", "conv1d", "conv2d", "conv3d"})

_BENCHMARK_CODE = "ND301"
_LINES_SHOWN = 10


class SettingFindings:
    """``changed`` is called whenever there is a new finding."""

    def __init__(self, watcher: Watcher, changed: Callable[[], None]) -> None:
        self._watcher = watcher
        self._changed = changed
        self._benchmark_set_at: Location | None = None
        self._tuned: dict[Location, Counter[Location]] = {}
        self._regions: Counter[CompiledRegion] = Counter()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            internals.setting_benchmark(self._set_benchmark),
            compiled.watching_regions(self._watcher, self._run_region),
        ):
            yield

    def saw_convolution(self, call: DispatchedCall) -> None:
        if torch.backends.cudnn.benchmark and torch.backends.cudnn.enabled:
            site = call.origin().stack.site
            tuned = self._tuned.setdefault(self._benchmark_set_at or site, Counter())
            tuned[site] += 1
            if tuned.total() == 1:
                self._changed()

    def findings(self) -> list[Finding]:
        tuned = [_of_benchmark(*each) for each in self._tuned.copy().items()]
        return tuned + [_of_region(*each) for each in self._regions.copy().items()]

    def _set_benchmark(self, original: Callable[..., object], wanted: object) -> None:
        with self._watcher.guarded():
            self._benchmark_set_at = self._watcher.locator.stack(sys._getframe()).site
        original(wanted)

    def _run_region(self, region: CompiledRegion, _: object, run: Callable[[], object]) -> object:
        if region.adds_atomically:
            self._regions[region] += 1
            if self._regions[region] == 1:
                with self._watcher.guarded():
                    self._changed()
        return run()


def _of_benchmark(site: Location, convolutions: Counter[Location]) -> Finding:
    return Finding(
        **site._asdict(),
        code=_BENCHMARK_CODE,
        op="cudnn.benchmark",
        message="cudnn.benchmark is on, so cuDNN picks each convolution's algorithm by timing it",
        help=rules()[_BENCHMARK_CODE].cure,
        devices=("cuda",),
        deterministic_mode="unaffected",
        notes=tuple(
            note_at(at, "a convolution runs here") for at in list(convolutions)[:1] if at != site
        ),
        calls=convolutions.total(),
    )


def _of_region(region: CompiledRegion, calls: int) -> Finding:
    others = region.indexed_lines[1:_LINES_SHOWN]
    notes = [note_at(line, "or the additions come from this line") for line in others]
    notes += [note_at(caller, CALLED_FROM) for caller in region.origin.stack.callers]
    return Finding(
        **region.site._asdict(),
        code=COMPILED_CODE,
        op=compiled.SUBJECT,
        message=f"{compiled.SUBJECT} {COMPILED_WHY}",
        help=rules()[COMPILED_CODE].cure,
        devices=region.devices,
        phase="backward" if region.backward else "forward",
        deterministic_mode="unaffected"
        if torch.are_deterministic_algorithms_enabled()
        else "fixed",
        notes=tuple(notes),
        calls=calls,
    )
