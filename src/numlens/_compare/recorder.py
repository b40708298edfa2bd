"""Recording a training run by its module calls and optimizer steps, with no dispatch mode."""

import os
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Real

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from numlens._compare.call_log import CallLog, site_here, torch_generators, unwrapped
from numlens._compare.records import LOOSE, OptimizerStep, Quantity, RunEnd, ShuffledLoader
from numlens._compare.run_file import RunWriter
from numlens._compare.sketches import Sketch, sketch_of, together
from numlens._compare.tensors import Sketcher, tensors_in
from numlens._phrases import few
from numlens._torch import digests, internals
from numlens._torch.generator_states import state_of
from numlens._torch.loaders import Loader, is_unordered, noticing_loaders
from numlens._torch.script_errors import belongs_to_script
from numlens._torch.setup import describe_setup
from numlens._torch.sites import StackLocator
from numlens._torch.watcher import is_capturing

_BOOKKEEPING = {"params", "param_names", "initial_lr"}


class StepRecorder:
    """After ``max_steps`` it ends, and calls ``at_bound``. ``on_error`` is told its own errors."""

    def __init__(
        self,
        writer: RunWriter,
        home: str,
        on_error: Callable[[Exception], None],
        max_steps: int | None = None,
        at_bound: Callable[[], None] = lambda: None,
    ) -> None:
        self._writer = writer
        self._on_error = on_error
        self._left = max_steps
        self._at_bound = at_bound
        self._owner: tuple[int, int] | None = (os.getpid(), threading.get_ident())
        self._locator, self._sketcher = StackLocator(home), Sketcher()
        self._log = CallLog(writer, self._locator, self._sketcher)
        self._stepping: (
            tuple[Optimizer, OptimizerStep, dict[int, Sketch], dict[int, Sketch]] | None
        ) = None
        self._after_last_step: dict[str, int] = {}
        self._generators: dict[str, tuple[int, bool]] = {}
        self._loader: ShuffledLoader | None = None
        self._devices: set[str] = set()
        self._unseen: dict[str, None] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(internals.calling_modules(self._call_module))
            stack.enter_context(noticing_loaders(self._notice_loader))
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            yield
        if self._owner is not None:
            self._write(self._blank_step())
            self._end()

    def _is_on(self) -> bool:
        if self._owner != (os.getpid(), threading.get_ident()):
            return False
        if is_capturing():
            self._unseen["what ran while a CUDA graph was being captured"] = None
            return False
        return not (internals.is_tracing() or internals.is_jit_tracing())

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A block of numlens's own inside the program, into which it must not raise."""
        try:
            yield
        except Exception as error:
            if belongs_to_script(error):
                raise
            self._owner = None
            self._on_error(error)

    def _call_module(
        self, original: Callable[..., object], module: Module, /, *args: object, **kwargs: object
    ) -> object:
        if internals.is_compiling():
            return original(module, *args, **kwargs)
        calls, inner = self._log.open_calls, unwrapped(module)
        is_wrapped = bool(calls) and calls[-1].module is inner
        # A checkpoint calls modules again in the backward pass.
        if is_wrapped or not self._is_on() or internals.current_node() is not None:
            return original(module, *args, **kwargs)
        depth = len(calls)
        with self._guarded():
            if not self._generators and torch.is_grad_enabled():
                last = self._after_last_step
                self._generators = {
                    n: (x, last.get(n, x) != x) for n, x in _global_generators().items()
                }
            self._log.begin(inner, (args, kwargs))
        try:
            result = original(module, *args, **kwargs)
            if len(calls) > depth and self._is_on():
                with self._guarded():
                    self._log.finish(calls[depth], result)
            return result
        finally:
            del calls[depth:]

    def _notice_loader(self, loader: Loader) -> None:
        if self._is_on():
            with self._guarded():
                if (order := _order_of(loader)) is not None:
                    self._loader = ShuffledLoader(site_here(self._locator)[0], *order)

    def _before_step(
        self, optimizer: Optimizer, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        """Where one step calls another, as an optimizer's wrapper does, the inner one counts."""
        if internals.is_compiling() or not self._is_on():
            return
        with self._guarded():
            weights = _weights_of(optimizer)
            self._devices.update(weight.device.type for weight in weights)
            has_closure = any(map(callable, (*args[1:], *kwargs.values())))
            step = self._blank_step()._replace(
                optimizer=type(optimizer).__name__,
                settings=_settings(optimizer),
                state=self._state(optimizer),
            )
            before = {id(weight): self._sketcher.of(weight) for weight in weights}
            self._stepping = (
                optimizer,
                step,
                before,
                {} if has_closure else self._gradients(weights),
            )

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        if internals.is_compiling() or self._stepping is None or self._stepping[0] is not optimizer:
            return
        (step, before, gradients), self._stepping = self._stepping[1:], None
        with self._guarded():
            weights, owners, buffers = _weights_of(optimizer), dict[int, int](), {}
            for number, module in self._log.modules():
                for parameter in module.parameters(recurse=False):
                    owners.setdefault(id(parameter), number)
                if saved := internals.saved_buffers(module):
                    buffers[number] = together(map(self._sketcher.of, saved))
            tensors = {
                Quantity.BEFORE: _by_module(before, owners),
                Quantity.GRADIENT: _by_module(gradients or self._gradients(weights), owners),
                Quantity.AFTER: _by_module({id(x): self._sketcher.of(x) for x in weights}, owners),
                Quantity.BUFFERS: buffers,
            }
            self._write(step._replace(tensors=tensors))
            self._after_last_step, self._generators = _global_generators(), {}
            if self._left is not None:
                self._left -= 1
                if not self._left:
                    self._end()
                    self._at_bound()

    def _blank_step(self) -> OptimizerStep:
        return OptimizerStep("", site_here(self._locator), [], {}, {}, {}, {}, None)

    def _write(self, step: OptimizerStep) -> None:
        calls = self._log.take_calls()
        self._writer.step(
            step._replace(calls=calls, generators=self._generators, loader=self._loader)
        )

    def _gradients(self, weights: Iterable[Tensor]) -> dict[int, Sketch]:
        return {id(each): self._sketcher.of(each.grad) for each in weights if each.grad is not None}

    def _state(self, optimizer: Optimizer) -> dict[str, Sketch]:
        parts: dict[str, list[Sketch]] = {}
        for own in optimizer.state.values():
            for name, value in own.items() if isinstance(own, dict) else ():
                found = [self._sketcher.of(tensor) for _, tensor in tensors_in(value)]
                if isinstance(value, Real):
                    found = [
                        sketch_of(np.array([float(value)]), digests.of_text(repr(float(value))))
                    ]
                parts.setdefault(str(name), []).extend(found)
        return {name: together(sketches) for name, sketches in parts.items() if sketches}

    def _end(self) -> None:
        self._owner = None
        unseen = list(self._unseen)
        if self._sketcher.unread:
            unseen.append(f"the values of a {few(self._sketcher.unread)}")
        if internals.has_compiled():
            unseen.append("the outputs of modules inside what torch.compile has compiled")
        setup = describe_setup(self._devices)
        remarks = [f"not seen: {text}." for text in unseen]
        self._writer.end(RunEnd(setup, remarks + internals.losses()))


def _weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _by_module(sketches: Mapping[int, Sketch], owners: Mapping[int, int]) -> dict[int, Sketch]:
    """From a sketch for each tensor's id, one for each module."""
    grouped: dict[int, list[Sketch]] = {}
    for key, sketch in sketches.items():
        grouped.setdefault(owners.get(key, LOOSE), []).append(sketch)
    return {number: together(parts) for number, parts in grouped.items()}


def _settings(optimizer: Optimizer) -> dict[str, list[float]]:
    """The distinct values of each setting, since a refactoring may group the weights anew."""
    values: dict[str, dict[float, None]] = {}
    for group in optimizer.param_groups:
        for name in group.keys() - _BOOKKEEPING:
            for each in group[name] if isinstance(group[name], (list, tuple)) else [group[name]]:
                is_number = isinstance(each, Real) and not isinstance(each, bool)
                if is_number or (isinstance(each, Tensor) and each.numel() == 1):
                    values.setdefault(str(name), {})[float(each)] = None
    return {name: sorted(values[name]) for name in sorted(values)}


def _global_generators() -> dict[str, int]:
    numpy_state = np.random.get_state(legacy=False)["state"]
    parts = [np.asarray(part) for part in numpy_state.values()]
    numbers = b"".join(str(x).encode() if x.dtype.hasobject else x.tobytes() for x in parts)
    return {
        "PyTorch's global generator": torch_generators(),
        "NumPy's global generator": digests.of_bytes(numbers),
        "the generator of random": hash(random.getstate()[1]),
    }


def _order_of(loader: Loader) -> tuple[str, int] | None:
    """What a loader that shuffles takes its order from, with a digest of that."""
    if is_unordered(loader):
        return "the timing of its workers, since it has in_order=False", os.getpid()
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, torch.utils.data.DistributedSampler) and sampler.shuffle:
        return "its sampler's seed and set_epoch", sampler.seed + sampler.epoch
    if not hasattr(sampler, "generator"):
        return None
    if isinstance(own := sampler.generator, torch.Generator):
        return "a generator of its own", state_of(own).digest
    return "PyTorch's global generator", state_of(torch.default_generator).digest
