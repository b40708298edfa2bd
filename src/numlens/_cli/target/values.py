"""Reading an ARG: a Python literal, a ``.npy`` or ``.npz`` file, or a type. Nothing is run."""

import ast
import math
import os
import re
import warnings
from collections.abc import Callable
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from numlens._errors import NumlensError
from numlens._jax.dtypes import dtype_named, is_available
from numlens._phrases import first_line

_FORMS = (
    "Give a Python literal (100.0, [1., 2.], {'w': [1.]}, '\"text\"'), a .npy or .npz file or, "
    "to decompile, a type (f32[8,4])."
)
_KEYWORD = re.compile(r"([^\W\d]\w*)=(.*)", re.DOTALL)
# What may stand inside a literal but is not Python. Strings are matched so as to be skipped.
_EMBEDDED = re.compile(
    r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
    r"|\b(?P<dtype>[a-z]\w*(?:<\w+>)?)\[(?P<shape>[^][]*)\]"
    r"|(?<![\w./~-])(?P<file>[\w./~-]+\.np[yz])\b"
)
_WORDS = {"inf": math.inf, "infinity": math.inf, "nan": math.nan, "pi": math.pi}
_WORDS |= {"true": True, "false": False}
_MODULES = ("jnp", "np", "math")
_NUMBERS = (int, float, complex)
_LONGEST_SHOWN = 60  # The characters of an ARG that a message repeats.
# How a .npy file, a .npz file and an empty .npz file begin.
_MAGIC = (b"\x93NUM", b"PK\x03\x04", b"PK\x05\x06")


class _NotLiteral(Exception):
    pass


def split_keyword(word: str) -> tuple[str | None, str]:
    """The name and the value of ``name=value``, or no name."""
    match = _KEYWORD.fullmatch(word)
    return (match[1], match[2]) if match and not os.path.isfile(word) else (None, word)


class ArgumentReader:
    """Reads the arguments of one call. Its symbolic sizes share a scope."""

    def __init__(self, types: bool, tell: Callable[[str], None]) -> None:
        """``types`` allows ARGs such as ``f32[8,4]``. ``tell`` gets the notes for the user."""
        self._types = types
        self._tell = tell
        self._scope = jax.export.SymbolicScope()
        self._embedded: dict[str, object] = {}

    def read(self, word: str, static: bool = False) -> object:
        """A list of numbers becomes a JAX array unless ``static``. A number stays Python's."""
        if word.lower().endswith((".npy", ".npz")):
            return self._file(word)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(_EMBEDDED.sub(self._set_aside, word).strip(), mode="eval")
            value = self._literal(tree.body)
            return value if static else _with_arrays(value)
        except OverflowError:
            raise NumlensError(
                f"cannot read the argument {_brief(word)}: an integer is too large. "
                "Write it as a float, or add --x64."
            ) from None
        except (_NotLiteral, SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise NumlensError(f"cannot read the argument {_brief(word)}. {_FORMS}") from None

    def _set_aside(self, match: re.Match[str]) -> str:
        if not match.lastgroup:
            return match[0]
        name = f"_embedded_{len(self._embedded)}"
        self._embedded[name] = self._file(match[0]) if match["file"] else self._type(match)
        return name

    def _literal(self, node: ast.expr | None) -> object:
        match node:
            case ast.Constant(value) if not isinstance(value, (bytes, type(...))):
                return value
            case ast.Name(name) if name in self._embedded:
                return self._embedded[name]
            case ast.Name(name) if name.lower() in _WORDS:
                return _WORDS[name.lower()]
            case ast.Attribute(ast.Name(module), name) if module in _MODULES and name in _WORDS:
                return _WORDS[name]
            case ast.Call(ast.Name("float"), [ast.Constant(str(text))], []):
                return float(text)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._number(operand)
            case ast.BinOp(real, ast.Add() | ast.Sub() as sign, ast.Constant(complex() as part)):
                imaginary = part.imag if isinstance(sign, ast.Add) else -part.imag
                return complex(self._number(real), imaginary)
            case ast.List(items):
                return [self._literal(item) for item in items]
            case ast.Tuple(items):
                return tuple(self._literal(item) for item in items)
            case ast.Dict(keys, values):
                pairs = zip(map(self._literal, keys), map(self._literal, values), strict=True)
                return dict(sorted(pairs, key=itemgetter(0)))  # JAX needs keys that sort.
        raise _NotLiteral

    def _number(self, node: ast.expr) -> complex:
        if not isinstance(number := self._literal(node), _NUMBERS):
            raise _NotLiteral
        return number

    def _type(self, match: re.Match[str]) -> jax.ShapeDtypeStruct:
        dtype = dtype_named("key<fry>" if match["dtype"] == "key" else match["dtype"])
        refusal = f"cannot use the type {_brief(match[0])}"
        if dtype is None:
            raise NumlensError(
                f"{refusal}: JAX has no such dtype. Use f32, bf16, i32, u8, bool, key or the like."
            )
        if not self._types:
            raise NumlensError(
                f"{refusal}: this command needs values. Give a literal, or a .npy or .npz file."
            )
        if not is_available(dtype):
            raise NumlensError(f"{refusal}: JAX is in 32-bit mode. Add --x64.")
        try:
            shape = jax.export.symbolic_shape(match["shape"], scope=self._scope)
            if any(isinstance(size, int) and size < 0 for size in shape):
                raise ValueError(shape)
        except Exception as error:  # JAX's parser fails in many ways.
            raise NumlensError(
                f"{refusal}: each size must be a whole number or a name, as in f32[batch,4]."
            ) from error
        return jax.ShapeDtypeStruct(shape, dtype)

    def _file(self, path: str) -> jax.Array | dict[str, jax.Array]:
        try:
            with open(os.path.expanduser(path), "rb") as stream:
                if stream.read(4) not in _MAGIC:
                    raise ValueError("it is not in NumPy's format")
                stream.seek(0)
                loaded = np.load(stream, allow_pickle=False)
                arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except OSError as error:
            raise NumlensError(f"cannot read {path}: {error.strerror or error}.") from error
        except Exception as error:  # A damaged file fails in NumPy, zipfile, zlib or tokenize.
            raise NumlensError(
                f"cannot read {path}: {first_line(error)}. Save plain arrays with np.save or "
                "np.savez, and no pickled objects, which could run code."
            ) from error
        if isinstance(arrays, np.ndarray):
            return self._array(arrays, path)
        return {key: self._array(array, f"{key} in {path}") for key, array in arrays.items()}

    def _array(self, array: object, name: str) -> jax.Array:
        if not isinstance(array, np.ndarray) or dtype_named(array.dtype.name) is None:
            held = getattr(array, "dtype", "bytes")
            raise NumlensError(
                f"cannot use {name}: it holds {held}, which is not a dtype of JAX. "
                "Save it as float32, or build the arguments in Python and use --args-from."
            )
        with np.errstate(over="ignore"):
            narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype.name))
        if narrow.dtype.name != array.dtype.name:
            kept = (
                narrow == array if array.dtype.kind in "iu" else np.isinf(narrow) == np.isinf(array)
            )
            if not np.all(kept):
                raise NumlensError(f"cannot use {name}: it overflows {narrow.dtype}. Add --x64.")
            if array.dtype.kind in "fc":
                self._tell(f"{name} is rounded to {narrow.dtype}. Add --x64 to keep it as it is.")
        return jnp.asarray(narrow)


def _with_arrays(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    if isinstance(value, list) and _shape(value) is not None:
        array = np.asarray(value)
        if array.dtype.kind in "iuO":  # JAX would wrap integers that do not fit.
            return jnp.asarray(np.asarray(value, jax.dtypes.canonicalize_dtype(int)))
        with np.errstate(over="ignore"):
            return jnp.asarray(array)
    if isinstance(value, (list, tuple)):
        return type(value)(map(_with_arrays, value))
    if type(value) is int:
        np.asarray(value, jax.dtypes.canonicalize_dtype(int))  # Raises if it does not fit.
    return value


def _shape(value: object) -> tuple[int, ...] | None:
    """The shape of nested lists of numbers, or None if they are ragged or hold other things."""
    if not isinstance(value, list):
        return () if isinstance(value, _NUMBERS) else None
    shapes = {_shape(item) for item in value} or {()}
    inner = shapes.pop()
    return None if shapes or inner is None else (len(value), *inner)


def _brief(word: str) -> str:
    return f"{word[:_LONGEST_SHOWN]}..." if len(word) > _LONGEST_SHOWN else word or "''"
