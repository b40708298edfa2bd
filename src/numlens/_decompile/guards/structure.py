"""Checks of an argument's structure: a layer more, another key, an array where None was."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

import jax
import numpy as np

from numlens._decompile.emit.signature import MainSignature
from numlens._decompile.guards.prober import Prober, ProbeResult
from numlens._decompile.guards.statement import Check, unless_left_out
from numlens._decompile.syntax import binary, call
from numlens._jax.pytrees import containers_in, is_data, level_of
from numlens._jax.trace.arguments import TracedArgument

_GROWABLE = (list, tuple, dict, type(None))
_EXTRA_KEY = "\N{REPLACEMENT CHARACTER}"  # Sorts after any key that a user would write.


def structure_checks(prober: Prober, signature: MainSignature) -> Iterator[Check]:
    """A check for each argument of which the source would ignore a further part."""
    for position, argument in enumerate(prober.traced.arguments):
        containers = [node for _, node in containers_in(argument.value)]
        nodes = [node for node in containers if not _has_fixed_fields(node)]
        if not nodes:
            continue
        if all(type(node) in _GROWABLE for node in nodes) and _ignores_more(prober, position):
            continue
        root, count = signature.roots[position], len(argument.traced)
        if argument.value is None:
            yield Check(binary(root, "is not", None), root, "=None")
            continue
        is_flat = len(containers) == 1 and type(argument.value) in _GROWABLE
        found = call("len", root if is_flat else call("jax.tree.leaves", root))
        traced = f": {count} {'leaf' if count == 1 else 'leaves'}"
        yield unless_left_out(Check(binary(found, "!=", count), root, traced), signature, position)


def _has_fixed_fields(node: object) -> bool:
    return dataclasses.is_dataclass(node) or isinstance(node, tuple) and hasattr(node, "_fields")


def _ignores_more(prober: Prober, position: int) -> bool:
    """Whether the function does the same with more in each container of an argument."""
    if not prober.probes_left:
        return False
    argument = prober.traced.arguments[position]
    try:
        return prober.with_arguments({position: _grown(argument)}) is ProbeResult.SAME
    except (TypeError, ValueError):  # The user's class does not take such children.
        return False


def _grown(argument: TracedArgument) -> TracedArgument:
    """The argument with an item more in each list, tuple and dict, and a number for each None."""
    fixed = zip(jax.tree.leaves(argument.value), argument.traced, strict=True)
    static = {id(leaf) for leaf, traced in fixed if not traced}

    def grow(node: object) -> object:
        if node is None:
            return np.float32(0)
        if (level := level_of(node)) is None:
            return node
        children = [grow(child) for _, child in level.children]
        extra = children[-1] if children else np.float32(0)
        node = level.structure.unflatten(children)
        if type(node) is dict:
            return _ClosedDict(node | {_EXTRA_KEY: extra})
        return type(node)([*children, extra]) if type(node) in (list, tuple) else node  # type: ignore[call-arg]

    value = grow(argument.value)
    traced = (is_data(x) and id(x) not in static for x in jax.tree.leaves(value))
    return replace(argument, value=value, traced=tuple(not argument.static and x for x in traced))


@jax.tree_util.register_pytree_with_keys_class
class _ClosedDict(dict[Hashable, object]):
    """A dict that cannot be asked for a key that it lacks: the answer would shape the trace."""

    def __contains__(self, key: object) -> bool:
        return self[key] is self[key]

    def get(self, key: Hashable, default: object = None, /) -> object:
        return self[key]

    def tree_flatten_with_keys(self) -> tuple[list[tuple[object, object]], tuple[Hashable, ...]]:
        return [(jax.tree_util.DictKey(key), value) for key, value in self.items()], tuple(self)

    def tree_flatten(self) -> tuple[list[object], tuple[Hashable, ...]]:
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, keys: Iterable[Hashable], values: Iterable[object]) -> "_ClosedDict":
        return cls(zip(keys, values, strict=True))
