"""Computing operations on scalar constants, where NumPy and XLA are sure to agree."""

import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from numlens._decompile.simplify.builder import Builder
from numlens._decompile.simplify.layout import stretched
from numlens._ir import Atom, Constant, Operation

_FUNCTIONS: dict[str, Callable[..., ArrayLike]] = {
    "add": operator.add,
    "and": operator.and_,
    "convert_element_type": lambda x: x,
    "div": operator.truediv,
    "eq": operator.eq,
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "mul": operator.mul,
    "ne": operator.ne,
    "neg": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "square": lambda x: x * x,
    "sub": operator.sub,
}


def _fold(builder: Builder, op: Operation) -> Atom | None:
    constants = [atom for atom in op.inputs if isinstance(atom, Constant) and atom.is_scalar]
    if len(constants) < len(op.inputs) or "out_dtype" in op.params or not _is_foldable(op):
        return None
    with np.errstate(all="ignore"):
        exact = np.asarray(_FUNCTIONS[op.primitive](*(constant.data for constant in constants)))
        result = Constant(op.type, exact.astype(op.type.dtype))
    if op.primitive == "convert_element_type" and not op.type.inexact and result.data != exact:
        return None  # Out of range or fractional: platforms differ.
    created_nan = np.isnan(result.data) and op.primitive != "convert_element_type"
    return None if created_nan or any(map(_is_subnormal, (*constants, result))) else result


def _is_foldable(op: Operation) -> bool:
    source, target = op.inputs[0].type, op.type
    if not {source.family, target.family} <= {"bool", "int", "uint", "float", "complex"}:
        return False
    if op.primitive == "convert_element_type":
        narrow = target.family == "float" and target.dtype.itemsize == 1  # Overflow rules differ.
        return not narrow and (source.family != "complex" or target.family == "complex")
    native = source.dtype.kind in "biuf" and source.dtype.itemsize >= (2 if source.inexact else 1)
    return (native or source.dtype == jnp.bfloat16) and (op.primitive != "div" or source.inexact)


def _is_subnormal(constant: Constant) -> bool:
    """XLA flushes these to zero, and NumPy does not."""
    if not constant.type.inexact:
        return False
    return bool(0 < abs(complex(constant.data)) < float(jnp.finfo(constant.type.dtype).tiny))


def _constant_itself(builder: Builder, op: Operation) -> Atom | None:
    (operand,) = op.inputs
    same = op.primitive == "stage" or isinstance(operand, Constant)
    return operand if same and operand.type.dtype_shape_weak == op.type.dtype_shape_weak else None


def _empty(builder: Builder, op: Operation) -> Atom | None:
    """Nothing may depend on what an empty array holds."""
    if op.type.family in ("key", "other"):
        return None
    return stretched(builder, Constant.scalar(0, op.type.dtype, op.type.weak), op.type.shape)


RULES = (
    (("empty", "empty2"), _empty),
    (tuple(_FUNCTIONS), _fold),
    (("stage", "stop_gradient"), _constant_itself),
)
