"""The observer behind ``replay``: it writes a digest of each operation's results."""

import platform
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from numlens._errors import NumlensError
from numlens._runtime.replaying import digests
from numlens._runtime.replaying.habits import Habits, Kind, habits_of
from numlens._runtime.replaying.memory import RECORDED, Memory, Writer, size_of
from numlens._runtime.replaying.recording import End, Ending, Role, Step
from numlens._runtime.replaying.recording import Writer as File
from numlens._runtime.sites import Errand
from numlens._runtime.tracing.charges import Charges
from numlens._runtime.watch.operators import Call, Operator, Origin, is_plain, tensors
from numlens._runtime.watch.watcher import Watcher

_LARGE = 1 << 20
_HUGE = 1 << 26  # A wrapped array may be a whole data set on disk, of which little is ever read.


class Recorder:
    """Records this thread's calls. After ``max_ops`` of them it ends, and calls ``bounded``."""

    def __init__(
        self,
        watcher: Watcher,
        file: File,
        max_ops: int | None = None,
        bounded: Callable[[], None] = lambda: None,
    ) -> None:
        self._watcher = watcher
        self._file = file
        self._left = max_ops
        self._bounded = bounded
        self._ended = False
        self._thread = threading.get_ident()
        self._memory = Memory()
        self._charges = Charges(watcher)
        self._habits: dict[Operator, Habits] = {}
        self._steps: dict[tuple[Operator, Origin, bool, Role], int] = {}
        self._roles: dict[int, Role] = {}
        self._lock = threading.Lock()
        self._read_unwritten = False
        self._saw_threads = False
        self._handlers = {
            Kind.ALLOCATES: self._allocate,
            Kind.RESIZES: self._resize,
            Kind.ADOPTS: self._adopt,
            Kind.LIFTS: self._lift,
            Kind.VIEWS: self._view,
            Kind.COMMUNICATES: self._communicate,
            Kind.COMPUTES: self._compute,
        }

    def __call__(self, call: Call) -> Any:
        if (habits := self._habits.get(call.operator)) is None:
            habits = self._habits[call.operator] = habits_of(call.operator)
        if self._ended or habits.kind is Kind.IGNORED:
            return call.run()
        if threading.get_ident() != self._thread and habits.kind is not Kind.ALLOCATES:
            return self._elsewhere(call, habits)
        return self._handlers[habits.kind](call, habits)

    def end(self, how: Ending = "finished") -> None:
        if self._ended:
            return
        self._ended = True
        remarks = self._watcher.blind.sentences()
        if self._saw_threads:
            remarks.append("operations in other threads count only when this one reads their work.")
        with self._lock:
            self._file.end(End(how, _setup(), remarks))

    def _allocate(self, call: Call, habits: Habits) -> Any:
        result = call.run()
        self._memory.fill(result, self._step(call, "allocates"))
        return result

    def _resize(self, call: Call, habits: Habits) -> Any:
        before = size_of(call.args[0])
        result = call.run()
        if size_of(result) > before:
            self._memory.fill(result, self._step(call, "allocates"), before)
        return result

    def _adopt(self, call: Call, habits: Habits) -> Any:
        """No event, since the batches of several workers arrive in any order."""
        result = call.run()
        received = call.origin().stack.errand is Errand.RECEIVING
        step = self._step(call, "worker" if received else "loads")
        self._memory.made(result, Writer(foreign=True, step=step))
        return result

    def _lift(self, call: Call, habits: Habits) -> Any:
        result = call.run()
        if not is_plain(result) or not result.numel():
            return result
        if result.untyped_storage().resizable():
            self._memory.set(result, RECORDED)
            self._event(self._step(call, "literal"), digests.of_tensor(result))
        elif self._memory.writer(result).step < 0:
            small = result.numel() * result.element_size() <= _HUGE
            step, digest = self._step(call, "wraps"), digests.of_tensor(result) if small else 0
            self._memory.set(result, Writer(foreign=True, step=step, digest=digest))
            self._event(step, digest)
        return result

    def _view(self, call: Call, habits: Habits) -> Any:
        result = call.run()
        if call.origin().stack.errand is not Errand.RECEIVING:
            arguments = digests.of_arguments([*call.args, *call.kwargs.values()])
            self._event(self._step(call, "computes"), arguments, arguments)
        return result

    def _communicate(self, call: Call, habits: Habits) -> Any:
        result = call.run()
        step = self._step(call, "peer")
        for tensor in tensors([*call.args, result]):
            self._memory.set(tensor, Writer(foreign=True, step=step))
        self._event(step, 0)
        return result

    def _elsewhere(self, call: Call, habits: Habits) -> Any:
        """Threads interleave in any order, so their work is an input to the recorded thread."""
        result = call.run()
        if habits.kind in (Kind.COMPUTES, Kind.LIFTS):
            self._saw_threads = True
            writer = Writer(foreign=True, step=self._step(call, "thread"))
            for tensor in tensors([result, *(call[name] for name in call.operator.written)]):
                self._memory.set(tensor, writer)
        return result

    def _compute(self, call: Call, habits: Habits) -> Any:
        errand = call.origin().stack.errand
        in_loader = errand is Errand.LOADER
        if errand is Errand.RECEIVING or (in_loader and not habits.random):
            return call.run()
        inputs, unwritten = self._inputs(call, habits)
        generator = _generator(call) if habits.random else None
        before = digests.of_tensor(generator.get_state()) if generator else 0
        result = call.run()
        drew = generator is not None and digests.of_tensor(generator.get_state()) != before
        digest = self._results(call, habits, result, unwritten)
        for entry in inputs:
            entry[0] = entry[0] or digest
        role: Role = "computes"
        if drew:
            own = call.get("generator") is not None
            role = "loader-seed" if in_loader else "draws-own" if own else "draws"
        arguments = digests.of_arguments([*call.args, *call.kwargs.values()])
        self._event(self._step(call, role), digest, arguments, before if drew else 0, inputs)
        return result

    def _inputs(self, call: Call, habits: Habits) -> tuple[list[list[int]], Writer | None]:
        """The digests of foreign arguments, and the writer of any that is partly unwritten.

        A digest of 0 stands for that of the results.
        """
        inputs, unwritten = [], None
        for name, tensor in _arguments(call):
            writer = self._memory.writer(tensor)
            if writer.foreign and name not in habits.unread:
                large = habits.picks and tensor is call.args[0] and tensor.numel() > _LARGE
                digest = 0 if large else self._digest(call, [tensor])
                inputs.append([digest, writer.step, writer.digest])
            elif writer.foreign and name in call.operator.written and writer.step >= 0:
                inputs.append([1, writer.step, 0])  # Overwritten: how it came in is of no account.
            elif writer.unwritten and name not in habits.unread:
                unwritten = writer
                if habits.arithmetic and not (name == "self" and "beta" in call.kwargs):
                    unwritten = None
                    self._check_written(call, tensor, writer)
        return inputs, unwritten

    def _check_written(self, call: Call, tensor: Tensor, writer: Writer) -> None:
        if not self._read_unwritten and self._memory.holds_filling(tensor):
            self._read_unwritten = True
            self._file.unwritten(self._step(call, "computes"), writer.step)

    def _results(self, call: Call, habits: Habits, result: Any, unwritten: Writer | None) -> int:
        if not call.operator.written:
            for tensor in tensors([result]):
                self._memory.made(tensor, unwritten or RECORDED)
            scratch = habits.scratch and isinstance(result, tuple)
            return self._digest(call, result[:1] if scratch else [result])
        for name in habits.unread.intersection(call.operator.written):
            for tensor in tensors([call[name]]):
                if unwritten is None:
                    self._memory.overwritten(tensor)
        if habits.patches and self._patches_array(call):
            return self._digest(call, call.args[1:])
        written = [call[name] for name in call.operator.written]
        known = {id(tensor) for tensor in tensors(written)}
        fresh = [tensor for tensor in tensors([result]) if id(tensor) not in known]
        for tensor in fresh:
            self._memory.made(tensor, RECORDED)
        return self._digest(call, [written, fresh[:1] if habits.scratch else fresh])

    def _patches_array(self, call: Call) -> bool:
        """Whether it writes into part of a NumPy array, the rest of which may be unwritten."""
        adds = "reduce" in call or call.get("accumulate")
        return not adds and self._roles.get(self._memory.writer(call.args[0]).step) == "wraps"

    def _digest(self, call: Call, values: Any) -> int:
        try:
            return digests.of_values(values)
        except Exception as error:  # noqa: BLE001 - watching must not stop the user's program
            self._watcher.blind.could_not_read(call, error)
            return 1

    def _step(self, call: Call, role: Role) -> int:
        origin = call.origin()
        key = (call.operator, origin, call.backward, role)
        if (number := self._steps.get(key)) is None:
            step = self._describe(call, origin, role)
            with self._lock:
                number = self._steps[key] = self._file.define(step)
            self._roles[number] = role
        return number

    def _describe(self, call: Call, origin: Origin, role: Role) -> Step:
        devices = {tensor.device.type for tensor in tensors(call.args)}
        charges = self._charges.of(call)
        race = next((c for c in charges if devices & {*c.suspect.operation.devices}), None)
        text = self._watcher.locator.text(origin.stack.site)
        return Step(
            kernel=call.operator.name,
            name=race.name if race else origin.name,
            role=role,
            backward=call.backward,
            site=origin.stack.site,
            callers=origin.stack.callers,
            source_digest=zlib.crc32(text.encode("utf-8", "replace")),
            race=race.suspect.operation.id if race else "",
        )

    def _event(
        self,
        step: int,
        result: int,
        arguments: int = 0,
        generator: int = 0,
        inputs: list[list[int]] | None = None,
    ) -> None:
        try:
            with self._lock:
                self._file.event(step, result, arguments, generator, inputs or [])
        except NumlensError:
            self._ended = True
            raise
        if self._left is not None:
            self._left -= 1
            if self._left == 0:
                self.end("bounded")
                self._bounded()


def _arguments(call: Call) -> Iterator[tuple[str, Tensor]]:
    named = zip(call.operator.positions, call.args, strict=False)
    for name, value in (*named, *call.kwargs.items()):
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, (list, tuple)):
            yield from ((name, tensor) for tensor in tensors(value))


def _generator(call: Call) -> torch.Generator | None:
    """The generator that a random operator draws from."""
    given: torch.Generator | None = call.get("generator")
    if given is not None:
        return given
    device = call.kwargs.get("device") or next((t.device for t in tensors(call.args)), None)
    if device is None or device.type == "cpu":
        return torch.default_generator
    if device.type == "cuda" and torch.cuda.is_available():
        torch.cuda.init()
        index = torch.cuda.current_device() if device.index is None else device.index
        return torch.cuda.default_generators[index]
    return None


def _setup() -> dict[str, str]:
    """What can make two machines compute differently."""
    on_gpu = torch.cuda.is_initialized()
    return {
        "torch": str(torch.__version__),
        "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "thread count": str(torch.get_num_threads()),
        "GPU": torch.cuda.get_device_name() if on_gpu else "none",
    }
