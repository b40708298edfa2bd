"""Checking a JAX program's results, and deciding which bad ones call for an explanation.

A NaN or an infinity matters if it gets into the program's state, which is whatever a function is
given back after it has returned it; or if it is a loss. In a program that does not train, any
result that the program takes and computes nothing more from matters too.
"""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import isfinite, isnan

import jax

from numlens._extras import require
from numlens._jax import internals
from numlens._jax.internals import CallPlace, CompiledCall
from numlens._watch.for_jax.callees import Callee, Callees
from numlens._watch.for_jax.run import RunState, Suspect
from numlens._watch.for_jax.sizes import largest
from numlens._watch.for_jax.tape import Result, is_inexact
from numlens._watch.session import WatchSession

_CHECK_SHARE = 0.05  # Of the run's time, that checking may take.
# A batch keeps the data of its calls in memory, and is run again to explain a fault.
_MOST_FUNCTION_CALLS, _MOST_CALLS = 32, 2000
_RECENT_CALLS = 200  # A test for NaN may be what ends the program, if only so many calls follow.
_MOST_BATCHES = 100  # Through which one NaN is followed, since all their calls stay in memory.
_SHORTEST_BATCH = 0.02  # Seconds.


class JaxWatch:
    """Implements ``session.FrameworkWatch``."""

    def __init__(self, session: WatchSession) -> None:
        self._session, self._run, self._callees = session, RunState(), Callees()
        self._record_stack = internals.stack_recorder()
        self._lock, self._is_busy = threading.RLock(), False
        self._suspects: list[Suspect] = []
        self._function_calls, self._next_check = 0, 0.0
        self._eager_passes, self._in_backward = 0, False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with internals.seeing_calls(self._observe) as self._end_donation:
            yield

    def conclude(self, error: BaseException | None) -> None:
        if not self._session.is_over:
            with self._own_work():
                self._check(is_last=True)

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """A block whose own calls of JAX are not watched."""
        with self._lock:
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    def _observe(self, seen: CompiledCall) -> None:
        with self._lock:
            if self._is_busy or self._session.is_over:
                return
            self._is_busy = True
            try:
                self._record(seen)
            except Exception as error:  # noqa: BLE001 - it must not reach the program
                self._session.failed(error)
            finally:
                self._is_busy = False

    def _record(self, seen: CompiledCall) -> None:
        place, tape = CallPlace.current(self._record_stack), self._run.tape
        callee = self._callees.of(seen, place)
        step = self._step_of(callee, place)
        if step < self._session.first_step:
            return
        self._session.outcome.operations += 1
        call = tape.add(seen, callee, place, step)
        is_lost = callee.donates and call.is_lost
        if is_lost:  # The program donates arrays that numlens has not seen made, such as batches.
            self._end_donation()
        self._function_calls += callee.is_function
        is_full = self._function_calls >= _MOST_FUNCTION_CALLS or len(tape.batch) >= _MOST_CALLS
        if is_lost or is_full or time.perf_counter() >= self._next_check:
            self._check()

    def _step_of(self, callee: Callee, place: CallPlace) -> int:
        """Count a call, and give the step that it belongs to."""
        run = self._run
        is_backward = not callee.may_iterate and place.is_under("transpose")
        if is_backward:
            run.backward_places.append(place)
        if is_backward > self._in_backward:
            self._eager_passes += 1
        self._in_backward = is_backward
        callee.calls += 1
        if callee.jaxpr is not None:
            run.gradients[callee] = None
        counts = [self._eager_passes, *(each.calls for each in run.gradients)]
        if callee.jaxpr is not None or callee.is_function and not any(counts):
            step = callee.calls - 1
        elif callee.may_iterate or is_backward:
            step = max(*counts, self._session.outcome.steps, 1) - 1
        else:
            step = self._eager_passes  # The forward pass comes before its backward pass is counted.
        if any(counts) and not run.differentiates:
            run.differentiates, self._session.outcome.steps = True, 0
        self._session.progressed(max(counts) or (callee.calls if callee.is_function else 0))
        return step

    def _check(self, is_last: bool = False) -> None:
        """Check the results of the latest batch, and look into those that matter."""
        run = self._run
        arrays = list(run.tape.close_batch())
        jax.block_until_ready([array for _, array in arrays])  # This is the program's own work.
        start = time.perf_counter()
        for result, array in arrays:
            size = largest(array) if is_inexact(array.dtype) else 0.0
            if isfinite(size):
                run.note_size(result.key, result.call, size)
                run.tape.settle(result)
            elif (result.key, isnan(size)) in run.harmless:
                self._let_go(result, isnan(size))
            else:
                before = [*run.tape.small_calls, *run.harmless_calls.values()]
                self._suspects.append(Suspect(result, isnan(size), before))
        arrays = array = None  # type: ignore[assignment]  # They must not seem to be in use.
        now = time.perf_counter()
        self._function_calls = 0
        self._next_check = now + max((now - start) / _CHECK_SHARE, _SHORTEST_BATCH)
        if self._suspects:
            self._judge(is_last)

    def _judge(self, is_last: bool) -> None:
        run = self._run
        due = [suspect for suspect in self._suspects if self._is_due(suspect, is_last)]
        if due and run.trains:  # An eager loss that the program still holds goes with them.
            due += [x for x in self._suspects if x not in due and not (x.shape or x.result.is_used)]
        if due:
            require("jax", "explaining a JAX program's NaN")
            from numlens._watch.for_jax.inquiry import Inquiry  # It takes long to import.

            if faults := Inquiry(run, self._session).faults_of(due):
                self._session.found(faults)
                return
        waiting: dict[Hashable, list[Suspect]] = {}
        for suspect in self._suspects:
            is_old = suspect.result.call.depth >= _MOST_BATCHES
            if suspect in due or suspect.verdict_key in run.harmless or is_old:
                self._let_go(suspect.result, suspect.has_nan)
            elif self._may_become_due(suspect):
                waiting.setdefault(suspect.verdict_key, []).append(suspect)
        # A program may collect a bad result in every step. The first and the last stand for all.
        self._suspects = [
            each for alike in waiting.values() for each in alike[:: len(alike) - 1 or 1]
        ]

    def _let_go(self, result: Result, has_nan: bool) -> None:
        """Stop following a result that is not finite, and is no fault so far."""
        self._run.tape.settle(result)
        if has_nan and result.call.callee.is_function:
            self._run.harmless_calls[result.key] = result.call

    def _is_due(self, suspect: Suspect, is_last: bool) -> bool:
        """Whether the result is in the state, or has gone to the program and no further."""
        result, run = suspect.result, self._run
        if result.key in run.tape.state:
            return True
        if result.is_used:
            return False
        if result.tested_by is not None:  # The program looks for NaNs itself, and may well cope.
            return self._was_just_tested(suspect) and (is_last or run.trains)
        is_loss = run.trains and result.call.callee.is_function and not suspect.shape
        return is_last or is_loss or result.array() is None

    def _may_become_due(self, suspect: Suspect) -> bool:
        exists = suspect.result.array() is not None
        return not suspect.result.is_used and (exists or self._was_just_tested(suspect))

    def _was_just_tested(self, suspect: Suspect) -> bool:
        tested_by = suspect.result.tested_by
        return tested_by is not None and self._run.tape.calls - tested_by <= _RECENT_CALLS
