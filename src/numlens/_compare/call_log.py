"""Naming a program's modules, and keeping their calls from one optimizer step to the next."""

import inspect
import sys
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from numlens._compare.records import ModuleCall, RecordedModule
from numlens._compare.run_file import RunWriter
from numlens._compare.sketches import Sketch, together
from numlens._compare.tensors import Sketcher, tensors_in
from numlens._source import Location
from numlens._torch import internals
from numlens._torch.generator_states import global_state
from numlens._torch.sites import TORCH_FOLDER, StackLocator

_CALLS_APART = 8  # Of one module in one step. Later ones are summed, so that memory stays flat.
_OUTPUTS_APART = 16  # Likewise for the tensors of one output.


class OpenCall(NamedTuple):
    """A call that has begun. ``given`` holds its inputs, which are no outputs of its own."""

    module: Module
    call: ModuleCall
    given: Sequence[Tensor]


class CallLog:
    def __init__(self, writer: RunWriter, locator: StackLocator, sketcher: Sketcher) -> None:
        self.open_calls: list[OpenCall] = []
        self._writer = writer
        self._locator = locator
        self._sketcher = sketcher
        self._numbers: dict[int, tuple[weakref.ref[Module], int]] = {}
        self._written: dict[RecordedModule, int] = {}
        self._roots: Counter[str] = Counter()
        self._calls: dict[tuple[int, bool], list[ModuleCall]] = {}
        self._moment = 0

    def modules(self) -> Iterator[tuple[int, Module]]:
        """Those that have a number, and still exist."""
        for key, (reference, number) in list(self._numbers.items()):
            if (module := reference()) is None:
                del self._numbers[key]
            else:
                yield number, module

    def begin(self, module: Module, inputs: object) -> None:
        if is_outermost := not self.open_calls:
            self._sketcher.forget()
        given = [tensor for _, tensor in tensors_in(inputs)]
        data, computed = (
            together(self._sketcher.remembered(x) for x in given if (x.grad_fn is None) is is_data)
            for is_data in (True, False)
        )
        self._moment += 1
        call = ModuleCall(
            self._number(module),
            site_here(self._locator),
            False,
            is_outermost,
            1,
            [self._moment],
            [torch_generators()],
            data,
            computed,
            {},
        )
        self.open_calls.append(OpenCall(module, call, given))

    def finish(self, opened: OpenCall, result: object) -> None:
        passed_on = set() if isinstance(result, Tensor) else set(map(id, opened.given))
        returned = list(tensors_in(result))
        outputs = [(path, x) for path, x in returned if id(x) not in passed_on]
        sketches = {path: self._sketcher.remembered(x) for path, x in outputs}
        self._moment += 1
        call = opened.call._replace(
            trains=torch.is_grad_enabled() and any(x.requires_grad for _, x in returned),
            moments=[*opened.call.moments, self._moment],
            generator=[*opened.call.generator, torch_generators()],
            outputs=sketches
            if len(sketches) <= _OUTPUTS_APART
            else {"": together(sketches.values())},
        )
        earlier = self._calls.setdefault((call.module, call.trains), [])
        earlier.append(call if len(earlier) < _CALLS_APART else _summed(earlier.pop(), call))

    def take_calls(self) -> list[ModuleCall]:
        """The calls since this was last asked, in the order in which they began."""
        calls, self._calls = self._calls, {}
        return sorted((x for each in calls.values() for x in each), key=lambda x: x.moments[0])

    def _number(self, module: Module) -> int:
        known = self._numbers.get(id(module))
        if known is None or known[0]() is not module:
            kind = type(module).__name__
            # Modules without weights share a name, since a program may make one at each step.
            has_weights = next(module.parameters(), None) is not None
            self._roots[kind] += has_weights
            count = self._roots[kind] if has_weights else 1
            self._define(module, kind if count == 1 else f"{kind} {count}", "")
        return self._numbers[id(module)][1]

    def _define(self, module: Module, root: str, path: str) -> None:
        module = unwrapped(module)
        if (known := self._numbers.get(id(module))) is not None and known[0]() is module:
            return
        own = [x for x in module.parameters(recurse=False) if not torch.nn.parameter.is_lazy(x)]
        shapes = " ".join(str(list(parameter.shape)) for parameter in own)
        record = RecordedModule(root, path, type(module).__name__, shapes, self._forward(module))
        if record not in self._written:
            self._written[record] = self._writer.module(record)
        self._numbers[id(module)] = (weakref.ref(module), self._written[record])
        for name, child in module.named_children():
            self._define(child, root, f"{path}.{name}" if path else name)

    def _forward(self, module: Module) -> Location | None:
        function = inspect.getattr_static(type(module), "forward", None)
        code = (
            getattr(inspect.unwrap(function), "__code__", None)
            if inspect.isfunction(function)
            else None
        )
        if code is None or code.co_filename.startswith((TORCH_FOLDER, "<")):
            return None
        return self._locator.definition(code)


def unwrapped(module: Module) -> Module:
    """A module without the wrappers for compiling or distributing, so that names stay the same."""
    while (inner := internals.wrapped_module(module)) is not None:
        module = inner
    return module


def site_here(locator: StackLocator) -> list[Location]:
    stack = locator.stack(sys._getframe())
    return [stack.site, *stack.callers]


def torch_generators() -> int:
    """One digest for the global generators of the CPU and of a GPU that is in use."""
    devices = [None, *([torch.device("cuda")] if torch.cuda.is_initialized() else [])]
    return sum(state.digest for device in devices if (state := global_state(device)))


def _summed(earlier: ModuleCall, later: ModuleCall) -> ModuleCall:
    def add(one: Mapping[str, Sketch], other: Mapping[str, Sketch]) -> dict[str, Sketch]:
        return {key: together(x[key] for x in (one, other) if key in x) for key in {**one, **other}}

    return earlier._replace(
        repeats=earlier.repeats + 1,
        data=together([earlier.data, later.data]),
        computed=together([earlier.computed, later.computed]),
        outputs=add(earlier.outputs, later.outputs),
    )
