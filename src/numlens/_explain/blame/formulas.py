"""One operation of a run as text, with the numbers that it had."""

import numpy as np

from numlens._explain.blame.points import RunPoint
from numlens._explain.number_text import number

_INFIX = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**"}
_INFIX |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_NAMES = {
    "acos": "arccos",
    "asin": "arcsin",
    "atanh": "arctanh",
    "atan2": "arctan2",
    "logistic": "sigmoid",
    "dot_general": "a matrix product",
    "conv_general_dilated": "a convolution",
    "gather": "the element read",
    "dynamic_slice": "the element read",
    "reduce_sum": "a sum",
    "reduce_prod": "a product",
    "reduce_max": "a maximum",
    "reduce_min": "a minimum",
    "cumsum": "a running sum",
    "cumprod": "a running product",
    "pure_callback": "a callback",
    "io_callback": "a callback",
    "ffi_call": "a foreign function",
    "pallas_call": "a Pallas kernel",
    "foreign": "another library's primitive",
}


def name_of(primitive: str) -> str:
    """What a user would call a primitive."""
    return _NAMES.get(primitive, primitive)


def shown(point: RunPoint) -> str:
    """The number that the program computed there."""
    if point.atom.type.family == "complex":
        return str(np.ravel(point.frame.pair(point.atom).actual)[point.place])
    return number(point.got, point.atom.type.dtype)


def formula(point: RunPoint) -> str:
    """The operation with its actual operands, such as ``1.0 / inf``."""
    name, operands = point.primitive, [shown(operand) for operand in point.scalars()]
    bracketed = [f"({text})" if text.startswith("-") else text for text in operands]
    if name == "pow":
        return f"{bracketed[0]} ** {operands[1]}"
    if name in _INFIX:
        return f"{operands[0]} {_INFIX[name]} {bracketed[1]}"
    if name in ("integer_pow", "square") and point.operation:
        return f"{bracketed[0]} ** {point.operation.params.get('y', 2)}"
    if name == "convert_element_type":
        source = point.scalars()[0].made().primitive
        return f"the sum {operands[0]}" if source == "reduce_sum" else f"the value {operands[0]}"
    if name == "neg":
        return f"-{bracketed[0]}"
    return f"{name_of(name)}({', '.join(operands)})" if operands else name_of(name)


def equation(point: RunPoint) -> str:
    """The formula and its result."""
    if point.primitive == "convert_element_type":
        return f"{formula(point)} becomes {shown(point)} in {point.atom.type.dtype}"
    return f"{formula(point)} = {shown(point)}"
