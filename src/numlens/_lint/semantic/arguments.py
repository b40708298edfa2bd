"""A call's arguments, matched to parameters and evaluated only when they are asked for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import UNKNOWN, AbstractValue, join, set_at
from numlens._lint.semantic.views import Expression
from numlens._lint.summary.terms import Term

Evaluate = Callable[[Term, LexicalScope], AbstractValue]


class Arguments(NamedTuple):
    """Those of one call, or of a partial and of the call that completes it."""

    evaluate: Evaluate
    positional: list[Expression]
    keywords: dict[str, Expression]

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

    @property
    def first(self) -> Expression | None:
        """The first argument, whether it is passed by position or by name."""
        return next(iter([*self.positional, *self.keywords.values()]), None)

    def find(self, position: int | None, name: str = "") -> Expression | None:
        if name in self.keywords:
            return self.keywords[name]
        if position is None or not 0 <= position < len(self.positional):
            return None
        if any(item.term[0] == "star" for item in self.positional[: position + 1]):
            return None
        return self.positional[position]

    def get(self, position: int | None, name: str = "") -> AbstractValue | None:
        """The argument at ``position`` or called ``name``; None if none is seen to be passed."""
        if (argument := self.find(position, name)) is not None:
            return self.value(argument)
        if "**" in self.keywords:
            mapping = self.value(self.keywords["**"])
            pairs = zip(mapping.keys or (), mapping.items or (), strict=False)
            found = [item for key, item in pairs if key.literal == name]
            return join(found) if found else None
        return None

    def at(self, position: int | None, name: str = "") -> AbstractValue:
        return self.get(position, name) or UNKNOWN

    def named(self, name: str, parameters: Sequence[str]) -> AbstractValue | None:
        return self.get(parameters.index(name) if name in parameters else None, name)

    def value(self, argument: Expression) -> AbstractValue:
        """An argument's value, whose literals remember that they were passed here."""
        return set_at(self.evaluate(argument.term, argument.scope), argument.scope, argument.line)

    def values(self) -> list[AbstractValue]:
        """Of the positional arguments."""
        return [self.evaluate(item.term, item.scope) for item in self.positional]
