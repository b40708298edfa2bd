"""Recording each call of a compiled region as one operation."""

import threading
from collections.abc import Callable
from functools import partial

from numlens._catalog.wording import COMPILED_CODE
from numlens._replay.flow import FlowOfCall
from numlens._replay.memory import RECORDED, MemoryTracker
from numlens._replay.recording import RecordingWriter
from numlens._replay.records import EventFlow, RecordedStep, Role, source_digest
from numlens._torch import compiled, digests
from numlens._torch.compiled import CompiledRegion
from numlens._torch.generator_states import NO_DRAW, global_state
from numlens._torch.operators import tensors
from numlens._torch.watcher import Watcher

EventWriter = Callable[[int, tuple[int, int, int], EventFlow, list[list[int]]], None]


class RegionRecorder:
    """A ``RegionObserver`` for the calling thread."""

    def __init__(
        self, watcher: Watcher, writer: RecordingWriter, memory: MemoryTracker, event: EventWriter
    ) -> None:
        self._watcher = watcher
        self._writer = writer
        self._memory = memory
        self._event = event
        self._thread = threading.get_ident()
        self._steps: dict[tuple[CompiledRegion, Role], int] = {}

    def __call__(
        self, region: CompiledRegion, arguments: list[object], run: Callable[[], object]
    ) -> object:
        """Run a region, which empties ``arguments``."""
        if self._writer.has_ended or threading.get_ident() != self._thread:
            return run()
        with self._watcher.suspended():
            finish = None
            with self._watcher.guarded():
                finish = self._begin(region, arguments)
            result = run()
            if finish is not None:
                with self._watcher.guarded():
                    finish(result)
            return result

    def _begin(self, region: CompiledRegion, arguments: list[object]) -> Callable[[object], None]:
        """Note a region's inputs, and give the function that then takes its result."""
        read = list(tensors(arguments))
        foreign = [(each, self._memory.provenance(each)) for each in read]
        inputs = [
            [digests.of_tensor(each), source.step, source.digest, self._memory.block(each).number]
            for each, source in foreign
            if source.foreign
        ]
        flow, numbers = FlowOfCall(self._memory, read), digests.of_arguments(arguments)
        changed = list(tensors([arguments[place] for place in region.changed_inputs]))
        state = partial(global_state, read[0].device if read else None)
        before = state()

        def finish(result: object) -> None:
            written = [*tensors([result]), *changed]
            for tensor in written:
                self._memory.made(tensor, RECORDED)
            drawn = before if before and state() != before else NO_DRAW
            digest = digests.of_values(written)
            step = self._step(region, "computes" if drawn is NO_DRAW else "draws")
            finished = flow.finished(written, digest, seed=drawn.seed)
            self._event(step, (digest, numbers, drawn.digest), finished, inputs)

        return finish

    def _step(self, region: CompiledRegion, role: Role) -> int:
        if (number := self._steps.get((region, role))) is None:
            digest = source_digest(self._watcher.locator.text(region.site))
            race = COMPILED_CODE if region.adds_atomically else ""
            name, callers = compiled.SUBJECT, region.origin.stack.callers
            step = RecordedStep(
                name, name, role, region.backward, region.site, callers, digest, race
            )
            number = self._steps[region, role] = self._writer.define(step)
        return number
