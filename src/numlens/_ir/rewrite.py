"""What passes over a graph share: following uses, finding repeats, copying and replacing."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numlens._ir.graph import Atom, Graph, Operation, Value
from numlens._ir.walk import frozen

# Two of these with equal operands may still differ, or must stay apart.
_UNREPEATABLE = frozenset({"rng_uniform", "optimization_barrier", "copy", "create_token"})
_SHARDING_PARAMETERS = frozenset({"sharding", "out_sharding"})


def is_sharded(operation: Operation) -> bool:
    """Whether an operation also places its result on a mesh, so does more than its name says."""
    return not _SHARDING_PARAMETERS.isdisjoint(operation.params)


def made_by(atom: Atom, *primitives: str) -> Operation | None:
    """The operation that made ``atom``, if it is one of ``primitives`` and is not sharded."""
    producer = atom.producer if type(atom) is Value else None
    if producer is None or producer.primitive not in primitives or is_sharded(producer):
        return None
    return producer


def prune(operations: Sequence[Operation], results: Iterable[Atom]) -> list[Operation]:
    """The operations that ``results`` need, and those with effects, in their order."""
    needed = set(results)
    kept = []
    for operation in reversed(operations):
        if operation.effectful or not needed.isdisjoint(operation.outputs):
            needed.update(operation.inputs)
            kept.append(operation)
    return kept[::-1]


def in_order_of_use(graph: Graph) -> Graph:
    """What the outputs need, in an order that depends on nothing but how the data flows."""
    ordered: dict[Operation, None] = {}
    pending = [atom.producer for atom in graph.outputs if isinstance(atom, Value)]
    while pending:
        operation = pending[-1]
        operands = operation.inputs if operation and operation not in ordered else ()
        producers = (atom.producer for atom in operands if isinstance(atom, Value))
        if missing := [each for each in producers if each and each not in ordered]:
            pending += missing
        elif done := pending.pop():
            ordered[done] = None
    return Graph(graph.inputs, list(ordered), graph.outputs)


def dependents(
    operations: Iterable[Operation],
    sources: Iterable[Atom],
    follows: Callable[[Operation], object] | None = None,
) -> Iterator[Operation]:
    """The operations that use ``sources``, directly or through one another, in their order.

    ``follows`` is asked once about each such operation. If it says no, the operation is left out
    and its results are not followed.
    """
    reached = set(sources)
    for operation in operations:
        if not reached.isdisjoint(operation.inputs) and (follows is None or follows(operation)):
            reached.update(operation.outputs)
            yield operation


def repeat_key(operation: Operation, operands: Iterable[Hashable]) -> Hashable | None:
    """Equal for operations whose results are interchangeable; None if no other can replace it.

    ``operands`` has a key for each operand, which is equal for equal operands.
    """
    if operation.effectful or operation.primitive in _UNREPEATABLE or not operation.outputs:
        return None
    type_, params = operation.type, operation.params
    if type_.kind != "array":
        return None
    return (
        operation.primitive,
        *operands,
        type_.dtype_shape_weak,
        frozen(params) if params else None,
    )


def first_equals(operations: Iterable[Operation]) -> dict[Value, Value]:
    """For each result, the first result that is computed in the same way, which may be itself."""
    first: dict[Value, Value] = {}
    known: dict[Hashable, list[Value]] = {}
    for operation in operations:
        operands = [first.get(a, a) if type(a) is Value else frozen(a) for a in operation.inputs]
        key = repeat_key(operation, operands)
        earlier = operation.outputs if key is None else known.setdefault(key, operation.outputs)
        first.update(zip(operation.outputs, earlier, strict=True))
    return first


def inline(
    graph: Graph,
    args: Sequence[Atom],
    add: Callable[[Operation, list[Atom]], Sequence[Atom]],
    atoms: dict[Atom, Atom] | None = None,
) -> list[Atom]:
    """Repeat a graph's operations elsewhere, on ``args``, and give what its outputs became.

    ``add`` gets each operation with its new operands, adds whatever is to stand for it, and gives
    the new results. ``atoms`` receives what each of the graph's values became.
    """
    became = {} if atoms is None else atoms
    became.update(zip(graph.inputs, args, strict=True))
    for operation in graph.operations:
        results = add(operation, [became.get(atom, atom) for atom in operation.inputs])
        became.update(zip(operation.outputs, results, strict=True))
    return [became.get(atom, atom) for atom in graph.outputs]


def fresh(value: Value) -> Value:
    """A new value with the same type and names, which nothing makes yet."""
    return Value(value.type, value.name, hint=value.hint, elided=value.elided)


def copied(operation: Operation, operands: Sequence[Atom]) -> Operation:
    """The same operation on other operands, with fresh results."""
    return replace(operation, inputs=list(operands), outputs=list(map(fresh, operation.outputs)))


def with_subgraphs(operation: Operation, change: Callable[[Graph], Graph]) -> Operation:
    """The same operation, operands and results, with ``change`` applied to each graph it holds.

    The new operation becomes the producer of the results.
    """
    return replace(operation, params=map_graphs(operation.params, change))


def map_graphs(params: Mapping[str, Any], change: Callable[[Graph], Graph]) -> dict[str, Any]:
    """An operation's parameters, with ``change`` applied to each graph among them."""

    def changed(value: object) -> object:
        if isinstance(value, Graph):
            return change(value)
        if isinstance(value, tuple) and value and isinstance(value[0], Graph):
            return tuple(map(changed, value))
        return value

    return {key: changed(value) for key, value in params.items()}


def substitute(operations: Iterable[Operation], old: Atom, new: Value) -> None:
    """Put ``new`` in place of ``old`` among these operations' operands and results, in place."""
    for operation in operations:
        operation.inputs[:] = [new if atom is old else atom for atom in operation.inputs]
        if old in operation.outputs:
            operation.outputs[:] = [new if value is old else value for value in operation.outputs]
            new.producer = operation


def splice(graph: Graph, root: Operation, operations: Sequence[Operation], result: Atom) -> None:
    """Replace ``root``, which has one result, by ``operations``, in place.

    Whatever used the root's result keeps that ``Value``, which now stands for ``result``.
    """
    [kept] = root.outputs
    new = list(operations)
    if any(result in operation.outputs for operation in new):
        substitute(new, result, kept)
    else:
        new.append(Operation("copy", [result], [kept], origin=root.origin))
    place = graph.operations.index(root)
    graph.operations[place : place + 1] = new
