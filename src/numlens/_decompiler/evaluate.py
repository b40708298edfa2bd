"""Running a live graph with JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from numlens._decompiler.read import internals
from numlens._ir import Atom, Constant, Graph, Operation


def value_of(constant: Constant) -> Any:
    """A constant as JAX takes it, with its weak type."""
    if constant.type.kind != "array":
        return constant.data
    return jnp.asarray(
        constant.data.item() if constant.type.weak and constant.is_scalar else constant.data
    )


def apply(operation: Operation, args: Sequence[Any]) -> list[Any]:
    """The results of one operation, as it was traced: changes to its parameters are not seen."""
    return internals.bind(operation.equation, *args)


def as_function(graph: Graph) -> Callable[..., list[Any]]:
    """A graph as a function of flat arguments, which JAX can trace and differentiate."""

    def function(*args: Any) -> list[Any]:
        known: dict[Atom, Any] = dict(zip(graph.inputs, args, strict=True))

        def read(atom: Atom) -> Any:
            return value_of(atom) if isinstance(atom, Constant) else known[atom]

        for operation in graph.operations:
            results = apply(operation, [read(atom) for atom in operation.inputs])
            known.update(zip(operation.outputs, results, strict=True))
        return [read(atom) for atom in graph.outputs]

    return function
