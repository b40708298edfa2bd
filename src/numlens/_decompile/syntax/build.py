"""Calls, operators and subscripts. Each operand may be code, an atom or plain data."""

import re
from collections.abc import Sequence
from typing import Literal

from numlens._decompile.syntax.code import (
    AND,
    ARGUMENT,
    COMPARISON,
    ITEM,
    NOT,
    OR,
    POWER,
    PRIMARY,
    PRODUCT,
    SHIFT,
    SUM,
    UNARY,
    XOR,
    Code,
    dotted,
    identifier,
)
from numlens._decompile.syntax.literals import as_array, expression, items

# For each operator: its precedence, and what it demands of its left and right operands. Mixed
# bitwise operators get parentheses that Python does not need, because few readers know their order.
_BINARY = {
    **dict.fromkeys(
        ("<", "<=", "==", "!=", ">=", ">", "is not", "not in"), (COMPARISON, SHIFT, SHIFT)
    ),
    "|": (OR, OR, SUM),
    "^": (XOR, SUM, SUM),
    "&": (AND, AND, SUM),
    **dict.fromkeys(("<<", ">>"), (SHIFT, PRODUCT, PRODUCT)),
    **dict.fromkeys(("+", "-"), (SUM, SUM, PRODUCT)),
    **dict.fromkeys(("*", "/", "//", "%", "@"), (PRODUCT, PRODUCT, UNARY)),
    "**": (POWER, PRIMARY, UNARY),
}


def named(name: str) -> Code:
    """A variable or function of the module being written."""
    return Code((identifier(name),))


def call(function: str | Code, /, *args: object, **keywords: object) -> Code:
    """A call of code, or of a dotted name. Keywords whose value is None are left out."""
    head = dotted(function) if isinstance(function, str) else function
    pairs = [
        Code((f"{identifier(key)}=", *expression(value).parts))
        for key, value in keywords.items()
        if value is not None
    ]
    return Code((*head.within(PRIMARY), "(", *items((*args, *pairs)), ")"))


def attribute(owner: object, name: str) -> Code:
    return Code((*as_array(owner).within(PRIMARY), f".{identifier(name)}"))


def method(owner: object, name: str, /, *args: object, **keywords: object) -> Code:
    return call(attribute(owner, name), *args, **keywords)


def binary(left: object, symbol: str, right: object) -> Code:
    precedence, on_left, on_right = _BINARY[symbol]
    parts = (*expression(left).within(on_left), f" {symbol} ", *expression(right).within(on_right))
    return Code(parts, precedence)


def unary(symbol: str, operand: object) -> Code:
    """``-x`` or ``~x``. A power gets parentheses, as Ruff would give it."""
    return Code(({"-": "-", "~": "~"}[symbol], *as_array(operand).within(PRIMARY)), UNARY)


def negation(condition: Code) -> Code:
    return Code(("not ", *condition.within(COMPARISON)), NOT)


def joined(word: Literal["and", "or"], conditions: Sequence[Code]) -> Code:
    """``a and b``, or ``a or b``. Where the two are mixed, there are parentheses."""
    if len(conditions) == 1:
        return conditions[0]
    parts = [part for condition in conditions for part in (f" {word} ", *condition.within(NOT))]
    return Code(tuple(parts[1:]), ARGUMENT)


def conditional(chosen: object, test: Code, otherwise: object) -> Code:
    """``chosen if test else otherwise``."""
    first, second = (expression(value).within(NOT) for value in (chosen, otherwise))
    return Code((*first, " if ", *test.within(NOT), " else ", *second), ARGUMENT)


def comprehension(element: Code, source: Code) -> Code:
    """A list of ``element`` for each ``ITEM`` of ``source``."""
    return Code(("[", *element.parts, " for ", *ITEM.parts, " in ", *source.within(NOT), "]"))


def numbered_string(before: str, after: str) -> Code | None:
    """An f-string with ``ITEM`` between two texts. None if a text would need an escape."""
    if not re.fullmatch(r"[\w ./~:-]*", before + after, re.ASCII):
        return None
    return Code((f'f"{before}{{', *ITEM.parts, f'}}{after}"'))


def starred(sequence: Code) -> Code:
    """``*sequence``, as an item of a list or a tuple."""
    return Code(("*", *sequence.within(PRIMARY)), ARGUMENT)


def mapping(pairs: Sequence[tuple[object, object]], others: Sequence[Code]) -> Code:
    """A dict of the pairs, and of the items of other dicts."""
    unpacked = [Code(("**", *other.within(PRIMARY))) for other in others]
    own = [Code((*items([key]), ": ", *items([value]))) for key, value in pairs]
    return Code(("{", *items([*unpacked, *own]), "}"))


def index(owner: object, *keys: object) -> Code:
    """``owner[keys]``. A key may also be a slice."""
    inside = items(_slice(key) if type(key) is slice else key for key in keys) or ["()"]
    return Code((*as_array(owner).within(PRIMARY), "[", *inside, "]"))


def assignment(target: Code, value: object, symbol: str = "=") -> Code:
    """A statement that stores into an item, as ``ref[0] = x`` and ``ref[0] += x`` do."""
    sign = {"=": " = ", "+=": " += "}[symbol]
    return Code((*target.parts, sign, *expression(value).parts), ARGUMENT)


def _slice(key: slice) -> Code:
    start, stop, step = (
        () if bound is None else expression(bound).parts
        for bound in (key.start, key.stop, key.step)
    )
    return Code((*start, ":", *stop, *((":", *step) if step else ())))
