"""Looking into the functions that JAX's transformations return."""

from collections.abc import Sequence
from importlib import import_module
from types import FunctionType
from typing import Any

import jax

from numlens._jax.versions.interface import FAILURE_SPOILS_PMAP

_TRACEBACK_FILTER = "reraise_with_filtered_traceback"
# By the code of the function that each returns.
_TRANSFORMATIONS = {
    "grad.<locals>.grad_f": "grad",
    "grad.<locals>.grad_f_aux": "grad",
    "value_and_grad.<locals>.value_and_grad_f": "value_and_grad",
    "jacfwd.<locals>.jacfun": "jacfwd",
    "jacrev.<locals>.jacfun": "jacrev",
    "vmap.<locals>.vmap_f": "vmap",
    "_vmap.<locals>.vmap_f": "vmap",
}


def transformation(function: object) -> str | None:
    """Which of JAX's transformations returned ``function``. If unseen, it is a plain function."""
    return _TRANSFORMATIONS.get(qualified_name(_without_traceback_filter(function)))


def _without_traceback_filter(function: object) -> object:
    """The function inside the wrapper by which JAX shortens tracebacks."""
    while isinstance(function, FunctionType) and function.__code__.co_name == _TRACEBACK_FILTER:
        function = _cells(function).get("fun")
    return function


def library_of(function: object) -> str:
    """The package whose code a callable runs first. ``functools.wraps`` does not change that."""
    home = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    return str(home).partition(".")[0]


def jit_library(function: object) -> str | None:
    """``flax`` for a function from ``nnx.jit``, and ``equinox`` for one from ``filter_jit``."""
    is_jitted = type(function).__name__ in ("JitWrapped", "SimpleJitWrapped", "_JitWrapper")
    return library_of(function) if is_jitted else None


def static_arguments(function: object) -> tuple[Sequence[int], Sequence[str]]:
    """The positions and names that a ``jit``, ``nnx.jit``, ``checkpoint`` or ``pmap`` holds static.

    If they cannot be seen there are none, and the user has to declare them.
    """
    jitted = getattr(function, "jitted_fn", function)
    if info := getattr(jitted, "_jit_info", None):
        return getattr(info, "static_argnums", ()), getattr(info, "static_argnames", ())
    if not isinstance(function, FunctionType) or library_of(function) != "jax":
        return (), ()
    held = closure(function)
    held |= closure(held.get("infer_params"))
    numbers = held.get("static_argnums", held.get("static_broadcasted_tuple"))
    return jax.tree.leaves(numbers), jax.tree.leaves(held.get("static_argnames"))


def closure(function: object) -> dict[str, Any]:
    """The variables that one of JAX's transformed functions closes over, such as ``argnums``."""
    return _cells(_without_traceback_filter(function))


def _cells(function: object) -> dict[str, object]:
    names = getattr(getattr(function, "__code__", None), "co_freevars", ())
    cells = zip(names, getattr(function, "__closure__", None) or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def qualified_name(function: object) -> str:
    """The name that a function was defined with, which ``functools.wraps`` does not change."""
    return str(getattr(getattr(function, "__code__", None), "co_qualname", ""))


def recover_from_failed_trace() -> None:
    """Empty the cache of ``pmap`` if a failure leaves an entry in it that breaks later calls."""
    if FAILURE_SPOILS_PMAP:
        import_module("jax._src.pmap")._cached_shard_map.cache_clear()
