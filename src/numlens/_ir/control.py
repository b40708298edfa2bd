"""Views of the operations that run graphs: ``Scan``, ``While``, ``Cond`` and ``Call``.

A view names the parts of an operation, so that no other code counts operands. Its methods take any
sequence with one item for each operand or result: atoms, types, arrays or flags.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from numlens._ir.graph import Atom, Graph, Operation, Value

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Scan:
    """A loop of ``length`` steps.

    The operands are constants, initial carries, then arrays with a row for each step. The results
    are final carries, then the stacked outputs of the steps. The body's inputs and outputs are in
    the same order.
    """

    operation: Operation

    @property
    def body(self) -> Graph:
        body: Graph = self.operation.params["graph"]
        return body

    @property
    def length(self) -> int:
        length: int = self.operation.params["length"]
        return length

    @property
    def reverse(self) -> bool:
        return bool(self.operation.params["reverse"])

    @property
    def consts(self) -> list[Atom]:
        return self.split_operands(self.operation.inputs)[0]

    @property
    def carries(self) -> list[Atom]:
        """The operands that are the initial carries."""
        return self.split_operands(self.operation.inputs)[1]

    @property
    def xs(self) -> list[Atom]:
        return self.split_operands(self.operation.inputs)[2]

    @property
    def body_carries(self) -> list[Value]:
        """The body's inputs that are the carries."""
        return self.split_operands(self.body.inputs)[1]

    def split_operands(self, items: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The items of the constants, the carries and the xs, of the operation or of its body."""
        params = self.operation.params
        return _in_three(items, params["num_consts"], params["num_carry"])

    def split_results(self, items: Sequence[T]) -> tuple[list[T], list[T]]:
        """The items of the carries and of the ys, of the operation or of its body."""
        count = self.operation.params["num_carry"]
        return list(items[:count]), list(items[count:])

    def row(self, step: int) -> int:
        """The row of the xs and ys for a step, from 0 in running order; or the step for a row."""
        return self.length - 1 - step if self.reverse else step


@dataclass(frozen=True, slots=True)
class While:
    """A loop that runs ``body`` for as long as ``test`` holds.

    The operands are the test's constants, the body's constants, then the initial carries. Each
    graph takes its own constants and then the carries. The results are the final carries.
    """

    operation: Operation

    @property
    def test(self) -> Graph:
        test: Graph = self.operation.params["cond"]
        return test

    @property
    def body(self) -> Graph:
        body: Graph = self.operation.params["body"]
        return body

    @property
    def is_batched(self) -> bool:
        """Whether ``vmap`` gave the test a result for each row, which stops at its own step."""
        return bool(self.test.outputs[0].type.shape)

    @property
    def test_consts(self) -> list[Atom]:
        return self.split_operands(self.operation.inputs)[0]

    @property
    def consts(self) -> list[Atom]:
        """The operands that are the body's constants."""
        return self.split_operands(self.operation.inputs)[1]

    @property
    def carries(self) -> list[Atom]:
        """The operands that are the initial carries."""
        return self.split_operands(self.operation.inputs)[2]

    @property
    def body_carries(self) -> list[Value]:
        """The body's inputs that are the carries."""
        return self.body.inputs[self.operation.params["body_nconsts"] :]

    def split_operands(self, items: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The items of the test's constants, the body's constants and the carries."""
        params = self.operation.params
        return _in_three(items, params["cond_nconsts"], params["body_nconsts"])


@dataclass(frozen=True, slots=True)
class Cond:
    """A choice of one branch by the first operand. The branch takes the other operands."""

    operation: Operation

    @property
    def branches(self) -> tuple[Graph, ...]:
        branches: tuple[Graph, ...] = self.operation.params["branches"]
        return branches

    @property
    def by_platform(self) -> bool:
        """Whether it is a ``lax.platform_dependent``, whose other branches may not compile here."""
        return "branches_platforms" in self.operation.params

    @property
    def index(self) -> Atom:
        return self.operation.inputs[0]

    @property
    def operands(self) -> list[Atom]:
        """What stands for each input of a branch."""
        return self.operation.inputs[1:]

    def split_operands(self, items: Sequence[T]) -> tuple[T, list[T]]:
        """The item of the index, and those of a branch's inputs."""
        return items[0], list(items[1:])

    def branch(self, index: int) -> Graph:
        """The branch that runs. An index out of range picks the nearest."""
        return self.branches[min(max(index, 0), len(self.branches) - 1)]


@dataclass(frozen=True, slots=True)
class Call:
    """One run of ``body``, whose outputs are the results.

    The operation may also say how to compile or differentiate it, which does not change its value.
    """

    operation: Operation

    @property
    def body(self) -> Graph:
        params = self.operation.params
        body: Graph = params["jaxprs"][_SOLVE] if self._solves else params["graph"]
        return body

    @property
    def operands(self) -> list[Atom]:
        """What stands for each input of the body."""
        return self.arguments(self.operation.inputs)

    def arguments(self, items: Sequence[T]) -> list[T]:
        """Of one item for each operand of the operation, those that the body takes."""
        if not self._solves:
            return list(items)
        starts = [0, *accumulate(self.operation.params["const_lengths"])]
        return [*items[starts[_SOLVE] : starts[_SOLVE + 1]], *items[starts[-1] :]]

    @property
    def _solves(self) -> bool:
        return self.operation.primitive == "custom_linear_solve"


# A custom_linear_solve holds matvec, vecmat, solve and transpose_solve. Its operands are the
# constants of each, in that order, and then the right-hand side.
_SOLVE = 2

Control = Scan | While | Cond | Call

_VIEWS: dict[str, type[Control]] = {
    "scan": Scan,
    "while": While,
    "cond": Cond,
    "jit": Call,
    "closed_call": Call,
    "remat2": Call,
    "custom_jvp_call": Call,
    "custom_vjp_call": Call,
    "custom_linear_solve": Call,
}


def control_of(operation: Operation) -> Control | None:
    """The view of a loop, a choice or a call. None for any other operation."""
    view = _VIEWS.get(operation.primitive)
    return view(operation) if view else None


def _in_three(items: Sequence[T], first: int, second: int) -> tuple[list[T], list[T], list[T]]:
    """The ``first`` items, the ``second`` that follow, and the rest."""
    end = first + second
    return list(items[:first]), list(items[first:end]), list(items[end:])
