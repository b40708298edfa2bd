"""Naming the results of the main function after their places in it."""

from collections.abc import Hashable, Sequence

from numlens._decompile.emit.signature import InputLeaf
from numlens._ir import Graph, Value
from numlens._jax.path_labels import path_labels
from numlens._jax.pytrees import key_of
from numlens._jax.trace.traced import Traced


def suggest_result_names(traced: Traced, graph: Graph, leaves: Sequence[InputLeaf]) -> None:
    """A result that has an input's place in its tree is that input's gradient, or its new value."""
    inputs = list(zip(graph.inputs, leaves, strict=False))
    by_keys: dict[Hashable, list[tuple[Value, InputLeaf]]] = {}
    for value, leaf in inputs:
        by_keys.setdefault((leaf.keys, value.type.dtype_shape), []).append((value, leaf))
    by_path = {(traced.arguments[x.part.position].name, x.part.path): x for x in leaves if x.part}
    paths = [tuple(map(key_of, path)) for _, path in traced.outputs]
    named = zip(traced.outputs, paths, path_labels(paths), graph.outputs, strict=False)
    for (owner, path), keys, own, result in named:
        if not isinstance(result, Value) or result.producer is None:
            continue
        if owner and (old := by_path.get((owner, path))):
            result.hint = f"new_{old.label}"
            continue
        tails = (by_keys.get((keys[n:], result.type.dtype_shape), ()) for n in range(len(keys) + 1))
        found = next(filter(None, tails), ())
        if result.producer.backward and len(found) == 1:
            result.primal = found[0][0]
        elif len(found) == 1 and any(isinstance(key, str) for key in found[0][1].keys):
            result.hint = f"new_{found[0][1].label}"
        elif keys and isinstance(keys[-1], str):
            result.hint = ("new_" if found and found[0][1].keys else "") + own
