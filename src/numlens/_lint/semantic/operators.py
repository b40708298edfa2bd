"""The results of Python's operators: arithmetic, comparison, subscripts and iteration."""

from collections.abc import Sequence

from numlens._lint.semantic.refinements import MASK
from numlens._lint.semantic.values import (
    FOREIGN,
    LIKELY,
    NO_GRADIENT,
    NUMBER,
    TEXT,
    UNKNOWN,
    UNSURE,
    AbstractValue,
    any_item,
    constant,
    join,
)

_ARRAYS = ("tensor", "array", "jax")
# Repeated concatenation and insertion would otherwise grow a value without bound.
_LONGEST_TEXT = 400
_MOST_ITEMS = 64


def combined(operands: Sequence[AbstractValue]) -> AbstractValue:
    """The tensor that is computed from ``operands``, element by element."""
    tensors = [operand for operand in operands if operand.kind == "tensor"]
    opaque = any(operand.kind in ("unknown", "mixed") for operand in operands)
    dtypes = {operand.dtype for operand in tensors}
    if "float" in dtypes or any(o.kind == "number" and o.dtype == "float" for o in operands):
        dtype: str | None = "float"
    else:
        dtype = None if None in dtypes or not dtypes else "int" if "int" in dtypes else "bool"
    devices = {operand.device for operand in tensors}
    if opaque and dtype == "bool":  # A value times a mask is no mask.
        dtype = None
    device = next((name for name in ("cuda", "mps", "cpu") if name in devices), None)
    gradient = max((operand.gradient for operand in tensors), default=UNSURE)
    ranks = [operand.rank for operand in tensors]
    return AbstractValue(
        "tensor",
        guessed=all(o.guessed for o in tensors) or (dtype == "int" and opaque),
        dtype=dtype,
        device=device or ("default" if devices == {"default"} and not opaque else None),
        gradient=NO_GRADIENT if dtype in ("int", "bool") else max(gradient, UNSURE * opaque),
        rank=None if opaque or None in ranks else max(filter(None, ranks), default=0),
        least_rank=max((operand.rank or operand.least_rank for operand in tensors), default=0),
        layout=next((operand.layout for operand in tensors if operand.layout == "double"), None),
    )


def arithmetic(operator: str, operands: Sequence[AbstractValue]) -> AbstractValue:
    kinds = {operand.kind for operand in operands}
    if operator == "text" or operands[0].kind == "str" or (operator == "add" and "str" in kinds):
        return _text(operator, operands)
    if "tensor" in kinds and not kinds & {"array", "jax", "list", "tuple", "foreign"}:
        return _of_tensors(operator, operands)
    for kind in ("jax", "array", "foreign", "dict"):
        if kind in kinds:
            dtypes = {operand.dtype for operand in operands if operand.kind == kind}
            same = len(dtypes) == 1 and operator != "divide"
            if "unknown" in kinds and operator != "bits":
                same = same and dtypes != {"bool"}
            return AbstractValue(kind, dtype=dtypes.pop() if same else None)
    if containers := [operand for operand in operands if operand.is_container]:
        is_set = operator == "bits" or (_are_keys(containers[0]) and operator == "add")
        return AbstractValue(
            "set" if is_set else containers[0].kind, element=join(map(any_item, containers))
        )
    if kinds == {"number"}:
        inexact = operator == "divide" or any(o.dtype == "float" for o in operands)
        return AbstractValue("number", dtype="float" if inexact else None)
    return UNKNOWN


def _are_keys(container: AbstractValue) -> bool:
    """Whether it is a dict's keys, whose difference is a set."""
    return container.layout == "keys"


def _text(operator: str, operands: Sequence[AbstractValue]) -> AbstractValue:
    """Constant pieces are joined; where others are unknown, the known ones are still kept."""
    if operator not in ("text", "add"):
        return TEXT
    pieces = [operand.literal if operand.kind == "str" else ... for operand in operands]
    known = constant("".join(piece for piece in pieces if isinstance(piece, str))[:_LONGEST_TEXT])
    return known if ... not in pieces else TEXT._replace(element=known)


def _of_tensors(operator: str, operands: Sequence[AbstractValue]) -> AbstractValue:
    result = combined(operands)
    tensors = [operand for operand in operands if operand.kind == "tensor"]
    if operator == "divide":
        return result._replace(dtype="float")
    if operator == "bits":
        return result._replace(dtype=result.dtype or "bool", gradient=NO_GRADIENT)
    if operator == "matmul":
        return result._replace(dtype=result.dtype or "float", least_rank=0)
    if len(tensors) == 1:  # Shifted or scaled by a number.
        is_one_to_one = operator != "quotient" and tensors[0].dtype != "bool"
        return result._replace(
            dtype="int" if result.dtype == "bool" else result.dtype,
            unique=is_one_to_one and tensors[0].unique,
            unique_along=tensors[0].unique_along if is_one_to_one else None,
            uniform=tensors[0].uniform and all(o.kind != "unknown" for o in operands),
            rank=tensors[0].rank or result.rank,
            unit_axis=tensors[0].unit_axis,
        )
    return result._replace(dtype="int") if result.dtype == "bool" else result


def comparison(operands: Sequence[AbstractValue]) -> AbstractValue:
    kinds = {operand.kind for operand in operands}
    for kind in ("jax", "array"):
        if kind in kinds:
            return AbstractValue(kind, dtype="bool")
    if "tensor" in kinds:
        both = combined(operands)
        return MASK._replace(device=both.device, least_rank=both.least_rank)
    return MASK._replace(guessed=True) if "unknown" in kinds and "str" not in kinds else NUMBER


def subscript(base: AbstractValue, index: AbstractValue) -> AbstractValue:
    if base.kind == "dict":
        pairs = list(zip(base.keys or (), base.items or (), strict=False))
        matching = [item for key, item in pairs if key.literal == index.literal]
        if matching and index.literal is not ...:
            return join(matching)
        item = _inside(base)  # The tensors under other keys say nothing of this one's dtype.
        is_other = item.kind == "tensor" and index.kind == "str" and item.dtype and base.items
        return AbstractValue("tensor", guessed=True) if is_other else item
    if base.is_container:
        position = index.literal
        if base.items and type(position) is int and -len(base.items) <= position < len(base.items):
            return base.items[position]
        if type(position) is int and position != 0:
            return as_one_of_several(_inside(base))
        return (
            AbstractValue(base.kind, element=_inside(base))
            if index.kind == "slice"
            else _inside(base)
        )
    if index.kind == "str":
        if base.kind == "tensor" and base.gradient == LIKELY:  # A batch, or a model's outputs.
            return AbstractValue("tensor", guessed=True, gradient=LIKELY)
        return FOREIGN if base.kind == "foreign" else UNKNOWN
    if base.kind in _ARRAYS:
        return _of_array(base, index)
    if base.kind == "unknown" and base.dtype == "int":  # Its name says that it holds integers.
        return AbstractValue(dtype="int")
    return AbstractValue(base.kind) if base.kind in ("str", "foreign") else UNKNOWN


def _inside(container: AbstractValue) -> AbstractValue:
    item = any_item(container)
    return UNKNOWN if item.kind == "nothing" else item


def _of_array(base: AbstractValue, index: AbstractValue) -> AbstractValue:
    parts = (index.items or (UNKNOWN,)) if index.kind == "tuple" else (index,)
    rank, least_rank, unique, along = base.rank, base.least_rank, base.unique, base.unique_along
    unit_axis = base.unit_axis if all(part.kind in ("slice", "none") for part in parts) else None
    for position, part in enumerate(parts):
        if part.kind == "none":
            rank = None if rank is None else rank + 1
            is_last = position == len(parts) - 1 and position > 0
            unit_axis = unit_axis if unit_axis is not None else -1 if is_last else position
        elif part.kind == "number":
            rank, least_rank = rank - 1 if rank else None, max(least_rank - 1, 0)
            is_one_row = along in (1, -1) and position == 0
            unique, along = unique or is_one_row, None
            if base.coordinates is not None and position > 0 and part.literal not in (0, ...):
                unique = False
        elif part.kind != "slice":
            rank, least_rank = rank if part.rank == 1 and len(parts) == 1 else None, 0
            unique, along = unique and (part.dtype == "bool" or part.unique), None
    return base._replace(
        options=(),
        closed=False,
        rank=rank,
        least_rank=least_rank,
        unique=unique,
        unique_along=along,
        unit_axis=unit_axis,
    )


def element(source: AbstractValue) -> AbstractValue:
    """What a loop over ``source`` gives."""
    if source.kind == "dict":
        return join(source.keys) if source.keys else UNKNOWN
    if source.is_container:
        return _inside(source)
    if source.kind == "tensor":
        if source.dtype == "int" and (source.rank or 1) == 1:
            return source._replace(rank=0)
        return _of_array(source, NUMBER) if not source.guessed or source.rank else UNKNOWN
    return AbstractValue(source.kind) if source.kind in ("str", "array", "foreign") else UNKNOWN


def unpacked(source: AbstractValue, position: int) -> AbstractValue:
    """One of two or more targets of an assignment."""
    if source.kind != "dict" and source.items and position < len(source.items):
        return source.items[position]
    if source.kind == "tensor":  # Perhaps a tuple of tensors, where the kind is a guess.
        return as_one_of_several(_of_array(source, NUMBER))
    return as_one_of_several(element(source))


def as_one_of_several(value: AbstractValue) -> AbstractValue:
    """Coordinates are distinct only together: a matrix has several entries in one row."""
    if value.coordinates is not None:
        return value.repeating()
    if value.element is not None and value.element.coordinates is not None:
        return value._replace(element=value.element.repeating())
    return value


def changed(before: AbstractValue, written: AbstractValue) -> AbstractValue:
    """A container or a tensor, after ``written`` went into it."""
    if before.is_container:
        if before.kind == "dict" and before.items:
            keys = (*(before.keys or ()), UNKNOWN)[:_MOST_ITEMS]
            return before._replace(keys=keys, items=(*before.items, written)[:_MOST_ITEMS])
        return AbstractValue(before.kind, element=join([any_item(before), written]))
    if before.kind != "tensor":
        return before
    flows = before.dtype not in ("int", "bool") and written.kind != "number"
    gradient = max(before.gradient, written.gradient) if flows else before.gradient
    before = before.repeating()._replace(gradient=gradient, uniform=False, coordinates=None)
    return before._replace(layout=None) if before.layout == "whole" else before
