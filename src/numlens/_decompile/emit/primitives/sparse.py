"""Sparse matrices. Their primitives act on bare buffers, so each call wraps these again."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from jax.lax import DotDimensionNumbers
from jax.tree_util import PyTreeDef

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives.registry import refusal, spells
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import Code, attribute, binary, call, expression, method
from numlens._ir import Atom, Operation, Shape, Value

# For each format: its buffers, and what it may promise about them.
_FORMATS = {
    "BCOO": (("data", "indices"), ("indices_sorted", "unique_indices")),
    "BCSR": (("data", "indices", "indptr"), ("indices_sorted", "unique_indices")),
    "COO": (("data", "row", "col"), ("rows_sorted", "cols_sorted")),
    "CSR": (("data", "indices", "indptr"), ()),
}
_PROMISED_BY_FROMDENSE = {"BCOO": ("indices_sorted", "unique_indices"), "COO": ("rows_sorted",)}


class _SparseInfo(Protocol):
    """JAX's record of a matrix's shape. It may also have the flags in ``_FORMATS``."""

    @property
    def shape(self) -> Shape: ...


def _format(op: Operation) -> str:
    return op.primitive.partition("_")[0].upper()


def _matrix(
    module: Module, kind: str, buffers: Sequence[Atom], info: _SparseInfo | Shape | None
) -> Code:
    """The matrix with these buffers. ``info`` is its shape, or has that and its promises."""
    assert info is not None
    shape = tuple(info.shape if hasattr(info, "shape") else info)
    promises = tuple(flag for flag in _FORMATS[kind][1] if getattr(info, flag, False))
    maker = buffers[0].producer if isinstance(buffers[0], Value) else None
    if maker and maker.outputs == list(buffers) and _made(maker) == (kind, shape, promises):
        module.keep(maker.outputs[0])
        return expression(_whole(module, maker))
    return call(f"sparse.{kind}", tuple(buffers), shape=shape, **dict.fromkeys(promises, True))


def _made(op: Operation) -> tuple[str, Shape, tuple[str, ...]] | None:
    """The format, shape and promises of the matrix that an operation's spelling gives."""
    kind, info = _format(op), op.params.get("spinfo")
    if op.primitive.endswith("_fromdense"):
        return kind, op.inputs[0].type.shape, _PROMISED_BY_FROMDENSE.get(kind, ())
    if op.primitive == "bcoo_spdot_general":
        contracted, batch = op.params["dimension_numbers"]
        shapes = op.params["lhs_spinfo"].shape, op.params["rhs_spinfo"].shape
        sizes = [shapes[0][axis] for axis in batch[0]]
        for shape, summed, paired in zip(shapes, contracted, batch, strict=True):
            sizes += [size for axis, size in enumerate(shape) if axis not in (*summed, *paired)]
        return kind, tuple(sizes), ()
    if info is None or kind != "BCOO":
        return None
    axes = op.params.get("permutation", range(len(info.shape)))
    unique = info.unique_indices or op.primitive == "bcoo_sum_duplicates"
    holds = {"indices_sorted": "permutation" not in op.params, "unique_indices": unique}
    promises = tuple(flag for flag, is_true in holds.items() if is_true)
    return kind, tuple(info.shape[axis] for axis in axes), promises


def _whole(module: Module, op: Operation) -> Value:
    """What stands for the matrix itself, of which the operation's results are the buffers."""
    return module.once(("matrix", op), lambda: Value(op.type, hint="matrix"))


def _unpacked(module: Module, op: Operation, code: Code) -> list[Step]:
    matrix = _whole(module, op)
    steps = [Step(matrix, code)]
    for value, name in zip(op.outputs, _FORMATS[_format(op)][0], strict=True):
        value.hint = value.hint or name
        steps.append(Step(value, attribute(matrix, name)))
    return steps


@spells("bcoo_fromdense", "bcsr_fromdense", "coo_fromdense", "csr_fromdense")
def _fromdense(
    module: Module,
    op: Operation,
    nse: int,
    index_dtype: np.dtype,
    n_batch: int = 0,
    n_dense: int = 0,
) -> list[Step]:
    kind, (dense,) = _format(op), op.inputs
    code = call(
        f"sparse.{kind}.fromdense",
        dense,
        nse=nse,
        n_batch=n_batch or None,
        n_dense=n_dense or None,
        index_dtype=None if np.dtype(index_dtype) == np.int32 else np.dtype(index_dtype),
    )
    return _unpacked(module, op, code)


@spells("bcoo_todense", "bcsr_todense", "coo_todense", "csr_todense")
def _todense(
    module: Module, op: Operation, spinfo: _SparseInfo | None = None, shape: Shape | None = None
) -> Code:
    return method(_matrix(module, _format(op), op.inputs, spinfo or shape), "todense")


@spells("todense")
def _any_todense(module: Module, op: Operation, tree: PyTreeDef) -> Code:
    """``sparse.todense`` of anything, which may be dense already."""
    held = tree.unflatten(op.inputs)
    if isinstance(held, Atom):
        return call("sparse.todense", held)
    kind = type(held).__name__
    if kind == "CSC":
        return call("sparse.todense", call("sparse.CSC", tuple(op.inputs), shape=held.shape))
    if kind not in _FORMATS:
        raise refusal(op, f"numlens does not know the format {kind}. Call its todense method.")
    return call("sparse.todense", _matrix(module, kind, op.inputs, held))


@spells("bcoo_dot_general", "bcsr_dot_general")
def _dot_general(
    module: Module,
    op: Operation,
    dimension_numbers: DotDimensionNumbers,
    lhs_spinfo: _SparseInfo,
    preferred_element_type: np.dtype | None = None,
) -> Code:
    *buffers, dense = op.inputs
    matrix = _matrix(module, _format(op), buffers, lhs_spinfo)
    dtypes = {buffers[0].type.dtype, dense.type.dtype, op.type.dtype}
    ordinary = len(lhs_spinfo.shape) == 2 and len(dense.type.shape) <= 2 and len(dtypes) == 1
    if ordinary and dimension_numbers == (((1,), (0,)), ((), ())):
        return binary(matrix, "@", dense)
    return call(
        f"sparse.{op.primitive}",
        matrix,
        dense,
        dimension_numbers=dimension_numbers,
        preferred_element_type=None if len(dtypes) == 1 else preferred_element_type,
    )


@spells("bcoo_spdot_general")
def _sparse_product(
    module: Module,
    op: Operation,
    dimension_numbers: DotDimensionNumbers,
    lhs_spinfo: _SparseInfo,
    rhs_spinfo: _SparseInfo,
    preferred_element_type: np.dtype | None = None,
) -> list[Step]:
    code = call(
        "sparse.bcoo_dot_general",
        _matrix(module, "BCOO", op.inputs[:2], lhs_spinfo),
        _matrix(module, "BCOO", op.inputs[2:], rhs_spinfo),
        dimension_numbers=dimension_numbers,
        preferred_element_type=preferred_element_type,
    )
    return _unpacked(module, op, code)


@spells("bcoo_dot_general_sampled")
def _sampled(module: Module, op: Operation, dimension_numbers: DotDimensionNumbers) -> Code:
    return call(f"sparse.{op.primitive}", *op.inputs, dimension_numbers=dimension_numbers)


@spells("bcoo_extract")
def _extract(module: Module, op: Operation, assume_unique: bool = True) -> Code:
    indices, dense = op.inputs
    pattern = call(
        "sparse.BCOO", (call("jnp.zeros", op.type.shape), indices), shape=dense.type.shape
    )
    unique = assume_unique or None
    return attribute(call("sparse.bcoo_extract", pattern, dense, assume_unique=unique), "data")


@spells("bcsr_extract")
def _bcsr_extract(module: Module, op: Operation) -> Code:
    return call("sparse.bcsr_extract", *op.inputs)


@spells("bcoo_transpose")
def _transpose(
    module: Module, op: Operation, permutation: Shape, spinfo: _SparseInfo
) -> list[Step]:
    matrix = _matrix(module, "BCOO", op.inputs, spinfo)
    reverses = permutation == tuple(reversed(range(len(permutation))))
    code = attribute(matrix, "T") if reverses else method(matrix, "transpose", permutation)
    return _unpacked(module, op, code)


@spells("bcoo_sort_indices")
def _sort_indices(module: Module, op: Operation, spinfo: _SparseInfo) -> list[Step]:
    code = call("sparse.bcoo_sort_indices", _matrix(module, "BCOO", op.inputs, spinfo))
    return _unpacked(module, op, code)


@spells("bcoo_sum_duplicates")
def _sum_duplicates(module: Module, op: Operation, spinfo: _SparseInfo, nse: int) -> list[Step]:
    code = call("sparse.bcoo_sum_duplicates", _matrix(module, "BCOO", op.inputs, spinfo), nse)
    return _unpacked(module, op, code)


@spells("coo_matvec", "coo_matmat", "csr_matvec", "csr_matmat")
def _product(
    module: Module,
    op: Operation,
    transpose: bool,
    spinfo: _SparseInfo | None = None,
    shape: Shape | None = None,
) -> Code:
    matrix = _matrix(module, _format(op), op.inputs[:3], spinfo or shape)
    return call(f"sparse.{op.primitive}", matrix, op.inputs[3], transpose=transpose or None)


@spells("spsolve")
def _spsolve(module: Module, op: Operation, tol: float, reorder: int) -> Code:
    solve = module.imported("jax.experimental.sparse.linalg", "spsolve")
    options = {"tol": None if tol == 1e-6 else tol, "reorder": None if reorder == 1 else reorder}
    return call(solve, *op.inputs, **options)
