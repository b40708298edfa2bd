"""Tracing a Python function, and recording how it takes and returns its arguments."""

import inspect
import linecache
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np

from numlens._decompiler.read import internals
from numlens._decompiler.read.closures import name_constants
from numlens._decompiler.read.failures import tracing_failure
from numlens._decompiler.read.live import Reader
from numlens._errors import NumlensError
from numlens._ir import Graph

# For each of JAX's transformations: a prefix for the name, and a description.
_TRANSFORMS: dict[str | None, tuple[str, str]] = {
    "grad": ("grad", "gradient"),
    "value_and_grad": ("value_and_grad", "value and gradient"),
    "jacfwd": ("jacobian", "Jacobian"),
    "jacrev": ("jacobian", "Jacobian"),
    "vmap": ("batched", "batched form"),
}
_NUMBERS = (bool, int, float, complex, np.generic)


@dataclass
class Argument:
    """One argument, as it was passed. Its ``traced`` leaves are the graph's next inputs."""

    name: str
    value: Any
    keyword: bool = False
    traced: tuple[bool, ...] = ()  # For each leaf. The others are fixed in the program.


@dataclass
class Traced:
    """A graph, with all that is needed to write it as a function."""

    graph: Graph
    name: str
    title: str  # The first words of the docstring.
    arguments: list[Argument] | None = None  # None when each input of the graph is a parameter.
    result: Any = None  # The results' tree structure. None for one bare result, or a flat tuple.
    notes: list[str] = field(default_factory=list)  # Further paragraphs of the docstring.

    def leaves(self) -> list[Any]:
        """The values of the graph's inputs."""
        return [
            leaf
            for argument in self.arguments or ()
            for leaf, traced in zip(jax.tree.leaves(argument.value), argument.traced, strict=True)
            if traced
        ]


def trace_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Traced:
    """Trace ``function(*args, **kwargs)``. Leaves that are not numbers or arrays are static."""
    if not callable(function):
        raise NumlensError(f"expected a function, but got a {type(function).__name__}.")
    name, title = describe(function)
    arguments = _arguments(function, args, kwargs)
    static = _static_positions(arguments, len(args), static_argnums, static_argnames)
    for place, argument in enumerate(arguments):
        leaves = jax.tree.leaves(argument.value)
        argument.traced = tuple(place not in static and _is_data(leaf) for leaf in leaves)
    traced = Traced(Graph([], [], []), name, title, arguments)

    def flat(*inputs: Any) -> Any:
        given = iter(inputs)
        values = [_refill(argument, given) for argument in arguments]
        named = dict(zip(kwargs, values[len(args) :], strict=True))
        results, traced.result = jax.tree.flatten(function(*values[: len(args)], **named))
        return results

    linecache.checkcache()  # The user may have edited a file and loaded it again.
    try:
        jaxpr = jax.make_jaxpr(flat)(*traced.leaves())
    except NumlensError:
        raise
    except Exception as error:
        raise tracing_failure(error, title) from error
    traced.graph = Reader().graph(jaxpr)
    traced.graph.name, traced.graph.library = name, False
    for value in traced.graph.inputs:
        value.name = value.hint = None  # They came from the wrapper above.
    name_constants(traced.graph, function)
    return traced


def describe(function: Any) -> tuple[str, str]:
    """A name and a title, such as ``grad_loss`` and ``gradient of model.py:loss``."""
    prefixes, phrases = [], []
    while inner := getattr(function, "__wrapped__", None) or _partial_target(function):
        if transform := _TRANSFORMS.get(internals.transformation(function)):
            prefixes.append(transform[0])
            phrases.append(transform[1])
        function = inner
    name = str(getattr(function, "__name__", type(function).__name__))
    path = getattr(getattr(function, "__code__", None), "co_filename", "<")
    place = name if path.startswith("<") else f"{os.path.basename(path)}:{name}"
    if name == "<lambda>":
        name, place = "f", "a lambda" if place == name else f"a lambda in {os.path.basename(path)}"
    if prefixes[:2] == ["jacobian", "jacobian"]:
        prefixes[:2], phrases[:2] = ["hessian"], ["Hessian"]
    title = " of the ".join(phrases) + f" of {place}" if phrases else place
    return "_".join([*prefixes, name]), title


def _partial_target(function: Any) -> Any:
    return function.func if isinstance(function, partial) else None


def _is_data(leaf: Any) -> bool:
    if isinstance(leaf, (np.ndarray, np.generic)):
        return leaf.dtype.kind not in "OSU"
    return isinstance(leaf, _NUMBERS) or (hasattr(leaf, "shape") and hasattr(leaf, "dtype"))


def _refill(argument: Argument, given: Any) -> Any:
    if not any(argument.traced):
        return argument.value
    leaves, structure = jax.tree.flatten(argument.value)
    pairs = zip(leaves, argument.traced, strict=True)
    return jax.tree.unflatten(
        structure, [next(given) if traced else leaf for leaf, traced in pairs]
    )


def _arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Argument]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    extra = len(args) - len(names)
    names += "xyz"[:extra] if extra <= 3 and not names else [f"arg{n}" for n in range(extra)]
    return [Argument(name, value) for name, value in zip(names, args, strict=False)] + [
        Argument(name, value, keyword=True) for name, value in kwargs.items()
    ]


def _static_positions(
    arguments: list[Argument], count: int, numbers: int | Iterable[int], names: str | Iterable[str]
) -> set[int]:
    numbers = [numbers] if isinstance(numbers, int) else list(numbers)
    names = [names] if isinstance(names, str) else list(names)
    for number in numbers:
        if not -count <= number < len(arguments):
            raise NumlensError(
                f"static_argnums has {number}, but the call has {len(arguments)} arguments."
            )
    named = {place for place, argument in enumerate(arguments) if argument.name in names}
    return named | {number % count if number < 0 else number for number in numbers}
