"""The format to which a device rounds the operands of a matrix product or a convolution."""

import jax
import numpy as np
from jax import lax

from numlens._explain.precision import TF32, Precision, precision_of
from numlens._ir import Operation

_BFLOAT16, _FLOAT16 = precision_of(jax.numpy.bfloat16), precision_of(np.float16)
# By the platform and the name of the ``precision`` parameter. Three passes of bfloat16, which is
# what HIGH means on a TPU, keep a few more bits than TF32.
_ON_PLATFORM = {
    ("gpu", "DEFAULT"): TF32,
    ("gpu", "HIGH"): TF32,
    ("tpu", "DEFAULT"): _BFLOAT16,
    ("tpu", "HIGH"): TF32,
}
_ALGORITHMS = {
    "F16_F16_F16": _FLOAT16,
    "F16_F16_F32": _FLOAT16,
    "BF16_BF16_BF16": _BFLOAT16,
    "BF16_BF16_F32": _BFLOAT16,
    "BF16_BF16_F32_X3": TF32,
    "TF32_TF32_F32": TF32,
}


def product_precision(operation: Operation) -> Precision | None:
    """None unless it is a float32 product that the user or the device has made less precise."""
    is_product = operation.primitive in ("dot_general", "conv_general_dilated")
    if not is_product or operation.inputs[0].type.dtype != np.float32:
        return None
    asked = operation.params.get("precision")
    if isinstance(asked, lax.DotAlgorithm):
        return precision_of(np.dtype(asked.lhs_precision_type))
    names = [
        getattr(each, "name", "DEFAULT") for each in (asked if type(asked) is tuple else [asked])
    ]
    found = (
        _ALGORITHMS.get(name) or _ON_PLATFORM.get((jax.default_backend(), name)) for name in names
    )
    return max(filter(None, found), key=lambda precision: precision.eps, default=None)
