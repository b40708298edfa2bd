"""What proposers share: looking back through a graph, and the plainest form of an operand."""

from collections.abc import Sequence

from numlens._decompile.syntax import Code, bare
from numlens._ir import Atom, Constant, Operation, Type
from numlens._ir.rewrite import made_by

_KIND_ORDER = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}


def plain(atom: Atom) -> Atom | Code:
    """A scalar constant as a Python number, and anything else as it is."""
    numeric = isinstance(atom, Constant) and atom.is_scalar and atom.type.family != "other"
    return bare(atom) if numeric and isinstance(atom, Constant) else atom


def number(atom: Atom) -> complex | None:
    """The value of a scalar constant, or None."""
    return atom.data.item() if isinstance(atom, Constant) and atom.is_scalar else None


def through(atom: Atom, *primitives: str) -> Atom:
    """What ``atom`` was before any run of these operations."""
    while step := made_by(atom, *primitives):
        atom = step.inputs[0]
    return atom


def ancestor(op: Operation, *path: str) -> Operation | None:
    """The operation reached from ``op`` through operands made by each primitive in turn."""
    for primitive in path:
        step = next(filter(None, (made_by(atom, primitive) for atom in op.inputs)), None)
        if step is None:
            return None
        op = step
    return op


def implicit(atom: Atom) -> Atom:
    """``atom`` before the leading axes and the promotion that an operator adds by itself.

    Widening one float to another stays in view: it would hang on what the caller passes.
    """
    if (step := made_by(atom, "reshape")) and not atom.name:
        inner, shape = step.inputs[0].type.shape, atom.type.shape
        if inner and shape == (1,) * (len(shape) - len(inner)) + inner:
            atom = step.inputs[0]
    if (step := made_by(atom, "convert_element_type")) and not atom.name:
        source = step.inputs[0]
        if source.type.weak or _kind(source.type) < _kind(atom.type):
            return source
    return atom


def _kind(type_: Type) -> int:
    return _KIND_ORDER.get(type_.family, len(_KIND_ORDER))


def axis_argument(axes: Sequence[int], rank: int) -> int | tuple[int, ...] | None:
    """Axes as a person gives them: one bare, the last as -1, and all as None."""
    if len(axes) == rank:
        return None
    if len(axes) == 1:
        return -1 if axes[0] == rank - 1 else axes[0]
    return tuple(axes)


def trimmed(keys: Sequence[object]) -> list[object]:
    """Index keys without the trailing ``:``, and with ``...`` for a long leading run of them."""
    whole = [type(key) is slice and key == slice(None) for key in keys]
    if all(whole):
        return [slice(None)]
    first, end = whole.index(False), len(keys) - whole[::-1].index(False)
    return [..., *keys[first:]] if first > 1 and end == len(keys) else list(keys[:end])
