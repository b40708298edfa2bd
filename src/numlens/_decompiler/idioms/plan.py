"""Choosing an idiom for each operation of a simplified graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from numlens._decompiler.idioms import (
    activations,
    contractions,
    indexing,
    keys,
    library,
    reductions,
    shapes,
)
from numlens._decompiler.idioms.confirm import Retracer
from numlens._decompiler.idioms.elementwise import Elementwise
from numlens._decompiler.simplify import Simplifier
from numlens._decompiler.syntax import Code, NoLiteral, Slot
from numlens._ir import Atom, Graph, Operation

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

    def plan(
        self, graph: Graph, results: Sequence[Atom], used: set[Atom]
    ) -> list[tuple[Operation, Code | None]]:
        """The operations to write, each with its idiom if it has one. Adds to ``used``."""
        uses = Counter(atom for operation in graph.operations for atom in operation.inputs)
        uses.update(results)
        needed = set(results)
        plan = []
        for operation in reversed(graph.operations):
            if not operation.effectful and needed.isdisjoint(operation.outputs):
                continue
            idiom = self._choose(operation, uses)
            if idiom is None:
                needed.update(operation.inputs)
            else:
                needed.update([part.atom for part in idiom.parts if type(part) is Slot])
            plan.append((operation, idiom))
        used |= needed
        return plan[::-1]

    def _choose(self, operation: Operation, uses: Counter[Atom]) -> Code | None:
        try:
            for code in self._proposals(operation):
                covered = self._retracer.confirm(code, operation)
                if covered is not None and _is_sole_user(operation, covered, uses):
                    return code
            return self._elementwise.spell(operation)
        except NoLiteral:
            return None

    def _proposals(self, operation: Operation) -> Iterator[Code]:
        if len(operation.outputs) == 1 and (call := self._inlined.get(operation.outputs[0])):
            yield from library.propose(call)
        if operation.primitive in _CALLS and not operation.backward:
            yield from library.propose(operation)
        for proposer in _PROPOSERS.get(operation.primitive, ()):
            yield from proposer(operation)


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
