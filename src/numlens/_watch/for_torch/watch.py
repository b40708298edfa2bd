"""Deciding when a NaN or an infinity of a PyTorch program matters.

It does when it reaches a loss, a weight, a buffer or an optimizer's state; when no loss scale can
keep it out of the gradients; and when the program dies just after testing it. A program that never
trains has no loss, so there it matters as soon as the program reads it.
"""

import os
import re
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from numlens._errors import NumlensError
from numlens._patching import replaced
from numlens._source import Location
from numlens._torch import internals
from numlens._torch.operators import READING_METHODS, DispatchedCall, tensors
from numlens._torch.releases import require_lasting_storages
from numlens._torch.script_errors import has_ended_the_gpu
from numlens._torch.watcher import Watcher, is_capturing
from numlens._watch.for_torch.cuda_graphs import CudaGraphs
from numlens._watch.for_torch.damage import Damage, Sighting, leaves_of, weights_of
from numlens._watch.for_torch.follower import Follower
from numlens._watch.for_torch.labels import Birth
from numlens._watch.session import WatchSession

_RECENT_OPERATIONS = 30  # A test may be what ends the program, if only so many operations follow.
_PATIENCE = 10.0  # Seconds for which a program may go on reading NaNs without starting to train.
_NOT_A_CHECK = (KeyboardInterrupt, LookupError, NameError, AttributeError, TypeError, OSError)
_TESTS = ("isnan", "isinf", "eq", "ne", "lt", "le", "gt", "ge")
_UPDATES_APART = 32  # One in so many is observed, to notice a state that has overflowed.
_MOST_TERMS = 50  # The scalars behind a loss that count as losses too.
_PROGRESS_OPERATIONS = 1000  # Between two looks at the clock, in a program without steps.
_READS = ("_local_scalar_dense",)
# The kernels that end all work on a GPU if one of these arguments is not finite.
_ASSERTED = {
    "binary_cross_entropy": ("self", "target"),
    "multinomial": ("self",),
    "bernoulli": ("self",),
    "bernoulli_": ("p",),
}
_ENDED_BY_A_CHECK = "the run, which a check of this value ends"
# A kernel's errors that its operands' values have no part in.
_NOT_ABOUT_VALUES = re.compile(
    r"\b(sizes?|shapes?|dimensions?|dtype|scalar type|same device|out of memory)\b", re.IGNORECASE
)


class TorchWatch:
    """Implements ``session.FrameworkWatch``."""

    def __init__(self, session: WatchSession) -> None:
        require_lasting_storages("explain")
        self._session, self._follower = session, Follower()
        self._watcher = Watcher(os.getcwd(), on_error=session.failed, shows_views=False)
        self._damage = Damage(self._follower, self._watcher.locator, os.getcwd())
        self._process = os.getpid()
        self._trains = self._is_started = self._in_scaler = False
        self._updates = self._backwards = 0
        self._steps_of = weakref.WeakKeyDictionary[torch.optim.Optimizer, int]()
        self._graphs = CudaGraphs(self._watcher, self._after_replay)
        self._leaves: list[weakref.ref[torch.Tensor]] = []
        self._loss_sites: set[Location] = set()
        self._tested: tuple[Sighting, int] | None = None  # With the number of the operation.
        self._read: tuple[Sighting, float] | None = None  # With the time.
        self._stack = ExitStack()

    @property
    def _step(self) -> int:
        """The step that is going on, from 0. Without an optimizer, each backward pass is one."""
        return self._updates if self._damage.has_optimizer else self._backwards

    @contextmanager
    def watching(self) -> Iterator[None]:
        hooks: list[tuple[object, str, Callable[..., object]]] = [
            (torch.autograd, "backward", self._backward),
            (torch.optim.Optimizer, "add_param_group", self._add_param_group),
            (
                getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler,
                "step",
                self._scaled_step,
            ),
            *((torch.Tensor, name, self._reading) for name in READING_METHODS),
            *((home, name, self._update) for home, name in internals.update_functions()),
        ]
        with self._stack as stack:
            for hook in hooks:
                stack.enter_context(replaced(*hook))
            stack.enter_context(self._graphs.watching())
            stack.enter_context(register_optimizer_step_post_hook(self._after_update))
            self._start_if_due()
            yield

    def _start_if_due(self) -> None:
        if not self._is_started and self._step >= self._session.first_step:
            self._is_started = True
            self._stack.enter_context(self._watching_operations())

    @contextmanager
    def _watching_operations(self) -> Iterator[None]:
        with suppress(NumlensError), self._watcher.watching(self._observe):  # on_error told of it.
            yield

    def conclude(self, error: BaseException | None) -> None:
        self._session.outcome.operations += self._watcher.operations
        try:
            with self._own_work() as is_on:
                if is_on:
                    self._conclude(error)
        except RuntimeError as failure:
            if not has_ended_the_gpu(failure):
                raise
            self._session.remark(
                "not seen: the state at the end, since a kernel ended the GPU's work."
            )
        self._watcher.stop()
        for sentence in self._watcher.unobserved.sentences(for_values=True):
            self._session.remark(sentence)

    def _conclude(self, error: BaseException | None) -> None:
        damage = self._damage
        is_fatal = error is not None and not isinstance(error, _NOT_A_CHECK)
        is_fatal &= not (isinstance(error, SystemExit) and not error.code)
        since = self._follower.tape.count - self._tested[1] if self._tested else None
        damage.look_at_state(self._step, at_once=True)
        if is_fatal and self._tested and since is not None and since <= _RECENT_OPERATIONS:
            tested = self._tested[0]._replace(name="the value checked")
            damage.add(tested, _ENDED_BY_A_CHECK)
        if self._read and not self._trains:
            damage.add(self._read[0], "a result that the program reads")
        elif self._read and not damage.is_found:
            self._session.remark_on_harmless(damage.fault_of(self._read[0]))
        self._report()

    @contextmanager
    def _own_work(self) -> Iterator[bool]:
        """A block of numlens's own inside the program. Gives whether there is anything to do."""
        is_on = self._is_started and os.getpid() == self._process
        is_on = is_on and not (self._session.is_over or self._follower.is_paused or is_capturing())
        watcher = self._watcher
        with watcher.guarded(), watcher.suspended(), self._follower.paused(), _without_autocast():
            yield is_on

    def _report(self) -> None:
        """End the watch, if some damage has been found."""
        if self._damage.is_found:
            self._session.found(self._damage.faults(), self._damage.is_received)

    def _observe(self, call: DispatchedCall) -> object:
        follower, name = self._follower, call.operator.name
        is_view = call.operator.is_view and name != "lift_fresh"
        if is_view or follower.is_paused or call.operator.namespace == "profiler":
            return call.run()
        if follower.labels and not call.backward:
            if name in _READS:
                self._saw(call.args[0], is_read=call.origin().stack.via in ("", "__format__"))
            elif name in _TESTS:
                self._saw(call.args[0], is_read=False)
        if name in _ASSERTED and follower.labels:
            self._before_assertion(call)
        if not self._trains and not follower.tape.count % _PROGRESS_OPERATIONS:
            self._session.progressed(0)
        try:
            return follower.follow(call)
        except Exception as error:
            is_check = not (_NOT_ABOUT_VALUES.search(str(error)) or has_ended_the_gpu(error))
            for tensor in call.tensors() if call.raised and is_check else ():
                self._saw(tensor, is_read=False)
            raise

    def _before_assertion(self, call: DispatchedCall) -> None:
        """Report now what a GPU's kernel will refuse, since nothing can be read after that."""
        damage = self._damage
        with self._own_work() as is_on:
            for tensor in tensors(map(call.get, _ASSERTED[call.operator.name])) if is_on else ():
                if tensor.is_cuda and (
                    sighting := damage.sighting(tensor, "the value checked", self._step, masks=True)
                ):
                    damage.add(sighting, _ENDED_BY_A_CHECK)
                    damage.look_at_state(self._step, at_once=True)
                    self._report()

    def _saw(self, tensor: torch.Tensor, is_read: bool) -> None:
        """Note that the program tests a tensor, or takes its numbers."""
        marks = self._follower.labels.marks_of(tensor)
        if marks is None or all(label.is_mask for label in marks.labels):
            return
        with self._own_work() as is_on:
            sighting = (
                self._damage.sighting(tensor, "the value read", self._step) if is_on else None
            )
            if sighting is None:
                return
            self._tested = sighting, self._follower.tape.count
            if not tensor.ndim and self._site_of(tensor) in self._loss_sites:
                self._damage.add(sighting._replace(name="the loss"), "the loss of this step")
            elif is_read and marks.is_computed:
                self._read = self._read or (sighting, time.monotonic())
                if not self._trains and time.monotonic() - self._read[1] > _PATIENCE:
                    self._conclude(None)

    def _site_of(self, tensor: torch.Tensor) -> Location | None:
        view = self._follower.tape.view(tensor)
        record = self._follower.tape.records.get(view.writer) if view else None
        return record.origin.stack.site if record else None

    def _reading(
        self,
        method: Callable[..., object],
        tensor: torch.Tensor,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        result = method(tensor, *args, **kwargs)
        if self._follower.labels and type(tensor) in (torch.Tensor, torch.nn.Parameter):
            self._saw(tensor, is_read=True)
        return result

    def _add_param_group(
        self,
        method: Callable[..., object],
        optimizer: torch.optim.Optimizer,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        self._trains = self._damage.has_optimizer = True
        result = method(optimizer, *args, **kwargs)
        with self._own_work() as is_on:
            if is_on:
                self._damage.note_sizes(weights_of(optimizer), self._step)
        return result

    def _backward(self, backward: Callable[..., object], *args: object, **kwargs: object) -> object:
        is_nested = internals.current_node() is not None  # As within a checkpoint.
        self._trains = True
        with self._own_work() as is_on:
            if is_on and not is_nested:
                self._before_backward(list(tensors([args[0] if args else kwargs.get("tensors")])))
        result = backward(*args, **kwargs)
        if not is_nested:
            self._backwards += 1
            self._session.progressed(self._step + self._damage.has_optimizer)
            self._start_if_due()
        return result

    def _before_backward(self, losses: list[torch.Tensor]) -> None:
        damage = self._damage
        if not damage.has_optimizer:  # The program has made the last step's update by hand.
            if self._backwards.bit_count() <= 1:  # Now and then, since it takes a while.
                self._leaves = [weakref.ref(x) for loss in losses for x in leaves_of(loss)]
            weights = [weight for leaf in self._leaves if (weight := leaf()) is not None]
            if self._backwards:
                damage.look_at_weights(weights, self._step - 1)
        elif damage.is_found:  # The last loss was bad, and no update has followed.
            damage.look_at_state(self._step)
        self._report()
        for loss in losses:
            self._note_loss_sites(loss)
            if not loss.ndim and (
                sighting := damage.sighting(loss, "the loss", self._step, masks=True)
            ):
                damage.add(sighting, "the loss of this step")

    def _note_loss_sites(self, loss: torch.Tensor) -> None:
        """Learn where a loss is made, to know one that the program tests and then leaves out."""
        records, views = self._follower.tape.records, [self._follower.tape.view(loss)]
        for view in views:
            if (
                view
                and not view.shape
                and (record := records.get(view.writer))
                and len(views) < _MOST_TERMS
            ):
                self._loss_sites.add(record.origin.stack.site)
                views += record.operands()

    def _update(
        self,
        update: Callable[..., object],
        weights: list[torch.Tensor],
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        """One of PyTorch's own updates, which are about half of a step's operations.

        From finite numbers, they make a NaN only in float16, or at the first step if the epsilon
        is 0. So they mostly run unobserved, and the weights are checked afterwards.
        """
        if internals.is_compiling():
            return update(weights, *args, **kwargs)
        follower = self._follower
        is_doubtful = (self._updates - self._session.first_step) % _UPDATES_APART == 0
        is_doubtful |= any(weight.dtype == torch.float16 for weight in weights)
        if is_doubtful or any(map(follower.labels.marks_of, tensors([weights, args]))):
            return update(weights, *args, **kwargs)
        with self._watcher.suspended():
            result = update(weights, *args, **kwargs)
        follower.tape.overwritten(weights)
        return result

    def _after_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        is_wrapper = isinstance(getattr(optimizer, "optimizer", None), torch.optim.Optimizer)
        if not self._in_scaler and not is_wrapper:
            self._end_step(optimizer, None)

    def _scaled_step(
        self,
        method: Callable[..., object],
        scaler: "torch.amp.GradScaler",
        optimizer: torch.optim.Optimizer,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        self._in_scaler = True
        try:
            result = method(scaler, optimizer, *args, **kwargs)
        finally:
            self._in_scaler = False
        self._end_step(optimizer, scaler if scaler.is_enabled() else None)
        return result

    def _after_replay(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self._follower.labels.unseen_source = Birth.IN_GRAPH
        for optimizer in optimizers:
            self._follower.tape.overwritten(weights_of(optimizer))
            self._end_step(optimizer, None)

    def _end_step(
        self, optimizer: torch.optim.Optimizer, scaler: "torch.amp.GradScaler | None"
    ) -> None:
        """Look at what an update has left, or would have if the scaler had not skipped it."""
        self._trains = self._damage.has_optimizer = True
        if is_capturing():
            self._graphs.saw_update(optimizer)
            return
        step = self._steps_of.get(optimizer, 0)
        self._steps_of[optimizer] = step + 1
        with self._own_work() as is_on:
            if is_on:
                self._damage.look_at_update(optimizer, step, scaler.get_scale if scaler else None)
                self._report()
        self._updates = max(self._updates, step + 1)
        self._session.progressed(self._updates)
        self._start_if_due()


@contextmanager
def _without_autocast() -> Iterator[None]:
    with ExitStack() as stack:
        for device in ("cpu", *(["cuda"] if torch.cuda.is_initialized() else [])):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
