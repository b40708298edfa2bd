"""The places where the program sets an environment variable."""

from collections.abc import Iterator
from typing import NamedTuple

from numlens._linter.rules.check import Check
from numlens._linter.semantic.project import Scope
from numlens._linter.semantic.values import Value
from numlens._linter.summary.terms import ENVIRON, STORES, Span


class Assignment(NamedTuple):
    scope: Scope
    span: Span
    value: Value

    @property
    def text(self) -> str:
        """As much of the value as is known."""
        known = self.value.element or self.value
        return " ".join(str(constant.value) for constant in known.constants)


def assignments(check: Check, variable: str) -> Iterator[Assignment]:
    for scope in check.project.having(STORES.format(variable)):
        for owner, term, span, source, _ in scope.body.stores[variable]:
            if owner == ENVIRON:
                yield Assignment(scope, (*span[:2], *source[2:]), check.model.value(term, scope))
