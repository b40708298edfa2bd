"""An expression, computed with JAX: to try it on samples, and to trace it into a graph."""

import operator
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from numlens._decompiler.evaluate import apply
from numlens._decompiler.read.live import read_function
from numlens._ir import Graph, Type
from numlens._stability.algebra.expression import REDUCING, Axes, Expr, Shape, walk
from numlens._stability.run.arithmetic import Array

_AS_IN_JNP = (
    "abs sign floor ceil sqrt cbrt exp exp2 expm1 log log1p log2 sin cos tan sinh cosh tanh asin "
    "acos atan asinh acosh atanh atan2 hypot logaddexp where"
)
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: getattr(jnp, name) for name in _AS_IN_JNP.split()},
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge"]
    },
    **{name: getattr(jax.nn, name) for name in ("softplus", "log_sigmoid", "relu")},
    **{name: getattr(lax, name) for name in ("rsqrt", "erf", "erfc", "lgamma", "stop_gradient")},
    "div": operator.truediv,
    "pow": operator.pow,
    "and": operator.and_,
    "or": operator.or_,
    "not": jnp.logical_not,
    "max": jnp.maximum,
    "min": jnp.minimum,
    "is_finite": jnp.isfinite,
    "logistic": jax.nn.sigmoid,
    "xlogy": special.xlogy,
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


def evaluate(root: Expr, known: Mapping[Expr, Array]) -> Array:
    """The value of ``root``, given at least its leaves."""
    return _values(root, known)[root]


def _values(root: Expr, known: Mapping[Expr, Array]) -> dict[Expr, Array]:
    values = dict(known)
    for expr in walk(root, stop=known.__contains__):
        if expr not in values:
            values[expr] = _apply(expr, [values[arg] for arg in expr.args])
    return values


def as_graph(root: Expr, inputs: Mapping[Expr, Type], result: Type) -> Graph:
    """The graph that computes ``root``, with the type ``result``, from the given parts of it."""

    named = [e for e in walk(root, stop=inputs.__contains__)[:-1] if e.name and e not in inputs]

    def function(*args: Array) -> list[Array]:
        values = _values(root, dict(zip(inputs, args, strict=True)))
        return [fit(typed(values[root], result), result.shape), *map(values.__getitem__, named)]

    graph = read_function(function, list(inputs.values()))
    for expr in reversed(named):
        graph.outputs.pop().name = expr.name
    return graph


def typed(array: Array, type_: Type) -> Array:
    array = jnp.asarray(array)
    return array if array.dtype == type_.dtype else array.astype(type_.dtype)


def fit(array: Array, shape: Shape) -> Array:
    """``array`` in exactly this shape, from one that differs by broadcasting or leading ones."""
    array = jnp.asarray(array)
    if array.ndim > len(shape):
        array = array.reshape(array.shape[array.ndim - len(shape) :])
    return array if array.shape == shape else jnp.broadcast_to(array, shape)


def _apply(expr: Expr, args: Sequence[Array]) -> Array:
    op, param = expr.op, expr.param
    if op == "number":
        return float(param)
    if op == "pow" and (power := expr.args[1].value) is not None and power.denominator == 1:
        return args[0] ** int(power)
    if op in ELEMENTWISE:
        return ELEMENTWISE[op](*args)
    if op == "cast":
        return jnp.asarray(args[0]).astype(param)
    if op == "reshape":
        return fit(args[0], param[0]).reshape(param[1])
    if op in _DETERMINANTS:
        return _DETERMINANTS[op](fit(args[0], param))
    if op in _ALONG_AXES:
        return _along(op, fit(args[0], param.shape), param)
    args = [fit(arg, atom.type.shape) for arg, atom in zip(args, param.inputs, strict=True)]
    if op == "move":
        return apply(param, args)[0]
    common = jnp.result_type(*args)
    numbers, precision = param.params["dimension_numbers"], param.params.get("precision")
    wanted = jnp.promote_types(common, param.type.dtype)
    left, right = (arg.astype(common) for arg in args)
    return lax.dot_general(left, right, numbers, precision, preferred_element_type=wanted)


def _along(op: str, array: Array, axes: Axes) -> Array:
    axis = axes.axes if len(axes.axes) > 1 else axes.axes[0]
    if op not in REDUCING:
        return _ALONG_AXES[op](array, axis=axis)
    leading = axes.axes == tuple(range(-array.ndim, len(axes.axes) - array.ndim))
    return _ALONG_AXES[op](array, axis=axis, keepdims=not leading)
