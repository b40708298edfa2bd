"""The rules about random numbers, which share one search for seeds and draws."""

from collections.abc import Iterator

from numlens._lint.rules import ranks, seed_order, seed_sources
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.generators import Randomness


def check(checker: Checker) -> Iterator[Violation]:
    randomness = Randomness(checker)
    for rule in (seed_order, seed_sources, ranks):
        yield from rule.check(checker, randomness)
