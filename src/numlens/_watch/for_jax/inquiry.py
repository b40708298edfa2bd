"""From a JAX program's bad results to the call that first went wrong, and to its faults."""

import sys
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile, takewhile
from math import isfinite, isinf, isnan
from typing import NamedTuple

from numlens._errors import NumlensError
from numlens._explain.blame.cause import Cause
from numlens._explain.blame.growth import largest_source
from numlens._explain.blame.walk import PASSIVE
from numlens._explain.diagnosis import FaultFinder, remarks_on
from numlens._explain.divergence import divergence_in
from numlens._explain.faults import Fault, FaultKind
from numlens._explain.jax_backend import allowing_nans
from numlens._explain.number_text import index_text
from numlens._ir import Origin, Value, all_operations
from numlens._jax.trace.live import read_jaxpr
from numlens._jax.trace.origins import Origins
from numlens._phrases import few
from numlens._watch.for_jax.rerun import JoinedCalls, RerunCall, joined, rerun
from numlens._watch.for_jax.run import RunState, Suspect
from numlens._watch.for_jax.sizes import largest
from numlens._watch.for_jax.tape import ResultKey, TapedCall, ancestry, floats_in, key_of, maker_of
from numlens._watch.places import at_learning_rate
from numlens._watch.session import WatchSession

_MOST_JOINED = 300  # Eager operations that are explained together.
_MOST_FOLLOWED = 6  # The bad results of one call that are followed back.
_NOT_AGAIN = (
    "it is finite when its calls are run again. Some operation does not repeat, as a sum by atomic "
    "additions on a GPU may not."
)


class _BadResult(NamedTuple):
    """A result of a call that was run again."""

    key: ResultKey
    has_nan: bool
    name: str
    is_state: bool


class Inquiry:
    """Runs again the calls that led to some suspects, and explains each bad one that matters."""

    def __init__(self, run: RunState, session: WatchSession) -> None:
        self._run, self._session = run, session
        self._spoilt_later: list[str] = []  # The names of the state that has a NaN by now.
        self._tested: set[TapedCall] = set()  # The calls whose results the program has tested.
        self._bad: dict[TapedCall, RerunCall] = {}  # The calls with a bad result so far.
        self._recent: deque[RerunCall] = deque(maxlen=_MOST_JOINED)  # Eager operations.

    def faults_of(self, suspects: Sequence[Suspect]) -> list[Fault]:
        """The faults of the first call that has any. Without, the suspects count as harmless."""
        first = min(suspects, key=lambda suspect: suspect.result.call.number)
        name, step = self._name(first.result.key), first.result.call.step
        what = f"{name} holds {'a NaN' if first.has_nan else 'an infinity'} in step {step}"
        state = (
            each for each in suspects if each.has_nan and each.result.key in self._run.tape.state
        )
        self._spoilt_later = [self._name(each.result.key) for each in state]
        self._tested = {each.result.call for each in suspects if each.result.tested_by}
        waiting = {(each.result.call, each.result.key.position) for each in suspects}
        calls = ancestry([suspect.result.call for suspect in suspects], _MOST_JOINED)
        with self._session.explaining(what), allowing_nans():
            for again in rerun(calls):
                bad = list(self._bad_results(again))
                due = [x for x in bad if x.is_state or (again.call, x.key.position) in waiting]
                waiting -= {(again.call, each.key.position) for each in bad}
                due = [each for each in due if (each.key, each.has_nan) not in self._run.harmless]
                if due and (faults := self._explain(again, due)):
                    return faults
                self._run.harmless.update((each.key, each.has_nan) for each in due)
            if waiting:
                raise NumlensError(_NOT_AGAIN)
        return []

    def _bad_results(self, again: RerunCall) -> Iterator[_BadResult]:
        """Also notes the call, and the sizes of its finite results."""
        call, state = again.call, self._run.tape.state
        if not call.callee.is_function:
            self._recent.append(again)
        for index, array in floats_in(again.results):
            key, size = ResultKey(call.callee, index, array.shape), largest(array)
            if isfinite(size):
                self._run.note_size(key, call, size)
                continue
            self._bad[call] = again
            yield _BadResult(key, isnan(size), self._name(key), key in state)

    def _name(self, key: ResultKey) -> str:
        if name := self._run.tape.state.get(key):
            return name
        if not key.callee.is_function:
            return "state" if key in self._run.tape.state else "result"
        return f"{key.callee.name}(...)" + key.callee.result_path(key.position)

    def _explain(self, again: RerunCall, due: list[_BadResult]) -> list[Fault]:
        """The faults behind a call's bad results, if they matter."""
        followed = sorted(due, key=lambda each: (each.is_state, not each.has_nan))[:_MOST_FOLLOWED]
        calls = self._calls_behind(again)
        together = joined(calls, [(again.call, each.key.position) for each in followed])
        inputs = [
            call.callee.argument_name(len(call.sources), number)
            for call, number in together.sources
        ]
        names = [each.name for each in followed]
        title = again.call.callee.name if again.call.callee.is_function else "the operations"
        finder = FaultFinder(title, together.graph, together.leaves, inputs, names, (), True)
        diagnosis = finder.diagnose()
        by_atom = dict(zip(together.graph.outputs, followed, strict=True))
        faults, spoils_loss = [], False
        causes: dict[Hashable, Cause] = {}
        for cause, fault in zip(diagnosis.causes, diagnosis.faults, strict=True):
            if isfinite(fault.value):
                continue
            result = by_atom.get(cause.symptom.atom)
            is_state = result is not None and result.is_state
            is_loss = not is_state and self._is_loss(cause, together)
            if not is_loss and _was_given(cause):
                continue
            if is_state or is_loss or self._is_final(again.call):
                if is_loss:
                    index = index_text(cause.symptom.element)
                    fault = replace(fault, output=f"losses{index}" if index else "the loss")
                faults.append(self._as_divergence(cause, fault, together, inputs) or fault)
                causes.setdefault((fault.path, fault.line), cause)
                spoils_loss |= is_loss
            else:
                self._session.remark_on_harmless(replace(fault, step=again.call.step))
        if not diagnosis.faults and (compiled := finder.compiled_faults(diagnosis.symptoms)):
            faults = compiled
        if faults:
            for remark in remarks_on(diagnosis.symptoms.frame, accuracy=False):
                self._session.remark(remark)
        state = [each.name for each in due if each.is_state] or self._spoilt_later
        spoilt = _spoilt(state, spoils_loss, self._run.trains)
        diverged = [fault for fault in faults if fault.kind == FaultKind.DIVERGENCE]
        step = self._step_of(calls)
        places: dict[Hashable, Fault] = {}
        if diverged:
            spoilt = _spoilt(state or ["state"], False, self._run.trains)
        for fault in diverged[:1] or faults:
            places.setdefault((fault.path, fault.line), replace(fault, step=step, spoilt=spoilt))
        if places:
            self._session.examine(
                finder, [(causes[at], places[at]) for at in places if at in causes]
            )
        return list(places.values())

    def _is_final(self, call: TapedCall) -> bool:
        """Whether a result that goes no further is what the program was run for.

        Not so in training, nor for an operation in a function that a JAX library calls, perhaps
        only to learn its shapes. The last test of a number may be what ended the program, though.
        """
        if self._run.trains:
            return False
        origin = Origins().of(call.place.traceback)[0]
        callers = dropwhile(lambda each: each.installed, origin.outwards()) if origin else ()
        is_called_back = not _files_using_jax().isdisjoint(x.path for x in callers if x.installed)
        return call.callee.is_function or not is_called_back or call in self._tested

    def _calls_behind(self, last: RerunCall) -> list[RerunCall]:
        """A call, those that gave it bad arrays, and the eager operations of the same step."""
        operations = {each.call: each for each in self._recent}
        found, pending = {last.call: last}, [last]
        for again in pending:
            for source, array in zip(again.call.sources, again.arrays, strict=True):
                call, _ = maker_of(source) or (None, None)
                if call is None or call in found:
                    continue
                if call in self._bad and not isfinite(size := largest(array)):
                    is_mask = isinf(size) and (key_of(source), False) in self._run.harmless
                    earlier = None if is_mask and call.callee.is_function else self._bad[call]
                else:
                    has_room = len(found) < _MOST_JOINED and not again.call.callee.is_function
                    is_state = key_of(source) in self._run.tape.state
                    earlier = operations.get(call) if has_room and not is_state else None
                if earlier:
                    found[call] = earlier
                    pending.append(earlier)
        return sorted(found.values(), key=lambda each: each.call.number)

    def _step_of(self, calls: Sequence[RerunCall]) -> int | None:
        """The step of the last call, unless the program repeats nothing."""
        last = calls[-1].call
        return last.step if self._run.tape.iterates or last.step else None

    def _is_loss(self, cause: Cause, together: JoinedCalls) -> bool:
        """Whether the result comes from the forward pass of something that is differentiated."""
        if not self._run.trains:
            return False
        backward = (op.origin for op in all_operations(together.graph) if op.backward)
        sites = self._differentiated | set(map(_site, backward))
        forward = takewhile(
            lambda point: not any(op.backward for op in point.callers()), reversed(cause.points)
        )
        origins = (next(filter(None, (op.origin for op in p.callers())), None) for p in forward)
        return any(origin and _site(origin) in sites for origin in origins)

    @cached_property
    def _differentiated(self) -> set[Hashable]:
        """The user's expressions for which a backward operation has run."""
        origins = Origins()
        found = [origins.of(place.traceback)[0] for place in self._run.backward_places]
        for jaxpr in filter(None, (callee.jaxpr for callee in self._run.gradients)):
            found += [op.origin for op in all_operations(read_jaxpr(jaxpr)) if op.backward]
        return set(map(_site, found))

    def _as_divergence(
        self, cause: Cause, fault: Fault, together: JoinedCalls, names: Sequence[str]
    ) -> Fault | None:
        """The fault as divergence, if it is an overflow from state that has grown."""
        if fault.kind == FaultKind.DIVERGENCE:
            return at_learning_rate(fault)
        source = largest_source(cause)
        inputs = together.graph.inputs
        if source is None or not isinstance(source.atom, Value) or source.atom not in inputs:
            return None
        place = inputs.index(source.atom)
        call, number = together.sources[place]
        if (key := key_of(call.sources[number])) is None:
            return None
        divergence = divergence_in(
            self._run.histories[key].until(call.step), names[place] or "the state"
        )
        if divergence is None:
            return None
        diverged = divergence.fault(fault, trains=self._run.trains)
        return at_learning_rate(diverged) if self._run.trains else diverged


def _site(origin: Origin | None) -> Hashable:
    return origin and (origin.path, origin.span, origin.own.path, origin.own.span)


def _files_using_jax() -> set[str]:
    """Among the loaded modules. A library that only calls ``main``, as Hydra does, has none."""
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return {each.get("__file__", "") for each in namespaces if "jax" in each or "jnp" in each}


def _was_given(cause: Cause) -> bool:
    """Whether the bad number was written or passed in, and nothing has gone wrong with it.

    That is so of a NaN that is only moved, and of an infinity that is still one.
    """
    root = cause.points[0]
    if root.operation is not None:
        return False
    only_moved = all(point.primitive in PASSIVE for point in cause.points[1:])
    return only_moved or isinf(root.got) and isinf(cause.symptom.got)


def _spoilt(state: Sequence[str], loss: bool, trains: bool) -> tuple[str, ...]:
    parts = ["the loss of this step"] if loss else []
    if state:
        kind = "the weights or other state" if trains else "the state"
        names = [name for name in state if name != "state"]
        parts.append(f"{kind}, for all later steps" + (f": {few(names)}" if names else ""))
    elif loss and trains:
        parts.append("the state is still finite")
    elif not loss:
        parts.append("a result that the program is given")
    return tuple(parts)
