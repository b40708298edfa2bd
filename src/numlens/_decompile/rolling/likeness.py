"""Checking that one body is right for every iteration of a repeat.

Iterations with equal types and parameters need no more. For any other, such as a leaf of another
shape, the body's source is traced at those types, and must give that iteration's operations.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby

from numlens._decompile.plain import as_function
from numlens._decompile.rolling.expand import RESHAPING
from numlens._decompile.rolling.repeat import MOVABLE, Repeat
from numlens._decompile.rolling.thresholds import MOST_FAILED_CHECKS
from numlens._decompile.simplify import Simplifier
from numlens._decompile.simplify.equality import compute_alike
from numlens._ir import Atom, Graph, Operation, fingerprint, frozen, subgraphs
from numlens._jax.trace.live import read_function
from numlens._jax.trace.rule_equality import differentiate_alike

# The commonest, whose parameters have no float or graph, and so can be compared as they are.
_WITH_PLAIN_PARAMETERS = RESHAPING | {"dot_general", "integer_pow", "reduce_max", "reduce_sum"}


class Likeness:
    """Checks the repeats of one graph. ``last_uses`` has where each value is last read."""

    def __init__(self, last_uses: Mapping[Atom, int]) -> None:
        self._last_uses = last_uses
        self._checks_left = MOST_FAILED_CHECKS
        self._fingerprints: dict[Hashable, int] = {}
        self._graph_numbers: dict[Graph, int] = {}
        self._calls: dict[Hashable, list[Operation]] = {}

    def parts(self, repeat: Repeat, is_wanted: Callable[[Repeat], bool]) -> Iterator[Repeat]:
        """The wanted parts of a repeat for each of which one body does, with their models set."""
        if not is_wanted(repeat):
            return
        signatures = self._signatures(repeat)
        if len(set(signatures)) == 1:
            yield repeat
            return
        repeat.model, repeat.has_one_signature = _model(repeat, signatures), False
        fitting = self._fitting(repeat, signatures)
        if fitting == set(signatures):
            yield repeat
            return
        first = 0
        for _, run in groupby(signatures, lambda each: each in fitting if fitting else each):
            count = len(list(run))
            yield from self.parts(repeat.part(first, first + count), is_wanted)
            first += count

    def _signatures(self, repeat: Repeat) -> list[int]:
        """A number for each iteration, which is equal for equal types and parameters."""
        numbers: dict[Hashable, int] = {}
        varying = [*repeat.carries, *repeat.items]
        signatures = (
            (*[repeat.input_type(column, n) for column in varying], *map(self._detail, operations))
            for n, operations in enumerate(repeat.iterations)
        )
        return [numbers.setdefault(signature, len(numbers)) for signature in signatures]

    def _detail(self, op: Operation) -> Hashable:
        params, types = op.params, [value.type for value in op.outputs]
        if op.primitive in MOVABLE:  # Where it starts is an operand of the body.
            inner = [amount for *_, amount in params.get("padding_config", ())]
            rest = params.keys() - {"start_indices", "limit_indices", "padding_config"}
            return *types, *inner, frozen({key: params[key] for key in rest})
        if not params:
            return tuple(types)
        if op.primitive in _WITH_PLAIN_PARAMETERS:
            return *types, *params.items()
        if not any(subgraphs(op)):
            return *types, frozen(params)
        key = op.primitive, frozen({k: v for k, v in params.items() if k != "rule"}, self._number)
        known = self._calls.setdefault(key, [])
        first = next((call for call in known if differentiate_alike(call, op)), op)
        if first is op and op not in known:
            known.append(op)
        return *types, first

    def _number(self, graph: Graph) -> int:
        if graph not in self._graph_numbers:
            numbers = self._fingerprints
            self._graph_numbers[graph] = numbers.setdefault(fingerprint(graph), len(numbers))
        return self._graph_numbers[graph]

    def _fitting(self, repeat: Repeat, signatures: Sequence[int]) -> set[int]:
        """The signatures that the model's source is right for. Empty if it cannot be tried."""
        if repeat.is_effectful or repeat.moves or self._checks_left <= 0:
            return set()
        carried = {column.source for column in repeat.carries}
        slots = [
            slot
            for slot, values in enumerate(repeat.results)
            if slot in carried or any(self._last_uses.get(x, 0) >= repeat.end for x in values)
        ]
        plain = Simplifier().simplify(repeat.body().graph(slots))
        repeat.borrows_shapes = any(op.primitive == "broadcast_in_dim" for op in plain.operations)
        fitting = {signatures[repeat.model]}
        with warnings.catch_warnings(action="ignore"):
            try:
                function = as_function(repeat.body().graph(slots), literal=False)
            except Exception:  # noqa: BLE001 - what cannot be written is reported at its own place
                return set()
            for signature in dict.fromkeys(signatures):
                if signature in fitting or self._checks_left <= 0:
                    continue
                if _gives(function, repeat.body(signatures.index(signature)).graph(slots)):
                    fitting.add(signature)
                else:
                    self._checks_left -= 1
        return fitting


def _model(repeat: Repeat, signatures: Sequence[int]) -> int:
    """An iteration with the commonest signature, but without an axis of one, which is special."""
    counts = Counter(signatures)

    def rank(iteration: int) -> tuple[bool, int, int]:
        shapes = [column.atoms[iteration].type.shape for column in repeat.items]
        is_general = all(shape and 1 not in shape for shape in shapes)
        return is_general, counts[signatures[iteration]], iteration

    return max(range(len(repeat)), key=rank)


def _gives(function: Callable[..., object], graph: Graph) -> bool:
    try:
        traced = read_function(function, [value.type for value in graph.inputs])
    except Exception:  # noqa: BLE001 - however the source fails, it is not right there
        return False
    types = [[atom.type.dtype_shape_weak for atom in each.outputs] for each in (traced, graph)]
    return types[0] == types[1] and compute_alike(traced, graph)
