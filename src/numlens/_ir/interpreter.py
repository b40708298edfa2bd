"""Running a graph. A subclass says what the values are, and what a primitive does to them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from numlens._ir.control import Call, Cond, Scan, While, control_of
from numlens._ir.graph import Atom, Constant, Graph, Operation, Type

V = TypeVar("V")


class Interpreter(ABC, Generic[V]):
    """Runs graphs on values of type ``V``, with one method for each kind of operation.

    Each of those takes a value for every operand of the operation, and gives one for every result.
    """

    def run(self, graph: Graph, args: Sequence[V], values: dict[Atom, V] | None = None) -> list[V]:
        """The graph's outputs. ``values`` receives the value of each input and of each result."""
        known = {} if values is None else values
        known.update(zip(graph.inputs, args, strict=True))

        def read(atom: Atom) -> V:
            return self.constant(atom) if isinstance(atom, Constant) else known[atom]

        for operation in graph.operations:
            results = self.operation(operation, [read(atom) for atom in operation.inputs])
            known.update(zip(operation.outputs, results, strict=True))
        return [read(atom) for atom in graph.outputs]

    def operation(self, operation: Operation, args: list[V]) -> Sequence[V]:
        """Hand an operation to the method for its kind."""
        match control_of(operation):
            case None:
                return self.primitive(operation, args)
            case Call() as call:
                return self.call(call, args)
            case Cond() as cond:
                return self.cond(cond, args)
            case Scan() as scan:
                return self.scan(scan, args)
            case While() as loop:
                return self.while_(loop, args)

    def call(self, call: Call, args: list[V]) -> Sequence[V]:
        return self.run(call.body, call.arguments(args))

    @abstractmethod
    def constant(self, constant: Constant) -> V: ...

    @abstractmethod
    def primitive(self, operation: Operation, args: list[V]) -> Sequence[V]:
        """An operation that is no loop, choice or call."""

    @abstractmethod
    def cond(self, cond: Cond, args: list[V]) -> Sequence[V]: ...

    @abstractmethod
    def scan(self, scan: Scan, args: list[V]) -> Sequence[V]: ...

    @abstractmethod
    def while_(self, loop: While, args: list[V]) -> Sequence[V]: ...


class TooManySteps(Exception):
    """A loop needs more steps than the interpreter's ``most_steps``."""


class NumpyInterpreter(Interpreter[np.ndarray]):
    """Runs loops and choices in Python, on NumPy arrays. A subclass adds ``primitive``.

    The arrays need not have the dtypes of the graph's types: they may hold mpmath's numbers.
    """

    most_steps: int | None = None
    """The limit for one run of one loop."""

    def constant(self, constant: Constant) -> np.ndarray:
        data: np.ndarray = constant.data
        return data

    def cond(self, cond: Cond, args: list[np.ndarray]) -> Sequence[np.ndarray]:
        index, operands = cond.split_operands(args)
        return self.run(cond.branch(int(index)), operands)

    def scan(self, scan: Scan, args: list[np.ndarray]) -> Sequence[np.ndarray]:
        self._check_steps(scan.length)
        consts, carries, xs = scan.split_operands(args)
        _, stacked = scan.split_results(scan.operation.outputs)
        if not scan.length:
            return [*carries, *(self._empty(value.type) for value in stacked)]
        rows = []
        for step in range(scan.length):
            slices = [array[scan.row(step), ...] for array in xs]
            carries, ys = scan.split_results(self.run(scan.body, [*consts, *carries, *slices]))
            rows.append(ys)
        if scan.reverse:
            rows.reverse()
        return [*carries, *(np.stack(column) for column in zip(*rows, strict=True))]

    def while_(self, loop: While, args: list[np.ndarray]) -> Sequence[np.ndarray]:
        test_consts, consts, carries = loop.split_operands(args)
        steps = 0
        while (running := np.asarray(self.run(loop.test, [*test_consts, *carries])[0])).any():
            steps += 1
            self._check_steps(steps)
            carries = keep_finished(running, self.run(loop.body, [*consts, *carries]), carries)
        return carries

    def _empty(self, type_: Type) -> np.ndarray:
        return self.constant(Constant(type_, np.empty(type_.shape, type_.dtype)))

    def _check_steps(self, steps: int) -> None:
        if self.most_steps is not None and steps > self.most_steps:
            raise TooManySteps


def keep_finished(
    running: np.ndarray, new: Sequence[np.ndarray], old: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The next carries of a ``while``: under ``vmap``, rows that are not ``running`` stay old."""
    if not running.ndim:
        return list(new)
    return [
        np.where(running.reshape(running.shape + (1,) * (after.ndim - running.ndim)), after, before)
        for after, before in zip(new, old, strict=True)
    ]
