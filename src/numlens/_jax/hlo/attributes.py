"""Types, tensors and the attributes that MLIR gives only as text."""

import math
import re
from functools import lru_cache

import jax.numpy as jnp
import numpy as np

from numlens._ir import Type
from numlens._jax.dtypes import dtype_named
from numlens._jax.hlo.tree import Dense

UNKNOWN_SIZE = -1
_TENSOR = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(complex<\w+>|\w+)(?:, .*)?>")
_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|true|false|[-+]?[\d.]+(?:[eE][-+]?\d+)?")
_ELEMENTS = {
    "i1": "bool",
    "index": "int64",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}


@lru_cache(maxsize=4096)
def tensor_type(text: str) -> Type | None:
    """The type of a tensor, with ``UNKNOWN_SIZE`` for ``?``. None for a tuple or a token."""
    if not text.startswith("tensor<"):
        return None
    match = _TENSOR.fullmatch(text)
    element = match[2] if match else ""
    small_float = re.sub(r"\Af(\d)E", r"float\1_e", element).lower()
    dtype = dtype_named(
        _ELEMENTS.get(element)
        or re.sub(r"\A[su]i", lambda m: m[0][0].replace("s", "i"), small_float)
    )
    if match is None or dtype is None:
        raise ValueError(f"JAX has no type like {text[:60]}")
    sizes = match[1].split("x")[:-1]
    return Type(dtype, tuple(UNKNOWN_SIZE if size == "?" else int(size) for size in sizes))


def tensor(attribute: Dense) -> np.ndarray:
    """The numbers of a tensor. Where they are all the same, that is one number."""
    type_ = tensor_type(attribute.type)
    assert type_ is not None
    if isinstance(attribute.data, np.ndarray):
        return attribute.data.astype(type_.dtype, copy=False).reshape(type_.shape)
    text = attribute.data.rpartition(" : ")[0].removeprefix("dense<").removesuffix(">")
    if text.startswith('"0x'):
        flat = np.frombuffer(bytes.fromhex(text[3:-1]), type_.dtype)
    else:
        part = jnp.finfo(type_.dtype).dtype if type_.family == "complex" else type_.dtype
        flat = np.array([_number(word, part) for word in _NUMBER.findall(text)], part).view(
            type_.dtype
        )
    return flat.reshape(() if flat.size == 1 != math.prod(type_.shape) else type_.shape)


def _number(word: str, dtype: np.dtype) -> np.ndarray:
    """A float that has no short decimal form, such as a NaN, prints as its bits."""
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
    if word in ("true", "false"):
        return np.array(word == "true")
    return np.array(float(word) if "." in word else int(word)).astype(dtype)


def integers(attribute: object, count: int = 0, default: int = 1) -> tuple[int, ...]:
    """A list of integers. One that is left out is ``count`` times the default."""
    if isinstance(attribute, Dense) and (type_ := tensor_type(attribute.type)):
        return tuple(np.broadcast_to(tensor(attribute), type_.shape).ravel().tolist())
    return tuple(attribute) if isinstance(attribute, list) else (default,) * count


def pairs(attribute: object, count: int) -> tuple[tuple[int, int], ...]:
    """The padding before and after each of ``count`` axes."""
    numbers = integers(attribute, 2 * count, 0)
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def choice(attribute: object) -> str:
    """The member of an enumeration: ``LT`` for ``#stablehlo<comparison_direction LT>``."""
    return str(re.findall(r"\w+", f" none {attribute or ''}")[-1])


def fields(attribute: str) -> dict[str, tuple[int, ...]]:
    """The numbers of a record such as ``#stablehlo.dot<lhs_contracting_dimensions = [1]>``."""
    found = re.findall(r"(\w+) = (\[[^]]*\]|\d+)", attribute)
    return {name: tuple(map(int, re.findall(r"\d+", text))) for name, text in found}
