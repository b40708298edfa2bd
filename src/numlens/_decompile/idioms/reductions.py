"""``sum``, ``mean``, ``max`` and their kin, with ``keepdims`` and their conversions."""

from collections.abc import Iterator

from numlens._decompile.idioms.operands import axis_argument, number, plain
from numlens._decompile.syntax import Code, method
from numlens._ir import Atom, Operation
from numlens._ir.rewrite import made_by

_METHODS = {
    "argmax": "argmax",
    "argmin": "argmin",
    "reduce_and": "all",
    "reduce_max": "max",
    "reduce_min": "min",
    "reduce_or": "any",
    "reduce_prod": "prod",
    "reduce_sum": "sum",
}
# What may follow the reduction within one call.
_KEEPING = ("reshape", "broadcast_in_dim")
_AFTERWARDS = (*_KEEPING, "convert_element_type", "div", "max", "min")
_MEANS = (None, "mean", "_mean", "average")


def _reduction(root: Operation) -> Iterator[Code]:
    op: Operation | None = root
    seen: dict[str, Operation] = {}
    while op and op.primitive in _AFTERWARDS and op.primitive not in seen:
        seen[op.primitive] = op
        bounded = op.primitive in ("max", "min")
        op = made_by(op.inputs[bounded], *_AFTERWARDS, *_METHODS)
    if not op or op.primitive not in _METHODS:
        return
    if "broadcast_in_dim" in seen and any(size != 1 for size in root.type.shape):
        return
    name, (x,), axes = _METHODS[op.primitive], op.inputs, op.params["axes"]
    options: dict[str, object] = {
        "axis": axis_argument(axes, len(x.type.shape)),
        "keepdims": None if seen.keys().isdisjoint(_KEEPING) else True,
    }
    if "div" in seen:
        # `mean` is compiled as a whole, so it may round unlike the user's own sum and division.
        if name != "sum" or seen["div"].callee not in _MEANS:
            return
        name = "mean"
    if bound := seen.get("max") or seen.get("min"):
        if number(bound.inputs[0]) is None:
            return
        options["initial"] = plain(bound.inputs[0])
    conversion = made_by(x, "convert_element_type")
    operands: list[Atom] = [*conversion.inputs, x] if conversion and not x.name else [x]
    for operand in operands:
        yield method(operand, name, **options)
    if name in ("sum", "prod") and not seen.keys() - _KEEPING:
        yield method(x, name, **options, dtype=root.type.dtype)


PROPOSERS = (((*_METHODS, *_AFTERWARDS), _reduction),)
