"""Running graphs with JAX, eagerly or under its transformations.

An operation computes what its primitive, parameters and types say. One that was read from a live
jaxpr and is unchanged runs its equation, which is quicker. Any other runs from its plain spelling.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from numlens._decompile.plain import plain_graph
from numlens._ir import Call, Cond, Constant, Graph, Operation, Origin, Scan, While, all_operations
from numlens._ir.interpreter import Interpreter
from numlens._jax import internals

Operand = jax.Array | np.ndarray


def value_of(constant: Constant) -> jax.Array:
    """A constant as JAX takes it, with its weak type."""
    if constant.type.kind != "array":
        reference: jax.Array = constant.data
        return reference
    return jnp.asarray(
        constant.data.item() if constant.type.weak and constant.is_scalar else constant.data
    )


def apply(operation: Operation, args: Sequence[Operand]) -> Sequence[Operand]:
    """The results of one operation. Raises ``Unsupported`` if it has no equation or spelling."""
    if (equation := operation.shortcut) is not None:
        return internals.bind(equation, *args)
    return Runner().run(plain_graph(operation), args)


def equations_of(graph: Graph) -> dict[Origin, JaxprEqn | None]:
    """For each origin in a graph, an equation that was made there."""
    return {each.origin: each.equation for each in all_operations(graph) if each.origin}


class Runner(Interpreter[Operand]):
    """Runs graphs on JAX's arrays, so that they can be traced, compiled and differentiated.

    With ``equations``, what is traced keeps the user's lines: each operation is made under the
    Python stack of the equation that has its origin.
    """

    def __init__(self, equations: Mapping[Origin, JaxprEqn | None] | None = None) -> None:
        self._equations = equations or {}

    def function(self, graph: Graph) -> Callable[..., list[Operand]]:
        """The graph as a function of one argument for each input."""
        return lambda *args: self.run(graph, args)

    def operation(self, operation: Operation, args: list[Operand]) -> Sequence[Operand]:
        equation = self._equations.get(operation.origin) if operation.origin else None
        with internals.made_like(equation) if equation else nullcontext():
            return super().operation(operation, args)

    def constant(self, constant: Constant) -> Operand:
        return value_of(constant)

    def primitive(self, operation: Operation, args: list[Operand]) -> Sequence[Operand]:
        return args if operation.primitive == "copy" else apply(operation, args)

    def call(self, call: Call, args: list[Operand]) -> Sequence[Operand]:
        """A call stays one operation, and so keeps its derivative rule and how it is compiled."""
        return apply(call.operation, args)

    def cond(self, cond: Cond, args: list[Operand]) -> Sequence[Operand]:
        if cond.by_platform:
            return self.primitive(cond.operation, args)
        index, operands = cond.split_operands(args)
        return list(lax.switch(index, list(map(self.function, cond.branches)), *operands))

    def scan(self, scan: Scan, args: list[Operand]) -> Sequence[Operand]:
        consts, initial, xs = scan.split_operands(args)

        def step(
            carries: list[Operand], slices: list[Operand]
        ) -> tuple[list[Operand], list[Operand]]:
            return scan.split_results(self.run(scan.body, [*consts, *carries, *slices]))

        final, ys = lax.scan(step, initial, xs, scan.length, scan.reverse)
        return [*final, *ys]

    def while_(self, loop: While, args: list[Operand]) -> Sequence[Operand]:
        return lax.while_loop(
            lambda carries: self.is_running(loop, args, carries).any(),
            lambda carries: self.while_step(loop, args, carries),
            loop.split_operands(args)[2],
        )

    def is_running(self, loop: While, args: Sequence[Operand], carries: list[Operand]) -> Operand:
        """The result of the loop's test for these carries. ``args`` are the loop's operands."""
        return self.run(loop.test, [*loop.split_operands(args)[0], *carries])[0]

    def while_step(
        self, loop: While, args: Sequence[Operand], carries: list[Operand]
    ) -> list[Operand]:
        """The carries after one step. Under ``vmap``, finished rows stay as they are."""
        stepped = self.run(loop.body, [*loop.split_operands(args)[1], *carries])
        if not loop.is_batched:
            return stepped
        running = self.is_running(loop, args, carries)
        return [
            jnp.where(jnp.expand_dims(running, tuple(range(running.ndim, new.ndim))), new, old)
            for new, old in zip(stepped, carries, strict=True)
        ]
