"""Remembering values, and bounding how far one question may reach.

In a large project nearly every function leads to every other. So a question follows only a few
hops between functions, and takes what lies beyond as unknown. A value that was cut short in that
way is worked out again for a question that has more hops left.
"""

from collections.abc import Callable

from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import UNKNOWN, AbstractValue
from numlens._lint.summary.terms import Term

MOST_HOPS = 3
MOST_STEPS = 100  # Through assignments and calls, in a chain.

Subject = Term | tuple[LexicalScope, str]
"""A term, or a question about a scope, such as what it returns."""


class Memo:
    """The values worked out so far, and how far the current question has gone."""

    def __init__(self) -> None:
        # An entry has the hops at which it was cut short, or 0. It also holds its subject, so that
        # no other term can come to have the same identity.
        self._known: dict[object, tuple[AbstractValue, int, Subject]] = {}
        self._hops = 0
        self._steps = 0
        self._cuts = 0

    def clear(self) -> None:
        self._known.clear()

    def once(
        self,
        subject: Subject,
        work: Callable[[], AbstractValue],
        meanwhile: AbstractValue = UNKNOWN,
    ) -> AbstractValue:
        """The result of ``work`` for ``subject``. If it needs itself, it gets ``meanwhile``."""
        key = _key(subject)
        known = self._known.get(key)
        if known is not None:
            value, cut_at, _ = known
            if cut_at <= self._hops:
                self._cuts += cut_at > 0
                return value
        if self._steps > MOST_STEPS:
            return UNKNOWN
        self._known[key] = (meanwhile, 0, subject)
        cuts = self._cuts
        self._steps += 1
        try:
            value = work()
        except RecursionError:
            value = UNKNOWN
        finally:
            self._steps -= 1
        self._known[key] = (value, self._hops if self._cuts > cuts else 0, subject)
        return value

    def assume(self, subject: Subject, value: AbstractValue) -> None:
        """Give ``value`` to those who ask while ``subject`` is still being worked out."""
        self._known[_key(subject)] = (value, 0, subject)

    def hop(self, work: Callable[[], AbstractValue]) -> AbstractValue:
        """The result of ``work`` in another function, if the question may still go there."""
        if self._hops >= MOST_HOPS:
            self._cuts += 1
            return UNKNOWN
        self._hops += 1
        try:
            return work()
        finally:
            self._hops -= 1


def _key(subject: Subject) -> object:
    """A term counts by identity, since it is deep and may hold cycles."""
    return id(subject) if type(subject[0]) is str else subject
