"""Taking ``jax.grad(f)`` and its like apart, into ``f`` and the transformations around it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from numlens._decompiler.read import internals

Function = Callable[..., Any]

_DEFAULTS = {"argnums": 0, "has_aux": False, "allow_int": False, "in_axes": 0, "out_axes": 0}


@dataclass(frozen=True)
class Transform:
    """A function of ``jax``, with the options that differ from its defaults."""

    name: str
    options: dict[str, Any]

    @property
    def differentiates(self) -> bool:
        return self.name not in ("jit", "vmap")


def peel(function: Function) -> tuple[list[Transform], Function]:
    """The transformations, outermost first, and the function inside the innermost derivative."""
    layers: list[tuple[Transform, Function]] = []
    inner = function
    while (wrapped := getattr(inner, "__wrapped__", None)) and (transform := _outermost(inner)):
        layers.append((transform, inner := wrapped))
    while layers and not layers[-1][0].differentiates:
        layers.pop()
    return [transform for transform, _ in layers], layers[-1][1] if layers else function


def _outermost(function: Function) -> Transform | None:
    if isinstance(function, jax.stages.Wrapped):
        return Transform("jit", {})
    name = internals.transformation(function)
    if name is None:
        return None
    found = internals.closure(function)
    found |= internals.closure(found.get("value_and_grad_f"))
    options = {
        key: found[key] for key, usual in _DEFAULTS.items() if found.get(key, usual) != usual
    }
    return Transform(name, options)


def transformed(function: Function, transforms: Sequence[Transform]) -> Function:
    """``function`` inside the transformations. ``jit`` changes no result, and is left out."""
    for transform in reversed(transforms):
        if transform.name != "jit":
            function = getattr(jax, transform.name)(function, **transform.options)
    return function
