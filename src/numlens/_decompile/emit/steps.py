"""What a spelling produces: steps, and the functions nested in them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from numlens._decompile.syntax import Code, Slot, Unrendered
from numlens._ir import Atom, Operation, Value

# Where results go: a value, a tuple of patterns, or None for something to ignore.
Pattern = Value | tuple["Pattern", ...] | None
T = TypeVar("T")
ACCESS = "access"  # The primitive of an operation that only looks into a Python container.


class Step(NamedTuple):
    """``target = code``, or ``code`` alone if no part of the target is used."""

    target: Pattern
    code: Code
    comment: str = ""
    operation: Operation | None = None


class Parameter(NamedTuple):
    """A parameter that is unpacked into ``pattern``. ``name`` serves where no value has one."""

    name: str
    pattern: Pattern


@dataclass(frozen=True)
class Deferred(Unrendered):
    """A name that is settled when it is rendered, given the labels of the function that uses it."""

    text: str  # Roughly what it will be.
    write: Callable[[Mapping[Atom, str]], str]

    def width(self) -> int:
        return len(self.text)


@dataclass(eq=False)
class Function(Unrendered):
    """A laid-out body. As a part of some code it becomes a lambda, or a ``def`` just above."""

    name: str
    parameters: Sequence[Parameter]
    steps: list[Step]
    result: Code
    returned: Sequence[Atom]  # What the result was made of, before anything was inlined.
    used: set[Atom]
    operations: Sequence[Operation] = ()  # Those of its graph, inlined or not.
    # The inputs that it takes from the enclosing function, not as parameters.
    captured: Mapping[Value, Atom] = field(default_factory=dict)
    # For inputs without a name of their own, the operands whose names they borrow.
    operands: Mapping[Value, Atom] = field(default_factory=dict)
    lambda_width: int | None = None  # None if it must be a def.

    def width(self) -> int:
        return self.lambda_width or len(self.name)


@dataclass(eq=False)
class ForLoop(Unrendered):
    """The first part of the code of a ``for`` statement. The other parts give its sequence.

    The body's parameters are the loop's targets. Each carry is a variable that the body captures,
    with the atom that it holds next.
    """

    body: Function
    carries: Sequence[tuple[Value, Atom]]

    def width(self) -> int:
        return sum(len("for x_item in ") for _ in self.body.parameters)


@dataclass(eq=False)
class Decorated(Unrendered):
    """The first part of the code of a ``def`` that is a statement. The other parts decorate it."""

    body: Function

    def width(self) -> int:
        return 1


def packed(atoms: Sequence[T]) -> T | tuple[T, ...] | None:
    """Nothing as None, one thing bare, and more as a tuple: the shape that a person would use."""
    return tuple(atoms) if len(atoms) > 1 else atoms[0] if atoms else None


def values_in(pattern: Pattern) -> Iterator[Value]:
    if isinstance(pattern, Value):
        yield pattern
    elif pattern is not None:
        for part in pattern:
            yield from values_in(part)


def atoms_in(code: Code) -> list[Atom]:
    """The operands of some code, with repeats."""
    atoms = []
    for part in code.parts:
        if type(part) is Slot:
            atoms.append(part.atom)
        elif type(part) is Function:
            atoms += part.captured.values()
        elif isinstance(part, (ForLoop, Decorated)):
            atoms += part.body.captured.values()
    return atoms
