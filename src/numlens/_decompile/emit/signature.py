"""The main function's parameters, and how its body reaches each input of the graph."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from numlens._decompile.emit.identifiers import Names, sanitised
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.naming import by_type
from numlens._decompile.emit.trees import leaves_with_code
from numlens._decompile.syntax import Code, NoLiteral, expression, index, named
from numlens._ir import Value
from numlens._jax.path_labels import path_labels
from numlens._jax.pytrees import HOST_TYPES
from numlens._jax.trace.arguments import ArgumentPart, TracedArgument

_ORDINALS = ("", "second_", "third_")
_FEW_LEAVES = 3


@dataclass
class InputLeaf:
    """An input of the graph, as the body reads it."""

    value: Value
    parameter: str
    code: Code
    text: str
    label: str
    keys: tuple[Hashable, ...] = ()
    on_host: bool = False  # Passed as a Python number or a NumPy array, whose operators differ.
    part: ArgumentPart | None = None  # None in a jaxpr, which has no arguments but its inputs.


class FixedLeaf(NamedTuple):
    """A leaf of an argument that was not traced."""

    part: ArgumentPart
    value: object
    code: Code
    text: str
    literal: str | None  # The source of its value, if that has any.


@dataclass
class MainSignature:
    """The parameters of the main function, and the leaves within them."""

    positional: list[str] = field(default_factory=list)
    variadic: str | None = None  # Takes all the arguments of a flat program that has many.
    keyword: list[str] = field(default_factory=list)
    rest: str | None = None  # Takes the keyword arguments whose names Python would not allow.
    defaults: dict[str, str] = field(default_factory=dict)
    roots: list[Code] = field(default_factory=list)  # How the body reaches each argument.
    leaves: list[InputLeaf] = field(default_factory=list)
    static_leaves: list[FixedLeaf] = field(default_factory=list)
    # The positions of the arguments that a copy made of arrays cannot replace.
    unconverted: set[int] = field(default_factory=set)

    def default_of(self, position: int) -> str | None:
        """The default of an argument's parameter, if a call may leave the argument out."""
        name, *subscript = self.roots[position].parts
        return None if subscript else self.defaults.get(str(name))

    def text(self, extra_keywords: Sequence[str]) -> str:
        parts = [f"{n}={self.defaults[n]}" if n in self.defaults else n for n in self.positional]
        keywords = [f"{n}={self.defaults[n]}" if n in self.defaults else n for n in self.keyword]
        if self.variadic or keywords or extra_keywords:
            parts += [f"*{self.variadic or ''}", *keywords, *extra_keywords]
        return ", ".join([*parts, f"**{self.rest}"] if self.rest else parts)


def flat_signature(module: Module, inputs: Sequence[Value]) -> MainSignature:
    """A parameter for each input. Nothing says how a scalar will be passed, so assume the worst."""
    names, signature = Names(module.names, record=module.locals), MainSignature()
    letters, seen = iter("xyz"), Counter[str]()
    for value in inputs:
        wanted = value.name or value.hint or (value.type.inexact and next(letters, None))
        if not wanted:
            seen[kind := by_type(value.type)] += 1
            wanted = "".join(_ORDINALS[seen[kind] - 1 : seen[kind]]) + kind
        name = names.claim(wanted)
        signature.positional.append(name)
        on_host = _may_be_number(value)
        signature.leaves.append(InputLeaf(value, name, named(name), name, name, on_host=on_host))
    return signature


def variadic_signature(module: Module, inputs: Sequence[Value]) -> MainSignature:
    """One parameter for all the inputs, of which the body takes slices."""
    name = Names(module.names, record=module.locals).claim("args")
    signature = MainSignature(variadic=name, roots=[named(name)])
    for place, value in enumerate(inputs):
        code, label = index(named(name), place), value.name or value.hint or by_type(value.type)
        leaf = InputLeaf(value, name, code, module.text(code), label, on_host=_may_be_number(value))
        signature.leaves.append(leaf)
    return signature


def _may_be_number(value: Value) -> bool:
    return not value.type.shape and value.type.kind == "array" and value.type.family != "key"


def tree_signature(
    module: Module, arguments: Sequence[TracedArgument], inputs: Sequence[Value]
) -> MainSignature:
    """A parameter for each argument. One with no traced leaf may be left out of a call."""
    names, signature = Names(module.names, record=module.locals), MainSignature()
    usable = {
        a.name for a in arguments if a.keyword and sanitised(a.name) == a.name not in module.names
    }
    for name in usable:
        names.claim(name)
    values = iter(inputs)
    for position, argument in enumerate(arguments):
        if argument.keyword and argument.name not in usable:
            signature.rest = name = signature.rest or names.claim("options")
            root = index(named(name), argument.name)
        else:
            name = argument.name if argument.keyword else names.claim(argument.name)
            root = named(name)
            (signature.keyword if argument.keyword else signature.positional).append(name)
            if argument.traced and not any(argument.traced):
                literal = literal_of(module, argument.value)
                immutable = literal and not isinstance(argument.value, (list, dict))
                signature.defaults[name] = literal if literal and immutable else "None"
        signature.roots.append(root)
        for leaf, traced in zip(
            leaves_with_code(root, argument.value), argument.traced, strict=True
        ):
            text, part = module.text(leaf.code), ArgumentPart(position, leaf.path)
            if traced:
                on_host = isinstance(leaf.value, HOST_TYPES)
                signature.leaves.append(
                    InputLeaf(
                        next(values), name, leaf.code, text, argument.name, leaf.keys, on_host, part
                    )
                )
            else:
                literal = literal_of(module, leaf.value)
                signature.static_leaves.append(
                    FixedLeaf(part, leaf.value, leaf.code, text, literal)
                )
    _keep_trailing_defaults(signature)
    _label(signature.leaves)
    return signature


def literal_of(module: Module, value: object) -> str | None:
    """Source that is equal to ``value``, if there is any. There is none for NaN."""
    try:
        code: Code = expression(value)
    except NoLiteral:
        return None
    return module.text(code) if value == value else None


def _keep_trailing_defaults(signature: MainSignature) -> None:
    required = [n for n, name in enumerate(signature.positional) if name not in signature.defaults]
    for name in signature.positional[: max(required, default=0)]:
        signature.defaults.pop(name, None)


def _label(leaves: Sequence[InputLeaf]) -> None:
    """Call each leaf by its last key, and by those that tell it from the others."""
    labels = path_labels([(leaf.label, *leaf.keys) for leaf in leaves])
    first = [(leaf.label, *leaf.keys) for leaf in leaves if leaf.parameter == leaves[0].parameter]
    if len(first) > _FEW_LEAVES:  # The weights keep their short names beside the optimizer's state.
        labels[: len(first)] = path_labels(first)
    for leaf, label in zip(leaves, labels, strict=True):
        leaf.label = label if leaf.keys and label else leaf.label
