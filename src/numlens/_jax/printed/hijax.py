"""Primitives that stand for a public function, and are traced from that.

They are JAX's high-level ("hijax") primitives, which print as a class name, and Equinox's buffers.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.tree_util import PyTreeDef

from numlens._ir import Graph, Value
from numlens._jax.printed.pending_equation import PendingEquation
from numlens._jax.trace.live import read_function


def _expand(pending: PendingEquation, function: Callable[..., object]) -> None:
    graph = read_function(function, [atom.type for atom in pending.inputs])
    if len(graph.operations) == 1:
        only = graph.operations[0]
        # The text has the public function's own jit around this equation already.
        if only.primitive == "jit" and (only.inputs, only.outputs) == (graph.inputs, graph.outputs):
            graph = only.params["graph"]
    pending.become_call(graph)


def _searchsorted(pending: PendingEquation) -> None:
    params, dtype = pending.params, pending.outputs[0].type.dtype
    batch, axis = params["batch_dims"], params["dimension"]

    def search(ordered: jax.Array, queries: jax.Array) -> jax.Array:
        function: Callable[[jax.Array, jax.Array], jax.Array] = partial(
            jnp.searchsorted, side=params["side"], method=params["method"]
        )
        for depth in reversed(range(ordered.ndim - 1)):
            function = jax.vmap(function, (0, 0 if depth < batch else None))
        return function(jnp.moveaxis(ordered, axis, -1), queries).astype(dtype)

    _expand(pending, search)


def _nonzero(pending: PendingEquation) -> None:
    size, axes = pending.params["size"], pending.params["axes"]
    dtype = pending.outputs[0].type.dtype

    def find_in_one(array: jax.Array, *fills: jax.Array) -> tuple[jax.Array, ...]:
        return jnp.nonzero(array, size=size, fill_value=fills or None)

    def find(array: jax.Array, *fills: jax.Array) -> list[jax.Array]:
        function = find_in_one
        batch = [axis for axis in range(array.ndim) if axis not in axes]
        for _ in batch:
            function = jax.vmap(function)
        array = jnp.transpose(array, (*batch, *axes))
        found = function(array, *(jnp.broadcast_to(f, array.shape[: len(batch)]) for f in fills))
        return [indices.astype(dtype) for indices in found]

    _expand(pending, find)


def _custom_root(pending: PendingEquation) -> None:
    """The solver is printed. The function whose root it finds, and so the derivative, is not."""
    solve: Graph = pending.params["solve_jaxpr"]
    unused = [Value(atom.type) for atom in pending.inputs[len(solve.inputs) :]]
    graph = Graph([*solve.inputs, *unused], solve.operations, solve.outputs)
    pending.primitive, pending.params = "custom_jvp_call", {"graph": graph, "name": "custom_root"}
    pending.losses.add("rules")


def _maybe_set(pending: PendingEquation) -> None:
    """A write to the buffer of a loop. With a static part in its index, it is left open."""
    static, structure, options = (
        pending.params.get(k) for k in ("i_static", "i_treedef", "kwargs")
    )
    if (
        jax.tree.leaves(static)
        or not isinstance(structure, PyTreeDef)
        or type(options) is not tuple
    ):
        return

    def write(
        test: jax.Array, buffer: jax.Array, item: jax.Array, *indices: jax.Array
    ) -> jax.Array:
        place = buffer.at[structure.unflatten(indices)]
        return place.set(jax.lax.select(test, item, place.get(**dict(options))), **dict(options))

    _expand(pending, write)


EXPANSIONS: dict[str, Callable[[PendingEquation], None]] = {
    "CustomRoot": _custom_root,
    "Frexp": lambda pending: _expand(pending, jnp.frexp),
    "Ldexp": lambda pending: _expand(pending, jnp.ldexp),
    "Nonzero": _nonzero,
    "SearchSorted": _searchsorted,
    "maybe_set": _maybe_set,
}
