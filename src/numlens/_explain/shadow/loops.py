"""Running ``scan`` and ``while`` so that any step can be looked at, though none is kept.

A short loop is run step by step. A long one is compiled, with its shadow in float64. Either way
a few carries are kept as checkpoints, and a step is run again from the nearest of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from numlens._explain.shadow import integers
from numlens._explain.shadow.backend import CompiledLoop, Pair
from numlens._explain.shadow.budget import steps_within
from numlens._explain.thresholds import CHECKPOINTS, SHORT_LOOP, SHORT_NEST
from numlens._ir import Atom, Graph, Operation, Scan, While
from numlens._ir.interpreter import keep_finished

if TYPE_CHECKING:
    from numlens._explain.shadow.frames import ShadowFrame


CompiledLoops = dict[tuple[Operation, bool], CompiledLoop]


class Loop(ABC):
    """One run of a loop. Steps count from 0 in running order, also for a reversed scan."""

    def __init__(self, parent: ShadowFrame, view: Scan | While, args: list[Pair]) -> None:
        self.system, self.view = parent.system, view
        self.length = 0  # The number of steps, once ``run`` has returned.
        # The most steps that are run one by one. Those of the loops inside count too.
        self._most_steps = min(SHORT_LOOP, SHORT_NEST // steps_within(view.body))
        # Two frames: a walk back alternates between a step and the one before it.
        self.frame = lru_cache(maxsize=2)(lambda step: self._run_body(self.state(step), step))
        self._parent, self._args = parent, args
        pairs = dict(zip(view.operation.inputs, args, strict=True))
        self._consts = [pairs[atom] for atom in view.consts]
        self._checkpoints = {0: [pairs[atom] for atom in view.carries]}

    @abstractmethod
    def run(self) -> list[Pair]:
        """The loop's results."""

    def row(self, step: int) -> int:
        """The row of the scanned arrays that a step reads, or the step that reads a row."""
        return step

    def state(self, step: int) -> list[Pair]:
        """The carries with which a step begins."""
        done = max(known for known in self._checkpoints if known <= step)
        state = self._checkpoints[done]
        if self.length > self._most_steps and done < step:
            state = self._compiled_steps(state, done, step)
        else:
            for number in range(done, step):
                state = self._step(state, number)
        if len(self._checkpoints) > CHECKPOINTS:
            del self._checkpoints[list(self._checkpoints)[1]]  # The oldest, but for step 0.
        self._checkpoints[step] = state
        return state

    def first_step(self, last: int, is_wrong: Callable[[list[Pair]], bool]) -> int:
        """A step up to ``last`` that begins with right carries and ends with wrong ones."""
        low, high = -1, last
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if is_wrong(self.state(middle + 1)) else (middle, high)
        return high

    @abstractmethod
    def _run_body(self, state: list[Pair], step: int) -> ShadowFrame: ...

    @abstractmethod
    def _step(self, state: list[Pair], step: int) -> list[Pair]:
        """The carries after one step."""

    def _enter(self, graph: Graph, args: Sequence[Pair], step: int) -> ShadowFrame:
        return self._parent.enter(self.view.operation, graph, args, step)

    def _compiled(self, wide: bool) -> CompiledLoop:
        key, known = (self.view.operation, wide), self._parent.compiled
        if key not in known:
            self._parent.note_float64_shadow(self.view.operation)
            known[key] = self._parent.backend.compiled_loop(self.view, wide)
        return known[key]

    def _compiled_steps(self, state: list[Pair], first: int, last: int) -> list[Pair]:
        carries, operands = self.view.carries, self.view.operation.inputs
        actuals = self._compiled(False).advance(first, last, _actuals(state), _actuals(self._args))
        wide = self._compiled(True).advance(
            first, last, self._wide(state, carries), self._wide(self._args, operands)
        )
        return list(map(self._paired, actuals, wide, carries))

    def _paired(self, actual: np.ndarray, wide: np.ndarray, atom: Atom) -> Pair:
        if self.system.holds(atom.type):
            return Pair(actual, self.system.lift(wide))
        return Pair(actual, integers.shadow_from_wide(actual, wide, atom.type))

    def _wide(self, pairs: Sequence[Pair], atoms: Sequence[Atom]) -> list[np.ndarray]:
        """The shadows of the numbers as a compiled loop takes them, and the other values."""

        def wide(pair: Pair, atom: Atom) -> np.ndarray:
            if atom.type.family == "float":
                return self.system.view(pair.shadow)
            if integers.can_wrap(atom.type) and integers.is_wrong(pair):
                return np.where(np.isfinite(pair.shadow), pair.shadow, pair.actual)
            return pair.actual

        return list(map(wide, pairs, atoms))


class ScanLoop(Loop):
    view: Scan

    def run(self) -> list[Pair]:
        self.length = self.view.length
        if not 0 < self.length <= self._most_steps:
            return self._run_compiled()
        state, rows = self.state(0), []
        for step in range(self.length):
            state, ys = self.view.split_results(self._run_body(state, step).results)
            rows.append(ys)
        if self.view.reverse:
            rows.reverse()
        return [*state, *map(self._stack, zip(*rows, strict=True))]

    def row(self, step: int) -> int:
        return self.view.row(step)

    def _run_body(self, state: list[Pair], step: int) -> ShadowFrame:
        slices = [_row(pair, self.row(step)) for pair in self.view.split_operands(self._args)[2]]
        return self._enter(self.view.body, [*self._consts, *state, *slices], step)

    def _step(self, state: list[Pair], step: int) -> list[Pair]:
        return self.view.split_results(self._run_body(state, step).results)[0]

    def _run_compiled(self) -> list[Pair]:
        operation = self.view.operation
        actuals = self._compiled(False).whole(_actuals(self._args))
        wide = self._compiled(True).whole(self._wide(self._args, operation.inputs))
        return list(map(self._paired, actuals, wide, operation.outputs))

    def _stack(self, rows: Sequence[Pair]) -> Pair:
        actual = self._parent.backend.stack(_actuals(rows))
        if all(row.actual is row.shadow for row in rows):
            return Pair(actual, actual)
        return Pair(actual, self._parent.backend.stack([row.shadow for row in rows]))


class WhileLoop(Loop):
    view: While

    def run(self) -> list[Pair]:
        state = self.state(0)
        while self._is_running(state).any():
            if self.length == self._most_steps:
                self.length, endless = self._compiled(False).count_steps(_actuals(self._args))
                if endless:
                    self._parent.endless.append((self._parent, self.view.operation))
                return self.state(self.length)
            state = self._step(state, self.length)
            self.length += 1
        return state

    def _run_body(self, state: list[Pair], step: int) -> ShadowFrame:
        return self._enter(self.view.body, [*self._consts, *state], step)

    def _step(self, state: list[Pair], step: int) -> list[Pair]:
        new = self._run_body(state, step).results
        if not self.view.is_batched:
            return new
        running = self._is_running(state)
        actuals = keep_finished(running, _actuals(new), _actuals(state))
        shadows = keep_finished(running, [p.shadow for p in new], [p.shadow for p in state])
        return list(map(Pair, actuals, shadows))

    def _is_running(self, state: list[Pair]) -> np.ndarray:
        consts = self.view.split_operands(self._args)[0]
        return np.asarray(self._enter(self.view.test, [*consts, *state], 0).results[0].actual)


def _actuals(pairs: Sequence[Pair]) -> list[np.ndarray]:
    return [pair.actual for pair in pairs]


def _row(pair: Pair, row: int) -> Pair:
    actual = pair.actual[row, ...]
    return Pair(actual, actual if pair.shadow is pair.actual else pair.shadow[row, ...])
