"""Array constants: small ones are written out, and large ones go to an ``.npz`` file."""

from collections.abc import Hashable

import jax
import numpy as np

from numlens._decompile.emit.identifiers import Names
from numlens._decompile.emit.naming import by_type
from numlens._decompile.syntax import Code, bare, call, dotted, index, method, named
from numlens._errors import Unsupported
from numlens._ir import Atom, Constant, Type, frozen

LARGEST_INLINE = 64  # Elements: about ten lines of source.
ARCHIVE = "arrays"  # The variable that holds the open file.


class Constants:
    """The module-level constants of one module. Equal data gets one name."""

    def __init__(self, names: Names) -> None:
        self.inline: list[tuple[str, Code]] = []
        self.stored: list[tuple[str, Code]] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._names = names
        self._by_object: dict[Atom, str] = {}
        self._by_content: dict[Hashable, str] = {}

    def name(self, atom: Atom) -> str:
        assert isinstance(atom, Constant), f"{atom} is used outside the function that has it"
        if atom not in self._by_object:
            if atom.type.kind != "array":
                raise Unsupported(
                    f"the function closes over a {atom.type.kind} of type {atom.type}, which a "
                    "module cannot share with it. Pass it as an argument."
                )
            is_key = atom.type.family == "key"
            data = np.asarray(jax.random.key_data(atom.data)) if is_key else atom.data
            content = atom.type.dtype_shape_weak, frozen(data)
            if content not in self._by_content:
                self._by_content[content] = self._define(atom, data)
            self._by_object[atom] = self._by_content[content]
        return self._by_object[atom]

    def _define(self, constant: Constant, data: np.ndarray) -> str:
        name = self._names.claim((constant.name or f"constant_{by_type(constant.type)}").upper())
        written = _written(data, constant.type.weak)
        code = written or self._load(name, data)
        if constant.type.family == "key":
            impl = str(jax.random.key_impl(constant.data))
            code = call(
                "jax.random.wrap_key_data", code, impl=None if impl == "threefry2x32" else impl
            )
        elif constant.type.weak and not _is_uniform(data):
            code = weakened(code, constant.type)
        (self.inline if written else self.stored).append((name, code))
        return name

    def _load(self, name: str, data: np.ndarray) -> Code:
        """An ``.npz`` file has no place for bfloat16 and its kin, so their bits are stored."""
        native = data.dtype.kind in "biufc" and data.dtype.isbuiltin == 1
        self.arrays[name] = np.array(data if native else data.view(f"u{data.itemsize}"), order="C")
        item = index(named(ARCHIVE), name)
        return call("jnp.asarray", item if native else method(item, "view", data.dtype))


def weakened(array: Code | Atom, type_: Type) -> Code:
    """An array of ``type_``'s dtype, made weak. JAX has no public function for just that."""
    python = {"int": 0, "float": 0.0, "complex": 0j}[type_.family]
    if not type_.shape:
        return call("lax.full_like", python, array)
    return call(call("jnp.vectorize", call("partial", dotted("lax.full_like"), python)), array)


def _is_uniform(data: np.ndarray) -> bool:
    return data.size > 1 and data.tobytes() == data.flat[0].tobytes() * data.size


def _written(data: np.ndarray, weak: bool) -> Code | None:
    if data.dtype == jax.dtypes.float0:
        return call("np.zeros", data.shape, data.dtype)
    if data.size == 0:
        return call("jnp.zeros", data.shape, data.dtype)
    if _is_uniform(data):
        return call("jnp.full", data.shape, _nested(data.flat[0]), *([] if weak else [data.dtype]))
    if data.dtype.kind == "i" and np.array_equal(data, np.arange(len(data))):
        return call("jnp.arange", len(data), dtype=data.dtype)
    return call("jnp.array", _nested(data), data.dtype) if data.size <= LARGEST_INLINE else None


def _nested(data: np.ndarray) -> object:
    """The code of each number, in nested lists."""
    if np.ndim(data):
        return [_nested(row) for row in data]
    return bare(Constant.scalar(data, data.dtype))
