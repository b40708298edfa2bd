"""Looking into pytrees one level at a time, and telling their kinds of node and leaf apart."""

import json
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeGuard

import numpy as np
from jax import tree_util
from jax.core import Tracer
from jax.tree_util import PyTreeDef
from numpy.typing import ArrayLike

KeyPath = tuple[Hashable, ...]
"""JAX's keys from the root of a pytree to one of its parts."""

PYTHON_NUMBERS = (bool, int, float, complex)
HOST_TYPES = (*PYTHON_NUMBERS, np.ndarray, np.generic)
"""Data whose operators are Python's or NumPy's, and not JAX's."""


class TreeLevel(NamedTuple):
    """One container: its structure with each child as a leaf, and the children by their keys."""

    structure: PyTreeDef
    children: list[tuple[Hashable, object]]


def level_of(node: object) -> TreeLevel | None:
    """The top level of a pytree, or None for a leaf."""
    pairs, structure = tree_util.tree_flatten_with_path(node, is_leaf=lambda x: x is not node)
    if pairs and not pairs[0][0]:
        return None
    return TreeLevel(structure, [(path[0], child) for path, child in pairs])


def containers_in(tree: object, path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """Every container in a pytree, parents first."""
    if level := level_of(tree):
        yield path, tree
        for key, child in level.children:
            yield from containers_in(child, (*path, key))


def flatten(
    tree: object, is_leaf: Callable[[object], bool] | None = None
) -> tuple[list[tuple[KeyPath, object]], PyTreeDef]:
    """The leaves with their paths, and the structure."""
    return tree_util.tree_flatten_with_path(tree, is_leaf)


def key_of(entry: object) -> Hashable:
    """The dict key, index or attribute name in one entry of a path."""
    found = (getattr(entry, name) for name in ("key", "idx", "name") if hasattr(entry, name))
    return next(found, str(entry))


def leaf_name(stem: str, path: KeyPath) -> str:
    """What the user would write for a leaf of a pytree, such as ``params["w"]``."""
    return stem + "".join(map(_key_text, path))


def _key_text(key: object) -> str:
    if isinstance(key, tree_util.DictKey) and isinstance(key.key, str):
        return f"[{json.dumps(key.key, ensure_ascii=False)}]"
    return str(key)


def is_data(leaf: object) -> TypeGuard[ArrayLike]:
    """Whether JAX can trace a leaf: a number, an array, or the type of one."""
    if isinstance(leaf, (np.ndarray, np.generic)):
        return leaf.dtype.kind not in "OSU"
    if isinstance(leaf, type):  # Such as ``np.float32``, which has a ``shape`` and a ``dtype``.
        return False
    if isinstance(leaf, (*PYTHON_NUMBERS, Tracer)):  # A token is traced, and has no shape.
        return True
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def is_python_number(leaf: object) -> bool:
    return isinstance(leaf, PYTHON_NUMBERS) and not isinstance(leaf, np.generic)


def is_variable(node: object) -> bool:
    """Whether it is a Flax NNX ``Variable``."""
    return _is_instance(node, "flax.nnx", "Variable")


def is_nnx_object(node: object) -> bool:
    """Whether it is a Flax NNX variable, module or optimizer, which several parents may share."""
    return is_variable(node) or _is_instance(node, "flax.nnx", "Pytree")


def is_equinox_module(node: object) -> bool:
    return _is_instance(node, "equinox", "Module")


def _is_instance(node: object, module: str, name: str) -> bool:
    """A library that is not imported has no instances, so it need not be imported to ask."""
    return getattr(sys.modules.get(module), name, None) in type(node).__mro__
