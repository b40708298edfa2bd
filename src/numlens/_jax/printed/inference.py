"""The types that a text does not print: of literals before JAX 0.6, and of untyped results."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from numlens._ir import Graph, Shape, Type
from numlens._jax.printed.extract import SHOWN, Malformed
from numlens._jax.printed.retired import mapped_axes
from numlens._jax.printed.tree import Lambda
from numlens._jax.printed.types import holds, number

Params = dict[str, Any]
T = TypeVar("T")

_COUNTS = ("cond_nconsts", "body_nconsts", "num_consts", "num_carry")

# Their operands and results are those of their one jaxpr.
DIRECT_CALLS = frozenset(
    """call checkpoint closed_call core_call custom_jvp_call custom_jvp_call_jaxpr custom_vjp_call
    custom_vjp_call_jaxpr eval_jaxpr jit named_call pjit remat2 remat_call xla_call""".split()  # noqa: SIM905
)
COMPARISONS = frozenset("eq eq_to ge gt is_finite le le_to lt lt_to ne".split())  # noqa: SIM905
ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp copy cos cosh
    cummax cummin cumprod cumsum digamma div erf erf_inv erfc exp exp2 expm1 floor integer_pow
    lgamma log log1p log2 logistic max min mul name neg not one_minus_square or pow rem rev
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh
    sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
# Their operand's dtype cannot be told from their result's.
_CONVERSIONS = (
    "convert_element_type",
    "bitcast_convert_type",
    "random_seed",
    "abs",
    "real",
    "imag",
)
# Where the indices begin. They have one dtype, and the operands before them another.
_FIRST_INDEX = {"dynamic_slice": 1, "dynamic_update_slice": 2, "random_fold_in": 1}
_DEFAULTS = {
    False: ("bool", "int32", "uint32", "float32", "complex64"),
    True: ("bool", "int64", "uint64", "float64", "complex128"),
}


def receivers(primitive: str, params: Params, added: dict[str, int]) -> list[Type]:
    """For a call or a loop, the type of the input that takes each operand.

    ``added`` counts, for each parameter that holds jaxprs, the first inputs that are not printed.
    """

    def inputs(key: str) -> list[Type]:
        graph = params[key][0] if key == "branches" else params[key]
        return [value.type for value in graph.inputs[added[key] :]]

    if "true_jaxpr" in params:
        return [Type(np.dtype(bool), ()), *inputs("true_jaxpr"), *inputs("false_jaxpr")]
    if primitive == "cond":
        return [Type(np.dtype("int32"), ()), *inputs("branches")]
    if primitive == "while":
        return inputs("cond_jaxpr")[: params["cond_nconsts"]] + inputs("body_jaxpr")
    if primitive in DIRECT_CALLS or primitive in ("scan", "shard_map", "xla_pmap"):
        return inputs(next(iter(added), "jaxpr"))
    return []


def passed(
    primitive: str, key: str, params: Params, operands: Sequence[T], inner: Lambda
) -> list[tuple[T, int | None]]:
    """The operands that the jaxpr in the parameter ``key`` takes, each with its lost axis."""
    axes: Sequence[int | None] = [None] * len(operands)
    counts = [n if type(n := params.get(name)) is int else 0 for name in _COUNTS]
    if primitive == "cond":
        operands = (
            operands[len(operands) - len(inner.inputs) :] if key == "false_jaxpr" else operands[1:]
        )
    elif primitive == "while":
        tested, used = operands[: counts[0]], operands[counts[0] : counts[0] + counts[1]]
        operands = [*(tested if key == "cond_jaxpr" else used), *operands[counts[0] + counts[1] :]]
    elif primitive == "scan" and "num_consts" in params:
        axes = [None if place < counts[2] + counts[3] else 0 for place in range(len(operands))]
    elif primitive == "xla_pmap":
        axes = mapped_axes(params, len(operands))
    elif primitive not in DIRECT_CALLS:
        return []
    return list(zip(operands, axes, strict=False))


def without_axis(type_: Type | None, axis: int | None) -> Type | None:
    if type_ is None or axis is None:
        return type_
    return type_._replace(shape=_without(type_.shape, axis))


def neighbours(
    primitive: str, position: int, operands: Sequence[Type | None], results: Sequence[Type | None]
) -> list[Type | None]:
    """The types whose dtype a bare literal at ``position`` would share, likeliest first."""
    if primitive in _CONVERSIONS:
        return list(results) if primitive == "abs" else []
    if primitive in _FIRST_INDEX and position >= _FIRST_INDEX[primitive]:
        unsigned = [Type(np.dtype("uint32"), ())] if primitive == "random_fold_in" else []
        return [*unsigned, *operands[_FIRST_INDEX[primitive] :]]
    if primitive == "select_n":
        return list(results) + list(operands[1:]) if position else [Type(np.dtype("int32"), ())]
    if primitive in ("reduce", "reduce_window", "sort") and results:
        return [results[position % len(results)]]
    if primitive == "complex" and results and results[0]:
        return [Type(np.dtype(jnp.finfo(results[0].dtype).dtype), ())]
    if primitive in COMPARISONS:
        return list(operands)
    return [*operands, *results] if primitive == "dot_general" else [*results, *operands]


def literal_type(text: str, candidates: Sequence[Type | None], wide: bool) -> Type:
    """The first candidate that can have printed ``text``, or JAX's default for such a number."""
    value = number(text)
    defaults = [Type(np.dtype(name), ()) for name in _DEFAULTS[wide]]
    for candidate in (*candidates, *defaults):
        if candidate is not None and holds(candidate, value):
            return Type(candidate.dtype, ())
    raise Malformed(f"{text[:SHOWN]} fits no dtype.")


def result_types(primitive: str, params: Params, operands: Sequence[Type]) -> list[Type] | None:
    """The results' types for the commonest primitives, or None."""
    if primitive in DIRECT_CALLS or primitive in ("cond", "scan", "while", "xla_pmap"):
        return _given_by_graph(primitive, params)
    if not operands and "dtype" not in params:
        return None
    dtype = params.get("new_dtype", params.get("dtype"))
    selects = primitive in ("select", "select_n")
    dtype = operands[-1 if selects else 0].dtype if dtype is None else dtype
    shapes = [operand.shape for operand in operands]
    if primitive in COMPARISONS:
        return [Type(np.dtype(bool), lax.broadcast_shapes(*shapes))]
    if primitive in ("convert_element_type", "select") or (
        primitive in ELEMENTWISE and not (primitive == "abs" and operands[0].family == "complex")
    ):
        return [Type(dtype, lax.broadcast_shapes(*shapes))]
    if primitive == "dot_general":
        (left, right), (left_batch, right_batch) = params["dimension_numbers"]
        batch = [shapes[0][axis] for axis in left_batch]
        free = _without(shapes[0], *left, *left_batch) + _without(shapes[1], *right, *right_batch)
        preferred = params.get("preferred_element_type")
        return [Type(dtype if preferred is None else preferred, (*batch, *free))]
    if primitive.startswith("reduce_") and "axes" in params:
        return [Type(dtype, _without(shapes[0], *params["axes"]))]
    if primitive == "broadcast":
        return [Type(dtype, (*params["sizes"], *shapes[0]))]
    if primitive in ("pmax", "pmin", "psum"):
        return list(operands)
    if primitive == "squeeze":
        return [Type(dtype, _without(shapes[0], *params["dimensions"]))]
    if primitive == "transpose":
        return [Type(dtype, tuple(shapes[0][axis] for axis in params["permutation"]))]
    key = {"broadcast_in_dim": "shape", "iota": "shape", "reshape": "new_sizes"}.get(primitive)
    return [Type(dtype, tuple(params[key]))] if key in params else None


def _given_by_graph(primitive: str, params: Params) -> list[Type]:
    held = [params.get("body_jaxpr"), *params.get("branches", ()), *params.values()]
    types = [atom.type for atom in next(x for x in held if isinstance(x, Graph)).outputs]
    axes: Sequence[int | None] = [None] * len(types)
    if primitive == "scan":
        axes = [None if place < params["num_carry"] else 0 for place in range(len(types))]
    elif primitive == "xla_pmap":
        axes = params.get("out_axes", [0] * len(types))
    size = params.get("length") or params.get("axis_size", 0)
    return [
        type_ if n is None else type_._replace(shape=(*type_.shape[:n], size, *type_.shape[n:]))
        for type_, n in zip(types, axes, strict=True)
    ]


def _without(shape: Shape, *axes: int) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
