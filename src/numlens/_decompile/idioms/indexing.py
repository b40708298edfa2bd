"""Subscripts, ``.at`` and ``take_along_axis``, in place of slices, gathers and scatters."""

from collections.abc import Iterator, Sequence

from numlens._decompile.idioms.operands import implicit, number, plain, through, trimmed
from numlens._decompile.simplify.indexing import SCATTERS
from numlens._decompile.simplify.layout import unstretched, without_ones
from numlens._decompile.syntax import Code, attribute, call, index, method
from numlens._ir import Atom, Operation
from numlens._ir.rewrite import made_by

_MODES = {"CLIP": "clip", "FILL_OR_DROP": "fill", "PROMISE_IN_BOUNDS": "promise_in_bounds"}
_WHOLE = slice(None)
# By its start, the axis size above which a range reads better ending in -1.
_SHORTEST_TRIMMED = {0: 2, 1: 5}


def mode_name(op: Operation) -> str | None:
    """What ``.at`` calls the way that a gather or scatter treats an index out of bounds."""
    return _MODES.get(getattr(op.params.get("mode"), "name", ""))


def _unwrapped(atom: Atom) -> Atom:
    """An index before JAX converted it and added the axis's size to its negative entries."""
    choice = made_by(through(atom, "convert_element_type"), "select_n")
    test = choice and made_by(choice.inputs[0], "lt")
    if test and number(test.inputs[1]) == 0:
        atom = test.inputs[0]
    source = through(atom, "convert_element_type")
    return source if source.type.family in ("int", "uint") and not atom.name else atom


def _range(start: int, stop: int, step: int, size: int) -> slice:
    """The shortest slice for a range of an axis. Any of the numbers may be symbolic."""
    if not all(isinstance(bound, int) for bound in (start, stop, size)):
        return slice(
            None if start == 0 else start,
            None if stop == size else stop,
            None if step == 1 else step,
        )
    end: int | None = stop
    if stop + step - 1 >= size:
        end = None
    elif step == 1 and stop == size - 1 and size > _SHORTEST_TRIMMED.get(start, size):
        end = -1
    return slice(start or None, end, None if step == 1 else step)


def _window_keys(op: Operation) -> list[slice | Atom]:
    """For each axis of a slice, its range or, if that is not known, where it starts."""
    sizes = op.inputs[0].type.shape
    if op.primitive == "slice":
        strides = op.params.get("strides", (1,) * len(sizes))
        return list(
            map(_range, op.params["start_indices"], op.params["limit_indices"], strides, sizes)
        )
    return [
        _unwrapped(start)
        if not isinstance(first := number(start), int)
        else _range(first, first + count, 1, size)
        for start, count, size in zip(op.inputs[1:], op.type.shape, sizes, strict=True)
    ]


def _slice(op: Operation) -> Iterator[Code]:
    yield index(op.inputs[0], *trimmed(_window_keys(op)))


def _element(root: Operation) -> Iterator[Code]:
    """A slice whose single-element axes are dropped, or that gains new axes."""
    op = made_by(root.inputs[0], "slice", "dynamic_slice")
    if op is None or root.inputs[0].name:
        return
    keys: list[object] = []
    wanted = list(root.type.shape)
    for key, count, size in zip(
        _window_keys(op), op.type.shape, op.inputs[0].type.shape, strict=True
    ):
        while count != 1 and wanted[:1] == [1]:
            keys.append(None)
            del wanted[0]
        if type(key) is not slice:
            keys.append(key)
        elif count == 1 and (key != _WHOLE or wanted[:1] != [1]):
            start = key.start or 0
            keys.append(-1 if size not in (1, 2, 3) and start == size - 1 else start)
        else:
            keys.append(key)
            del wanted[:1]
    yield index(op.inputs[0], *trimmed(keys + [None] * len(wanted)))


def _dynamic(op: Operation) -> Iterator[Code]:
    reads = op.primitive == "dynamic_slice"
    arrays, starts = op.inputs[: 2 - reads], op.inputs[2 - reads :]
    sizes = [op.type.shape] if reads else []
    function = f"lax.{op.primitive}"
    yield call(function, *arrays, tuple(plain(_unwrapped(start)) for start in starts), *sizes)
    yield call(function, *arrays, tuple(map(plain, starts)), *sizes, allow_negative_indices=False)


def _columns(indices: Atom, wrapped: bool) -> list[object]:
    """The index along each indexed axis: a number, an atom or code."""
    *batch, count = indices.type.shape
    if count == 1:
        return [_column(indices, wrapped)]
    joined = made_by(indices, "concatenate")
    if joined and len(joined.inputs) == count and joined.params["dimension"] == len(batch):
        return [_column(column, wrapped) for column in joined.inputs]
    return [index(indices, ..., place) for place in range(count)]


def _column(column: Atom, wrapped: bool) -> object:
    aligned = unstretched(column)
    source = through(aligned, "reshape")
    shape, own = aligned.type.shape[:-1], source.type.shape
    if number(source) is not None:
        return number(source)
    # Written out, a count is known to need no wrapping.
    found = call("jnp.arange", *own) if wrapped and made_by(source, "iota") else source
    if shape == (1,) * (len(shape) - len(own)) + own:
        return _unwrapped(source) if wrapped and found is source else found
    if own == (*shape, 1):
        return index(found, ..., 0)
    if without_ones(shape) == own:
        return index(found, *trimmed([_WHOLE if size != 1 else None for size in shape]))
    return method(found, "reshape", shape)


def _strided(op: Operation, axes: Sequence[int]) -> list[slice | None]:
    """For each indexed axis, the slice with a step that its index is, if it is one."""
    operand, indices = op.inputs[:2]
    joined = made_by(indices, "concatenate")
    columns = joined.inputs if joined else [indices]
    if len(columns) != len(axes):
        return []
    sizes = (operand.type.shape[axis] for axis in axes)
    return list(map(_as_slice, columns, sizes))


def _as_slice(column: Atom, size: int) -> slice | None:
    """JAX makes the index of such a slice as ``start + step * arange(count)``."""
    scaled, start = _without_constant(through(unstretched(column), "reshape"), "add", 0)
    counter, step = _without_constant(scaled, "mul", 1)
    if step < 2 or not made_by(counter, "iota") or len(counter.type.shape) != 1:
        return None
    return _range(start, start + step * (counter.type.shape[0] - 1) + 1, step, size)


def _without_constant(atom: Atom, primitive: str, neutral: int) -> tuple[Atom, int]:
    """``x`` and ``n`` if the atom is ``primitive(n, x)``; otherwise itself and ``neutral``."""
    if (made := made_by(atom, primitive)) and type(n := number(made.inputs[0])) is int:
        return made.inputs[1], n
    return atom, neutral


def _index_guesses(op: Operation, axes: Sequence[int]) -> Iterator[tuple[bool, list[object]]]:
    """Whether negative indices wrap around, and the index along each of the axes."""
    columns = _columns(op.inputs[1], wrapped=True)
    if any(ranges := _strided(op, axes)):
        yield True, [a or b for a, b in zip(ranges, columns, strict=True)]
    yield True, columns
    yield False, _columns(op.inputs[1], wrapped=False)


def _subscripts(
    op: Operation, axes: Sequence[int], windows: dict[int, int]
) -> Iterator[tuple[list[object], dict[str, object]]]:
    """Guesses at the keys and options of a gather or scatter. ``windows`` has the kept axes."""
    for wrapped, keys_of_axes in _index_guesses(op, axes):
        columns = dict(zip(axes, keys_of_axes, strict=True))
        keys: list[object] = []
        for axis, size in enumerate(op.inputs[0].type.shape):
            start = columns.get(axis, 0)
            if axis not in windows:
                keys.append(start)
            elif type(start) is int:
                keys.append(_range(start, start + windows[axis], 1, size))
            else:
                return
        for unique in (None, True) if op.params["unique_indices"] else (None,):
            options: dict[str, object] = {
                "unique_indices": unique,
                "wrap_negative_indices": None if wrapped else False,
            }
            yield trimmed(keys), options


def _gather(op: Operation) -> Iterator[Code]:
    x, numbers = op.inputs[0], op.params["dimension_numbers"]
    mode = mode_name(op)
    sizes = dict(enumerate(op.params["slice_sizes"]))
    windows = {
        axis: size for axis, size in sizes.items() if axis not in numbers.collapsed_slice_dims
    }
    if not windows and len(op.type.shape) == len(x.type.shape):
        yield from _along_axis(op, mode)
    for keys, options in _subscripts(op, numbers.start_index_map, windows):
        if mode == "promise_in_bounds" and not any(value is not None for value in options.values()):
            yield index(x, *keys)
        at = index(attribute(x, "at"), *keys)
        options["mode"] = None if mode == "promise_in_bounds" else mode
        yield method(at, "get", **options)
        if "fill_value" in op.params:
            yield method(at, "get", **options, fill_value=op.params["fill_value"])


def _along_axis(op: Operation, mode: str | None) -> Iterator[Code]:
    """Every index but one just counts along its own axis."""
    x, indices = op.inputs
    joined = made_by(indices, "concatenate")
    sources = (
        [through(atom, "reshape", "broadcast_in_dim") for atom in joined.inputs] if joined else []
    )
    chosen = [(axis, atom) for axis, atom in enumerate(sources) if not made_by(atom, "iota")]
    if len(chosen) == 1:
        axis, source = chosen[0]
        mode = None if mode == "fill" else mode
        yield call("jnp.take_along_axis", x, _unwrapped(source), axis=axis, mode=mode)


def _update(op: Operation) -> Iterator[Code]:
    (x, indices, updates), numbers = op.inputs, op.params["dimension_numbers"]
    if "update_jaxpr" in op.params:
        return
    name = {"scatter": "set", "scatter-mul": "multiply", "scatter-sub": "subtract"}.get(
        op.primitive, op.primitive.removeprefix("scatter-")
    )
    mode = mode_name(op)
    kept = [axis for axis in range(len(x.type.shape)) if axis not in numbers.inserted_window_dims]
    sizes = (updates.type.shape[axis] for axis in numbers.update_window_dims)
    values = [plain(implicit(unstretched(updates))), updates]
    if (layout := made_by(updates, "reshape")) is not None:
        values.append(layout.inputs[0])
    if (
        name == "add"
        and mode == "fill"
        and number(unstretched(x)) == 0
        and indices.type.shape[-1] == 1
    ):
        yield call(
            "jax.ops.segment_sum", updates, *_columns(indices, False), num_segments=x.type.shape[0]
        )
    windows = dict(zip(kept, sizes, strict=False))
    for keys, options in _subscripts(op, numbers.scatter_dims_to_operand_dims, windows):
        at = index(attribute(x, "at"), *keys)
        for value in values:
            yield method(at, name, value, mode=None if mode == "fill" else mode, **options)


PROPOSERS = (
    (("dynamic_slice", "dynamic_update_slice"), _dynamic),
    (("gather",), _gather),
    (("reshape",), _element),
    (SCATTERS, _update),
    (("slice",), _slice),
)
