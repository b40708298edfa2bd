"""A graph as a JAX function, which sees changes to nested graphs and can work in float64."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._decompiler.evaluate import apply, value_of
from numlens._decompiler.read import internals
from numlens._ir import Atom, Constant, Graph, Operation, Origin, subgraphs
from numlens._stability.run.arithmetic import Array

_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")


def called(operation: Operation) -> tuple[Graph, list[Atom]] | None:
    """The graph that a plain call runs, and its arguments."""
    if operation.primitive in _CALLS:
        return operation.params["graph"], operation.inputs
    if operation.primitive == "custom_linear_solve":
        # The constants of matvec, vecmat, solve and transpose_solve come first, in that order.
        ends = np.cumsum(operation.params["const_lengths"])
        inputs = operation.inputs
        return operation.params["jaxprs"][2], inputs[ends[1] : ends[2]] + inputs[ends[3] :]
    return None


def wide_apply(operation: Operation, args: Sequence[Array]) -> list[Array]:
    """One operation on float64 operands, in 64-bit mode; in its own dtypes if it must be."""
    types = [value.type for value in operation.outputs]
    if operation.primitive != "bitcast_convert_type" and not any(subgraphs(operation)):
        params = dict(operation.equation.params)
        for key in ("new_dtype", "preferred_element_type", "dtype", "out_dtype"):
            if params.get(key) is not None and types[0].family == "float":
                params[key] = np.dtype(np.float64)
        if not any(t.family == "complex" for t in (*types, *(a.type for a in operation.inputs))):
            return internals.bind(operation.equation.replace(params=params), *args)
    narrow = [
        jnp.asarray(arg, atom.type.dtype) if atom.type.family == "float" else arg
        for arg, atom in zip(args, operation.inputs, strict=True)
    ]
    return [widened(result) for result in apply(operation, narrow)]


def widened(array: Array) -> Array:
    return array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array


class Runner:
    """Runs graphs under JAX's transformations.

    With ``wide``, every float is float64. With ``equations``, what is traced keeps the user's
    lines: each operation is made under the stack of the equation that has its origin.
    """

    def __init__(self, wide: bool = False, equations: Mapping[Origin, Any] | None = None) -> None:
        self.wide = wide
        self.equations = equations or {}

    def function(self, graph: Graph) -> Callable[..., list[Array]]:
        return partial(self.run, graph)

    def run(self, graph: Graph, *args: Array) -> list[Array]:
        known: dict[Atom, Array] = dict(zip(graph.inputs, args, strict=True))

        def read(atom: Atom) -> Array:
            if not isinstance(atom, Constant):
                return known[atom]
            if self.wide and atom.type.family == "float":
                return jnp.asarray(atom.data.astype(np.float64))
            if self.wide and isinstance(atom.data, np.ndarray):
                return jnp.asarray(atom.data)
            return value_of(atom)

        for operation in graph.operations:
            equation = self.equations.get(operation.origin) if operation.origin else None
            with internals.made_like(equation) if equation else nullcontext():
                results = self._apply(operation, read)
            known.update(zip(operation.outputs, results, strict=True))
        return [read(atom) for atom in graph.outputs]

    def _apply(self, operation: Operation, read: Callable[[Atom], Array]) -> Sequence[Array]:
        args = [read(atom) for atom in operation.inputs]
        if operation.primitive == "copy":
            return args
        if operation.primitive == "scan":
            return self.scan(operation.params, args)
        if operation.primitive == "while":
            return self._while(operation.params, args)
        if operation.primitive == "cond" and "branches_platforms" not in operation.params:
            branches = [self.function(graph) for graph in operation.params["branches"]]
            return list(lax.switch(args[0], branches, *args[1:]))
        if not self.wide:
            return apply(operation, args)
        if call := called(operation):
            return self.run(call[0], *map(read, call[1]))
        return wide_apply(operation, args)

    def scan(self, p: Mapping[str, Any], args: list[Array]) -> list[Array]:
        first, count = p["num_consts"], p["num_carry"]

        def step(carry: list[Array], slices: list[Array]) -> tuple[list[Array], list[Array]]:
            results = self.run(p["graph"], *args[:first], *carry, *slices)
            return results[:count], results[count:]

        start, stacks = args[first : first + count], args[first + count :]
        carry, ys = lax.scan(step, start, stacks, p["length"], p["reverse"])
        return [*carry, *ys]

    def _while(self, p: Mapping[str, Any], args: list[Array]) -> list[Array]:
        first = p["cond_nconsts"]
        last = first + p["body_nconsts"]

        def going(carry: list[Array]) -> Array:
            return self.run(p["cond"], *args[:first], *carry)[0]

        def step(carry: list[Array]) -> list[Array]:
            return keep_finished(
                going(carry), self.run(p["body"], *args[first:last], *carry), carry
            )

        return list(jax.lax.while_loop(lambda carry: going(carry).any(), step, args[last:]))


def keep_finished(
    going: Array, new: Sequence[Array], old: Sequence[Array], xp: Any = jnp
) -> list[Array]:
    """The next carry of a loop under ``vmap``, where each row stops at a step of its own."""
    if not going.ndim:
        return list(new)
    return [
        xp.where(going.reshape(going.shape + (1,) * (a.ndim - going.ndim)), a, b)
        for a, b in zip(new, old, strict=True)
    ]
