"""Which axes of a graph's inputs must have the same size, such as the rows of ``x`` and of ``y``.

This is a guess from how axes flow through the operations. A wrong guess never makes a program
wrong: JAX then rejects the trace with other sizes, and those sizes are checked.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from numlens._ir import Atom, Call, Cond, Constant, Graph, Operation, Scan, While, all_operations
from numlens._ir.control import control_of


class InputAxis(NamedTuple):
    place: int  # Of the input.
    axis: int


class AxisGroup(NamedTuple):
    """Axes that have one size. They are ``pinned`` if a constant array has that axis too."""

    size: int
    axes: tuple[InputAxis, ...]
    pinned: bool = False


_Axis = tuple[Atom, int]
_Pairs = Iterable[tuple[_Axis, _Axis]]
_CONSTANT = "constant"  # Stands for an axis of any constant array of some size.


def axis_groups(graph: Graph) -> list[AxisGroup]:
    """The groups, in the order of their first axes. Symbolic sizes are in none."""
    parents: dict[Hashable, Hashable] = {}

    def root(atom: Atom, axis: int) -> Hashable:
        key: Hashable = (
            (_CONSTANT, atom.type.shape[axis]) if type(atom) is Constant else (atom, axis)
        )
        path = []
        while key in parents:
            path.append(key)
            key = parents[key]
        parents.update(dict.fromkeys(path, key))
        return key

    for operation in all_operations(graph):
        for (a, i), (b, j) in _pairs(operation):
            if a.type.shape[i] == b.type.shape[j] and (old := root(a, i)) != (new := root(b, j)):
                is_constant = isinstance(new, tuple) and new[0] is _CONSTANT
                parents.update({old: new} if is_constant else {new: old})

    groups: dict[Hashable, AxisGroup] = {}
    for size, [(place, axis)], _ in ungrouped_axes(graph):
        key = root(graph.inputs[place], axis)
        group = groups.get(key) or AxisGroup(size, (), key == (_CONSTANT, size))
        groups[key] = group._replace(axes=(*group.axes, InputAxis(place, axis)))
    return list(groups.values())


def ungrouped_axes(graph: Graph) -> list[AxisGroup]:
    """Each axis of each input, as a group of its own."""
    return [
        AxisGroup(size, (InputAxis(place, axis),))
        for place, value in enumerate(graph.inputs)
        for axis, size in enumerate(value.type.shape)
        if isinstance(size, int)
    ]


def _pairs(operation: Operation) -> _Pairs:
    """Axes that have the same size in every call, if they have in this one."""
    inputs, outputs = operation.inputs, operation.outputs
    match control_of(operation):
        case Call() as call:
            return _aligned([*call.operands, *outputs], [*call.body.inputs, *call.body.outputs])
        case Cond() as cond:
            inner = [atom for graph in cond.branches for atom in (*graph.inputs, *graph.outputs)]
            return _aligned([*cond.operands, *outputs] * len(cond.branches), inner)
        case While() as loop:
            outer = [*inputs[len(loop.test_consts) :], *loop.carries, *loop.carries]
            return _aligned(outer, [*loop.body.inputs, *loop.body.outputs, *outputs])
        case Scan() as scan:
            return _of_scan(scan)
    if not outputs or not any(atom.type.shape for atom in inputs):
        return ()
    return _SPECIAL.get(operation.primitive, _by_position)(operation)


def _aligned(first: Sequence[Atom], second: Sequence[Atom]) -> Iterator[tuple[_Axis, _Axis]]:
    """The last axes of each atom, with those of its partner."""
    for a, b in zip(first, second, strict=False):
        yield from zip(_axes(a)[::-1], _axes(b)[::-1], strict=False)


def _axes(atom: Atom, without: Iterable[int] = ()) -> list[_Axis]:
    left_out = set(without)
    return [(atom, axis) for axis in range(len(atom.type.shape)) if axis not in left_out]


def _of_scan(scan: Scan) -> Iterator[tuple[_Axis, _Axis]]:
    operation, body = scan.operation, scan.body
    finals, stacked = scan.split_results(operation.outputs)
    yield from _aligned([*operation.inputs, *operation.outputs], [*body.inputs, *body.outputs])
    yield from _aligned(scan.carries, finals)
    steps = [(atom, 0) for atom in (*scan.xs, *stacked)]
    yield from zip(steps, steps[1:], strict=False)


def _by_position(operation: Operation) -> Iterator[tuple[_Axis, _Axis]]:
    """Each operand's axes with the result's; if they differ in number, those at each end."""
    result = operation.outputs[0]
    removed = operation.params.get("axes", ())  # By a reduction.
    for atom in (*operation.inputs, *operation.outputs[1:]):
        ours, theirs = _axes(atom), _axes(result)
        if len(ours) > len(theirs):
            ours = _axes(atom, removed)
        if len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)
            continue
        for end in (0, -1):
            while ours and theirs and _size(ours[end]) == _size(theirs[end]):
                yield ours.pop(end), theirs.pop(end)


def _size(axis: _Axis) -> int:
    return axis[0].type.shape[axis[1]]


def _of_transpose(operation: Operation) -> _Pairs:
    moved = [(operation.inputs[0], axis) for axis in operation.params["permutation"]]
    return zip(moved, _axes(operation.outputs[0]), strict=True)


def _of_broadcast(operation: Operation) -> _Pairs:
    kept = [(operation.outputs[0], axis) for axis in operation.params["broadcast_dimensions"]]
    return zip(_axes(operation.inputs[0]), kept, strict=True)


def _of_contraction(operation: Operation) -> Iterator[tuple[_Axis, _Axis]]:
    (left, right), [result] = operation.inputs, operation.outputs
    (left_summed, right_summed), (left_batch, right_batch) = operation.params["dimension_numbers"]
    shared = (*left_summed, *left_batch), (*right_summed, *right_batch)
    yield from (((left, i), (right, j)) for i, j in zip(*shared, strict=True))
    kept = [*((left, i) for i in left_batch), *_axes(left, shared[0]), *_axes(right, shared[1])]
    yield from zip(kept, _axes(result), strict=True)


def _of_convolution(operation: Operation) -> _Pairs:
    (image, kernel), [result] = operation.inputs, operation.outputs
    of_image, of_kernel, of_result = operation.params["dimension_numbers"]
    return [
        ((image, of_image[1]), (kernel, of_kernel[1])),
        ((kernel, of_kernel[0]), (result, of_result[1])),
        *(((image, of_image[n]), (result, of_result[n])) for n in (0, *range(2, len(of_image)))),
    ]


def _of_gather(operation: Operation) -> _Pairs:
    (array, indices), [result] = operation.inputs, operation.outputs
    offsets, collapsed, _, batched, _ = operation.params["dimension_numbers"]
    sliced = zip(_axes(array, (*collapsed, *batched)), offsets, strict=True)
    return [
        *((axis, (result, offset)) for axis, offset in sliced),
        *zip(_axes(indices), _axes(result, offsets), strict=False),
    ]


def _of_scatter(operation: Operation) -> _Pairs:
    (array, indices, updates), [result] = operation.inputs, operation.outputs
    windows, inserted, _, batched, _ = operation.params["dimension_numbers"]
    sliced = zip(_axes(array, (*inserted, *batched)), windows, strict=True)
    return [
        *_aligned([array], [result]),
        *((axis, (updates, window)) for axis, window in sliced),
        *zip(_axes(indices), _axes(updates, windows), strict=False),
    ]


_SPECIAL: dict[str, Callable[[Operation], _Pairs]] = {
    "transpose": _of_transpose,
    "broadcast_in_dim": _of_broadcast,
    "dot_general": _of_contraction,
    "conv_general_dilated": _of_convolution,
    "gather": _of_gather,
    **dict.fromkeys(
        ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"),
        _of_scatter,
    ),
}
