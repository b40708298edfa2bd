"""Equinox's and NNX's own ways to take the arrays from a model, and to put new ones back."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import jax

from numlens._decompile.emit.module import Module
from numlens._decompile.rolling.containers import Container, TreeLayout
from numlens._decompile.rolling.store import ValueStore
from numlens._decompile.syntax import Code, attribute, call
from numlens._ir import Atom
from numlens._jax.pytrees import flatten, is_equinox_module, is_nnx_object, is_variable, key_of


class StateView(NamedTuple):
    """``nnx.state`` of an argument, with the numbers of its leaves among the argument's."""

    container: Container
    positions: list[int]


def add_array_view(module: Module, store: ValueStore, argument: Container) -> Container | None:
    """An Equinox model without its functions and settings, as its gradient is."""
    model = argument.layout.sample
    if not is_equinox_module(model) or all(argument.leaves):
        return None
    equinox = sys.modules["equinox"]
    if list(map(equinox.is_array, jax.tree.leaves(model))) != list(map(bool, argument.leaves)):
        return None
    library = module.imported("equinox")
    code = call(attribute(library, "filter"), argument.value, attribute(library, "is_array"))
    sample = equinox.filter(model, equinox.is_array)
    return _add(store, code, "params", sample, tuple(filter(None, argument.leaves)))


def combined(module: Module, arrays: Code, argument: Container) -> Code:
    """An Equinox model with new arrays."""
    return call(attribute(module.imported("equinox"), "combine"), arrays, argument.value)


def add_state_views(module: Module, store: ValueStore, argument: Container) -> Iterator[StateView]:
    """The state of an NNX object: all of it, and then that of each kind of variable."""
    model = argument.layout.sample
    if not is_nnx_object(model) or is_variable(model):
        return
    nnx, library = sys.modules["flax.nnx"], module.imported("flax", "nnx")
    places = {_words(path): n for n, (path, _) in enumerate(flatten(model)[0])}
    nodes = jax.tree.leaves(model, is_leaf=is_variable)
    kinds = dict.fromkeys(type(node) for node in nodes if is_variable(node))
    public = [kind for kind in kinds if getattr(nnx, kind.__name__, None) is kind]
    for kind in (None, *(public if len(kinds) > 1 else ())):
        with suppress(KeyError):  # The state has a leaf that the object does not show as a pytree.
            state = nnx.state(model, *([kind] if kind else []))
            positions = [places[_words(path)] for path, _ in flatten(state)[0]]
            chosen = [attribute(library, kind.__name__)] if kind else []
            code = call(attribute(library, "state"), argument.value, *chosen)
            name = "params" if kind is nnx.Param else f"{argument.value.name}_state"
            leaves = tuple(argument.leaves[position] for position in positions)
            yield StateView(_add(store, code, name, state, leaves), positions)


def updating(module: Module, argument: Container, state: Atom) -> Code:
    return call(attribute(module.imported("flax", "nnx"), "update"), argument.value, state)


def _words(path: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(str(key_of(entry)) for entry in path)


def _add(
    store: ValueStore, code: Code, hint: str, sample: object, leaves: tuple[Atom | None, ...]
) -> Container:
    value = store.computed(code, hint=hint)
    return store.register(
        Container(value, TreeLayout.of(sample), leaves, is_argument=True, is_view=True)
    )
