"""Computing an expression with JAX, and tracing it into a graph."""

import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special
from jax.typing import ArrayLike

from numlens._decompile.execute import apply
from numlens._ir import Graph, Operation, Type
from numlens._ir.functions import FUNCTIONS
from numlens._jax.trace.live import read_function
from numlens._stabilize.algebra.expression import REDUCING, Axes, Expr, Reshaping, Shape, walk

_OPERATORS = ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: operator.attrgetter(row.jax)(jax) for name, row in FUNCTIONS.items()},
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{name: getattr(jnp, name) for name in ("atan2", "hypot", "logaddexp", "where")},
    **{name: getattr(jax.nn, name) for name in ("softplus", "log_sigmoid", "relu")},
    "stop_gradient": lax.stop_gradient,
    "div": operator.truediv,
    "pow": operator.pow,
    "and": operator.and_,
    "or": operator.or_,
    "not": jnp.logical_not,
    "max": jnp.maximum,
    "min": jnp.minimum,
    "is_finite": jnp.isfinite,
    **{name: getattr(special, name) for name in ("xlogy", "log_ndtr", "betaln")},
}
_ALONG_AXES: dict[str, Callable[..., Array]] = {
    **{name: getattr(jnp, name) for name in ("sum", "prod", "mean", "amax", "cumsum", "cumprod")},
    **{name: getattr(jax.nn, name) for name in ("logsumexp", "softmax", "log_softmax")},
    "cumlogsumexp": lambda x, axis: lax.cumlogsumexp(x, axis % x.ndim),
}
_DETERMINANTS: dict[str, Callable[..., Array]] = {
    "det": jnp.linalg.det,
    "det_sign": lambda a: jnp.linalg.slogdet(a)[0],
    "log_det": lambda a: jnp.linalg.slogdet(a)[1],
}


def evaluate(root: Expr, known: Mapping[Expr, ArrayLike]) -> Array:
    """The value of ``root``, given at least its leaves."""
    return jnp.asarray(_values(root, known)[root])


def _values(root: Expr, known: Mapping[Expr, ArrayLike]) -> dict[Expr, ArrayLike]:
    values = dict(known)
    for expr in walk(root, stop=known.__contains__):
        if expr not in values:
            values[expr] = apply_operator(expr, [values[arg] for arg in expr.args])
    return values


def as_graph(
    root: Expr, inputs: Mapping[Expr, Type], result: Type, names: Mapping[Expr, str] | None = None
) -> Graph:
    """The graph that computes ``root``, with the type ``result``, from the given parts of it.

    ``names`` are for the variables that hold its inner parts.
    """
    inner = [e for e in walk(root, stop=inputs.__contains__)[:-1] if e.args and e not in inputs]
    named = {expr: names[expr] for expr in inner if names and expr in names}

    def function(*args: Array) -> list[ArrayLike]:
        values = _values(root, dict(zip(inputs, args, strict=True)))
        return [fit(typed(values[root], result), result.shape), *map(values.__getitem__, named)]

    graph = read_function(function, list(inputs.values()))
    for name in reversed(named.values()):
        graph.outputs.pop().name = name
    return graph


def typed(array: ArrayLike, type_: Type) -> Array:
    """``array`` in the dtype of ``type_``."""
    array = jnp.asarray(array)
    return array if array.dtype == type_.dtype else array.astype(type_.dtype)


def fit(array: ArrayLike, shape: Shape) -> Array:
    """``array`` in exactly this shape, from one that differs by broadcasting or leading ones."""
    array = jnp.asarray(array)
    if array.ndim > len(shape):
        array = array.reshape(array.shape[array.ndim - len(shape) :])
    return array if array.shape == shape else jnp.broadcast_to(array, shape)


def apply_operator(expr: Expr, args: Sequence[ArrayLike]) -> ArrayLike:
    """The outermost operator of ``expr``, on these operands."""
    op, param = expr.op, expr.param
    if op == "pow" and (power := expr.args[1].value) is not None and power.denominator == 1:
        return ELEMENTWISE[op](args[0], int(power))
    if op in ELEMENTWISE:
        return ELEMENTWISE[op](*args)
    match param:
        case Fraction() | float():
            return float(param)
        case np.dtype():
            return jnp.asarray(args[0]).astype(param)
        case Reshaping(before, after):
            return fit(args[0], before).reshape(after)
        case Axes():
            return _along(op, fit(args[0], param.shape), param)
        case Operation():
            pairs = zip(args, param.inputs, strict=True)
            arrays = [fit(arg, atom.type.shape) for arg, atom in pairs]
            return jnp.asarray(apply(param, arrays)[0]) if op == "move" else _dot(param, *arrays)
    return _DETERMINANTS[op](fit(args[0], expr.parameter(tuple)))


def _dot(operation: Operation, left: Array, right: Array) -> Array:
    """The product that ``operation`` takes, of operands that may have become wider."""
    common = jnp.result_type(left, right)
    return lax.dot_general(
        left.astype(common),
        right.astype(common),
        operation.params["dimension_numbers"],
        operation.params.get("precision"),
        preferred_element_type=jnp.promote_types(common, operation.type.dtype),
    )


def _along(op: str, array: Array, axes: Axes) -> Array:
    axis = axes.axes if len(axes.axes) > 1 else axes.axes[0]
    if op not in REDUCING:
        return _ALONG_AXES[op](array, axis=axis)
    leading = axes.axes == tuple(range(-array.ndim, len(axes.axes) - array.ndim))
    return _ALONG_AXES[op](array, axis=axis, keepdims=not leading)
