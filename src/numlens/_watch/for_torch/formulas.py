"""One of PyTorch's operations as text, with the numbers that it had."""

import os
from math import isfinite

import numpy as np
import torch

from numlens._explain.number_text import number, rounded
from numlens._source import Location
from numlens._watch.for_torch.elements import Element

_VISIBLE_ERROR = 1e-3  # From this relative error on, a step shows its float64 value too.
_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "rsub": "{1} - {0}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "{0} ** {1}",
    "reciprocal": "1 / {0}",
    "addcdiv": "{0} + a multiple of {1} / {2}",
    "addcmul": "{0} + a multiple of {1} * {2}",
    "_to_copy": "the value {0}",
    "copy": "the value {0}",
}
_NAMES = {
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm", "mv", "addmv"), "a matrix product"),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), "cross_entropy"),
    "convolution": "a convolution",
    "sum": "a sum",
    "mean": "a mean",
    "linalg_vector_norm": "norm",
}
_NUMPY_DTYPES = {torch.float16: "float16", torch.float32: "float32", torch.float64: "float64"}


def name_of(operator: str) -> str:
    """What a user would call an operator."""
    return _NAMES.get(operator) or operator.removeprefix("_").removeprefix("native_")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def shown(operand: Element | float) -> str:
    """The number that the program had. One that has been overwritten since is ``x``."""
    if not isinstance(operand, Element):
        return str(operand) if isinstance(operand, int) else number(operand)
    if operand.got is None:
        return "x"
    if not operand.view.dtype.is_floating_point:
        return str(operand.got)
    name = _NUMPY_DTYPES.get(operand.view.dtype)
    return number(operand.got, np.dtype(name)) if name else rounded(operand.got)


def formula(element: Element) -> str:
    """The operation with its actual operands, such as ``1.0 / inf``."""
    operands, template = list(map(shown, element.operands)), _TEMPLATES.get(element.operator)
    if template and len(operands) >= template.count("{"):
        is_infix = not template.startswith("the ")
        return template.format(*(f"({x})" if is_infix and x[0] == "-" else x for x in operands))
    name = name_of(element.operator)
    return f"{name}({', '.join(operands)})" if operands else name


def step(element: Element, at: Location | None, value: float | None = None) -> str:
    """One line of a chain, with its place if that is not ``at``. ``value`` overrides its result."""
    result = shown(element) if value is None else number(value)
    text = f"{formula(element)} = {result}"
    if element.operator in ("_to_copy", "copy"):
        text = f"{formula(element)} becomes {result} in {dtype_name(element.view.dtype)}"
    elif element.want is not None and isfinite(element.want) and element.error > _VISIBLE_ERROR:
        text += f", not {number(element.want)}"
    remarks, record = [], element.record
    if record and at and (place := place_from(record.origin.stack.site, at)):
        remarks.append(place)
    if record and record.backward:
        remarks.append(f"backward of {name_of(record.origin.operator)}")
    return f"{text} ({'; '.join(remarks)})" if remarks else text


def place_from(site: Location, at: Location) -> str:
    """How to name a place to a reader who is ``at`` another. Nothing for the same line."""
    if site.path != at.path:
        return f"{os.path.basename(site.path)}:{site.line}"
    return f"line {site.line}" if site.line != at.line else ""
