"""A printed jaxpr as it was parsed, before any word has a meaning."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from numlens._jax.printed.extract import Position

MAX_DEPTH = 40


class Word(NamedTuple):
    """A variable or a literal, with its type if one is printed."""

    text: str
    type: str
    place: Position


class PrintedParameter(NamedTuple):
    """``key=text``. A value that holds jaxprs has ``pieces``, and no ``text``."""

    key: str
    text: str
    pieces: list[str | Lambda]
    place: Position


@dataclass(slots=True)
class Equation:
    primitive: str
    place: Position
    parameters: list[PrintedParameter] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)
    results: list[Word] = field(default_factory=list)
    assigns: bool = True  # Whether results may stand before it.
    view: str = ""  # For a use of a Ref, what stands in the brackets after it.


@dataclass(eq=False, slots=True)
class Lambda:
    place: Position
    constants: list[Word]
    inputs: list[Word]
    equations: list[Equation]
    outputs: list[Word]
    hoisted: dict[str, Lambda] = field(default_factory=dict)  # The `let` lines before it.


@dataclass
class Document:
    main: Lambda
    rest: str  # The text after the jaxpr.
    backward_lines: set[int]  # Lines whose comment says that an equation is in a backward pass.
