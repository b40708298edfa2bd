"""Reaching the leaves of the arguments, and building the results, in the original pytrees."""

import dataclasses
import importlib.util
import sys
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import jax
import numpy as np
from jax import tree_util
from jax.tree_util import PyTreeDef

from numlens._decompile.emit.identifiers import sanitised
from numlens._decompile.emit.module import Module
from numlens._decompile.syntax import (
    Code,
    NoLiteral,
    as_array,
    assignment,
    attribute,
    call,
    expression,
    index,
    method,
)
from numlens._ir import Atom
from numlens._jax.pytrees import KeyPath, flatten, is_variable, key_of, level_of
from numlens._jax.trace.origins import is_users

_ACCESSORS = frozenset({"get_value", "set_value", "__getitem__", "__setitem__"})


class TreePart(NamedTuple):
    """A container or a leaf of an argument, and the code that reaches it."""

    code: Code
    value: object
    path: KeyPath = ()
    keys: tuple[Hashable, ...] = ()  # Those of the path that are worth naming it after.


def leaves_with_code(root: Code, tree: object) -> Iterator[TreePart]:
    """Each leaf of the tree that ``root`` names."""
    for place, (path, leaf) in enumerate(flatten(tree)[0]):
        found = reach(root, tree, path)
        if found is None or found.value is not leaf:
            code = index(call("jax.tree.leaves", root), place)
            found = TreePart(code, leaf, path, tuple(map(key_of, path)))
        yield found


def reach(root: Code, tree: object, path: KeyPath) -> TreePart | None:
    """What is at ``path``. None if the way that JAX flattens a node is no way to get into it."""
    part: TreePart | None = TreePart(root, tree)
    for entry in path:
        part = part and _step(part, entry)
    return part


def _step(part: TreePart, entry: Hashable) -> TreePart | None:
    code, node, path, keys = part
    path = (*path, entry)
    if is_variable(node):
        read = index(code, ...) if holds_plain_array(node) else method(code, "get_raw_value")
        return TreePart(read, _content(node), path, keys)
    key = key_of(entry)
    with suppress(LookupError, AttributeError, TypeError, ValueError):
        if isinstance(entry, tree_util.GetAttrKey):
            child = getattr(node, entry.name)
            return TreePart(attribute(code, entry.name), child, path, (*keys, key))
        if isinstance(entry, (tree_util.DictKey, tree_util.SequenceKey)):
            child = node[key]  # type: ignore[index]
            return TreePart(index(code, key), child, path, (*keys, key))
    return None


def _content(variable: object) -> object:
    return jax.tree.leaves(variable, is_leaf=lambda node: node is not variable)[0]


def holds_plain_array(variable: object) -> bool:
    """Whether ``variable[...]`` is just the array that an NNX variable holds, with no hook run."""
    hooked = hasattr(variable, "on_get_value") or hasattr(variable, "on_set_value")
    subclasses = (
        kind for kind in type(variable).__mro__ if kind.__module__.split(".")[0] != "flax"
    )
    hooked |= any(not _ACCESSORS.isdisjoint(vars(kind)) for kind in subclasses)
    held = _content(variable)
    is_array = isinstance(held, (jax.Array, jax.ShapeDtypeStruct)) and not isinstance(held, jax.Ref)
    return is_array and not hooked


def store(owner: TreePart, entry: Hashable, value: Code, same_type: bool) -> Code:
    """The statement that puts ``value`` into ``owner``. ``same_type`` is as it was there before."""
    if is_variable(owner.value):
        if same_type and holds_plain_array(owner.value):
            return assignment(index(owner.code, ...), value)
        return method(owner.code, "set_raw_value", value)
    if isinstance(entry, tree_util.GetAttrKey):
        return assignment(attribute(owner.code, entry.name), value)
    return assignment(index(owner.code, key_of(entry)), value)


class ResultBuilder:
    """Writes the expression that packs flat results into their tree."""

    def __init__(self, module: Module, arguments: Sequence[TreePart]) -> None:
        """Classes and functions may be taken from ``arguments``."""
        self.stand_ins = False  # Whether a class was replaced by one that the module defines.
        self._module = module
        self._arguments = arguments
        self._parts: list[TreePart] | None = None

    def build(self, structure: PyTreeDef, leaves: Sequence[Atom | Code]) -> Code:
        if (data := structure.node_data()) is None:
            leaf = leaves[0]
            return expression(leaf) if isinstance(leaf, Code) or leaf.type.weak else as_array(leaf)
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
        for code, node, *_ in self._given():
            if type(node) is kind and (filling := _filling(node, structure, leaves)) is not None:
                return call("jax.tree.unflatten", call("jax.tree.structure", code), filling)
        self._module.note(
            f"No source builds a {kind.__name__}, so its jax.tree.structure is a parameter."
        )
        return method(
            self._module.keyword("result_structure", structure), "unflatten", list(leaves)
        )

    def static(self, value: object) -> Code:
        """A leaf that is no array: a literal, a part of an argument, an import or a parameter."""
        if not isinstance(value, (np.generic, type)):
            with suppress(NoLiteral):
                return expression(value)
        if found := next((part for part in self._given() if part.value is value), None):
            return found.code
        if home := public_home(value):
            return self._module.imported(home, _name_of(value))
        name = _name_of(value) or type(value).__name__
        code = self._module.keyword(sanitised(name.lower()), value)
        self._module.note(f"No source gives the result's {name}, so it is a parameter.")
        return code

    def _construct(
        self, structure: PyTreeDef, kind: type, extra: object, children: list[Code]
    ) -> Code | None:
        maker = self._class(kind)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            pairs = zip(kind._fields, children, strict=True)
            return call(maker or self._stand_in(kind, kind._fields), **dict(pairs))
        if maker and (fields := _dataclass_fields(structure, kind, children)) is not None:
            return call(maker, **fields)
        if maker and hasattr(kind, "tree_unflatten"):
            return method(maker, "tree_unflatten", extra, tuple(children))
        return None

    def _class(self, kind: type) -> Code | None:
        """A library's class is imported. The user's is taken from an argument, if one has it."""
        home = public_home(kind)
        own = home is None or is_users(getattr(sys.modules[home], "__file__", None) or "")
        example = own and next((p.code for p in self._given() if type(p.value) is kind), None)
        if example:
            return call("type", example)
        return self._module.imported(home, kind.__name__) if home else None

    def _stand_in(self, kind: type, fields: Sequence[str]) -> Code:
        module = self._module
        self.stand_ins = True
        return module.defined(
            ("stand-in", kind),
            sanitised(kind.__name__),
            lambda name: [[f"{name} = {module.text(call('namedtuple', name, list(fields)))}"]],
        )

    def _given(self) -> list[TreePart]:
        """Every part of the arguments that code can reach, outermost first."""
        if self._parts is None:
            self._parts = list(self._arguments)
            for part in self._parts:
                level = level_of(part.value)
                steps = (_step(part, key) for key, _ in (level.children if level else ()))
                self._parts += filter(None, steps)
        return self._parts


def _filling(
    example: object, structure: PyTreeDef, leaves: Sequence[Atom | Code]
) -> list[object] | None:
    """What to put in the leaves of ``example`` to get ``structure``. A gradient may have gaps."""
    try:
        filling = flatten(example)[1].flatten_up_to(structure.unflatten(leaves))
    except (TypeError, ValueError):
        return None
    fits = all(item is None or isinstance(item, Atom | Code) for item in filling)
    return list(filling) if fits else None


def _name_of(value: object) -> str:
    return str(getattr(value, "__name__", "")).strip("<>")


def public_home(value: object) -> str | None:
    """The shortest public module that another process could import a class or a function from."""
    home = str(getattr(value, "__module__", ""))
    parts = home.split(".")
    if parts[0] == "__main__" or not _is_importable(parts[0]):
        return None
    homes = [name for name in list(sys.modules) if name.partition(".")[0] == parts[0]]
    public = [name for name in homes if not any(part.startswith("_") for part in name.split("."))]
    private = [] if parts[0] == "jax" else [home]
    candidates = [*sorted(public, key=lambda name: (name.count("."), name)), *private]
    found = (
        n
        for n in candidates
        if getattr(sys.modules.get(n), "__dict__", {}).get(_name_of(value)) is value
    )
    return next(found, None)


def _is_importable(name: str) -> bool:
    try:
        return name.isidentifier() and importlib.util.find_spec(name) is not None
    except ValueError:
        return False


def _dataclass_fields(
    structure: PyTreeDef, kind: type, children: list[Code]
) -> dict[str, Code] | None:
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
