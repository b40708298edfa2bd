"""Operands, constants and parameters as expressions."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from numlens._decompile.syntax.code import (
    ARGUMENT,
    TUPLE,
    Code,
    NoLiteral,
    Part,
    Slot,
    dotted,
    identifier,
    resolve,
)
from numlens._decompile.syntax.dimensions import dimension
from numlens._decompile.syntax.numbers import number
from numlens._ir import Constant, Value
from numlens._jax.dtypes import KEY_IMPLEMENTATIONS

# Where JAX exports the enumerations and records that occur as parameters.
_HOMES = ("lax", "lax.linalg", "jax.sharding", "jax.memory", "jax")


def expression(value: object) -> Code:
    """The code for an operand or for plain data. A ``str`` is always a string, never code."""
    if type(value) is Code:
        return value
    if type(value) is Value:
        return Code((Slot(value, ARGUMENT),))
    if type(value) is Constant:
        return scalar(value) if value.is_scalar else Code((Slot(value, ARGUMENT),))
    if type(value) is int or type(value) is float or type(value) is complex:
        return number(value)
    if value is None or type(value) in (bool, str, bytes):
        return Code((_repr(value),))
    if type(value) is tuple:
        if len(value) < 2:
            return Code(("(", *items(value), ",)" if value else ")"))
        return Code(("(", *items(value), ")"), TUPLE)
    if type(value) is list:
        return Code(("[", *items(value), "]"))
    if type(value) is dict:
        pairs = (Code((*items([key]), ": ", *items([item]))) for key, item in value.items())
        return Code(("{", *items(pairs), "}"))
    return _rarer(value)


def items(values: Iterable[object]) -> list[Part]:
    """The parts of ``a, b, c``."""
    parts: list[Part] = []
    for value in values:
        parts += *expression(value).parts, ", "
    return parts[:-1]


def bare(constant: Constant) -> Code:
    """A scalar constant as a Python number, which has no dtype of its own."""
    python = {"bool": bool, "int": int, "uint": int, "float": float, "complex": complex}
    return number(python[constant.type.family](constant.data), constant.type.dtype)


def scalar(constant: Constant) -> Code:
    """A scalar constant with its exact type."""
    type_ = constant.type
    if type_.family == "other":
        return Code((*dotted("np.zeros").parts, "((), ", *_dtype(type_.dtype).parts, ")"))
    if type_.weak or type_.family == "bool":
        return bare(constant)
    return Code((*_dtype(type_.dtype).parts, "(", *bare(constant).parts, ")"))


def as_array(value: object) -> Code:
    """Like ``expression``, but never a Python number, whose methods and arithmetic differ."""
    if (
        type(value) is Constant
        and value.is_scalar
        and (value.type.weak or value.type.family == "bool")
    ):
        return Code((*dotted("jnp.asarray").parts, "(", *bare(value).parts, ")"))
    return expression(value)


def _repr(value: object) -> str:
    """Ruff would change the quotes anyway; doing it here keeps widths and comments true."""
    text = repr(value)
    return f'"{text[1:-1]}"' if type(value) is str and not {"'", '"'} & set(value) else text


def _dtype(dtype: np.dtype) -> Code:
    name = str(dtype)
    if dtype == jax.dtypes.float0:
        return dotted("jax.dtypes.float0")
    if name in KEY_IMPLEMENTATIONS:
        impl = _repr(KEY_IMPLEMENTATIONS[name])
        return Code((*dotted("jax.random.key").parts, f"(0, impl={impl}).dtype"))
    if not name.isidentifier() or resolve(f"jnp.{name}") is None:
        raise NoLiteral(f"the dtype {name}")
    return dotted("bool" if name == "bool" else f"jnp.{name}")


def _rarer(value: Any) -> Code:
    """The code for a dtype, a symbolic size, or one of JAX's enumerations and records."""
    kind = type(value)
    if isinstance(value, enum.Enum) or hasattr(kind, "__members__"):
        return dotted(f"{_exported(kind)}.{identifier(value.name)}")
    if isinstance(value, np.dtype) or str(value) in KEY_IMPLEMENTATIONS and hasattr(value, "type"):
        return _dtype(value)
    if isinstance(value, type) and (issubclass(value, np.generic) or hasattr(value, "dtype")):
        return _dtype(np.dtype(value))
    if isinstance(value, np.generic):
        return expression(value.item())
    if jax.export.is_symbolic_dim(value):
        return dimension(value)
    if value is Ellipsis:
        return Code(("...",))
    if isinstance(value, (set, frozenset)) and value:
        return Code(("{", *items(sorted(value, key=repr)), "}"))
    if isinstance(value, jax.sharding.PartitionSpec) and not (value.unreduced or value.reduced):
        return Code((*dotted("PartitionSpec").parts, "(", *items(value), ")"))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        defaults = getattr(value, "_field_defaults", {})
        fields = {k: v for k, v in zip(value._fields, value, strict=True) if defaults.get(k) != v}
        return _record(kind, fields)
    if kind is jax.lax.RaggedDotDimensionNumbers:
        return _record(
            kind, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        )
    if kind is jax.lax.Tolerance:
        return _record(kind, {key: getattr(value, key) for key in ("atol", "rtol", "ulps")})
    if isinstance(value, (int, float, complex)):  # A subclass, such as JAX's typed literals.
        return number(np.asarray(value).item())
    raise NoLiteral(f"a {kind.__name__}")


def _record(kind: type, fields: dict[str, object]) -> Code:
    pairs = (Code((f"{identifier(key)}=", *items([value]))) for key, value in fields.items())
    return Code((*dotted(_exported(kind)).parts, "(", *items(pairs), ")"))


def _exported(kind: type) -> str:
    for path in (f"{home}.{kind.__name__}" for home in _HOMES):
        if resolve(path) is kind:
            return path
    raise NoLiteral(f"a {kind.__name__}")
