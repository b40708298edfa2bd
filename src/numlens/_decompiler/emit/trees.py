"""Reaching the leaves of the arguments, and building the results, in the original pytrees."""

import dataclasses
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import jax
from jax import tree_util

from numlens._decompiler.emit.module import Module
from numlens._decompiler.emit.names import sanitised
from numlens._decompiler.read.origins import is_users
from numlens._decompiler.syntax import (
    Code,
    NoLiteral,
    as_array,
    attribute,
    call,
    expression,
    index,
    method,
    named,
)
from numlens._ir import Atom


def leaf_paths(root: Code, tree: Any) -> Iterator[tuple[Code, tuple[Any, ...]]]:
    """For each leaf: the code that reaches it, and the keys on the way."""
    for place, (path, leaf) in enumerate(tree_util.tree_leaves_with_path(tree)):
        code, node = root, tree
        for entry in path:
            if (step := _step(code, node, entry)) is None:
                break
            code, node = step
        reached = code if node is leaf else index(call("jax.tree.leaves", root), place)
        yield reached, tuple(map(key_of, path))


def key_of(entry: Any) -> Any:
    return next(getattr(entry, a) for a in ("key", "idx", "name", "__str__") if hasattr(entry, a))


def _step(code: Code, node: Any, entry: Any) -> tuple[Code, Any] | None:
    """A path says how JAX flattened a node, which need not be a way to get into it."""
    with suppress(LookupError, AttributeError, TypeError, ValueError):
        if isinstance(entry, tree_util.GetAttrKey):
            return attribute(code, entry.name), getattr(node, entry.name)
        if isinstance(entry, (tree_util.DictKey, tree_util.SequenceKey)):
            return index(code, key_of(entry)), node[key_of(entry)]
    return None


class ResultBuilder:
    """Writes the expression that packs flat results into their tree."""

    def __init__(self, module: Module, arguments: Mapping[str, Any]) -> None:
        self.stand_ins = False  # Whether a class was replaced by one that the module defines.
        self._module = module
        self._arguments = arguments
        self._examples: list[tuple[Code, Any]] | None = None

    def build(self, structure: Any, leaves: Sequence[Atom]) -> Any:
        if (data := structure.node_data()) is None:
            return leaves[0] if leaves[0].type.weak else as_array(leaves[0])
        (kind, extra), children, start = data, [], 0
        keywords, notes = dict(self._module.keywords), list(self._module.notes)
        with suppress(NoLiteral):
            for child in structure.children():
                children.append(self.build(child, leaves[start : start + child.num_leaves]))
                start += child.num_leaves
            if kind in (tuple, list, dict, type(None)):
                contents = dict(zip(extra, children, strict=True)) if kind is dict else children
                return expression(None if kind is type(None) else kind(contents))
            if code := self._construct(structure, kind, extra, children):
                return code
        # What the children asked for is not used after all.
        self._module.keywords, self._module.notes = keywords, notes
        for code, node in self._given():
            if type(node) is kind and (filling := _filling(node, structure, leaves)) is not None:
                return call("jax.tree.unflatten", call("jax.tree.structure", code), filling)
        self._module.note(
            f"No source builds a {kind.__name__}, so its jax.tree.structure is a parameter."
        )
        return method(
            self._module.keyword("result_structure", structure), "unflatten", list(leaves)
        )

    def _construct(
        self, structure: Any, kind: type, extra: Any, children: list[Any]
    ) -> Code | None:
        maker = self._class(kind)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            pairs = zip(kind._fields, map(expression, children), strict=True)
            return call(maker or self._stand_in(kind), **dict(pairs))
        if maker and (fields := _dataclass_fields(structure, kind, children)) is not None:
            return call(maker, **fields)
        if maker and hasattr(kind, "tree_unflatten"):
            return method(maker, "tree_unflatten", extra, tuple(children))
        return None

    def _class(self, kind: type) -> Code | None:
        """A library's class is imported. The user's is taken from an argument, if one has it."""
        home = _public_home(kind)
        own = home is None or is_users(getattr(sys.modules[home], "__file__", None) or "")
        example = own and next((code for code, node in self._given() if type(node) is kind), None)
        if example:
            return call("type", example)
        return self._module.imported(home, kind.__name__) if home else None

    def _stand_in(self, kind: Any) -> Code:
        module = self._module
        if kind not in module.memo:
            module.memo[kind] = name = module.names.claim(sanitised(kind.__name__))
            module.definitions.append(
                [f"{name} = {module.text(call('namedtuple', name, list(kind._fields)))}"]
            )
        self.stand_ins = True
        return named(module.memo[kind])

    def _given(self) -> list[tuple[Code, Any]]:
        """Every container among the arguments, with the code that reaches it."""
        if self._examples is None:
            self._examples = []
            pending = [(named(name), value) for name, value in self._arguments.items()]
            for code, node in pending:
                pairs = tree_util.tree_leaves_with_path(node, is_leaf=lambda x, n=node: x is not n)
                if not (pairs and pairs[0][1] is node):
                    self._examples.append((code, node))
                    pending += filter(None, (_step(code, node, path[0]) for path, _ in pairs))
        return self._examples


def _filling(example: Any, structure: Any, leaves: Sequence[Atom]) -> list[Atom | None] | None:
    """What to put in the leaves of ``example`` to get ``structure``. A gradient may have gaps."""
    own: Any = jax.tree.structure(example)
    try:
        filling = own.flatten_up_to(structure.unflatten(leaves))
    except (TypeError, ValueError):
        return None
    return filling if all(item is None or isinstance(item, Atom) for item in filling) else None


def _public_home(kind: type) -> str | None:
    """The shortest public module that another process could import the class from."""
    parts = kind.__module__.split(".")
    if parts[0] == "__main__" or not _is_importable(parts[0]):
        return None
    homes = [name for name in list(sys.modules) if name.partition(".")[0] == parts[0]]
    public = [name for name in homes if not any(part.startswith("_") for part in name.split("."))]
    private = [] if parts[0] == "jax" else [kind.__module__]
    candidates = [*sorted(public, key=lambda name: (name.count("."), name)), *private]
    found = (
        n
        for n in candidates
        if getattr(sys.modules.get(n), "__dict__", {}).get(kind.__name__) is kind
    )
    return next(found, None)


def _is_importable(name: str) -> bool:
    try:
        return name.isidentifier() and importlib.util.find_spec(name) is not None
    except ValueError:
        return False


def _dataclass_fields(structure: Any, kind: type, children: list[Any]) -> dict[str, Code] | None:
    """A dataclass's arguments, if calling it with them just stores them."""
    if not dataclasses.is_dataclass(kind):
        return None
    try:
        sample = structure.unflatten([object() for _ in range(structure.num_leaves)])
        values = {field.name: getattr(sample, field.name) for field in dataclasses.fields(kind)}
        if jax.tree.flatten(kind(**values)) != jax.tree.flatten(sample):
            return None
        parts = jax.tree.leaves(sample, is_leaf=lambda node: node is not sample)
    except Exception:  # noqa: BLE001 - the class is the user's code
        return None
    codes = {id(part): code for part, code in zip(parts, children, strict=True)}
    return {name: expression(codes.get(id(value), value)) for name, value in values.items()}
