"""From text to a tree, by the grammar in ``jaxpr.lark``."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedInput

from numlens._jax.printed.equations import divide
from numlens._jax.printed.extract import Malformed, Position
from numlens._jax.printed.tree import MAX_DEPTH, Document, Equation, Lambda, PrintedParameter, Word

TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep. Decompile an inner part alone."

_OPENERS = ("LAMBDA", "OPEN", "_OPEN_PARAMETERS")
_CLOSERS = ("_CLOSE_BRACE", "CLOSE")
# A nested jaxpr opens its equation's parameters, perhaps a tuple, and its own braces.
_MAX_BRACKETS = 3 * MAX_DEPTH + 10
# What to ask for, by a terminal that the parser would have taken. The first that fits is used.
_EXPECTATIONS = (
    ("PRIMITIVE", "the name of a primitive"),
    ("_RESULTS", "an equation, or `in (...)`"),
    ("_LET", "an input such as a:f32[3], or `. let`"),
    ("_CLOSE_LIST", "a result, or `]`"),
    ("_CLOSE_RESULTS", "a result, or `)`"),
    ("_CLOSE_BRACE", "`}`"),
    ("KEY", "a parameter such as axis=0, or `]`"),
    ("_IN", "`in`"),
    ("LAMBDA", "`{ lambda`"),
)


class _Brackets(NamedTuple):
    """Brackets and what they hold."""

    terms: list[Token | Lambda]


def parse(text: str) -> Document:
    parser = _parser().parse_interactive(text)
    depth, hoisting, last = 0, False, None
    try:
        for last in parser.iter_parse():
            depth += (last.type in _OPENERS) - (last.type in _CLOSERS)
            if depth > _MAX_BRACKETS:
                raise Malformed(TOO_DEEP, _place(last))
            if not depth and last.type == "_CLOSE_BRACE" and not hoisting:
                parser.feed_token(last)  # Whatever follows the main jaxpr is not read.
                break
            hoisting = hoisting if depth else last.type == "HOIST"
        main = parser.feed_eof(last)
    except UnexpectedInput as error:
        raise _unexpected(error, text, set(parser.choices())) from None
    assert last is not None
    return Document(main, text[last.end_pos :], _backward_lines(text))


def _backward_lines(text: str) -> set[int]:
    """A comment with the name stack stands beside its equation or, after a source line, below."""
    return {
        number - line.lstrip().startswith("#")
        for number, line in enumerate(text.split("\n"), 1)
        if "transpose(" in line.partition("# [")[2]
    }


def _unexpected(error: UnexpectedInput, text: str, allowed: set[str]) -> Malformed:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        body = text.rstrip()
        end = Position(body.count("\n") + 1, len(body.rpartition("\n")[2]) + 1)
        return Malformed("the text ends inside the jaxpr. Paste it up to its last `}`.", end)
    place = Position(error.line, error.column)
    found = text[error.pos_in_stream or 0 :][:20].split()[0]
    if found.startswith("..."):
        return Malformed("a part of the jaxpr is left out here. Print all of it with str().", place)
    wanted = next((words for name, words in _EXPECTATIONS if name in allowed), "more of a jaxpr")
    return Malformed(f"expected {wanted}, but found `{found}`.", place)


@cache
def _parser() -> Lark:
    grammar = resources.files(__package__).joinpath("jaxpr.lark").read_text(encoding="utf-8")
    return Lark(grammar, start="jaxpr", parser="lalr", transformer=_TreeBuilder())


def _place(token: Token) -> Position:
    return Position(token.line or 1, token.column or 1)


def _word(token: Token) -> Word:
    text, _, type_ = token.partition(":")
    return Word(text, type_.strip(), _place(token))


def _access(primitive: str, view: Token, *stored: Token) -> Equation:
    name, bracket, indices = view.partition("[")
    operands = [Word(name, "", _place(view)), *map(_word, stored)]
    return Equation(primitive, _place(view), operands=operands, view=bracket + indices)


def _flat(terms: Sequence[Token | Lambda | _Brackets]) -> list[Token | Lambda]:
    return [
        each for term in terms for each in (term.terms if isinstance(term, _Brackets) else [term])
    ]


class _TreeBuilder(Transformer[Token, object]):
    """One method for each rule of the grammar. The parser calls them as it goes."""

    def jaxpr(self, parts: list[Any]) -> Lambda:
        main: Lambda = parts.pop()
        for name, definition in parts:
            if main.hoisted.setdefault(name, definition) is not definition:
                raise Malformed(f"the jaxpr {name} is defined twice.", definition.place)
        return main

    def hoisted(self, parts: tuple[Token, Lambda]) -> tuple[str, Lambda]:
        return " ".join(parts[0].split()[1:-1]), parts[1]

    def definition(
        self, parts: tuple[Token, list[list[Word]], list[Word | Equation], list[Word]]
    ) -> Lambda:
        opening, (*others, inputs), items, outputs = parts
        constants = [word for words in others for word in words]
        return Lambda(
            _place(opening), constants, inputs, divide(items, constants + inputs), outputs
        )

    def header(self, groups: list[list[Word]]) -> list[list[Word]]:
        return groups

    def words(self, tokens: list[Token]) -> list[Word]:
        return list(map(_word, tokens))

    results = words

    def body(self, items: list[Token | Equation]) -> list[Word | Equation]:
        return [_word(item) if isinstance(item, Token) else item for item in items]

    def application(self, parts: tuple[Token] | tuple[Token, list[PrintedParameter]]) -> Equation:
        return Equation(str(parts[0]), _place(parts[0]), *parts[1:])

    def effect(self, parts: tuple[Token] | tuple[Token, list[PrintedParameter]]) -> Equation:
        return replace(self.application(parts), assigns=False)

    def read(self, parts: list[Token]) -> Equation:
        return _access("get", parts[0])

    def write(self, parts: list[Token]) -> Equation:
        primitive = "addupdate" if parts[1] == "+=" else "swap"
        return replace(_access(primitive, parts[0], parts[2]), assigns=False)

    def swap(self, parts: list[Token]) -> Equation:
        if parts[0] != parts[1]:
            raise Malformed("a swap must read what it writes.", _place(parts[1]))
        return _access("swap", parts[0], parts[2])

    def parameters(self, parts: list[Any]) -> list[PrintedParameter]:
        if parts[-1] != "]":
            raise Malformed(f"expected `]`, but found `{parts[-1]}`.", _place(parts[-1]))
        return parts[:-1]

    def parameter(self, parts: list[Any]) -> PrintedParameter:
        key, terms = parts[0], _flat(parts[1:])
        tokens = [term for term in terms if isinstance(term, Token)]
        if len(tokens) < len(terms):
            pieces = [t if isinstance(t, Lambda) else str(t) for t in terms]
            return PrintedParameter(key[:-1], "", pieces, _place(key))
        text, end = [], key.end_pos
        for token in tokens:
            text.append(token if token.start_pos == end else f" {token}")
            end = token.end_pos
        return PrintedParameter(key[:-1], "".join(text).strip(), [], _place(key))

    def free_text(self, parts: list[Token]) -> PrintedParameter:
        key, _, text = parts[0].partition("=")
        line, newline, indent = text.rpartition("\n")
        return PrintedParameter(
            key, line if newline and not indent.strip() else text, [], _place(parts[0])
        )

    def group(self, parts: list[Any]) -> _Brackets:
        if (closing := ")]}"["([{".index(parts[0])]) != parts[-1]:
            raise Malformed(f"expected `{closing}`, but found `{parts[-1]}`.", _place(parts[-1]))
        return _Brackets(_flat(parts))
