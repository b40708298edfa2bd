"""Remembering values, and bounding how far one question may reach.

In a large project nearly every function leads to every other. So a question follows only a few
hops between functions, and takes what lies beyond as unknown. A value that was cut short in that
way is worked out again for a question that has more hops left.
"""

from collections.abc import Callable

from numlens._linter.semantic.project import Scope
from numlens._linter.semantic.values import UNKNOWN, Value

MOST_HOPS = 3
MOST_STEPS = 100  # Through assignments and calls, in a chain.


class Memo:
    def __init__(self) -> None:
        self._hops = 0
        self._steps = 0
        self._cuts = 0

    def once(
        self, scope: Scope, subject: object, work: Callable[[], Value], meanwhile: Value = UNKNOWN
    ) -> Value:
        """The result of ``work`` for a term or a key. If it needs itself, it gets ``meanwhile``."""
        key = subject if type(subject) is str else id(subject)
        known: tuple[Value, int, object] | None = scope.known.get(key)
        if known is not None and known[1] <= self._hops:
            self._cuts += known[1] > 0
            return known[0]
        if self._steps > MOST_STEPS:
            return UNKNOWN
        self.assume(scope, subject, meanwhile)
        cuts = self._cuts
        self._steps += 1
        try:
            value = work()
        except RecursionError:
            value = UNKNOWN
        finally:
            self._steps -= 1
        scope.known[key] = (value, self._hops if self._cuts > cuts else 0, subject)
        return value

    def assume(self, scope: Scope, subject: object, value: Value) -> None:
        # The entry holds the term, so that no other can come to have its identity.
        scope.known[subject if type(subject) is str else id(subject)] = (value, 0, subject)

    def hop(self, work: Callable[[], Value]) -> Value:
        """The result of ``work`` in another function, if the question may still go there."""
        if self._hops >= MOST_HOPS:
            self._cuts += 1
            return UNKNOWN
        self._hops += 1
        try:
            return work()
        finally:
            self._hops -= 1
