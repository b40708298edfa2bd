"""Looking through the wrappers around a function: ``jax.grad``, ``jit``, ``partial`` and so on."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import MethodType

import jax

from numlens._jax import internals
from numlens._jax.invocation import Function
from numlens._jax.pytrees import is_equinox_module

_DEFAULTS = {"argnums": 0, "has_aux": False, "allow_int": False, "in_axes": 0, "out_axes": 0}
# For each of JAX's transformations: a prefix for the name, and a description.
_WORDS: dict[str | None, tuple[str, str]] = {
    "grad": ("grad", "gradient"),
    "value_and_grad": ("value_and_grad", "value and gradient"),
    "jacfwd": ("jacobian", "Jacobian"),
    "jacrev": ("jacobian", "Jacobian"),
    "vmap": ("batched", "batched form"),
}


@dataclass(frozen=True)
class Transform:
    """A function of ``jax``, with the options that differ from its defaults."""

    name: str
    options: dict[str, object]

    @property
    def differentiates(self) -> bool:
        return self.name not in ("jit", "vmap")

    @property
    def argnums(self) -> tuple[int, ...]:
        """The positions of the arguments that it differentiates by."""
        numbers = self.options.get("argnums", 0) if self.differentiates else ()
        return tuple(jax.tree.leaves(numbers))


def layers_of(function: Function) -> Iterator[tuple[Function, int]]:
    """The function and each one inside it, with how many arguments were bound on the way there."""
    current: Function | None = function
    bound = 0
    while current is not None:
        yield current, bound
        method_or_partial = isinstance(current, (MethodType, partial)) or is_equinox_module(current)
        if method_or_partial and hasattr(current, "__func__"):
            current, bound = current.__func__, bound + 1
        elif method_or_partial and hasattr(current, "func") and hasattr(current, "keywords"):
            current, bound = current.func, bound + len(getattr(current, "args", ()))
        else:
            current = getattr(current, "__wrapped__", None)


def describe(function: Function) -> tuple[str, str, bool]:
    """A name, a title, and whether the title names a transformation.

    For ``jax.grad(loss)`` they are ``grad_loss``, ``gradient of model.py:loss`` and True.
    """
    *wrappers, function = (layer for layer, _ in layers_of(function))
    words = [found for layer in wrappers if (found := _WORDS.get(internals.transformation(layer)))]
    if [prefix for prefix, _ in words[:2]] == ["jacobian", "jacobian"]:
        words[:2] = [("hessian", "Hessian")]
    name = str(getattr(function, "__name__", type(function).__name__))
    path = getattr(getattr(function, "__code__", None), "co_filename", "<")
    place = name if path.startswith("<") else f"{os.path.basename(path)}:{name}"
    if name == "<lambda>":
        name, place = "f", "a lambda" if place == name else f"a lambda in {os.path.basename(path)}"
    title = " of the ".join(phrase for _, phrase in words) + f" of {place}" if words else place
    return "_".join([*(prefix for prefix, _ in words), name]), title, bool(words)


def declared_static(function: Function, count: int) -> tuple[list[int], list[str]]:
    """The positions and keywords that a wrapper declares static, in a call with ``count`` args."""
    positions: list[int] = []
    names: list[str] = []
    for layer, bound in layers_of(function):
        if isinstance(layer, MethodType):  # It shows the attributes of its function as its own.
            continue
        numbers, keywords = internals.static_arguments(layer)
        own = (n - bound if n >= 0 else n + count for n in numbers)
        positions += [n for n in own if n >= 0]
        names += keywords
    return positions, names


def is_filtered(function: Function) -> bool:
    """Whether one of Equinox's transformations, such as ``filter_jit``, wraps the function."""
    *wrappers, _ = (layer for layer, _ in layers_of(function))
    return any(internals.library_of(layer) == "equinox" for layer in wrappers)


def peel(function: Function) -> tuple[list[Transform], Function]:
    """The transformations, outermost first, and the function inside the innermost derivative."""
    layers: list[tuple[Transform, Function]] = []
    inner = function
    while (wrapped := getattr(inner, "__wrapped__", None)) and (transform := transform_of(inner)):
        layers.append((transform, inner := wrapped))
    while layers and not layers[-1][0].differentiates:
        layers.pop()
    return [transform for transform, _ in layers], layers[-1][1] if layers else function


def transform_of(function: Function) -> Transform | None:
    """The transformation of JAX's that returned ``function``, if one did."""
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
