"""The observer behind ``replay``: it writes a digest of each operation's results."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from numlens._launch.starts import ProcessKind
from numlens._replay.draws import note_unordered_loader
from numlens._replay.flow import FlowOfCall
from numlens._replay.memory import RECORDED, MemoryTracker, Provenance, is_whole, size_of
from numlens._replay.memory_effects import MemoryEffects, OperatorKind, effects_of
from numlens._replay.recording import RecordingWriter
from numlens._replay.records import (
    CUDA_GRAPHS,
    Ending,
    EventFlow,
    RecordedStep,
    RecordingEnd,
    RecordingHeader,
    Role,
    source_digest,
)
from numlens._replay.regions import RegionRecorder
from numlens._replay.results import ResultRecorder
from numlens._torch import compiled, digests, internals
from numlens._torch.catalog_match import CatalogMatcher
from numlens._torch.generator_states import NO_DRAW, GeneratorState, global_state, state_of
from numlens._torch.internals import InternalCaller
from numlens._torch.loaders import Loader, is_unordered, noticing_loaders
from numlens._torch.operators import (
    ALSO_WRITTEN,
    CallOrigin,
    DispatchedCall,
    Operator,
    is_plain,
    tensors,
)
from numlens._torch.setup import describe_setup
from numlens._torch.watcher import Watcher

_LARGE_TABLE = 1 << 20  # Elements. Of a larger input, only the part that is picked is digested.
_HUGE_ARRAY = 1 << 26  # Bytes. A larger array may be a data set on disk, of which little is read.
_NO_DIGEST = 1  # The same in every run, for values that do not matter or cannot be read.


class Recorder:
    """Records this thread's calls. At the header's bound it ends, and calls ``at_bound``."""

    def __init__(
        self,
        watcher: Watcher,
        writer: RecordingWriter,
        header: RecordingHeader,
        at_bound: Callable[[], None] = lambda: None,
    ) -> None:
        self._watcher = watcher
        self._writer = writer
        self._header = header
        self._left = header.max_ops
        self._at_bound = at_bound
        self._thread = threading.get_ident()
        self._memory = MemoryTracker()
        # Which of a pool's workers holds which weights in the end is chance.
        with_weights = header.kind is not ProcessKind.POOL
        self._result_recorder = ResultRecorder(watcher, writer, self._memory, with_weights)
        self._devices: set[torch.device] = set()
        self._matcher = CatalogMatcher(watcher.locator)
        self._effects: dict[Operator, MemoryEffects] = {}
        self._steps: dict[tuple[Operator, CallOrigin, bool, Role], int] = {}
        self._roles: dict[int, Role] = {}
        self._read_unwritten = False
        self._saw_threads = False
        self._handlers = {
            OperatorKind.ALLOCATES: self._allocate,
            OperatorKind.RESIZES: self._resize,
            OperatorKind.ADOPTS: self._adopt,
            OperatorKind.LIFTS: self._lift,
            OperatorKind.VIEWS: self._view,
            OperatorKind.COMMUNICATES: self._communicate,
            OperatorKind.COMPUTES: self._compute,
        }

    def __call__(self, call: DispatchedCall) -> object:
        if (effects := self._effects.get(call.operator)) is None:
            effects = self._effects[call.operator] = effects_of(call.operator)
        if self._writer.has_ended or effects.kind is OperatorKind.IGNORED:
            return call.run()
        if threading.get_ident() != self._thread and effects.kind is not OperatorKind.ALLOCATES:
            return self._in_other_thread(call, effects)
        if self._result_recorder.gone:
            self._result_recorder.write_gone()
        return self._handlers[effects.kind](call, effects)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record the block, and finish the recording unless the block raises."""
        self._writer.start()
        with ExitStack() as stack:
            stack.enter_context(self._watcher.watching(self))
            stack.enter_context(self._result_recorder.recording())
            stack.enter_context(noticing_loaders(self._notice_loader))
            if self._header.regions:
                regions = RegionRecorder(self._watcher, self._writer, self._memory, self._event)
                stack.enter_context(compiled.watching_regions(self._watcher, regions))
            yield
        self._end("finished")

    def _end(self, how: Ending) -> None:
        """Finish the recording. Later calls only run."""
        if self._writer.has_ended:
            return
        remarks = self._result_recorder.end() + self._watcher.unobserved.sentences()
        if self._saw_threads:
            remarks.append("operations in other threads count only when this one reads their work.")
        setup = describe_setup({device.type for device in self._devices})
        if self._watcher.unobserved.has_captures:
            setup[CUDA_GRAPHS] = "used"
        self._writer.end(RecordingEnd(how, setup, remarks))

    def _notice_loader(self, loader: Loader) -> None:
        if is_unordered(loader):
            note_unordered_loader()

    def _allocate(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        result = call.run()
        for tensor in tensors([result]):
            self._memory.fill(tensor, self._step(call, "allocates"))
        return result

    def _resize(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        tensor = call.args[0]
        before = size_of(tensor)
        result = call.run()
        if size_of(tensor) > before:
            self._memory.fill(tensor, self._step(call, "allocates"), before)
        return result

    def _adopt(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        """Note where memory came from. No event is written, since batches arrive in any order."""
        result = call.run()
        received = call.origin().stack.internal_caller is InternalCaller.RECEIVING
        step = self._step(call, "worker" if received else "loads")
        self._memory.made(call.args[0], Provenance(foreign=True, step=step))
        return result

    def _lift(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        result = call.run()
        if not isinstance(result, Tensor) or not is_plain(result) or not result.numel():
            return result
        if internals.is_resizable(result.untyped_storage()):
            self._memory.set(result, RECORDED)
            digest = digests.of_tensor(result)
            flow = FlowOfCall(self._memory).finished([result], digest)
            self._event(self._step(call, "literal"), (digest, 0, 0), flow)
        elif self._memory.provenance(result).step < 0:
            small = result.numel() * result.element_size() <= _HUGE_ARRAY
            step, digest = self._step(call, "wraps"), digests.of_tensor(result) if small else 0
            self._memory.set(result, Provenance(foreign=True, step=step, digest=digest))
            self._event(step, (digest, 0, 0), FlowOfCall(self._memory).finished([result], 0))
        return result

    def _view(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        result = call.run()
        if call.origin().stack.internal_caller is not InternalCaller.RECEIVING:
            arguments = digests.of_arguments([*call.args, *call.kwargs.values()])
            flow = FlowOfCall(self._memory, tensors(call.args[:1])).passed_on()
            self._event(self._step(call, "computes"), (arguments, arguments, 0), flow)
        return result

    def _communicate(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        result = call.run()
        step = self._step(call, "peer")
        shared = list(tensors([*call.args, result]))
        for tensor in shared:
            self._memory.set(tensor, Provenance(foreign=True, step=step))
        self._event(step, (0, 0, 0), FlowOfCall(self._memory, shared).passed_on())
        return result

    def _in_other_thread(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        """Threads interleave in any order, so their work is an input to the recorded thread."""
        result = call.run()
        if effects.kind in (OperatorKind.COMPUTES, OperatorKind.LIFTS):
            self._saw_threads = True
            provenance = Provenance(foreign=True, step=self._step(call, "thread"))
            for tensor in tensors([result, *(call[name] for name in call.operator.written)]):
                self._memory.set(tensor, provenance)
        return result

    def _compute(self, call: DispatchedCall, effects: MemoryEffects) -> object:
        internal_caller = call.origin().stack.internal_caller
        in_loader = internal_caller is InternalCaller.LOADER
        if internal_caller is InternalCaller.RECEIVING or (in_loader and not effects.random):
            return call.run()
        inputs, unwritten = self._inputs(call, effects)
        overwritten = effects.unread.intersection(call.operator.written)
        # Of a part that is overwritten, it still matters which part that is.
        read = [t for name, t in _arguments(call) if name not in overwritten or not is_whole(t)]
        flow = FlowOfCall(self._memory, read)
        before = _generator_state(call) if effects.random else None
        result = call.run()
        drawn = before if before and _generator_state(call) != before else NO_DRAW
        digest, written = self._results(call, effects, result, unwritten)
        if inputs:
            inputs = [[own or digest, *source] for own, *source in inputs]
        role: Role = "computes"
        if drawn is not NO_DRAW:
            own = call.get("generator") is not None
            role = "loader-seed" if in_loader else "draws-own" if own else "draws"
        side_effects = 0
        if (names := ALSO_WRITTEN.get(call.operator.name)) and call["training"]:
            changed = list(tensors([call[name] for name in names]))
            side_effects, written = self._digest(call, changed), written + changed
        arguments = digests.of_arguments([*call.args, *call.kwargs.values()])
        self._event(
            self._step(call, role),
            (digest, arguments, drawn.digest),
            flow.finished(written, digest, side_effects, drawn.seed),
            inputs,
        )
        return result

    def _inputs(
        self, call: DispatchedCall, effects: MemoryEffects
    ) -> tuple[list[list[int]], Provenance | None]:
        """The foreign arguments, and the provenance of any that may be partly unwritten.

        Each is a ``ForeignInput`` with its step as a number. A digest of 0 is to be replaced by
        that of the results.
        """
        inputs, unwritten = [], None
        for name, tensor in _arguments(call):
            provenance = self._memory.provenance(tensor)
            if provenance.foreign and name not in effects.unread:
                large = effects.picks and tensor is call.args[0] and tensor.numel() > _LARGE_TABLE
                digest = 0 if large else self._digest(call, [tensor])
                block = self._memory.block(tensor).number
                inputs.append([digest, provenance.step, provenance.digest, block])
            elif provenance.foreign and name in call.operator.written and provenance.step >= 0:
                inputs.append([_NO_DIGEST, provenance.step, 0])  # It is overwritten.
            elif provenance.unwritten and name not in effects.unread:
                unwritten = provenance
                if effects.arithmetic and not (name == "self" and "beta" in call.kwargs):
                    unwritten = None
                    self._check_written(call, tensor, provenance)
        return inputs, unwritten

    def _check_written(self, call: DispatchedCall, tensor: Tensor, provenance: Provenance) -> None:
        if not self._read_unwritten and self._memory.holds_filling(tensor):
            self._read_unwritten = True
            self._writer.unwritten(self._step(call, "computes"), provenance.step)

    def _results(
        self,
        call: DispatchedCall,
        effects: MemoryEffects,
        result: object,
        unwritten: Provenance | None,
    ) -> tuple[int, list[Tensor]]:
        """Note the memory that a call has written. Gives its digest, and its tensors."""
        if not call.operator.written:
            made = list(tensors([result]))
            for tensor in made:
                self._memory.made(tensor, unwritten or RECORDED)
            if effects.scratch and isinstance(result, tuple):
                return self._digest(call, result[:1]), made
            return self._digest(call, [result]), made
        for name in effects.unread.intersection(call.operator.written):
            for tensor in tensors([call[name]]):
                if unwritten is None:
                    self._memory.overwritten(tensor)
        written = list(tensors([call[name] for name in call.operator.written]))
        if effects.patches and self._patches_array(call):
            return self._digest(call, call.args[1:]), written
        for tensor in written:
            if tensor.requires_grad and tensor.is_leaf and tensor.grad is not None:
                self._result_recorder.saw_update(tensor)
        known = {id(tensor) for tensor in written}
        fresh = [tensor for tensor in tensors([result]) if id(tensor) not in known]
        for tensor in fresh:
            self._memory.made(tensor, RECORDED)
        return self._digest(
            call, [written, fresh[:1] if effects.scratch else fresh]
        ), written + fresh

    def _patches_array(self, call: DispatchedCall) -> bool:
        """Whether it writes into part of a NumPy array, the rest of which may be unwritten."""
        adds = "reduce" in call or call.get("accumulate")
        return not adds and self._roles.get(self._memory.provenance(call.args[0]).step) == "wraps"

    def _digest(self, call: DispatchedCall, values: Iterable[object]) -> int:
        try:
            return digests.of_values(values)
        except Exception as error:  # noqa: BLE001 - a remark says so
            self._watcher.unobserved.could_not_read(call, error)
            return _NO_DIGEST

    def _step(self, call: DispatchedCall, role: Role) -> int:
        """The number of the call's step, which is defined on its first use."""
        origin = call.origin()
        key = (call.operator, origin, call.backward, role)
        if (number := self._steps.get(key)) is None:
            number = self._steps[key] = self._writer.define(self._describe(call, origin, role))
            self._roles[number] = role
        return number

    def _describe(self, call: DispatchedCall, origin: CallOrigin, role: Role) -> RecordedStep:
        self._devices.update(tensor.device for tensor in tensors(call.args))
        devices = {tensor.device.type for tensor in tensors(call.args)}
        matches = self._matcher.of(call)
        race = next((m for m in matches if devices & {*m.active.entry.devices}), None)
        text = self._watcher.locator.text(origin.stack.site)
        return RecordedStep(
            kernel=call.operator.name,
            name=race.name if race else origin.name,
            role=role,
            backward=call.backward,
            site=origin.stack.site,
            callers=origin.stack.callers,
            source_digest=source_digest(text),
            race=race.active.entry.id if race else "",
        )

    def _event(
        self,
        step: int,
        digests: tuple[int, int, int],
        flow: EventFlow,
        inputs: list[list[int]] | None = None,
    ) -> None:
        """Write an event. ``digests`` are those of its result, its arguments and its generator."""
        self._writer.event(step, digests, inputs or [], flow)
        if self._left is not None:
            self._left -= 1
            if self._left == 0:
                self._end("bounded")
                self._at_bound()


def _arguments(call: DispatchedCall) -> Iterator[tuple[str, Tensor]]:
    named = zip(call.operator.positions, call.args, strict=False)
    for name, value in (*named, *call.kwargs.items()):
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, (list, tuple)):
            yield from ((name, tensor) for tensor in tensors(value))


def _generator_state(call: DispatchedCall) -> GeneratorState | None:
    """That of the generator that a random operator draws from."""
    if isinstance(given := call.get("generator"), torch.Generator):
        return state_of(given)
    device = call.kwargs.get("device")
    if not isinstance(device, torch.device):
        device = next((tensor.device for tensor in tensors(call.args)), None)
    return global_state(device)
