"""The values of parameters. Text is matched against the forms below and never evaluated."""

import ast
import math
import re
import warnings
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from numlens._jax.dtypes import KEY_IMPLEMENTATIONS, dtype_named
from numlens._jax.printed.types import TypeReader

_MAX_LENGTH = 200_000  # Of one parameter. Python's parser may crash on a much longer one.
_MAX_DEVICES = 2**20  # In one mesh. No machine has more, and each would be listed.


class Unreadable(NamedTuple):
    """A value that printing did not preserve, such as a function. Many are not needed."""

    text: str


def mesh(
    sizes: Mapping[str, int] | None = None,
    device_ids: ArrayLike = (),
    axis_names: Sequence[str] = (),
) -> AbstractMesh:
    """Every axis becomes automatic, since explicit shardings are dropped with their types."""
    sizes = sizes or dict(zip(axis_names, np.shape(device_ids) if axis_names else (), strict=True))
    if not all(type(n) is str and type(size) is int and size > 0 for n, size in sizes.items()):
        raise ValueError(sizes)
    if math.prod(sizes.values()) > _MAX_DEVICES:
        raise ValueError(sizes)
    kinds = (jax.sharding.AxisType.Auto,) * len(sizes)
    return AbstractMesh(tuple(sizes.values()), tuple(sizes), axis_types=kinds)


def _fields(*names: str) -> type:
    """A stand-in for one of JAX's private records, which are only ever read by field."""
    return namedtuple("Record", names, defaults=(False,) * (len(names) - 1))


_RECORDS: dict[str, Callable[..., object]] = {
    "AbstractMesh": mesh,
    "COOInfo": _fields("shape", "rows_sorted", "cols_sorted"),
    "ConvDimensionNumbers": lax.ConvDimensionNumbers,
    "GatherDimensionNumbers": lax.GatherDimensionNumbers,
    "Mesh": mesh,
    "NamedSharding": lambda mesh, spec, memory_kind=None: NamedSharding(mesh, spec),
    "P": PartitionSpec,
    "PartitionSpec": PartitionSpec,
    "PyTreeDef": jax.tree.structure,
    "RaggedDotDimensionNumbers": lax.RaggedDotDimensionNumbers,
    "RefKind": namedtuple("Record", ("grad", "reread"), defaults=(True, False)),
    "ScatterDimensionNumbers": lax.ScatterDimensionNumbers,
    "_LinearSolveTuple": _fields("matvec", "vecmat", "solve", "transpose_solve"),
    "array": list,
    "dtype": dtype_named,
    "frozenset": frozenset,
    "set": frozenset,
    **dict.fromkeys(
        ("SparseInfo", "BCOOInfo"), _fields("shape", "indices_sorted", "unique_indices")
    ),
}
# Fields that say nothing about values.
_IGNORED_FIELDS = ("axis_types", "device_kind", "memory_kind", "num_cores", "platform")
_ENUMS: dict[str, type[Enum]] = {
    name: getattr(home, name)
    for home, names in (
        (lax, "AccuracyMode DotAlgorithmPreset FftType GatherScatterMode Precision"),
        (lax, "RandomAlgorithm RoundingMethod"),
        (lax.linalg, "EigImplementation EighImplementation SvdAlgorithm"),
    )
    for name in names.split()
    if hasattr(home, name)
} | {"MemorySpace": jax.memory.Space}
# Enumerations that print as a bare number or a bare name.
_BARE_ENUMS = {
    "algorithm": lax.RandomAlgorithm,
    "fft_type": lax.FftType,
    "precision": lax.DotAlgorithmPreset,
    "rounding_method": lax.RoundingMethod,
}
_TEXT_KEYS = ("fmt", "msg", "name")
_WORD_KEYS = ("axis_name", "effect", "method", "padding_type", "side", "vmap_method")
_CHOICES: dict[str, dict[str, str]] = {
    "impl": {name[len("key<") : -1]: impl for name, impl in KEY_IMPLEMENTATIONS.items()},
    "select_prim": {"ge": "ge", "le": "le"},
}
_NAMES = {
    "UNCONSTRAINED": PartitionSpec.UNCONSTRAINED,
    "UnspecifiedValue": None,
    "inf": math.inf,
    "infj": complex(0, math.inf),
    "nan": math.nan,
    "nanj": complex(0, math.nan),
}
# Reprs that are not Python, and Python that means the same.
_RESPELLINGS = (
    (re.compile(r"<(\w++\.\w++): [^<>]*+>"), r"\1"),
    (re.compile(r"<class '(?:\w++\.)*+(\w++)'>"), r"\1"),
    (re.compile(r"<[\w.]*UnspecifiedValue object at \w+>"), "None"),
    (re.compile(r"Mesh\(((?:'[^']*+': \d++(?:, )?)++)"), r"Mesh({\1},"),
    (re.compile(r"(?<=[(\[ ])\*(?=[,)\]}])"), "0"),
)


class ParameterReader:
    """Reads the parameters of one text, each distinct one once."""

    def __init__(self, types: TypeReader) -> None:
        self._types = types
        self._known: dict[tuple[str, str], object] = {}

    def read(self, key: str, text: str) -> object:
        if (key, text) not in self._known:
            try:
                self._known[key, text] = self._parameter(key, text)
            except Exception:  # noqa: BLE001 - Python's parser and JAX's constructors raise all kinds
                return Unreadable(text)
        return self._known[key, text]

    def _parameter(self, key: str, text: str) -> object:
        if key in _TEXT_KEYS:
            return text
        if text == "None":
            return None
        if key in _WORD_KEYS and not text.startswith(("(", "[")):
            return text
        if key in _CHOICES:
            return _CHOICES[key][text]
        if key in _BARE_ENUMS and re.fullmatch(r"\w+", text):
            return _BARE_ENUMS[key](int(text)) if text.isdigit() else _BARE_ENUMS[key][text]
        if key == "policy":
            return _policy(text)
        if len(text) > _MAX_LENGTH:
            raise ValueError(key)
        if "dtype" in key and (dtype := dtype_named(text)) is not None:
            return dtype
        for pattern, python in _RESPELLINGS:
            text = pattern.sub(python, text)
        with warnings.catch_warnings(action="ignore"):
            return self._value(ast.parse(text, mode="eval").body)

    def _value(self, node: ast.expr | None) -> object:
        match node:
            case ast.Constant(value) if value is not ... and not isinstance(value, bytes):
                return value
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.List(items):
                return list(map(self._value, items))
            case ast.Set(items):
                return frozenset(map(self._value, items))
            case ast.Dict(keys, values):
                return dict(zip(map(self._value, keys), map(self._value, values), strict=True))
            case ast.Name(name) if name in _NAMES:
                return _NAMES[name]
            case ast.Name(name) if len(name) > 3 and dtype_named(name) is not None:
                return dtype_named(name)
            case ast.Attribute(ast.Name(enum), member) if enum in _ENUMS:
                return _ENUMS[enum].__members__[member]
            case ast.Call(ast.Attribute(ast.Name("np"), name), [number]) if (
                dtype_named(name) is not None
            ):
                return self._value(number)
            case ast.Call(ast.Name(name), args, keywords) if name in _RECORDS:
                fields = {k.arg or "": k.value for k in keywords if k.arg not in _IGNORED_FIELDS}
                named = {key: self._value(value) for key, value in fields.items()}
                return _RECORDS[name](*map(self._value, args), **named)
            case ast.expr():
                return self._arithmetic(ast.unparse(node))
        raise ValueError(node)

    def _arithmetic(self, text: str) -> object:
        """A signed or complex number, or a symbolic size."""
        for kind in (int, float, complex):
            try:
                return kind(text.replace(" ", ""))
            except ValueError:
                continue
        return self._types.size(text)


def _policy(text: str) -> object:
    """One of JAX's own remat policies, if it is one that takes no arguments."""
    policies = [getattr(jax.checkpoint_policies, name) for name in dir(jax.checkpoint_policies)]
    name = text.removeprefix("<function ").partition(" at ")[0]
    return next(
        p for p in policies if name.endswith("saveable") and getattr(p, "__name__", "") == name
    )
