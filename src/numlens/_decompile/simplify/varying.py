"""Leaving out the casts that JAX inserts by itself under ``shard_map``."""

from numlens._decompile.simplify.builder import Builder
from numlens._ir import Atom, Constant, Operation, Value
from numlens._ir.rewrite import made_by

# Each casts its operands to vary along every axis that one of them does.
_MIXING = """add and atan2 concatenate conv_general_dilated div dot_general eq ge gt le lt max min
    mul ne or pow rem select_n sub xor"""


def _uncast(builder: Builder, op: Operation) -> Atom | None:
    casts = [made_by(atom, "pvary") for atom in op.inputs]
    if not any(casts):
        return None
    pairs = zip(op.inputs, casts, strict=True)
    if not any(cast is None and isinstance(atom, Value) for atom, cast in pairs):
        return None
    inputs = [cast.inputs[0] if cast else atom for atom, cast in zip(op.inputs, casts, strict=True)]
    return builder.add(op.primitive, inputs, op.type, **op.params)


def _cast_last(builder: Builder, op: Operation) -> Atom | None:
    """Convert a constant before it is cast, so that the conversion folds away."""
    cast = made_by(op.inputs[0], "pvary")
    if cast is None or not isinstance(constant := cast.inputs[0], Constant):
        return None
    type_ = op.type._replace(placement=constant.type.placement)
    converted = builder.add(op.primitive, [constant], type_, **op.params)
    return builder.add("pvary", [converted], op.type, **cast.params)


RULES = ((tuple(_MIXING.split()), _uncast), (("convert_element_type",), _cast_last))
