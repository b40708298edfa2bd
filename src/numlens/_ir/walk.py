"""Visiting and comparing graphs."""

from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np

from numlens._ir.graph import Atom, Constant, Graph, Operation, Value


def subgraphs(operation: Operation) -> Iterator[Graph]:
    """The graphs that an operation holds."""
    for value in operation.params.values():
        if isinstance(value, Graph):
            yield value
        elif isinstance(value, tuple) and value and isinstance(value[0], Graph):
            yield from (graph for graph in value if graph is not None)


def all_operations(graph: Graph) -> Iterator[Operation]:
    """Every operation at any depth. A graph that is used in many places is visited once."""
    seen, pending = {graph}, [graph]
    while pending:
        for operation in pending.pop().operations:
            yield operation
            for inner in subgraphs(operation) if operation.params else ():
                if inner not in seen:
                    seen.add(inner)
                    pending.append(inner)


def fingerprint(graph: Graph) -> Hashable:
    """Equal for graphs that compute alike, whatever their names, weak types and custom rules."""
    places: dict[Value, int] = {value: place for place, value in enumerate(graph.inputs)}

    def refer(atom: Atom) -> Hashable:
        return places[atom] if isinstance(atom, Value) else frozen(atom)

    steps = []
    for operation in graph.operations:
        params = {key: value for key, value in operation.params.items() if key not in _INCIDENTAL}
        types = tuple(value.type.dtype_shape for value in operation.outputs)
        inputs = tuple(map(refer, operation.inputs))
        steps.append((operation.primitive, inputs, frozen(params, fingerprint), types))
        for value in operation.outputs:
            places[value] = len(places)
    signature = tuple(value.type.dtype_shape for value in graph.inputs)
    return signature, tuple(steps), tuple(map(refer, graph.outputs))


_INCIDENTAL = ("rule", "weak_type")


def frozen(value: object, graph_key: Callable[[Graph], Hashable] = id) -> Hashable:
    """A hashable stand-in for a parameter or a constant. NaN equals NaN; 0.0 is not -0.0."""
    if value is None or isinstance(value, (int, str, np.dtype)):
        return value
    if isinstance(value, tuple):
        return tuple([frozen(item, graph_key) for item in value])
    if isinstance(value, Mapping):
        return tuple([(key, frozen(value[key], graph_key)) for key in sorted(value, key=str)])
    if isinstance(value, Graph):
        return graph_key(value)
    if isinstance(value, Constant):
        return frozen(value.data)
    if isinstance(value, (float, complex, np.ndarray, np.generic)):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    try:
        hash(value)
    except TypeError:
        return id(value), None
    return type(value).__name__, value
