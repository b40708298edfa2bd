"""A ``shard_map`` as an ordinary graph, in which every device has its own copy of each operation.

A collective becomes sums, slices and concatenations of the devices' values. A loop, choice or call
with a collective in it becomes one operation that carries the values of all devices.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from numlens._ir import (
    Atom,
    Call,
    Cond,
    Constant,
    Graph,
    Operation,
    Scan,
    Value,
    While,
    all_operations,
    control_of,
    subgraphs,
)
from numlens._ir.rewrite import map_graphs

_COMBINED_BY = {"psum": "add", "psum_invariant": "add", "pmax": "max", "pmin": "min"}
_GATHERS = ("all_gather", "all_gather_invariant")
_COLLECTIVES = {*_COMBINED_BY, *_GATHERS, "axis_index", "reduce_scatter", "ppermute", "all_to_all"}
# These change only how a value is said to be spread over the mesh.
_PLACING = ("pvary", "pcast", "mesh_cast", "reshard", "sharding_constraint")
_PLACING_PARAMETERS = ("sharding", "out_sharding")
_AXIS_PARAMETERS = ("axis_name", "axes")
_COUNTS = ("num_consts", "num_carry", "cond_nconsts", "body_nconsts")

_PerDevice = list[Atom]


class _NotExpandable(Exception):
    """The body has an operation across devices whose meaning is not known here."""


def expanded(shard_map: Operation) -> Graph | None:
    """A graph with the operands and results of a ``shard_map``, or None if none can be made."""
    params = shard_map.params
    manual = params.get("newly_manual_axes")
    if not manual or not hasattr(params.get("mesh"), "shape"):
        return None
    sizes = {name: size for name, size in params["mesh"].shape.items() if name in manual}
    builder = _AllDevices(sizes)
    inputs = [Value(atom.type.unplaced) for atom in shard_map.inputs]
    try:
        shards = map(builder.shards, inputs, params["in_specs"])
        results = builder.run(params["graph"], list(shards))
    except _NotExpandable:
        return None
    outputs = list(map(builder.joined, results, params["out_specs"]))
    return Graph(inputs, builder.operations, outputs, params["graph"].name)


def _names(axes: object) -> tuple[object, ...]:
    """The mesh axes in a parameter, or in one entry of a ``PartitionSpec``."""
    return tuple(axes) if isinstance(axes, (tuple, list)) else () if axes is None else (axes,)


def _axes_of(operation: Operation) -> tuple[object, ...]:
    found = (operation.params[key] for key in _AXIS_PARAMETERS if key in operation.params)
    return _names(next(found, None))


class _AllDevices:
    """Writes the operations of one graph for all devices. ``sizes`` has the mesh's axes."""

    def __init__(self, sizes: dict[object, int]) -> None:
        self.operations: list[Operation] = []
        self._sizes = sizes
        grid = product(*map(range, sizes.values()))
        self._places = [dict(zip(sizes, place, strict=True)) for place in grid]
        self._devices = range(len(self._places))
        self._model = Operation("copy", [], [])  # New operations take its origin.

    def shards(self, whole: Atom, spec: Iterable[object]) -> _PerDevice:
        """Each device's part of an operand."""
        parts = [whole for _ in self._devices]
        for axis, entry in enumerate(spec):
            names = tuple(name for name in _names(entry) if name in self._sizes)
            parts = [self._part(parts[n], axis, n, names) for n in self._devices]
        return parts

    def joined(self, parts: _PerDevice, spec: Iterable[object]) -> Atom:
        """A result, put together from each device's part."""
        for axis, entry in enumerate(spec):
            if names := tuple(name for name in _names(entry) if name in self._sizes):
                parts = self._by_group(names, parts, self._concatenating(axis))
        return parts[0]

    def run(self, graph: Graph, args: Sequence[_PerDevice]) -> list[_PerDevice]:
        """Add a graph's operations, and give its outputs."""
        known: dict[Atom, _PerDevice] = dict(zip(graph.inputs, args, strict=True))

        def read(atom: Atom) -> _PerDevice:
            return known.get(atom) or [_unplaced(atom)] * len(self._devices)

        for operation in graph.operations:
            self._model = operation
            results = self._operation(operation, list(map(read, operation.inputs)))
            known.update(zip(operation.outputs, results, strict=True))
        return list(map(read, graph.outputs))

    def _operation(self, operation: Operation, args: list[_PerDevice]) -> list[_PerDevice]:
        if operation.primitive in _PLACING:
            return args
        if self._is_collective(operation):
            return self._collective(operation, args)
        inside = (op for graph in subgraphs(operation) for op in all_operations(graph))
        if any(map(self._is_collective, inside)):
            return self._shared(operation, args)
        params = _off_mesh(operation)
        copies = [
            self._add(operation.primitive, [arg[n] for arg in args], operation.outputs, params, n)
            for n in self._devices
        ]
        return [list(values) for values in zip(*copies, strict=True)]

    def _is_collective(self, operation: Operation) -> bool:
        across = any(name in self._sizes for name in _axes_of(operation))
        return across and operation.primitive not in _PLACING or operation.primitive == "shard_map"

    def _collective(self, operation: Operation, args: list[_PerDevice]) -> list[_PerDevice]:
        name, params, names = operation.primitive, operation.params, _axes_of(operation)
        known = name in _COLLECTIVES and all(each in self._sizes for each in names)
        if not known or "axis_index_groups" in params:
            raise _NotExpandable
        if name == "axis_index":
            return [[Constant.scalar(self._index(n, names), np.int32) for n in self._devices]]
        results = zip(args, operation.outputs, strict=True)
        return [self._exchanged(operation, names, parts, result) for parts, result in results]

    def _exchanged(
        self, operation: Operation, names: tuple[object, ...], parts: _PerDevice, result: Value
    ) -> _PerDevice:
        """What each device holds after a collective on one value."""
        name, params, devices = operation.primitive, operation.params, self._devices
        if name in _COMBINED_BY:
            return self._by_group(names, parts, self._combining(_COMBINED_BY[name]))
        if name == "ppermute":
            senders = {target: source for source, target in params["perm"]}
            zeros = Constant(result.type.unplaced, np.zeros(result.type.shape, result.type.dtype))
            sent = [(self._group(n, names), senders.get(self._index(n, names))) for n in devices]
            return [zeros if sender is None else parts[group[sender]] for group, sender in sent]
        if name == "reduce_scatter":
            totals = self._by_group(names, parts, self._combining("add"))
            new = [self._part(totals[n], params["scatter_dimension"], n, names) for n in devices]
        elif name == "all_to_all":
            split, join = params["split_axis"], self._concatenating(params["concat_axis"])
            new = [
                join([self._part(parts[other], split, n, names) for other in self._group(n, names)])
                for n in devices
            ]
        else:
            axis = params["all_gather_dimension"]
            if not params["tiled"]:
                shape = parts[0].type.shape
                parts = [self._reshaped(x, (*shape[:axis], 1, *shape[axis:])) for x in parts]
            new = self._by_group(names, parts, self._concatenating(axis))
        return [self._reshaped(part, result.type.shape) for part in new]

    def _shared(self, operation: Operation, args: list[_PerDevice]) -> list[_PerDevice]:
        """One loop, choice or call for all devices. They agree on its steps and its branch."""
        view, count = control_of(operation), len(self._devices)
        params = {key: n * count if key in _COUNTS else n for key, n in operation.params.items()}
        match view:
            case Call():
                primitive, params = "closed_call", {"graph": self._for_all(view.body)}
                args = view.arguments(args)
            case Scan() | While() | Cond():
                primitive, params = operation.primitive, map_graphs(params, self._for_all)
            case None:
                raise _NotExpandable
        if isinstance(view, While):
            del params["cond"].outputs[1:]
        operands = [atom for arg in args for atom in arg]
        if isinstance(view, Cond):
            del operands[1:count]
        models = [value for value in operation.outputs for _ in self._devices]
        results = self._add(primitive, operands, models, params)
        return [results[first : first + count] for first in range(0, len(results), count)]

    def _for_all(self, graph: Graph) -> Graph:
        """A graph with one input and one output for each of the given one's, and each device."""
        inner = _AllDevices(self._sizes)
        inputs = [[Value(value.type.unplaced) for _ in self._devices] for value in graph.inputs]
        results = inner.run(graph, [list(values) for values in inputs])
        return replace(
            graph,
            inputs=[value for values in inputs for value in values],
            operations=inner.operations,
            outputs=[atom for atoms in results for atom in atoms],
        )

    def _index(self, device: int, names: Sequence[object]) -> int:
        """A device's place along some axes of the mesh, of which the first counts most."""
        place = self._places[device]
        return reduce(lambda index, name: index * self._sizes[name] + place[name], names, 0)

    def _group(self, device: int, names: Sequence[object]) -> list[int]:
        """The devices that differ from one only along these axes, in their order."""
        others = [name for name in self._sizes if name not in names]
        alike = (n for n in self._devices if self._index(n, others) == self._index(device, others))
        return sorted(alike, key=lambda n: self._index(n, names))

    def _by_group(
        self, names: Sequence[object], parts: _PerDevice, join: Callable[[list[Atom]], Atom]
    ) -> _PerDevice:
        """For each device, what ``join`` makes of the parts of its group."""
        groups = [tuple(self._group(device, names)) for device in self._devices]
        joined = {group: join([parts[n] for n in group]) for group in dict.fromkeys(groups)}
        return [joined[group] for group in groups]

    def _combining(self, primitive: str) -> Callable[[list[Atom]], Atom]:
        return lambda parts: reduce(lambda x, y: self._add(primitive, [x, y], [x], {})[0], parts)

    def _concatenating(self, axis: int) -> Callable[[list[Atom]], Atom]:
        def concatenate(parts: list[Atom]) -> Atom:
            shape = list(parts[0].type.shape)
            shape[axis] *= len(parts)
            return self._moved("concatenate", parts, shape, {"dimension": axis})

        return concatenate

    def _part(self, whole: Atom, axis: int, device: int, names: Sequence[object]) -> Atom:
        """A device's share of one axis, which is split among its group."""
        if not names:
            return whole
        shape, ends = list(whole.type.shape), list(whole.type.shape)
        shape[axis] //= prod(self._sizes[name] for name in names)
        starts = [0] * len(shape)
        starts[axis] = self._index(device, names) * shape[axis]
        ends[axis] = starts[axis] + shape[axis]
        params = {"start_indices": tuple(starts), "limit_indices": tuple(ends)}
        return self._moved("slice", [whole], shape, {**params})

    def _reshaped(self, atom: Atom, shape: tuple[int, ...]) -> Atom:
        return self._moved("reshape", [atom], shape, {"new_sizes": shape})

    def _moved(
        self, primitive: str, operands: list[Atom], shape: Sequence[int], params: dict[str, object]
    ) -> Atom:
        model = Value(operands[0].type._replace(shape=tuple(shape)))
        return self._add(primitive, operands, [model], params)[0]

    def _add(
        self,
        primitive: str,
        operands: list[Atom],
        models: Sequence[Atom],
        params: dict[str, object],
        device: int | None = None,
    ) -> list[Atom]:
        """Add an operation whose results have the types of ``models``, and give the results."""
        results = [Value(model.type.unplaced) for model in models]
        self.operations.append(
            replace(
                self._model,
                primitive=primitive,
                inputs=operands,
                outputs=results,
                params=params,
                traced_as=None,  # Its equation can run only within the mesh.
                device=device,
            )
        )
        return list(results)


def _unplaced(atom: Atom) -> Atom:
    return replace(atom, type=atom.type.unplaced)


def _off_mesh(operation: Operation) -> dict[str, object]:
    """The parameters of an operation with no collective in it, for a single device."""
    params = map_graphs(operation.params, _AllDevices({})._for_all)
    return {key: value for key, value in params.items() if key not in _PLACING_PARAMETERS}
