"""High-level primitives, which print as a class name. Each is traced from its public function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from numlens._decompiler.read.live import read_function
from numlens._decompiler.read.text.draft import Draft
from numlens._ir import Graph, Value


def _expand(draft: Draft, function: Callable[..., Any]) -> None:
    graph = read_function(function, [atom.type for atom in draft.inputs])
    if len(graph.operations) == 1:
        only = graph.operations[0]
        # The text has the public function's own jit around this equation already.
        if only.primitive == "jit" and (only.inputs, only.outputs) == (graph.inputs, graph.outputs):
            graph = only.params["graph"]
    draft.become_call(graph)


def _searchsorted(draft: Draft) -> None:
    params, dtype = draft.params, draft.outputs[0].type.dtype
    batch, axis = params["batch_dims"], params["dimension"]

    def search(ordered: Any, queries: Any) -> Any:
        function: Any = lambda a, v: jnp.searchsorted(a, v, params["side"], method=params["method"])  # noqa: E731
        for depth in reversed(range(ordered.ndim - 1)):
            function = jax.vmap(function, (0, 0 if depth < batch else None))
        return function(jnp.moveaxis(ordered, axis, -1), queries).astype(dtype)

    _expand(draft, search)


def _nonzero(draft: Draft) -> None:
    size, axes = draft.params["size"], draft.params["axes"]
    dtype = draft.outputs[0].type.dtype

    def find(array: Any, *fills: Any) -> list[Any]:
        function: Any = lambda a, *fill: jnp.nonzero(a, size=size, fill_value=fill or None)  # noqa: E731
        batch = [axis for axis in range(array.ndim) if axis not in axes]
        for _ in batch:
            function = jax.vmap(function)
        array = jnp.transpose(array, (*batch, *axes))
        found = function(array, *(jnp.broadcast_to(f, array.shape[: len(batch)]) for f in fills))
        return [indices.astype(dtype) for indices in found]

    _expand(draft, find)


def _custom_root(draft: Draft) -> None:
    """The solver is printed. The function whose root it finds, and so the derivative, is not."""
    solve: Graph = draft.params["solve_jaxpr"]
    unused = [Value(atom.type) for atom in draft.inputs[len(solve.inputs) :]]
    graph = Graph([*solve.inputs, *unused], solve.operations, solve.outputs)
    draft.primitive, draft.params = "custom_jvp_call", {"graph": graph, "name": "custom_root"}
    draft.losses.add("rules")


EXPANSIONS: dict[str, Callable[[Draft], None]] = {
    "CustomRoot": _custom_root,
    "Frexp": lambda draft: _expand(draft, jnp.frexp),
    "Ldexp": lambda draft: _expand(draft, jnp.ldexp),
    "Nonzero": _nonzero,
    "SearchSorted": _searchsorted,
}
