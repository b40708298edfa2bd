"""The regions that ``torch.compile`` has turned into kernels, which the dispatcher does not see."""

import operator
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

import torch

from numlens._catalog import operations
from numlens._catalog.model import Phase
from numlens._source import Location
from numlens._source.location import running_location
from numlens._torch import internals
from numlens._torch.operators import CallOrigin
from numlens._torch.sites import TORCH_FOLDER
from numlens._torch.watcher import Watcher, patch_when_imported

SUBJECT = "torch.compile"

_FRAME = re.compile(r'^  File "(.*)", line (\d+)', re.MULTILINE)
# The atomic additions of Triton and C++. Those of integers count too, since no type is named.
_ATOMIC = re.compile(r"\batomic_add(_vec)?\b")


class CompiledRegion(NamedTuple):
    """One pass of one compiled graph."""

    origin: CallOrigin
    """The line of the compiled function that enters its forward pass."""
    backward: bool
    devices: tuple[str, ...]
    adds_atomically: bool
    indexed_lines: tuple[Location, ...]
    """The lines in it that index by a tensor, of which one or more cause such additions."""
    changed_inputs: tuple[int, ...]

    @property
    def site(self) -> Location:
        """Where to report it."""
        has_line = self.adds_atomically and self.indexed_lines
        return self.indexed_lines[0] if has_line else self.origin.stack.site


RegionObserver = Callable[[CompiledRegion, list[object], Callable[[], object]], object]
"""Is given a region, its inputs and a function that runs it. It gives that function's result."""


@contextmanager
def watching_regions(watcher: Watcher, observer: RegionObserver) -> Iterator[None]:
    """Give ``observer`` each call of a region that Inductor has compiled."""
    regions = _RegionFinder(watcher, observer)
    with ExitStack() as stack:
        for module, patch in (
            (internals.INDUCTOR_GRAPHS, lambda: internals.calling_regions(regions.call)),
            (internals.INDUCTOR_COMPILER, lambda: internals.compiling_regions(regions.compile)),
        ):
            patch_when_imported(stack, module, patch)
        yield


class _RegionFinder:
    def __init__(self, watcher: Watcher, observer: RegionObserver) -> None:
        self._watcher = watcher
        self._observer = observer
        self._known: dict[int, CompiledRegion] = {}
        # The indexing lines, by pass: of the graph compiled last, and of each forward origin.
        self._latest: dict[Phase, list[Location]] = {}
        self._lines: dict[CallOrigin, dict[Phase, list[Location]]] = {}

    def compile(
        self, original: Callable[..., object], module: object, *args: object, **kwargs: object
    ) -> object:
        """Dynamo's graph has the user's lines, even when the kernels then come from a cache."""
        with self._watcher.guarded():
            if isinstance(module, torch.fx.GraphModule) and not self._latest:
                self._latest = {
                    phase: list(dict.fromkeys(self._indexing_lines(module, phase)))
                    for phase in ("forward", "backward")
                }
        return original(module, *args, **kwargs)

    def call(self, original: Callable[..., object], graph: object, inputs: list[object]) -> object:
        region = None
        if self._watcher.is_observing():
            with self._watcher.guarded():
                region = self._region(graph)
        if region is None:
            return original(graph, inputs)
        return self._observer(region, inputs, lambda: original(graph, inputs))

    def _region(self, graph: object) -> CompiledRegion:
        origin = self._watcher.origin_here(SUBJECT)
        if (region := self._known.get(id(graph))) is None:
            source, backward, devices, changed = internals.region_facts(graph)
            if not backward and self._latest:
                self._lines[origin], self._latest = self._latest, {}
            lines = self._lines.get(origin, {}).get("backward" if backward else "forward", [])
            is_atomic = bool(_ATOMIC.search(source))
            region = CompiledRegion(origin, backward, devices, is_atomic, tuple(lines), changed)
            self._known[id(graph)] = region
            weakref.finalize(graph, self._known.pop, id(graph))
        return region

    def _indexing_lines(self, module: "torch.fx.GraphModule", phase: Phase) -> Iterator[Location]:
        for node in module.graph.nodes:
            name = getattr(node.target, "__name__", node.target)
            if node.target in (operator.getitem, operator.setitem):
                is_indexing = len(node.all_input_nodes) > 1 + (name == "setitem")
                is_indexing &= (name == "setitem") == (phase == "forward")
            else:
                is_indexing = node.op.startswith("call") and name in _indexing_names(phase)
            frames = _FRAME.findall(node.meta.get("stack_trace") or "") if is_indexing else []
            if outside := [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)]:
                path, line = outside[-1]
                yield self._watcher.locator.remember(running_location(path, int(line)))


@cache
def _indexing_names(phase: Phase) -> frozenset[str]:
    """The functions that, in this pass, send several values to one element."""
    return frozenset(
        call.rpartition(".")[2]
        for entry in operations().values()
        if entry.phase in (phase, "both") and any("repeats" in row.needs for row in entry.history)
        for call in entry.calls
    )
