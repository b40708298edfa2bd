"""The dispatch mode: it gives each call that reaches a kernel to an observer, with its origin."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

import torch

from numlens._runtime.sites import Locator
from numlens._runtime.watch import internals
from numlens._runtime.watch.blind import BlindSpots
from numlens._runtime.watch.operators import (
    Call,
    Operator,
    Origin,
    dispatches_itself,
    is_plain,
    tensors,
)
from numlens._runtime.watch.origins import Origins

Observer = Callable[[Call], Any]
"""Runs a call and gives its result."""

# Under any dispatch mode their gradients take another formula, with other kernels and other bits.
# Each is given with the argument whose gradient that is.
_SHY_GRADIENTS = {"prod": "self", "cumprod": "self", "masked_fill": "value", "_linalg_det": "A"}
# Autograd takes composite operators apart before they get here, except under inference_mode. Doing
# that here can change bits, so only views, which may copy, and these, which hide suspects, are.
_OPENED = {
    *("cross_entropy_loss", "nll_loss_nd", "nll_loss2d", "cumulative_trapezoid"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
}
# Kernels that are whole layers, within which autocast applies.
_LAYERS = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention"}

_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()


class Watcher:
    """Watches this thread, and the threads that it starts."""

    def __init__(self, folder: str, root: FrameType | None = None) -> None:
        self.locator = Locator(os.path.dirname(torch.__file__), folder, root)
        self.blind = BlindSpots(self.locator)
        self.operations = 0
        self._observer: Observer | None = None
        self._operators: dict[Any, Operator] = {}
        self._origins = Origins()
        self._shy: list[tuple[weakref.ref[torch.Tensor], Origin]] = []
        self._mode = internals.dispatch_mode(self._dispatch)

    @contextmanager
    def watching(self, observer: Observer) -> Iterator[None]:
        with ExitStack() as stack:
            # On a GPU, autograd's own threads would have no Python stack and their own numbering.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(_before_start(threading.Thread, self._follow))
            stack.enter_context(_before_start(BaseProcess, lambda _: self._lose_process()))
            self._origins.open()
            stack.enter_context(self._mode)
            self._observer = observer
            _watchers.add(self)
            try:
                yield
            finally:
                self._observer = None

    def _dispatch(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        internals.honour_lazy_views()
        if (observer := self._observer) is None or internals.is_tracing():
            return function(*args, **kwargs)
        if types and (subclasses := list(filter(dispatches_itself, types))):
            if internals.modes_on() or any(map(internals.is_tracer, subclasses)):
                return function(*args, **kwargs)
            return NotImplemented  # The subclass goes first, and its plain calls come back here.
        if (operator := self._operators.get(function)) is None:
            operator = self._operators[function] = Operator(function)
        if operator.namespace != "aten":
            return self._observe_foreign(observer, self._call(operator, args, kwargs))
        with internals.without_overrides():
            opened = operator.is_view or operator.name in _OPENED
            if operator.decomposition and opened and all(map(is_plain, tensors(args))):
                with self._again() as watched:
                    if watched:
                        return operator.decomposition(*args, **kwargs)
            return self._observe(observer, self._call(operator, args, kwargs))

    def _call(self, operator: Operator, args: Any, kwargs: Any) -> Call:
        """Describe a call, and note it as the origin of the autograd nodes that it has made."""
        self.operations += 1
        if self._shy:
            self._avert()
        node = internals.current_node()
        origin = partial(self._origin, operator, node)
        call = Call(operator, args, kwargs, node is not None, origin)
        ledger, number = self._origins.mine(), internals.next_node_number()
        if number > ledger.next:
            ledger.claim(number, call.origin())
        return call

    def _observe(self, observer: Observer, call: Call) -> Any:
        if call.operator.decomposition or call.operator.name in _LAYERS:
            internals.honour_autocast(call.operator.function)
        if call.operator.decomposition:
            internals.honour_view_tracking(call.operator.function)
        result = observer(call)
        shy = _SHY_GRADIENTS.get(call.operator.kernel)
        if shy and getattr(call[shy], "requires_grad", False):
            self._shy.append((weakref.ref(next(tensors([result]))), call.origin()))
        return result

    def _observe_foreign(self, observer: Observer, call: Call) -> Any:
        self.blind.saw_foreign(call)
        if call.operator.namespace != "higher_order":
            internals.honour_autocast(call.operator.function)
        return observer(call)

    def _origin(self, operator: Operator, node: Any) -> Origin:
        frame = sys._getframe(1)
        if node and self.locator.in_engine(frame) and (origin := self._origins.of(node)):
            return origin
        return Origin(self.locator.stack(frame), operator.name)

    def _avert(self) -> None:
        """Arrange to look away while a shy gradient is computed, now that its node exists."""
        waiting, self._shy = self._shy, []
        for reference, origin in waiting:
            if (tensor := reference()) is not None and (node := tensor.grad_fn) is not None:
                node.register_prehook(lambda _: self._look_away())
                node.register_hook(partial(self._claim, origin))

    def _look_away(self) -> None:
        if self._observer is not None:
            internals.pop_mode()  # The engine puts the thread's modes back after each node.

    def _claim(self, origin: Origin, *_: object) -> None:
        self._origins.mine().claim(internals.next_node_number(), origin)

    @contextmanager
    def _again(self) -> Iterator[bool]:
        """Turn the mode on where it is off, if this release of PyTorch allows that."""
        pushed = internals.push_mode(self._mode)
        try:
            yield pushed
        finally:
            if pushed:
                internals.pop_mode()

    def _follow(self, thread: threading.Thread) -> None:
        run = thread.run

        def watched() -> None:
            vars(thread).pop("run", None)  # A cycle would keep the thread's arguments alive.
            if thread.daemon:  # It may outlive Python, which PyTorch needs to release a mode.
                self.blind.saw_daemon(thread)
                return run()
            self._origins.open()
            with torch.autograd.set_multithreading_enabled(False), self._again():
                return run()

        vars(thread)["run"] = watched

    def _lose_process(self) -> None:
        if self._observer is not None:
            self.blind.saw_process(self.locator.stack(sys._getframe()).site)


@contextmanager
def _before_start(kind: Any, hook: Callable[[Any], None]) -> Iterator[None]:
    """Call ``hook`` with each thread or process that is about to start."""
    original = kind.start

    def start(self: Any) -> Any:
        hook(self)
        return original(self)

    kind.start = start
    try:
        yield
    finally:
        if kind.start is start:
            kind.start = original


def _before_fork() -> None:
    for watcher in _watchers:
        watcher._lose_process()


def _after_fork() -> None:
    for watcher in _watchers:
        watcher._observer = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
