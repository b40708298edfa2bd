"""One form for ``gather`` and ``scatter``: the one that NumPy-style indexing makes.

The batch axes that ``vmap`` and ``take_along_axis`` add become index columns of their own, and a
window of one element becomes no axis at all.
"""

from collections.abc import Sequence

from jax import lax

from numlens._decompile.simplify.builder import Builder, uniform_value
from numlens._decompile.simplify.layout import reshaped, stretched, unstretched
from numlens._ir import Atom, Constant, Operation, Type
from numlens._ir.rewrite import made_by

SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")


def _with_columns(
    builder: Builder, indices: Atom, mapped: Sequence[int], batch: dict[int, int]
) -> tuple[Atom, tuple[int, ...]] | None:
    """Indices with a counting column for each batch axis, and the operand axis of each column."""
    if not batch:
        return indices, tuple(mapped)
    dtype, shape = indices.type.dtype, (*indices.type.shape[:-1], 1)
    joined = made_by(indices, "concatenate")
    given = joined.inputs if joined and len(mapped) > 1 else [indices]
    if dtype.itemsize < 4 or len(given) != len(mapped) or any(a.type.shape != shape for a in given):
        return None
    columns = dict(zip(mapped, given, strict=True))
    for axis, along in batch.items():
        params = {"dtype": dtype, "shape": shape, "dimension": along}
        columns[axis] = builder.add("iota", [], Type(dtype, shape), **params)
    axes = tuple(sorted(columns))
    type_ = Type(dtype, (*shape[:-1], len(axes)))
    parts = [columns[axis] for axis in axes]
    return builder.add("concatenate", parts, type_, dimension=len(shape) - 1), axes


def _without_single_windows(
    rank: int,
    gone: set[int],
    indexed: Sequence[int],
    window_axes: Sequence[int],
    shape: Sequence[int],
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The operand axes with no window, the remaining window axes, and the remaining shape."""
    windows = dict(zip((n for n in range(rank) if n not in gone), window_axes, strict=True))
    single = {
        axis: place for axis, place in windows.items() if axis in indexed and shape[place] == 1
    }
    kept = [place for place in range(len(shape)) if place not in single.values()]
    return (
        tuple(sorted(gone | single.keys())),
        tuple(kept.index(place) for place in window_axes if place in kept),
        tuple(shape[place] for place in kept),
    )


def _gather(builder: Builder, op: Operation) -> Atom | None:
    (operand, indices), old = op.inputs, op.params["dimension_numbers"]
    batch = dict(zip(old.operand_batching_dims, old.start_indices_batching_dims, strict=True))
    if 0 in operand.type.shape or not (
        found := _with_columns(builder, indices, old.start_index_map, batch)
    ):
        return None
    (indices, axes), gone = found, {*old.collapsed_slice_dims, *batch}
    rank = len(operand.type.shape)
    collapsed, offsets, shape = _without_single_windows(
        rank, gone, axes, old.offset_dims, op.type.shape
    )
    new = lax.GatherDimensionNumbers(offsets, collapsed, axes)
    if new == old:
        return None
    params = op.params | {"dimension_numbers": new, "indices_are_sorted": False}
    result = builder.add("gather", [operand, indices], op.type._replace(shape=shape), **params)
    return reshaped(builder, result, op.type.shape)


def _scatter(builder: Builder, op: Operation) -> Atom | None:
    (operand, indices, updates), old = op.inputs, op.params["dimension_numbers"]
    batch = dict(zip(old.operand_batching_dims, old.scatter_indices_batching_dims, strict=True))
    if not (found := _with_columns(builder, indices, old.scatter_dims_to_operand_dims, batch)):
        return None
    (indices, axes), gone = found, {*old.inserted_window_dims, *batch}
    inserted, windows, shape = _without_single_windows(
        len(operand.type.shape), gone, axes, old.update_window_dims, updates.type.shape
    )
    new = lax.ScatterDimensionNumbers(windows, inserted, axes)
    if new == old:
        return None
    params = op.params | {"dimension_numbers": new, "indices_are_sorted": False}
    operands = [operand, indices, reshaped(builder, updates, shape)]
    return builder.add(op.primitive, operands, op.type, **params)


def _count_is_not_negative(builder: Builder, op: Operation) -> Atom | None:
    """Indexing tests even ``arange`` for negative entries."""
    source, bound = unstretched(op.inputs[0]), uniform_value(op.inputs[1])
    if layout := made_by(source, "reshape"):
        source = layout.inputs[0]
    counts = (
        made_by(source, "iota") and source.type.family == "int" and source.type.dtype.itemsize >= 4
    )
    if not counts or bound is None or bound.data != 0:
        return None
    return stretched(builder, Constant.scalar(False, bool), op.type.shape)


def _no_promise(builder: Builder, op: Operation) -> Atom | None:
    """That indices are unique changes neither what these two give nor their derivatives."""
    if not op.params["unique_indices"]:
        return None
    return builder.add(op.primitive, op.inputs, op.type, **op.params | {"unique_indices": False})


RULES = (
    (("gather", "scatter-add"), _no_promise),
    (("gather",), _gather),
    (SCATTERS, _scatter),
    (("lt",), _count_is_not_negative),
)
