"""The dispatch mode: it gives each call that reaches a kernel to an observer, with its origin."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from types import FrameType

import torch
from torch.autograd.graph import Node

from numlens._error_messages import error_message
from numlens._errors import NumlensError
from numlens._launch import starts
from numlens._launch.imports import when_imported
from numlens._launch.starts import ProcessKind, ProcessStart
from numlens._patching import replaced
from numlens._torch import internals
from numlens._torch.internals import OpFunction
from numlens._torch.operators import (
    CallOrigin,
    DispatchedCall,
    Operator,
    dispatches_itself,
    is_plain,
    tensors,
)
from numlens._torch.origins import NodeOriginsByThread
from numlens._torch.releases import SUBCLASSING_FAILS_UNDER_A_MODE
from numlens._torch.script_errors import belongs_to_script
from numlens._torch.sites import StackLocator
from numlens._torch.unobserved import Unobserved

Observer = Callable[[DispatchedCall], object]
"""Runs a call and gives its result."""

# Under any dispatch mode their gradients take another formula, with other kernels and other bits.
# Each is given with the argument whose gradient that is.
_MODE_SENSITIVE = {"prod": "self", "cumprod": "self", "masked_fill": "value", "_linalg_det": "A"}
# Autograd decomposes composite operators before they get here, except under inference_mode. Doing
# that here can change bits, so it is done only for views, which may copy, and for these, which
# call operators of the catalog.
_DECOMPOSED = {
    *("cross_entropy_loss", "nll_loss_nd", "nll_loss2d", "cumulative_trapezoid"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
}
# Kernels that are whole layers, within which autocast applies.
_LAYERS = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention"}

_NEVER_WATCHED = {ProcessKind.LOADER}
_WORKING = {ProcessKind.LOADER, ProcessKind.POOL, ProcessKind.PYTHON}

_is_unobserved = ContextVar("is_unobserved", default=False)
_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()


class Watcher:
    """Watches this thread, and the threads that it starts.

    Paths under ``folder`` are reported as relative, and callers beyond ``root`` are left out.
    Without ``shows_views``, an operator that only makes a view of a tensor is not observed.
    ``processes_followed`` says that the processes which this one starts have watchers of their own.
    An operator for which ``skips`` holds is only counted, and its gradient has no true origin.

    An error of numlens's own never reaches the watched code, which could catch it or be blamed for
    it. Observing stops, ``on_error`` is told, and ``watching`` raises when its block ends.
    """

    def __init__(
        self,
        folder: str,
        root: FrameType | None = None,
        on_error: Callable[[Exception], None] = lambda _: None,
        shows_views: bool = True,
        processes_followed: bool = False,
        skips: Callable[[Operator], bool] = lambda _: False,
    ) -> None:
        self._skips = skips
        self._process = os.getpid()
        self._processes_followed = processes_followed
        self._shows_views = shows_views
        self._unshown: set[OpFunction] = set()
        self.locator = StackLocator(folder, root)
        self.unobserved = Unobserved(self.locator)
        self.operations = 0
        self._on_error = on_error
        self._error: Exception | None = None
        self._observer: Observer | None = None
        self._operators: dict[int, Operator] = {}
        self._only_counted: dict[int, Callable[..., object]] = {}
        self._origins = NodeOriginsByThread()
        self._sensitive_results: list[tuple[weakref.ref[torch.Tensor], CallOrigin]] = []
        self._mode = internals.dispatch_mode(self._dispatch)

    @contextmanager
    def watching(self, observer: Observer) -> Iterator[None]:
        """Give ``observer`` each call of the block. Raises ``NumlensError`` if that failed."""
        _after_fork()  # A watch for a forked process begins before this module's own handler.
        with ExitStack() as stack:
            # On a GPU, autograd's own threads would have no Python stack and their own numbering.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(replaced(threading.Thread, "start", self._start_thread))
            stack.enter_context(starts.noticing_starts(self.note_process))
            stack.callback(when_imported(internals.DYNAMO, partial(self._note_compiled, stack)))
            for module in internals.AUTOTUNERS:
                patch = partial(internals.tuning_kernels, module, self.run_unobserved)
                patch_when_imported(stack, module, patch)
            patch = partial(internals.launching_triton, self._launch_triton)
            patch_when_imported(stack, internals.TRITON, patch)
            if SUBCLASSING_FAILS_UNDER_A_MODE:
                stack.enter_context(replaced(torch.Tensor, "as_subclass", self.run_unobserved))
            self._origins.start_thread()
            stack.enter_context(self._mode)
            self._observer = observer
            _watchers.add(self)
            try:
                yield
            finally:
                self.stop()
        if self._error is not None:
            raise NumlensError(error_message(self._error)) from self._error

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A block of numlens's own inside the watched code, into which it must not raise."""
        try:
            yield
        except Exception as error:
            if belongs_to_script(error):
                raise
            self._fail(error)

    def stop(self) -> None:
        """Let every later call run unobserved."""
        self._observer = None

    def is_observing(self) -> bool:
        """Whether the watch is on in this process, and tensors can be read now."""
        return self._observer is not None and not is_capturing() and not internals.is_tracing()

    def origin_here(self, operator: str) -> CallOrigin:
        """The origin of work that begins now, and that the dispatcher does not see."""
        origin = self._find_origin(operator, internals.current_node())
        self._origins.of_this_thread().assign(internals.next_node_number(), origin)
        return origin

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """A block that runs at full speed, unobserved, unless the program has a mode of its own."""
        is_alone = internals.modes_on() == 1 and internals.innermost_mode() is self._mode
        if is_alone:
            internals.pop_mode()
        try:
            yield
        finally:
            if is_alone:
                internals.push_mode(self._mode)

    def note_process(self, start: ProcessStart) -> dict[str, str]:
        """Note that the calling line starts a process, if its work will not be seen."""
        unseen = _NEVER_WATCHED if self._processes_followed else _WORKING
        if self._observer is not None and start.kind in unseen:
            with self.guarded():
                self.unobserved.saw_process(self.locator.stack(sys._getframe()).site, start.kind)
        return {}

    def leave_fork(self) -> None:
        """End the watch if this is the copy of it that a forked process has."""
        if self._process != os.getpid():
            self.stop()
            if internals.innermost_mode() is self._mode:
                internals.pop_mode()

    def run_unobserved(
        self, function: Callable[..., object], /, *args: object, **kwargs: object
    ) -> object:
        """Call a function, and give none of its operations to the observer."""
        # Suspending does nothing under another mode, as in a compiled function's first call.
        token = _is_unobserved.set(True)
        try:
            with self.suspended():
                return function(*args, **kwargs)
        finally:
            _is_unobserved.reset(token)

    def _note_compiled(self, stack: ExitStack) -> None:
        stack.callback(internals.noticing_compiled(self.unobserved.saw_compiled))

    def _launch_triton(
        self, launch: Callable[..., object], kernel: object, /, *args: object, **kwargs: object
    ) -> object:
        if self._observer is not None and not internals.is_tracing():
            with self.guarded():
                self.unobserved.saw_triton(getattr(kernel, "__name__", ""), sys._getframe())
        return launch(kernel, *args, **kwargs)

    def _fail(self, error: Exception) -> None:
        self.stop()
        if self._error is None:
            self._error = error
            self._on_error(error)

    def _dispatch(
        self,
        function: OpFunction,
        types: tuple[type[torch.Tensor], ...],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        if (kernel := self._only_counted.get(id(function))) and not self._sensitive_results:
            self.operations += self._observer is not None
            internals.honour_lazy_views()
            with internals.without_overrides():
                return kernel(*args, **kwargs)
        if self._unshown and function in self._unshown:
            return function(*args, **kwargs)
        call: DispatchedCall | None = None
        try:
            internals.honour_lazy_views()
            observer = None if internals.is_tracing() or _is_unobserved.get() else self._observer
            if observer and types and (subclasses := list(filter(dispatches_itself, types))):
                if not internals.modes_on() and not any(map(internals.is_tracer, subclasses)):
                    return NotImplemented  # The subclass goes first, and its calls come back.
                observer = None
            if observer and is_capturing():
                self.unobserved.saw_capture(self.locator.stack(sys._getframe()).site)
            elif observer:
                call = self._describe(function, args, kwargs)
                return self._handle(observer, call)
        except Exception as error:
            if (call and call.raised) or belongs_to_script(error):
                raise
            # A call that is itself invalid raises here, and is then the script's error after all.
            result = call.result if call and call.has_run else function(*args, **kwargs)
            self._fail(error)
            return result
        return function(*args, **kwargs)

    def _describe(
        self, function: OpFunction, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> DispatchedCall:
        # An operator holds its function, and hashing that would run Python code.
        if (operator := self._operators.get(id(function))) is None:
            operator = self._operators[id(function)] = Operator(function)
            if self._is_skipped(operator):
                self._only_counted[id(function)] = internals.bare_kernel(function)
            only_views = operator.is_view and not operator.decomposition
            if only_views and not self._shows_views and operator.name != "lift_fresh":
                self._unshown.add(function)
        node = internals.current_node()
        find_origin = partial(self._find_origin, operator.name, node)
        return DispatchedCall(operator, args, kwargs, node is not None, find_origin)

    def _is_skipped(self, operator: Operator) -> bool:
        is_special = operator.decomposition or operator.kernel in _MODE_SENSITIVE
        return operator.namespace == "aten" and not is_special and self._skips(operator)

    def _handle(self, observer: Observer, call: DispatchedCall) -> object:
        """Have a call run, with the settings that its kernel would find without a mode."""
        operator = call.operator
        if operator.namespace != "aten":
            self._count(call)
            self.unobserved.saw_foreign(call)
            if operator.namespace != "higher_order":
                internals.honour_autocast(operator.function)
            return observer(call)
        with internals.without_overrides():
            decomposes = operator.is_view or operator.name in _DECOMPOSED
            if operator.decomposition and decomposes and all(map(is_plain, tensors(call.args))):
                with self._mode_pushed() as watched:
                    if watched:
                        return call.run(operator.decomposition)
            self._count(call)
            if operator.decomposition or operator.name in _LAYERS:
                internals.honour_autocast(operator.function)
            if operator.decomposition:
                internals.honour_view_tracking(operator.function)
            result = observer(call)
            sensitive = _MODE_SENSITIVE.get(operator.kernel)
            if sensitive and getattr(call[sensitive], "requires_grad", False):
                output = weakref.ref(next(tensors([result])))
                self._sensitive_results.append((output, call.origin()))
            return result

    def _count(self, call: DispatchedCall) -> None:
        """Count a call, and note it as the origin of the autograd nodes that it has made."""
        self.operations += 1
        if self._sensitive_results:
            self._hook_sensitive_nodes()
        origins, number = self._origins.of_this_thread(), internals.next_node_number()
        if number > origins.next:
            origins.assign(number, call.origin())

    def _find_origin(self, operator: str, node: Node | None) -> CallOrigin:
        frame = sys._getframe(1)
        if node and self.locator.in_engine(frame) and (origin := self._origins.of(node)):
            return origin
        return CallOrigin(self.locator.stack(frame), operator)

    def _hook_sensitive_nodes(self) -> None:
        """Disable the mode during the nodes of ``_MODE_SENSITIVE`` calls.

        A result gets its node only after the mode has returned it, so this waits for the next call.
        """
        waiting, self._sensitive_results = self._sensitive_results, []
        for reference, origin in waiting:
            if (tensor := reference()) is not None and (node := tensor.grad_fn) is not None:
                node.register_prehook(lambda _: self._disable_mode())
                node.register_hook(partial(self._assign_new_nodes, origin))

    def _disable_mode(self) -> None:
        if self._observer is not None:
            with self.guarded():
                internals.pop_mode()  # The engine puts the thread's modes back after each node.

    def _assign_new_nodes(self, origin: CallOrigin, *_: object) -> None:
        with self.guarded():
            self._origins.of_this_thread().assign(internals.next_node_number(), origin)

    @contextmanager
    def _mode_pushed(self) -> Iterator[bool]:
        """Turn the mode on where it is off. Gives whether this release of PyTorch allows that."""
        pushed = internals.push_mode(self._mode)
        try:
            yield pushed
        finally:
            if pushed:
                internals.pop_mode()

    def _start_thread(self, start: Callable[..., object], thread: threading.Thread) -> None:
        """Start a thread that turns the mode on for itself."""
        if self._observer is None:
            start(thread)
            return
        run = thread.run

        def watched() -> None:
            vars(thread).pop("run", None)  # A cycle would keep the thread's arguments alive.
            with ExitStack() as stack:
                with self.guarded():
                    if thread.daemon:  # It may outlive Python, which PyTorch needs to free a mode.
                        self.unobserved.saw_daemon(thread)
                    else:
                        self._origins.start_thread()
                        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
                        stack.enter_context(self._mode_pushed())
                run()

        vars(thread)["run"] = watched
        start(thread)


def patch_when_imported(
    stack: ExitStack, module: str, patch: Callable[[], internals.Patch]
) -> None:
    """Put a patch on the stack as soon as the program has imported the module that it changes."""

    def enter() -> None:
        stack.enter_context(patch())

    stack.callback(when_imported(module, enter))


def is_capturing() -> bool:
    """Whether a CUDA graph is being captured, during which nothing may be copied to the host."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _before_fork() -> None:
    for watcher in _watchers:
        if not starts.is_announced():
            watcher.note_process(starts.of_copy())


def _after_fork() -> None:
    for watcher in _watchers:
        watcher.leave_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
