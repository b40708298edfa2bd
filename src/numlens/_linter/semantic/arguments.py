"""A call's arguments, matched to parameters and evaluated only when they are asked for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numlens._linter.semantic.project import Call, Scope
from numlens._linter.semantic.values import UNKNOWN, Value, join, set_at
from numlens._linter.summary.terms import Term

Evaluate = Callable[[Term, Scope], Value]


class Argument(NamedTuple):
    term: Term
    call: Call


class Arguments(NamedTuple):
    evaluate: Evaluate
    positional: list[Argument]
    keywords: dict[str, Argument]

    @staticmethod
    def of(evaluate: Evaluate, call: Call) -> "Arguments":
        positional = [Argument(term, call) for term in call.term[2]]
        keywords = {name: Argument(term, call) for name, term in call.term[3].items()}
        return Arguments(evaluate, positional, keywords)

    def after(self, earlier: "Arguments") -> "Arguments":
        """These arguments, following those that were bound before."""
        positional = earlier.positional + self.positional
        return Arguments(self.evaluate, positional, earlier.keywords | self.keywords)

    def without_first(self) -> "Arguments":
        return self._replace(positional=self.positional[1:])

    @property
    def is_open(self) -> bool:
        """Whether ``*args`` or ``**kwargs`` may hold more."""
        return "**" in self.keywords or any(item.term[0] == "star" for item in self.positional)

    def find(self, position: int | None, name: str = "") -> Argument | None:
        if name in self.keywords:
            return self.keywords[name]
        if position is None or not 0 <= position < len(self.positional):
            return None
        if any(item.term[0] == "star" for item in self.positional[: position + 1]):
            return None
        return self.positional[position]

    def get(self, position: int | None, name: str = "") -> Value | None:
        """The argument at ``position`` or called ``name``; None if none is seen to be passed."""
        if (argument := self.find(position, name)) is not None:
            return self.value(argument)
        if "**" in self.keywords:
            mapping = self.value(self.keywords["**"])
            pairs = zip(mapping.keys or (), mapping.items or (), strict=False)
            found = [item for key, item in pairs if key.literal == name]
            return join(found) if found else None
        return None

    def at(self, position: int | None, name: str = "") -> Value:
        return self.get(position, name) or UNKNOWN

    def named(self, name: str, parameters: Sequence[str]) -> Value | None:
        return self.get(parameters.index(name) if name in parameters else None, name)

    def value(self, argument: Argument) -> Value:
        scope = argument.call.scope
        return set_at(self.evaluate(argument.term, scope), scope, argument.call.span[0])

    def values(self) -> list[Value]:
        """Of the positional arguments."""
        return [self.evaluate(item.term, item.call.scope) for item in self.positional]
