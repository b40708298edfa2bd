"""Choosing an idiom for an operation of a simplified graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from numlens._decompile.idioms import (
    activations,
    contractions,
    indexing,
    keys,
    library,
    reductions,
    shapes,
)
from numlens._decompile.idioms.confirm import Retracer
from numlens._decompile.idioms.elementwise import Elementwise
from numlens._decompile.simplify import Simplifier
from numlens._decompile.syntax import Code, NoLiteral
from numlens._ir import Atom, Operation, Value

# A proposer may guess: only what the retracer confirms is used.
Proposer = Callable[[Operation], Iterable[Code]]

_PROPOSERS: dict[str, list[Proposer]] = {}
for _family in (activations, keys, reductions, indexing, contractions, shapes):  # Largest first.
    for _primitives, _proposer in _family.PROPOSERS:
        for _primitive in _primitives:
            _PROPOSERS.setdefault(_primitive, []).append(_proposer)

_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call")
# Doing these twice, inside an idiom and outside it, is not worth a reader's notice.
_FREE = ("reshape", "broadcast_in_dim", "transpose", "convert_element_type", "stop_gradient")


class Idioms:
    def __init__(self, simplifier: Simplifier) -> None:
        self._inlined = simplifier.inlined
        self._retracer = Retracer(simplifier)
        self._elementwise = Elementwise(self._retracer)

    def choose(
        self, operation: Operation, needed: Set[Atom], uses: Counter[Atom]
    ) -> tuple[Sequence[Value], Code] | None:
        """An idiom for the ``needed`` results of an operation, with the results that it gives."""
        try:
            for results, code in self._proposals(operation, needed):
                covered = self._retracer.confirm(code, results)
                if covered is not None and _is_sole_user(operation, covered, uses):
                    return results, code
            simple = self._elementwise.spell(operation)
        except NoLiteral:
            return None
        return simple and (operation.outputs, simple)

    def _proposals(
        self, operation: Operation, needed: Set[Atom]
    ) -> Iterator[tuple[Sequence[Value], Code]]:
        outputs = operation.outputs
        for value in outputs:
            call, results = self._inlined.get(value, (None, []))
            if call and needed & set(outputs) <= set(results) <= set(outputs):
                yield from ((results, code) for code in library.propose(call))
        if operation.primitive in _CALLS and not operation.backward:
            yield from ((outputs, code) for code in library.propose(operation))
        for proposer in _PROPOSERS.get(operation.primitive, ()):
            for code in proposer(operation):
                yield outputs, code


def _is_sole_user(root: Operation, covered: set[Operation], uses: Counter[Atom]) -> bool:
    """Whether the idiom repeats no work that is needed elsewhere, and hides no name."""
    costly = [
        value
        for operation in covered
        if operation is not root and operation.primitive not in _FREE
        for value in operation.outputs
        if value.type.inexact
    ]
    if not costly:
        return True
    inside = Counter(atom for operation in covered for atom in operation.inputs)
    own_name = root.outputs[0].name
    return all(uses[value] <= inside[value] and value.name in (None, own_name) for value in costly)
