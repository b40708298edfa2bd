"""Mutable arrays: making, indexing and freezing a ``Ref``."""

from collections.abc import Iterator, Sequence

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.pallas_names import pallas_name
from numlens._decompile.emit.primitives.registry import call_with, refusal, spells
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import (
    Code,
    assignment,
    attribute,
    bare,
    call,
    dotted,
    expression,
    index,
)
from numlens._ir import Atom, Constant, Operation
from numlens._jax.refs import AxisIndex
from numlens._jax.versions.interface import HAS_OWN_DS

Views = Sequence[Sequence[AxisIndex]]


@spells("new_ref")
def _new_ref(module: Module, op: Operation, **options: object) -> Code:
    op.outputs[0].hint = op.outputs[0].hint or "ref"
    given = {key: value for key, value in options.items() if value or key == "grad"}
    return call_with(op, "jax.new_ref", *op.inputs, **given)


@spells("empty_ref")
def _empty_ref(module: Module, op: Operation, ty: object = None, **options: object) -> Code:
    type_ = call("jax.ShapeDtypeStruct", op.type.shape, op.type.dtype)
    return call_with(op, "jax.ref.empty_ref", type_, **{k: v for k, v in options.items() if v})


@spells("freeze", "free_ref")
def _release(module: Module, op: Operation) -> Code:
    return call(f"jax.ref.{op.primitive}", *op.inputs)


@spells("get")
def _get(module: Module, op: Operation, views: Views | None = None) -> Code:
    ref, keys = _indexed(module, op, views, 1)
    return index(ref, *keys)


@spells("swap")
def _swap(module: Module, op: Operation, views: Views | None = None) -> Step:
    ref, keys = _indexed(module, op, views, 2)
    if op.outputs and module.is_used(op.outputs[0]):
        return Step(op.outputs[0], call("jax.ref.swap", ref, _as_argument(keys), op.inputs[1]))
    return Step(None, assignment(index(ref, *keys), op.inputs[1]))


@spells("addupdate")
def _addupdate(module: Module, op: Operation, views: Views | None = None) -> Code:
    """``ref[i] += x`` would read and then write, and so lose updates to a repeated index."""
    ref, keys = _indexed(module, op, views, 2)
    return call("jax.ref.addupdate", ref, _as_argument(keys), op.inputs[1])


def view_of(module: Module, op: Operation, views: Views | None) -> Code:
    """The part of a Ref that an operation works on, as a Ref."""
    ref, keys = _indexed(module, op, views, 1)
    return expression(ref) if keys == [...] else index(attribute(ref, "at"), *keys)


def _indexed(
    module: Module, op: Operation, views: Views | None, first: int
) -> tuple[Atom | Code, list[object]]:
    """The Ref after all views but the last, and the keys of the last."""
    if views is None:
        raise refusal(op, "it views a Ref in a way other than by indexing. Index it plainly.")
    traced = iter(op.inputs[first:])
    ref: Atom | Code = op.inputs[0]
    keys: list[object] = [...]
    for place, view in enumerate(views):
        ref = index(attribute(ref, "at"), *keys) if place else ref
        keys = [_key(module, part, traced) for part in view]
    if len(views) == 1:
        for axis, (key, size) in enumerate(zip(keys, op.inputs[0].type.shape, strict=True)):
            if type(key) is slice and key.stop == size:
                keys[axis] = slice(key.start, None, key.step)
            elif type(key) is slice and key.stop > size:  # A masked access may reach past the end.
                keys[axis] = call(_ds(module), key.start or 0, views[0][axis].size, stride=key.step)
        while keys and type(keys[-1]) is slice and keys[-1] == slice(None):
            keys.pop()
    return ref, keys or [...]


def _ds(module: Module) -> Code:
    return dotted("jax.ds") if HAS_OWN_DS else pallas_name(module, "ds")


def _key(module: Module, part: AxisIndex, traced: Iterator[Atom]) -> object:
    stride = None if part.stride == 1 else part.stride
    if part.start is None:
        atom = next(traced)
        start = bare(atom) if isinstance(atom, Constant) and atom.is_scalar else atom
        return start if part.size is None else call(_ds(module), start, part.size, stride=stride)
    if part.size is None:
        return part.start
    return slice(part.start or None, part.start + max(0, (part.size - 1) * part.stride + 1), stride)


def _as_argument(keys: Sequence[object]) -> object:
    if any(type(key) is slice for key in keys):
        return index(dotted("np.s_"), *keys)
    return keys[0] if len(keys) == 1 else tuple(keys)
