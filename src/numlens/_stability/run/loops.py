"""Running ``scan`` and ``while`` so that any step can be looked at, though none is kept.

A short loop is run step by step. A long one is compiled, with its shadow in float64. Either way
a few carries are kept, and a step is run again from the nearest of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._decompiler.evaluate import apply
from numlens._ir import Atom, Graph, Operation
from numlens._stability.run.arithmetic import Arithmetic, Array
from numlens._stability.run.shadow import host
from numlens._stability.run.traceable import Runner, keep_finished

if TYPE_CHECKING:
    from numlens._stability.run.frames import Frame

SHORT = 64  # Steps. Past this, compiling the body is faster than running it step by step.
_KEPT = 12  # Carries.


class Pair(NamedTuple):
    """A value as JAX computes it, and its shadow. For what is not a float they are mostly one."""

    actual: Array
    shadow: Array


class Loop:
    """One run of a loop. Steps count from 0 in running order, also for a reversed scan."""

    def __init__(
        self,
        system: Arithmetic,
        operation: Operation,
        args: list[Pair],
        enter: Callable[[Graph, Sequence[Pair], int], Frame],
    ) -> None:
        p = operation.params
        self.system, self.operation, self.args, self._enter = system, operation, args, enter
        self.is_scan = operation.primitive == "scan"
        self.body: Graph = p["graph" if self.is_scan else "body"]
        self.skipped: int = p.get("cond_nconsts", 0)  # Inputs that the body does not take.
        self.consts: int = p["num_consts" if self.is_scan else "body_nconsts"]
        self.carries: int = p.get("num_carry", len(operation.outputs))
        self.length: int = p.get("length", 0)
        self._first = self.skipped + self.consts
        self._states = {0: args[self._first : self._first + self.carries]}
        self._compiled = self.length > SHORT or not self.length and self.is_scan
        self.frame = lru_cache(maxsize=2)(self._frame)

    def row(self, step: int) -> int:
        """The row of the scanned arrays that a step reads, or the step that reads a row."""
        return self.length - 1 - step if self.operation.params.get("reverse") else step

    def run(self) -> list[Pair]:
        if self.is_scan:
            return self._whole() if self._compiled else self._scan()
        state = self._states[0]
        while self._going(state).any():
            if self.length == SHORT:
                self._compiled, self.length = True, self._count()
                return self.state(self.length)
            state = self._step(state, self.length)
            self.length += 1
        return state

    def state(self, step: int) -> list[Pair]:
        """The carry with which a step begins."""
        done = max(known for known in self._states if known <= step)
        state = self._states[done]
        if self._compiled and done < step:
            state = self._leap(state, done, step)
        else:
            for n in range(done, step):
                state = self._step(state, n)
        if len(self._states) > _KEPT:
            del self._states[list(self._states)[1]]
        self._states[step] = state
        return state

    def first_step(self, last: int, spoilt: Callable[[list[Pair]], bool]) -> int:
        """A step up to ``last`` that begins with a sound carry and ends with a spoilt one."""
        low, high = -1, last
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if spoilt(self.state(middle + 1)) else (middle, high)
        return high

    def _frame(self, step: int) -> Frame:
        return self._begin(self.state(step), step)

    def _begin(self, state: list[Pair], step: int) -> Frame:
        row = self.row(step)
        stacks = self.args[self._first + self.carries :]
        slices = [
            Pair(_row(a, row), _row(b, row)) if a is not b else _same(_row(a, row))
            for a, b in stacks
        ]
        return self._enter(
            self.body, [*self.args[self.skipped : self._first], *state, *slices], step
        )

    def _step(self, state: list[Pair], step: int) -> list[Pair]:
        new = self._begin(state, step).results()[: self.carries]
        if self.is_scan or not self.operation.params["cond"].outputs[0].type.shape:
            return new
        going = self._going(state)
        halves = (
            keep_finished(going, [p[n] for p in new], [p[n] for p in state], np) for n in (0, 1)
        )
        return list(map(Pair, *halves))

    def _going(self, state: list[Pair]) -> Array:
        test = self._enter(self.operation.params["cond"], [*self.args[: self.skipped], *state], 0)
        return np.asarray(test.results()[0].actual)

    def _scan(self) -> list[Pair]:
        state, rows = self._states[0], []
        for step in range(self.length):
            results = self._begin(state, step).results()
            state = results[: self.carries]
            rows.append(results[self.carries :])
        ordered = [rows[self.row(step)] for step in range(self.length)]
        return [*state, *map(_stack, zip(*ordered, strict=True))]

    def _whole(self) -> list[Pair]:
        actual = apply(self.operation, [arg.actual for arg in self.args])
        with jax.enable_x64(True):
            args = self._wide(self.args, self.operation.inputs)
            wide = Runner(wide=True).scan(self.operation.params, args)
        return self._pairs(actual, wide, self.operation.outputs)

    def _leap(self, state: list[Pair], first: int, last: int) -> list[Pair]:
        carried = self.operation.outputs[: self.carries]
        actual = self._advance[0](first, last, _actuals(state), _actuals(self.args))
        with jax.enable_x64(True):
            args = self._wide(self.args, self.operation.inputs)
            wide = self._advance[1](first, last, self._wide(state, carried), args)
        return self._pairs(actual, wide, carried)

    @cached_property
    def _advance(self) -> list[Callable[..., list[Array]]]:
        def compiled(runner: Runner) -> Callable[..., list[Array]]:
            def advance(first: int, last: int, state: list[Array], args: list[Array]) -> Any:
                return lax.fori_loop(
                    first, last, lambda n, s: self._traced(runner, n, s, args), state
                )

            return jax.jit(advance)

        return [compiled(Runner()), compiled(Runner(wide=True))]

    def _traced(self, runner: Runner, step: Any, state: list[Array], args: list[Array]) -> Any:
        slices = [stack[self.row(step)] for stack in args[self._first + self.carries :]]
        new = runner.run(self.body, *args[self.skipped : self._first], *state, *slices)
        if self.is_scan:
            return new[: self.carries]
        [going] = runner.run(self.operation.params["cond"], *args[: self.skipped], *state)
        return keep_finished(going, new, state)

    def _count(self) -> int:
        runner, args = Runner(), _actuals(self.args)

        def going(counted: Any) -> Array:
            test = self.operation.params["cond"]
            return jnp.any(runner.run(test, *args[: self.skipped], *counted[1])[0])

        def step(counted: Any) -> Any:
            return counted[0] + 1, self._traced(runner, 0, counted[1], args)

        return int(lax.while_loop(going, step, (0, _actuals(self._states[0])))[0])

    def _wide(self, pairs: Sequence[Pair], atoms: Sequence[Atom]) -> list[Array]:
        return [
            self.system.view(pair.shadow) if atom.type.family == "float" else pair.actual
            for pair, atom in zip(pairs, atoms, strict=True)
        ]

    def _pairs(
        self, actual: Sequence[Any], wide: Sequence[Any], atoms: Sequence[Atom]
    ) -> list[Pair]:
        return [
            Pair(host(a), self.system.lift(b)) if atom.type.family == "float" else _same(host(a))
            for a, b, atom in zip(actual, wide, atoms, strict=True)
        ]


def _same(array: Array) -> Pair:
    return Pair(array, array)


def _actuals(pairs: Sequence[Pair]) -> list[Array]:
    return [pair.actual for pair in pairs]


def _row(stack: Array, row: int) -> Array:
    return stack[row, ...]


def _stack(rows: Sequence[Pair]) -> Pair:
    stack = np.stack if isinstance(rows[0].actual, np.ndarray) else jnp.stack
    if all(row.actual is row.shadow for row in rows):
        return _same(stack(_actuals(rows)))
    return Pair(stack(_actuals(rows)), stack([row.shadow for row in rows]))
