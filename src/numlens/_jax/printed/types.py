"""Printed types and literals.

All of them are strongly typed. A jaxpr spells out each conversion, so no value depends on weak
types, and the text does not show them.
"""

import math
import re
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from numlens._ir import Constant, Shape, Type
from numlens._jax.dtypes import dtype_named
from numlens._jax.printed.extract import SHOWN, Malformed

_ARRAY = re.compile(r"(\w+(?:<\w+>)??)(?:<(?:host|device|any)>)?\[([^]]*)\]((?:\{[^}]*\})*)")
_REF = re.compile(r"\w*Ref(?:<[\w=, ]+>)*\{(.*)\}", re.DOTALL)
_SHARDING = re.compile(r"@(?:\([^)]*\)|\w+)")
_FUNCTIONS = {"floordiv", "mod", "max", "min"}
# JAX 0.3 has a unit value, `*`, that stands where there is nothing to pass.
_FIXED = {"Tok": Type(np.dtype(np.void), (), kind="token"), "*": Type(np.dtype(bool), ())}
MAX_RANK = 32  # The most axes that every NumPy allows.
_MAX_ELEMENTS = 2**62  # More would overflow the sizes that XLA computes.
_LONGEST_SYMBOLIC = 200  # Characters. JAX's parser of symbolic sizes is slow on long texts.


class TypeReader:
    """Reads the types of one text. Its symbolic sizes share a scope."""

    def __init__(self) -> None:
        self.wide = False  # Whether some type needs JAX's 64-bit mode.
        self._known: dict[str, Type] = dict(_FIXED)
        self._variables: set[str] = set()
        self._scope = jax.export.SymbolicScope()

    def read(self, text: str) -> Type:
        if text not in self._known:
            ref = _REF.fullmatch(text)
            self._known[text] = (
                self._array(ref[1])._replace(kind="ref") if ref else self._array(text)
            )
        return self._known[text]

    def size(self, text: str) -> int:
        """A symbolic size in a parameter. Its variables must have been seen in types."""
        if not _variables(text) or not _variables(text) <= self._variables:
            raise ValueError(text)
        (size,) = self._shape(text)
        return size

    def _array(self, text: str) -> Type:
        match = _ARRAY.fullmatch(text)
        dtype = dtype_named(match[1]) if match else None
        if match is None or dtype is None:
            raise Malformed(f"`{text[:SHOWN]}` is not a type of this JAX, such as f32[8,4].")
        if re.search(r"\b[UR]\w*:", match[3]):
            raise Malformed(
                "the text does not say on which mesh this value is unreduced. "
                "Decompile the function itself."
            )
        sizes = _SHARDING.sub("", match[2])
        self.wide |= str(dtype) in ("float64", "int64", "uint64", "complex128")
        try:
            shape = self._shape(sizes)
        except Exception as error:  # JAX's parser fails in many ways.
            raise Malformed(f"[{sizes[:SHOWN]}] is not a shape that an array can have.") from error
        self._variables |= _variables(sizes)
        return Type(dtype, shape)

    def _shape(self, text: str) -> Shape:
        if re.fullmatch(r"[0-9,\s]*", text):
            shape: Shape = tuple(map(int, text.split(","))) if text.strip() else ()
        elif len(text) > _LONGEST_SYMBOLIC or re.search(r"\^\s*\d\d", text):
            raise ValueError(text)
        else:
            shape = cast(Shape, jax.export.symbolic_shape(text, scope=self._scope))
        fixed = [size for size in shape if isinstance(size, int)]
        if len(shape) > MAX_RANK or min(fixed, default=0) < 0:
            raise ValueError(text)
        if math.prod(filter(None, fixed)) > _MAX_ELEMENTS:
            raise ValueError(text)
        return shape


def _variables(text: str) -> set[str]:
    return set(re.findall(r"\b[^\W\d]\w*", text)) - _FUNCTIONS


def number(text: str) -> bool | int | float | complex:
    if text in ("True", "False", "*"):
        return text == "True"
    for kind in (int, float, complex):
        try:
            return kind(text)
        except ValueError:
            continue
    raise Malformed(f"`{text[:SHOWN]}` is neither a variable nor a number.")


def literal(text: str, type_: Type) -> Constant:
    """The constant that ``text`` spells. One that the type cannot hold is refused."""
    if type_.dtype == jax.dtypes.float0 and "b''" in text:
        return Constant(type_, np.zeros(type_.shape, type_.dtype))
    value = number(text)
    if type_.shape or type_.kind != "array" or not holds(type_, value):
        raise Malformed(f"{text[:SHOWN]} is not a value of type {type_}.")
    with np.errstate(over="ignore"):
        # Narrow floats print without a point, and -0 must keep its sign.
        data = np.asarray(float(text) if type_.inexact and type(value) is int else value)
        return Constant(type_, data.astype(type_.dtype))


def holds(type_: Type, value: bool | int | float | complex) -> bool:
    if type_.family in ("int", "uint"):
        limits = jnp.iinfo(type_.dtype)
        return isinstance(value, int) and limits.min <= value <= limits.max
    if type_.family == "bool":
        return isinstance(value, bool)
    kinds = {"float": (int, float), "complex": (int, float, complex)}
    return type(value) in kinds.get(type_.family, ())
