"""Between JAX's abstract values and the IR's types and constants."""

from collections.abc import Callable

import jax
import numpy as np

from numlens._errors import Unsupported
from numlens._ir import Constant, Type
from numlens._jax import internals
from numlens._jax.versions.interface import is_token

_PYTHON_TYPES = {"int": int, "float": float, "complex": complex}


def type_of(aval: jax.core.AbstractValue) -> Type:
    if is_token(aval):
        return Type(np.dtype(np.void), (), kind="token")
    if isinstance(aval, jax.ref.AbstractRef):
        return type_of(aval.inner_aval)._replace(kind="ref")
    if not isinstance(aval, jax.core.ShapedArray):
        raise Unsupported(
            f"cannot write a value of the custom type {aval}. "
            "Pass and return the arrays that it holds."
        )
    found = Type(aval.dtype, tuple(aval.shape), placement=internals.placement(aval))
    return found._replace(weak=True) if aval.weak_type and can_be_weak(found) else found


def can_be_weak(type_: Type) -> bool:
    """Whether a Python number has this dtype. Public JAX makes no other dtype weak."""
    python = _PYTHON_TYPES.get(type_.family)
    return python is not None and type_.dtype == jax.dtypes.canonicalize_dtype(python)


def abstract(type_: Type) -> object:
    """What to pass to ``jax.make_jaxpr`` for a value of this type."""
    if type_.kind == "token":
        return jax.lax.create_token()
    make: Callable[..., object] = jax.ShapeDtypeStruct
    options = dict(type_.placement, weak_type=type_.weak, is_ref=type_.kind == "ref")
    return make(type_.shape, type_.dtype, **options)


def constant(data: object, type_: Type) -> Constant:
    if isinstance(data, jax.core.Tracer):
        raise Unsupported(
            "the function closes over a value that an enclosing jit, grad or vmap is tracing. "
            "Pass that value as an argument, or call numlens outside the transformation."
        )
    if type_.kind != "array" or type_.family == "key":
        return Constant(type_, data)
    return Constant(type_, np.asarray(data).astype(type_.dtype, copy=False))
