"""Naming a program's constants after the variables that the function closed over."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType

import jax
import numpy as np

from numlens._ir import Constant, Graph, all_operations
from numlens._jax.trace.origins import is_users

_MOST_FUNCTIONS = 64  # To search. Names are a nicety, and not worth a walk through a whole project.


def name_constants(graph: Graph, function: object) -> None:
    """Name each constant after an array with equal contents, since JAX may have copied it."""
    atoms = {atom for operation in all_operations(graph) for atom in operation.inputs}
    unnamed: dict[tuple[int, ...], list[Constant]] = {}
    for atom in atoms:
        if isinstance(atom, Constant) and atom.type.shape and isinstance(atom.data, np.ndarray):
            unnamed.setdefault(atom.type.shape, []).append(atom)
    for name, array in _arrays(function) if unnamed else ():
        for constant in unnamed.get(array.shape, ()):
            with suppress(TypeError, RuntimeError):  # A key, a tracer or a deleted array.
                if not constant.name and np.array_equal(
                    np.asarray(array).astype(constant.type.dtype), constant.data
                ):
                    constant.name = name


def _arrays(function: object) -> Iterator[tuple[str, np.ndarray | jax.Array]]:
    """The arrays that a function, or a function that it names, can see."""
    functions = [function]
    for current in functions:
        inner = [getattr(current, part, None) for part in ("__wrapped__", "func")]
        for name, value in _variables(current):
            if isinstance(value, (np.ndarray, jax.Array)):
                yield name, value
            elif type(value) is dict:
                arrays = (
                    (key, item)
                    for key, item in value.items()
                    if isinstance(item, (np.ndarray, jax.Array))
                )
                yield from ((f"{name}_{key}", item) for key, item in arrays)
            elif isinstance(value, FunctionType):
                inner.append(value)
        if len(functions) < _MOST_FUNCTIONS:
            functions += [f for f in inner if f is not None and all(f is not g for g in functions)]


def _variables(function: object) -> Iterator[tuple[str, object]]:
    if not isinstance(function, FunctionType) or not is_users(function.__code__.co_filename):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            yield name, cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from (
            (n, function.__globals__[n]) for n in code.co_names if n in function.__globals__
        )
