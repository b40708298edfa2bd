"""Operands called ``_``.

JAX names a ``jit``'s inner results after the outer ones, so one that the caller drops is ``_``
inside as well, even where it is used. Values that are really dropped have the same name.
"""

from collections.abc import Sequence

from numlens._ir import Type, Value
from numlens._jax.printed.extract import Malformed
from numlens._jax.printed.tree import Lambda, Word


class Underscores:
    """The values called ``_`` in one jaxpr that a use of that name could mean."""

    def __init__(self, jaxpr: Lambda, results: Sequence[Type | None]) -> None:
        pairs = zip(jaxpr.outputs, results, strict=False)
        self._returned = {type_ for word, type_ in pairs if word.text == "_"}
        self._values: list[Value] = []
        self._doubtful: set[Value] = set()

    def define(self, value: Value, doubtful: bool = False) -> None:
        if value.producer is None or value.type in self._returned:
            self._values.append(value)
            if doubtful:
                self._doubtful.add(value)

    def result(self, word: Word, type_: Type | None) -> tuple[Value, bool]:
        """What a result may be, and whether that is in doubt, which matters if it is used."""
        fitting = [value for value in self._values if value.type == type_]
        if not fitting:
            raise Malformed("no value called _ has the type of this result.", word.place)
        return fitting[-1], len(fitting) > 1 or fitting[-1] in self._doubtful

    def operand(self, word: Word) -> Value:
        if len(self._values) != 1 or self._doubtful:
            raise ambiguity(word)
        return self._values[0]


def ambiguity(word: Word) -> Malformed:
    return Malformed(
        "the text does not show which of the values called _ is meant. Give that one a name, or "
        "print the jaxpr with pretty_print(custom_pp_eqn_rules=False).",
        word.place,
    )
