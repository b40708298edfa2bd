"""The recent calls of a JAX program, kept so that they can be run again.

Checking every array of every step would cost about as much as the step. So the calls are checked
in *batches*. A call refers to an array that was made within its batch by the ``Result`` that made
it, and so does not keep it in memory. It holds any other array itself or, if the array is
donated, a copy that was made when the last batch ended.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from numlens._jax.internals import CallPlace, CompiledCall, FlatFunction
from numlens._watch.for_jax.callees import Callee

Array = jax.Array | np.ndarray

_REMEMBERED_BATCHES = 4  # Of eager operations. Each holds a copy of the weights, at worst.
_REMEMBERED_SMALL_CALLS = 1000  # While operations are being compiled, each is a batch by itself.
_SMALL = 4096  # Elements. A result up to this size is kept until it is checked, as a loss must be.


@dataclass(eq=False, slots=True, weakref_slot=True)
class TapedCall:
    """One call. ``leaves`` has its arguments, with None at the ``places`` of its ``sources``."""

    number: int
    batch: int
    callee: Callee
    place: CallPlace
    step: int
    run: FlatFunction
    leaves: list[object]
    places: list[int] = field(default_factory=list)
    sources: list[Result | HeldArray] = field(default_factory=list)
    depth: int = 0
    """Through how many batches a NaN or an infinity has come to this call."""

    @property
    def is_lost(self) -> bool:
        """Whether it was donated an array of which there is no copy, and so cannot be run again."""
        held = (source.array for source in self.sources if isinstance(source, HeldArray))
        return any(isinstance(array, jax.Array) and array.is_deleted() for array in held)

    def with_arrays(self, arrays: Iterable[object]) -> list[object]:
        """The leaves, with these arrays for the sources."""
        leaves = self.leaves.copy()
        for place, array in zip(self.places, arrays, strict=True):
            leaves[place] = array
        return leaves


class ResultKey(NamedTuple):
    """The same for the like results of each step."""

    callee: Callee
    position: int
    shape: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Result:
    """One array that a function gave, or one of floats that an operation gave."""

    call: TapedCall
    key: ResultKey
    array: weakref.ref[jax.Array]
    kept: jax.Array | None
    is_used: bool = False
    """Whether a later call has computed floats from it."""
    tested_by: int | None = None
    """The number of the last call that made only booleans or integers of it."""


class Maker(NamedTuple):
    """What is remembered of a ``Result`` once its array has been checked."""

    key: ResultKey
    call: weakref.ref[TapedCall]
    step: int
    array: weakref.ref[jax.Array]
    copy: jax.Array | None


class HeldArray(NamedTuple):
    """An array from before the batch, or from outside JAX."""

    array: Array
    maker: Maker | None


def maker_of(source: Result | HeldArray) -> tuple[TapedCall, int] | None:
    """The call that made a source and the index among its results, if that is still known."""
    if isinstance(source, Result):
        return source.call, source.key.position
    call = source.maker.call() if source.maker else None
    return (call, source.maker.key.position) if call and source.maker else None


def key_of(source: Result | HeldArray) -> ResultKey | None:
    made = source if isinstance(source, Result) else source.maker
    return made.key if made else None


def _step_of(source: Result | HeldArray) -> int | None:
    if isinstance(source, Result):
        return source.call.step
    return source.maker.step if source.maker else None


class CallTape:
    """``state`` has the keys of the results that were given back to the function that made them."""

    def __init__(self) -> None:
        self.calls = 0
        self.state: dict[ResultKey, str] = {}
        """With the name that each has as an argument, if it has one."""
        self.iterates = False
        """Whether some state has gone from one step to another."""
        self.batch: list[TapedCall] = []
        self._batches, self._donates = 0, False
        self._earlier: deque[list[TapedCall]] = deque(maxlen=_REMEMBERED_BATCHES)
        self.small_calls: deque[TapedCall] = deque(maxlen=_REMEMBERED_SMALL_CALLS)
        """The latest eager operations that hold little memory, whatever their batches."""
        self._unchecked: list[Result] = []
        # By the id of the array. An entry counts only while its reference leads to that array.
        self._open: dict[int, Result] = {}
        self._checked: dict[int, Maker] = {}

    def add(self, seen: CompiledCall, callee: Callee, place: CallPlace, step: int) -> TapedCall:
        self.calls += 1
        self._donates |= callee.donates
        leaves = list(seen.leaves)
        call = TapedCall(self.calls, self._batches, callee, place, step, seen.run, leaves)
        floats = floats_in(seen.results)
        # A function's counters and random keys may be donated along with its floats.
        arrays = [(n, x) for n, x in enumerate(seen.results) if isinstance(x, jax.Array)]
        for position, leaf in enumerate(seen.leaves):
            if isinstance(leaf, (jax.Array, np.ndarray)):
                source = self._source_of(leaf, seen.copies.get(id(leaf)))
                leaves[position] = None
                call.places.append(position)
                call.sources.append(source)
                self._note_use(source, call, computes=bool(floats))
        if floats or callee.is_function:
            self.batch.append(call)
        for index, array in arrays if callee.is_function else floats:
            key = ResultKey(callee, index, array.shape)
            kept = array if array.size <= _SMALL else None
            result = self._open[id(array)] = Result(call, key, weakref.ref(array), kept)
            self._unchecked.append(result)
        callee.name_arguments(seen, call.places)
        for number, source in enumerate(call.sources if floats and callee.may_iterate else ()):
            own = key_of(source)
            if own and own.callee is callee and not self.state.get(own):
                is_later = callee.is_function or _step_of(source) != step
                self.iterates |= is_later
                if is_later or callee.is_users:  # A library's loop may only be summing some terms.
                    self.state[own] = callee.argument_name(len(call.sources), number)

        return call

    def _source_of(self, array: Array, copy: jax.Array | None) -> Result | HeldArray:
        if isinstance(array, np.ndarray):  # The program may fill it again.
            return HeldArray(array.copy(), None)
        if (result := self._open.get(id(array))) and result.array() is array:
            return result
        maker = self._checked.get(id(array))
        maker = maker if maker and maker.array() is array else None
        if array.is_deleted():
            copy = maker.copy if copy is None and maker else copy
            array = array if copy is None else copy
        return HeldArray(array, maker)

    def _note_use(self, source: Result | HeldArray, call: TapedCall, computes: bool) -> None:
        if isinstance(source, Result):
            call.depth = max(call.depth, source.call.depth + (source.call.batch != call.batch))
            if computes:
                source.is_used = True
            else:
                source.tested_by = call.number

    def close_batch(self) -> Iterator[tuple[Result, jax.Array]]:
        """The results of the batch that still exist. Each stays open until it is ``settled``."""
        results, self._unchecked = self._unchecked, []
        # A NaN may come from a finite number that an eager operation made just before the check.
        self._earlier.append([call for call in self.batch if not call.callee.is_function])
        self.small_calls.extend(call for call in self._earlier[-1] if _holds_little(call))
        self.batch = []
        self._batches += 1
        for result in results:
            if (array := result.array()) is not None and not array.is_deleted():
                yield result, array
            result.kept = None
        self._open = {key: each for key, each in self._open.items() if each.array() is not None}
        self._checked = {key: x for key, x in self._checked.items() if _exists(x.array())}

    def settle(self, result: Result) -> None:
        """Have later calls hold a result's array itself."""
        if (array := result.array()) is not None and self._open.get(id(array)) is result:
            del self._open[id(array)]
            call = weakref.ref(result.call)
            may_be_donated = self._donates and result.call.callee.is_function
            copy = array.copy() if may_be_donated and not array.is_deleted() else None
            self._checked[id(array)] = Maker(result.key, call, result.call.step, result.array, copy)


def _holds_little(call: TapedCall) -> bool:
    return all(x.array.size <= _SMALL for x in call.sources if isinstance(x, HeldArray))


def _exists(array: jax.Array | None) -> bool:
    return array is not None and not array.is_deleted()


def ancestry(last: Sequence[TapedCall], most_remembered: int) -> list[TapedCall]:
    """The calls that must be run to repeat some, in order, and some more that led to them."""
    found, pending = set(last), list(last)
    for call in pending:
        for source in call.sources:
            if (maker := maker_of(source)) is None or maker[0] in found:
                continue
            most_remembered -= isinstance(source, HeldArray)
            if isinstance(source, Result) or most_remembered >= 0:
                found.add(maker[0])
                pending.append(maker[0])
    return sorted(found, key=lambda call: call.number)


def floats_in(results: Sequence[object]) -> list[tuple[int, jax.Array]]:
    """The arrays of real or complex floats, each with its index."""
    return [
        (n, x) for n, x in enumerate(results) if isinstance(x, jax.Array) and is_inexact(x.dtype)
    ]


@cache
def is_inexact(dtype: np.dtype) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))
