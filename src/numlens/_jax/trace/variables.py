"""Giving values the names that they have in the user's source, and pairing cotangents with them.

Many operations share the span of one assigned expression. The assigned value is the one that
leaves it: an operation made elsewhere uses it. Backward operations keep the span of the forward
expression, and the backward value that enters a span is the cotangent of the value that left it.
"""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from numlens._ir import Atom, Graph, Operation, Origin, Value
from numlens._jax import internals
from numlens._jax.path_labels import keys_in, path_labels
from numlens._jax.trace.assignments import Source, Targets, source_of

_ITEM = re.compile(r"(\w+)\[(\d+)\]")
# JAX's functions that are worth naming a value after, when they have to be written out.
COMPOSITES = frozenset({"gelu", "softmax", "logsumexp", "standardize", "dot_product_attention"})
_EMPTY_NAMES = frozenset(
    {"ans", "mul", "out", "output", "outputs", "res", "result", "ret", "tmp", "val"}
)
_ACTIVATIONS = frozenset({"tanh", "logistic", "custom_jvp_call", "jit"})

_Kind = tuple[Origin | None, Hashable]


def name_inputs(inputs: Sequence[Value], paths: Sequence[str] | None, place: str) -> None:
    """Name a graph's inputs from their paths, such as ``state[0]`` or ``params['w']``."""
    if not paths or len(paths) != len(inputs):
        return
    items = [_ITEM.fullmatch(path) for path in paths]
    counts = Counter(item[1] for item in items if item)
    source, line = _definition(place) if counts else (Source(), 0)
    labels = path_labels(list(map(keys_in, paths)))
    for value, path, item, label in zip(inputs, paths, items, labels, strict=True):
        if item is None:
            value.name = path if path.isidentifier() else label or None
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


class Naming:
    """Names the values of one program's graphs. A forward body is seen before its backward one."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.crossings: dict[tuple[Origin, Origin | None], list[Origin]] = {}
        self.assigned: dict[Origin, Targets] = {}
        self.left: dict[Origin, Value] = {}  # The latest forward value to leave each place.
        self.stands_for: dict[Value, Value] = {}
        # The values that have left, by the place that made them and their type. A loop makes many.
        self.alike: dict[_Kind, dict[Value, None]] = {}

    def name_values(self, graph: Graph) -> None:
        forward = [op for op in graph.operations if op.origin and not op.backward]
        claimed = set()
        for operation in forward:
            for atom in operation.inputs:
                if (
                    isinstance(atom, Value)
                    and atom.producer
                    and self._leave(atom, operation.origin)
                ):
                    claimed.add(atom.producer.origin)
        for atom in graph.outputs:
            if not isinstance(atom, Value) or not (op := atom.producer):
                continue
            # Further results from one place are what differentiation saved.
            if op.origin not in claimed or len(op.outputs) > 1:
                self._leave(atom, None)
                claimed.add(op.origin)
        self.stands_for |= _shared_cotangents(forward)
        self.pair_cotangents(graph, ())

    def pair_cotangents(self, graph: Graph, inputs: Sequence[Value]) -> None:
        """``inputs`` are those of the graph's inputs that are known to be cotangents."""
        backward = [op for op in graph.operations if op.backward and op.origin]
        # In a higher derivative, one span has the cotangents of several passes.
        if any(internals.derivative_order(op.equation) > 1 for op in backward[:1] + backward[-1:]):
            return
        found: dict[Value, Value] = {}
        for operation in backward:
            for atom in operation.inputs if operation.primitive != "add_any" else ():
                if (
                    not isinstance(atom, Value)
                    or atom.primal
                    or atom in found
                    or not operation.origin
                ):
                    continue
                source = atom.producer
                if (
                    source.backward and source.origin is not operation.origin
                    if source
                    else atom in inputs
                ):
                    primal = self._primal(atom, operation.origin, source.origin if source else None)
                    found |= {atom: primal} if primal else {}
        self._pair_in_turn(found)
        if backward:
            _pair_gradients(graph)

    def _pair_in_turn(self, found: Mapping[Value, Value]) -> None:
        """``found`` has the last value of its kind for each cotangent. They come in reverse."""
        cotangents: dict[Value, list[Value]] = {}
        for cotangent, last in found.items():
            cotangents.setdefault(last, []).append(cotangent)
        for last, own in cotangents.items():
            alike = list(self.alike[_kind(last)])
            earlier = alike[alike.index(last) :: -1]
            each, left_over = divmod(len(own), len(earlier))
            if not (each and left_over):
                primals = [primal for primal in earlier for _ in range(max(each, 1))]
            else:  # The counts do not fit, but a name of the user's is the same each time.
                primals = [last] * len(own) if last.name else []
            for cotangent, primal in zip(own, primals, strict=False):
                cotangent.primal = self.stands_for.get(primal, primal)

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

    def _leave(self, value: Value, user: Origin | None) -> bool:
        """Name a value after the places that it leaves on its way to ``user``, if there are any."""
        producer = value.producer
        if producer is None or producer.origin in (None, user) or producer.backward:
            return False
        assert producer.origin is not None
        crossed = self._crossed(producer.origin, user)
        self.alike.setdefault(_kind(value), {})[value] = None
        for place in crossed:
            self.left[place] = value
            if value.name is None and (targets := self._targets(place)):
                name = _pick(targets, value, producer)
                # A library's variable is worth a name, but not a statement of its own.
                if place.installed:
                    value.hint = value.hint or (name if _is_telling(name, producer) else None)
                else:
                    value.name = name
        function = crossed[1].function if len(crossed) > 1 else producer.callee
        own = len(crossed) > 1 and not crossed[1].installed and user is not None
        if function and function.isidentifier() and (own or function in COMPOSITES):
            value.hint = value.hint or f"{function.strip('_')}_output"
        return True

    def _primal(self, cotangent: Value, entered: Origin, source: Origin | None) -> Value | None:
        for place in self._crossed(entered, source):
            last = self.left.get(place)  # A loop may leave a place many times, but under one name.
            if (
                last
                and last.type.dtype_shape == cotangent.type.dtype_shape
                and len(self._targets(place)) < 2
            ):
                return last
        return None


def _kind(value: Value) -> _Kind:
    return value.producer.origin if value.producer else None, value.type.dtype_shape


def _pair_gradients(graph: Graph) -> None:
    """Pair each input with its gradient, which leaves the backward pass where the input was read.

    Where an operation has two operands of one type, nothing shows which has the gradient.
    """
    readers: dict[_Kind, list[Value | None]] = {}
    leaving: dict[Atom, None] = dict.fromkeys(graph.outputs)
    for operation in graph.operations:
        if operation.backward:
            continue
        leaving.update(dict.fromkeys(operation.inputs))
        for atom in operation.inputs:
            if type(atom) is Value and atom.producer is None and atom.type.inexact:
                is_alone = sum(other.type == atom.type for other in operation.inputs) == 1
                known = readers.setdefault((operation.origin, atom.type.dtype_shape), [])
                known += [] if atom in known[-1:] else [atom if is_alone else None]
    gradients: dict[_Kind, list[Value]] = {}
    for operation in graph.operations:
        for value in operation.outputs if operation.backward and operation.origin else ():
            if value in leaving:
                gradients.setdefault(_kind(value), []).append(value)
    for kind, values in gradients.items():
        if len(inputs := readers.get(kind, [])) == len(values):
            for value, primal in zip(values, reversed(inputs), strict=True):
                value.primal = primal or value.primal


def _is_telling(name: str | None, producer: Operation) -> bool:
    """Whether a library's name for a value says more than one made from its operands would."""
    moved = producer.primitive in ("reshape", "broadcast_in_dim", "convert_element_type")
    return not moved and len(stem := (name or "").strip("_")) > 2 and stem not in _EMPTY_NAMES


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
                if (
                    unnamed
                    and isinstance(term, Value)
                    and term.type.dtype_shape == result.type.dtype_shape
                ):
                    shared[term] = shared.get(result, result)
        elif operation.primitive in _ACTIVATIONS and result.name and isinstance(first, Value):
            alike = first.type.dtype_shape == result.type.dtype_shape and len(operation.inputs) == 1
            first.hint = first.hint or (f"pre_{result.name}" if alike else None)
    return shared
