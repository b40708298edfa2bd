"""A loop, compiled. This module implements ``shadow.backend.CompiledLoop``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import jax
import numpy as np
from jax import lax

from numlens._decompile.execute import Operand
from numlens._explain.jax_backend.runners import EndingRunner, WideRunner, on_host, widened
from numlens._ir import Scan, While


class JaxLoop:
    """Each way of running the loop is compiled at its first use."""

    def __init__(self, loop: Scan | While, wide: bool) -> None:
        self._loop, self._wide = loop, wide
        self._runner = WideRunner() if wide else EndingRunner()
        self._compiled_whole = jax.jit(lambda args: self._runner.operation(loop.operation, args))
        self._compiled_steps = jax.jit(self._steps)
        self._compiled_count = jax.jit(self._count)

    def whole(self, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._operands(args) as operands:
            return on_host(self._compiled_whole(operands))

    def advance(
        self, first: int, last: int, carries: Sequence[np.ndarray], args: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        state = list(map(widened, carries, self._loop.carries)) if self._wide else list(carries)
        with self._operands(args) as operands:
            return on_host(self._compiled_steps(first, last, state, operands))

    def count_steps(self, args: Sequence[np.ndarray]) -> tuple[int, bool]:
        with self._operands(args) as operands:
            count, endless = self._compiled_count(operands)
        return int(count), bool(endless)

    @contextmanager
    def _operands(self, args: Sequence[np.ndarray]) -> Iterator[list[Operand]]:
        """The operands as the runner takes them, in the mode that it needs."""
        inputs = self._loop.operation.inputs
        with jax.enable_x64(self._wide or jax.config.read("jax_enable_x64")):
            yield list(map(widened, args, inputs)) if self._wide else list(args)

    def _count(self, args: list[Operand]) -> tuple[jax.Array, jax.Array]:
        assert isinstance(self._loop, While)
        return self._runner.run_while(self._loop, args)[:2]

    def _steps(
        self, first: int, last: int, carries: list[Operand], args: list[Operand]
    ) -> list[Operand]:
        loop, runner = self._loop, self._runner

        def step(number: int, state: list[Operand]) -> list[Operand]:
            if isinstance(loop, While):
                return runner.while_step(loop, args, state)
            consts, _, xs = loop.split_operands(args)
            slices = [array[loop.row(number)] for array in xs]
            return loop.split_results(runner.run(loop.body, [*consts, *state, *slices]))[0]

        return list(lax.fori_loop(first, last, step, carries))
