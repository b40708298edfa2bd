"""The main function's parameters, and how its body reaches each input of the graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from numlens._decompiler.emit.describe import by_type, word
from numlens._decompiler.emit.module import Module
from numlens._decompiler.emit.names import Names, sanitised
from numlens._decompiler.emit.trees import leaf_paths
from numlens._decompiler.read.function import Argument
from numlens._decompiler.syntax import Code, NoLiteral, expression, index, named
from numlens._ir import Value

_HOST_TYPES = (bool, int, float, complex, np.ndarray, np.generic)
_ORDINALS = ("", "second_", "third_")


@dataclass
class Leaf:
    """An input of the graph, as the body reads it."""

    value: Value
    parameter: str
    text: str
    label: str
    keys: tuple[Any, ...] = ()
    on_host: bool = False  # Passed as a Python number or a NumPy array, whose operators differ.


@dataclass
class Signature:
    positional: list[str] = field(default_factory=list)
    keyword: list[str] = field(default_factory=list)
    rest: str | None = None  # Takes the keyword arguments whose names Python would not allow.
    defaults: dict[str, str] = field(default_factory=dict)
    examples: dict[str, Any] = field(default_factory=dict)  # What each parameter was traced with.
    leaves: list[Leaf] = field(default_factory=list)
    fixed: list[tuple[str, str | None]] = field(default_factory=list)  # Static leaves, and values.

    mixed: set[str] = field(default_factory=set)  # Parameters that hold some static leaves.

    def text(self, extra_keywords: Sequence[str]) -> str:
        parts = [f"{n}={self.defaults[n]}" if n in self.defaults else n for n in self.positional]
        keywords = [f"{n}={self.defaults[n]}" if n in self.defaults else n for n in self.keyword]
        parts += ["*", *keywords, *extra_keywords] if keywords or extra_keywords else []
        return ", ".join([*parts, f"**{self.rest}"] if self.rest else parts)


def flat_signature(module: Module, inputs: Sequence[Value]) -> Signature:
    """A parameter for each input. Nothing says how a scalar will be passed, so assume the worst."""
    names, signature = Names(module.names, record=module.locals), Signature()
    letters, seen = iter("xyz"), Counter[str]()
    for value in inputs:
        wanted = value.name or value.hint or (value.type.inexact and next(letters, None))
        if not wanted:
            seen[kind := by_type(value.type)] += 1
            wanted = "".join(_ORDINALS[seen[kind] - 1 : seen[kind]]) + kind
        name = names.claim(wanted)
        signature.positional.append(name)
        on_host = not value.type.shape and value.type.kind == "array" and value.type.family != "key"
        signature.leaves.append(Leaf(value, name, name, name, on_host=on_host))
    return signature


def tree_signature(
    module: Module, arguments: Sequence[Argument], inputs: Sequence[Value]
) -> Signature:
    names, signature = Names(module.names, record=module.locals), Signature()
    usable = {
        a.name for a in arguments if a.keyword and sanitised(a.name) == a.name not in module.names
    }
    for name in usable:
        names.claim(name)
    values = iter(inputs)
    for argument in arguments:
        if argument.keyword and argument.name not in usable:
            signature.rest = name = signature.rest or names.claim("options")
            root = index(named(name), argument.name)
        else:
            name = argument.name if argument.keyword else names.claim(argument.name)
            root = named(name)
            (signature.keyword if argument.keyword else signature.positional).append(name)
            signature.examples[name] = argument.value
            if argument.traced and not any(argument.traced):
                literal = _literal(module, argument.value)
                immutable = literal and not isinstance(argument.value, (list, dict))
                signature.defaults[name] = literal if literal and immutable else "None"
        found = zip(
            leaf_paths(root, argument.value),
            jax.tree.leaves(argument.value),
            argument.traced,
            strict=True,
        )
        for (code, keys), leaf, traced in found:
            text = module.text(code)
            if traced:
                on_host = isinstance(leaf, _HOST_TYPES)
                signature.leaves.append(
                    Leaf(next(values), name, text, argument.name, keys, on_host)
                )
            else:
                signature.mixed.add(name)
                signature.fixed.append((text, _literal(module, leaf)))
    _keep_trailing_defaults(signature)
    _label(signature.leaves)
    return signature


def _literal(module: Module, value: Any) -> str | None:
    try:
        code: Code = expression(value)
    except NoLiteral:
        return None
    return module.text(code) if value == value else None


def _keep_trailing_defaults(signature: Signature) -> None:
    required = [n for n, name in enumerate(signature.positional) if name not in signature.defaults]
    for name in signature.positional[: max(required, default=0)]:
        signature.defaults.pop(name, None)


def _label(leaves: Sequence[Leaf]) -> None:
    """Call each leaf by its last key, or by as many as tell it from the others."""
    words = [[leaf.label, *filter(None, map(word, leaf.keys))] for leaf in leaves]
    counts = Counter(tuple(path[-n:]) for path in words for n in range(1, len(path) + 1))
    for leaf, path in zip(leaves, words, strict=True):
        tails = (path[-n:] for n in range(1, len(path) + 1))
        unique = (tail for tail in tails if counts[tuple(tail)] == 1 and not tail[0][0].isdigit())
        leaf.label = "_".join(next(unique, path))
