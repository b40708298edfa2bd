"""The arguments of a call: their names, which leaves are traced, and copies to trace with."""

import inspect
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
from numpy.typing import ArrayLike

from numlens._errors import NumlensError
from numlens._jax.invocation import Function, Invocation
from numlens._jax.pytrees import KeyPath, flatten, is_data, is_nnx_object, level_of
from numlens._jax.transforms import declared_static


@dataclass(frozen=True)
class TracedArgument:
    """One argument, as it was passed. Its ``traced`` leaves are the graph's next inputs."""

    name: str
    value: object
    keyword: bool
    static: bool  # Whether it was declared static, as a whole.
    traced: tuple[bool, ...]  # For each leaf. The others are fixed in the program.

    def inputs(self) -> list[tuple[KeyPath, ArrayLike]]:
        """The traced leaves, with their paths."""
        pairs = zip(flatten(self.value)[0], self.traced, strict=True)
        return [(path, leaf) for (path, leaf), on in pairs if on and is_data(leaf)]


class ArgumentPart(NamedTuple):
    """A container or a leaf within the argument at ``position``."""

    position: int
    path: KeyPath = ()

    def child(self, key: Hashable) -> "ArgumentPart":
        return ArgumentPart(self.position, (*self.path, key))

    def ancestry(self) -> list["ArgumentPart"]:
        """The whole argument, each container on the way, and this part."""
        return [ArgumentPart(self.position, self.path[:n]) for n in range(len(self.path) + 1)]

    def holds(self, other: "ArgumentPart") -> bool:
        """Whether ``other`` is this part, or lies within it."""
        return self.position == other.position and other.path[: len(self.path)] == self.path

    def text(self, arguments: Sequence[TracedArgument]) -> str:
        return arguments[self.position].name + jax.tree_util.keystr(self.path)


def with_declared_static(call: Invocation) -> Invocation:
    """The call, with the arguments static too that the function's own ``jit`` declares so."""
    positions, names = declared_static(call.function, len(call.args))
    return replace(
        call,
        static_argnums=(*_numbers(call), *(n for n in positions if n < len(call.args))),
        static_argnames=(*_names(call), *(name for name in names if name in call.kwargs)),
    )


def arguments_of(call: Invocation) -> list[TracedArgument]:
    """Every number and array is traced, unless its argument is static."""
    call = with_declared_static(call)
    count = len(call.args)
    pairs = [*zip(_positional_names(call), call.args, strict=False), *call.kwargs.items()]
    for number in _numbers(call):
        if not -count <= number < len(pairs):
            raise NumlensError(
                f"static_argnums has {number}, but the call has {len(pairs)} arguments."
            )
    positions = {number % count if number < 0 else number for number in _numbers(call)}
    arguments = []
    for position, (name, value) in enumerate(pairs):
        static = position in positions or name in _names(call)
        leaves = _leaves(name, value)
        traced = tuple(not static and is_data(leaf) for leaf in leaves)
        arguments.append(TracedArgument(name, value, position >= count, static, traced))
    return arguments


def call_with(
    function: Function, arguments: Sequence[TracedArgument], values: Sequence[object]
) -> object:
    """Call ``function`` with ``values``, each passed as its argument was."""
    pairs = list(zip(arguments, values, strict=True))
    keywords = {argument.name: value for argument, value in pairs if argument.keyword}
    return function(*(value for argument, value in pairs if not argument.keyword), **keywords)


class ArgumentCopies:
    """Copies of the arguments for a function to change, with ``inputs`` as the traced leaves.

    An NNX object that occurs twice is copied once, as NNX goes by identity. ``ties`` pairs each
    later occurrence with the first. Other containers are copied for each occurrence, as JAX copies
    them, and ``repeated`` says where one occurs more than once.
    """

    def __init__(self, arguments: Sequence[TracedArgument], inputs: Iterable[object]) -> None:
        self.ties: list[tuple[ArgumentPart, ArgumentPart]] = []
        self.repeated: set[ArgumentPart] = set()
        # By the id of the original, which each entry keeps alive.
        self._seen: dict[int, tuple[ArgumentPart, object, object]] = {}
        given = iter(inputs)
        self.values: list[object] = []
        for position, argument in enumerate(arguments):
            pairs = zip(jax.tree.leaves(argument.value), argument.traced, strict=True)
            leaves = iter([next(given) if traced else leaf for leaf, traced in pairs])
            if is_copied(argument):
                self.values.append(self._copy(argument.value, ArgumentPart(position), leaves))
            else:
                self.values.append(argument.value)

    def _copy(self, node: object, part: ArgumentPart, leaves: Iterator[object]) -> object:
        if (level := level_of(node)) is None:
            return next(leaves)
        if seen := self._seen.get(id(node)):
            first, copy, _ = seen
            if is_nnx_object(node):
                self.ties.append((part, first))
                for _ in jax.tree.leaves(node):
                    next(leaves)
                return copy
            self.repeated |= {first, part}
        children = [self._copy(child, part.child(key), leaves) for key, child in level.children]
        copy = level.structure.unflatten(children)
        self._seen.setdefault(id(node), (part, copy, node))
        return copy


def is_copied(argument: TracedArgument) -> bool:
    """Whether the function gets a copy of the argument: one with data in it, or an empty one."""
    return not argument.static and (any(argument.traced) or not argument.traced)


def _leaves(name: str, value: object) -> list[object]:
    try:
        pairs = flatten(value)[0]
    except (RecursionError, TypeError, ValueError) as error:
        raise NumlensError(
            f"cannot take the argument {name} apart: {error}. It must be a pytree, with no cycle."
        ) from None
    for path, leaf in pairs:
        if isinstance(leaf, jax.core.Tracer):
            continue
        if isinstance(leaf, jax.Array) and leaf.is_deleted():
            raise NumlensError(
                f"{name}{jax.tree_util.keystr(path)} has been deleted, as happens to an array that "
                "is donated to a jitted function. Pass the array that the function returned, or a "
                "copy made before the call."
            )
    return [leaf for _, leaf in pairs]


def _numbers(call: Invocation) -> list[int]:
    numbers = call.static_argnums
    return [numbers] if isinstance(numbers, int) else list(numbers)


def _names(call: Invocation) -> list[str]:
    names = call.static_argnames
    return [names] if isinstance(names, str) else list(names)


def _positional_names(call: Invocation) -> list[str]:
    try:
        parameters = list(inspect.signature(call.function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    extra = len(call.args) - len(names)
    names += "xyz"[:extra] if extra <= 3 and not names else [f"arg{n}" for n in range(extra)]
    return names
