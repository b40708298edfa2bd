"""Giving values the names that they have in the user's source, and pairing cotangents with them.

Many operations share the span of one assigned expression. The assigned value is the one that
leaves it: an operation made elsewhere uses it. Backward operations keep the span of the forward
expression, and the backward value that enters a span is the cotangent of the value that left it.
"""

import re
from collections import Counter
from collections.abc import Sequence

from numlens._decompiler.read import internals
from numlens._decompiler.read.source import Source, Targets, source_of
from numlens._ir import Graph, Operation, Origin, Value

_PATH_WORD = re.compile(r"[^\W\d]\w*")
_ITEM = re.compile(r"(\w+)\[(\d+)\]")
_ACTIVATIONS = frozenset({"tanh", "logistic", "custom_jvp_call", "jit"})


def name_inputs(inputs: Sequence[Value], paths: Sequence[str] | None, place: str) -> None:
    """Name a graph's inputs from their paths, such as ``state[0]`` or ``params['w']``."""
    if not paths or len(paths) != len(inputs):
        return
    items = [_ITEM.fullmatch(path) for path in paths]
    counts = Counter(item[1] for item in items if item)
    source, line = _definition(place) if counts else (Source(), 0)
    for value, path, item in zip(inputs, paths, items, strict=True):
        if item is None:
            value.name = next(reversed(_PATH_WORD.findall(path)), None)
        elif len(names := source.unpacked.get(line, {}).get(item[1], ())) == counts[item[1]]:
            value.name = names[int(item[2])] if int(item[2]) < len(names) else None
        elif "args" not in item[1]:
            value.hint = f"{item[1]}_{item[2]}"


def declared_parameters(place: str) -> tuple[str, ...]:
    """The parameters of the function defined at ``file:line``, for where JAX has lost them."""
    source, line = _definition(place)
    return source.parameters.get(line, ())


def _definition(place: str) -> tuple[Source, int]:
    file, _, line = place.rpartition(":")
    return (source_of(file), int(line)) if line.isdigit() else (Source(), 0)


def name_values(graph: Graph) -> None:
    if any(operation.origin for operation in graph.operations):
        _Naming(graph).run()


class _Naming:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.sources: dict[str, Source] = {}
        self.crossings: dict[tuple[Origin, Origin | None], list[Origin]] = {}
        self.assigned: dict[Origin, Targets] = {}
        # The forward values that left each place, in order, with repeats where a loop returned.
        self.left: dict[Origin, dict[Value, None]] = {}

    def run(self) -> None:
        forward = [op for op in self.graph.operations if not op.backward]
        for operation in forward:
            for atom in operation.inputs:
                if isinstance(atom, Value):
                    self._leave(atom, operation.origin)
        claimed = set(self.left)
        for atom in self.graph.outputs:
            if not isinstance(atom, Value) or not (op := atom.producer) or not op.origin:
                continue
            # Further results from one place are what differentiation saved.
            if op.origin not in claimed or len(op.outputs) > 1:
                self._leave(atom, None)
                claimed.add(op.origin)
        # In a higher derivative, one span has the cotangents of several passes.
        backward = [op.equation for op in self.graph.operations if op.backward]
        if backward and max(map(internals.derivative_order, (backward[0], backward[-1]))) <= 1:
            self._pair_cotangents(forward)

    def _crossed(self, inner: Origin, other: Origin | None) -> list[Origin]:
        """The places around ``inner`` that are not around ``other``, outermost first."""
        places = self.crossings.get((inner, other))
        if places is None:
            shared = set(other.outwards()) if other else set()
            places = [place for place in inner.outwards() if place not in shared][::-1]
            self.crossings[inner, other] = places
        return places

    def _targets(self, place: Origin) -> Targets:
        if place not in self.assigned:
            if place.path not in self.sources:
                self.sources[place.path] = source_of(place.path)
            self.assigned[place] = self.sources[place.path].targets.get(place.span, ())
        return self.assigned[place]

    def _leave(self, value: Value, user: Origin | None) -> None:
        producer = value.producer
        if producer is None or producer.origin is None or producer.backward:
            return
        if producer.origin is user:
            return
        for place in self._crossed(producer.origin, user):
            self.left.setdefault(place, {})[value] = None
            if value.name is None and (targets := self._targets(place)):
                name = _pick(targets, value, producer)
                # A library's variable is worth a name, but not a statement of its own.
                if place.installed:
                    value.hint = value.hint or (name if name and len(name) > 2 else None)
                else:
                    value.name = name

    def _pair_cotangents(self, forward: list[Operation]) -> None:
        stands_for = _shared_cotangents(forward)
        for operation in self.graph.operations:
            if not operation.backward or operation.origin is None:
                continue
            if operation.primitive == "add_any":
                continue
            for atom in operation.inputs:
                if isinstance(atom, Value) and atom.primal is None and atom.producer:
                    source = atom.producer
                    if source.backward and source.origin is not operation.origin:
                        primal = self._primal(atom, operation.origin, source.origin)
                        atom.primal = primal and stands_for.get(primal, primal)

    def _primal(self, cotangent: Value, entered: Origin, source: Origin | None) -> Value | None:
        for place in self._crossed(entered, source):
            values = self.left.get(place, {})
            # A loop may leave one place many times, but under one name; unlike names are a tuple.
            last = next(reversed(values), None)
            if last and last.type[:2] == cotangent.type[:2] and len(self._targets(place)) < 2:
                return last
        return None


def _pick(targets: Targets, value: Value, producer: Operation) -> str | None:
    """The target that receives ``value``. Tuples line up with one operation's results."""
    outputs = producer.outputs
    if len(outputs) == 1:
        return targets[0] if len(targets) == 1 else None
    place = outputs.index(value)
    # Differentiation appends residuals to the results, and fori_loop prepends its counters.
    if producer.callee == "fori_loop":
        place -= len(outputs) - len(targets)
    return targets[place] if 0 <= place < len(targets) <= len(outputs) else None


def _shared_cotangents(forward: list[Operation]) -> dict[Value, Value]:
    """For each unnamed term of a sum, the sum: the two have one cotangent."""
    uses = Counter(atom for operation in forward for atom in operation.inputs)
    shared: dict[Value, Value] = {}
    for operation in reversed(forward):
        if not operation.outputs or not operation.inputs:
            continue
        result, first = operation.outputs[0], operation.inputs[0]
        if operation.primitive in ("add", "sub"):
            for term in operation.inputs if operation.primitive == "add" else [first]:
                unnamed = isinstance(term, Value) and term.name is None and uses[term] == 1
                if unnamed and isinstance(term, Value) and term.type[:2] == result.type[:2]:
                    shared[term] = shared.get(result, result)
        elif operation.primitive in _ACTIVATIONS and result.name and isinstance(first, Value):
            alike = first.type[:2] == result.type[:2] and len(operation.inputs) == 1
            first.hint = first.hint or (f"pre_{result.name}" if alike else None)
    return shared
