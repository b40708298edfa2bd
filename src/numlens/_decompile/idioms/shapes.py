"""Idioms that make arrays or move their elements."""

from collections.abc import Iterator
from itertools import accumulate

from numlens._decompile.idioms.operands import ancestor, implicit, number, plain, trimmed
from numlens._decompile.simplify.layout import without_ones
from numlens._decompile.syntax import Code, attribute, call, index, method
from numlens._ir import Operation
from numlens._ir.rewrite import made_by

_FILLS: dict[complex | None, str] = {0: "jnp.zeros", 1: "jnp.ones"}


def _last_as_negative(axis: int, rank: int) -> int | None:
    """An ``axis`` argument whose default is 0."""
    return None if axis == 0 else -1 if axis == rank - 1 and rank > 2 else axis


def _reshape(op: Operation) -> Iterator[Code]:
    (x,), shape = op.inputs, op.type.shape
    old = list(x.type.shape)
    if without_ones(shape) == without_ones(x.type.shape):
        keys: list[object] = []
        for size in shape:
            while old and old[0] == 1 and size != 1:
                keys.append(old.pop(0) - 1)
            keys.append(slice(None) if old and old[0] == size else None)
            old = old[keys[-1] is not None :]
        yield index(x, *trimmed(keys + [0] * len(old)))
    if len(shape) == 1:
        yield method(x, "ravel")
    yield method(x, "reshape", *(shape or [()]))


def _broadcast(op: Operation) -> Iterator[Code]:
    (x,), dtype = op.inputs, op.type.dtype
    shape = op.type.shape[0] if len(op.type.shape) == 1 else op.type.shape
    fill = number(x)
    for dtypes in ((), (dtype,)) if fill is not None else ():
        if fill in _FILLS:
            yield call(_FILLS[fill], shape, *dtypes)
    for dtypes in ((), (dtype,)) if fill is not None else ():
        yield call("jnp.full", shape, plain(x), *dtypes)
    for operand in (implicit(x), x):
        yield call("jnp.broadcast_to", operand, op.type.shape)


def _iota(op: Operation) -> Iterator[Code]:
    for dtype in (None, op.type.dtype):
        yield call("jnp.arange", *op.type.shape, dtype=dtype)


def _identity(op: Operation) -> Iterator[Code]:
    if len(op.type.shape) == 2 and ancestor(op, "eq", "reshape", "iota"):
        for dtype in (None, op.type.dtype):
            yield call("jnp.eye", *dict.fromkeys(op.type.shape), dtype=dtype)


def _transpose(op: Operation) -> Iterator[Code]:
    (x,), order = op.inputs, op.params["permutation"]
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if len(order) == 2:
        yield attribute(x, "T")
    elif moved == [len(order) - 2, len(order) - 1]:
        yield attribute(x, "mT")
    yield method(x, "swapaxes", *moved) if len(moved) == 2 else method(x, "transpose", *order)


def _reverse(op: Operation) -> Iterator[Code]:
    axes = op.params["dimensions"]
    keys = [slice(None, None, -1 if axis in axes else None) for axis in range(len(op.type.shape))]
    yield index(op.inputs[0], *trimmed(keys))
    yield call("jnp.flip", op.inputs[0], axes)


def _concatenate(op: Operation) -> Iterator[Code]:
    axis, shape = op.params["dimension"], op.type.shape
    option = _last_as_negative(axis, len(shape))
    layers = [made_by(atom, "reshape", "broadcast_in_dim") for atom in op.inputs]
    sources = [layer.inputs[0] for layer in layers if layer]
    if len(sources) == len(layers) and {s.type.shape for s in sources} == {
        shape[:axis] + shape[axis + 1 :]
    }:
        yield call("jnp.stack", [plain(source) for source in sources], axis=option)
        yield call("jnp.stack", sources, axis=option)
    yield call("jnp.concatenate", op.inputs, axis=option)


def _split(op: Operation) -> Iterator[Code]:
    sizes, axis = op.params["sizes"], _last_as_negative(op.params["axis"], len(op.type.shape))
    sections = len(sizes) if len(set(sizes)) == 1 else list(accumulate(sizes[:-1]))
    yield call("jnp.split", op.inputs[0], sections, axis=axis)


def _pad(op: Operation) -> Iterator[Code]:
    (x, fill), config = op.inputs, op.params["padding_config"]
    widths = tuple((low, high) for low, high, _ in config)
    if not any(interior for *_, interior in config):
        even = len({amount for pair in widths for amount in pair}) == 1
        amounts = widths[0][0] if even else widths[0] if len(widths) == 1 else widths
        if number(fill) == 0:
            yield call("jnp.pad", x, amounts)
        yield call("jnp.pad", x, amounts, constant_values=plain(fill))
    yield call("lax.pad", x, plain(fill), config)


def _tile(op: Operation) -> Iterator[Code]:
    yield call("jnp.tile", implicit(op.inputs[0]), op.params["reps"])


PROPOSERS = (
    (("broadcast_in_dim",), _broadcast),
    (("concatenate",), _concatenate),
    (("convert_element_type",), _identity),
    (("iota",), _iota),
    (("pad",), _pad),
    (("reshape",), _reshape),
    (("rev",), _reverse),
    (("split",), _split),
    (("tile",), _tile),
    (("transpose",), _transpose),
)
