"""An expression on many samples at once, with its slopes, rounded as JAX rounds them.

A search scores hundreds of formulas, and JAX would compile each new operator and shape. So this
runs in NumPy, with JAX's own derivative rules, down to where they multiply zero by infinity. An
operator that has no row here is left to JAX. Every array has the samples along its first axis.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial, reduce
from math import erf, erfc, log, pi, prod, sqrt
from string import ascii_letters
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from numlens._explain.precision import is_float as is_float_dtype
from numlens._explain.precision import precision_of
from numlens._explain.shadow.indexing import OUTSIDE, gather_sources
from numlens._explain.shadow.moves import move
from numlens._ir.functions import FUNCTIONS
from numlens._stabilize.algebra.expression import Expr, Reshaping, Shape, walk
from numlens._stabilize.algebra.numeric import apply_operator
from numlens._stabilize.thresholds import ELEMENTWISE_LANES, MOST_ARRAY_SAMPLES

Array = np.ndarray
# From the cotangent of a result, to that of one operand.
Pull = Callable[[Array], Array]


class _Applied(NamedTuple):
    """An operator's result, and a pull for each operand that gets a slope from it."""

    result: Array
    pulls: Sequence[Pull | None] = ()


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    def apply(x: Array) -> Array:
        return np.reshape([function(each) for each in x.ravel().tolist()], x.shape).astype(x.dtype)

    return apply


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _finite(x: Array) -> Array:
    return np.where(x == np.inf, 0, x)


def _share(x: Array, other: Array, result: Array) -> Array:
    """How much of the slope of a maximum or a minimum goes to ``x``. A tie halves it."""
    return np.asarray((x == result) / (1 + (other == result)), result.dtype)


_VALUES: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, row.numpy) for name, row in FUNCTIONS.items() if row.numpy},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
    **{"max": np.maximum, "min": np.minimum, "neg": np.negative, "is_finite": np.isfinite},
    **{"atan2": np.arctan2, "logaddexp": np.logaddexp, "where": np.where, "logistic": _sigmoid},
    **{"erf": _each(erf), "erfc": _each(erfc), "stop_gradient": np.positive},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "log_sigmoid": lambda x: -np.logaddexp(-x, 0),
    "relu": lambda x: np.maximum(x, 0),
    "xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}
# For each operand: its cotangent, from the result's cotangent g, the result r, and the operands.
_SLOPES: dict[str, Sequence[Callable[..., Array] | None]] = {
    "add": (lambda g, *_: g, lambda g, *_: g),
    "sub": (lambda g, *_: g, lambda g, *_: -g),
    "neg": (lambda g, *_: -g,),
    "mul": (lambda g, r, x, y: g * y, lambda g, r, x, y: g * x),
    "div": (lambda g, r, x, y: g / y, lambda g, r, x, y: -(g * _flushed(1 / _flushed(y * y))) * x),
    "pow": (
        lambda g, r, x, y: g * (y * _flushed(x ** (y - 1))),
        lambda g, r, x, y: g * (np.log(np.where(x == 0, 1, x)) * r),
    ),
    "where": (None, lambda g, r, c, *_: np.where(c, g, 0), lambda g, r, c, *_: np.where(c, 0, g)),
    **dict.fromkeys(
        ("max", "min"),
        (lambda g, r, x, y: g * _share(x, y, r), lambda g, r, x, y: g * _share(y, x, r)),
    ),
    "atan2": (
        lambda g, r, y, x: g * (x / _flushed(x * x + y * y)),
        lambda g, r, y, x: g * (-y / _flushed(x * x + y * y)),
    ),
    "logaddexp": (
        lambda g, r, x, y: g * np.exp(_finite(x) - _finite(r)),
        lambda g, r, x, y: g * np.exp(_finite(y) - _finite(r)),
    ),
    "xlogy": (lambda g, r, x, y: g * np.log(y), lambda g, r, x, y: g / y * x),
    "abs": (lambda g, r, x: np.where(x >= 0, g, -g),),
    "relu": (lambda g, r, x: np.where(x > 0, g, 0),),
    "softplus": (lambda g, r, x: g * np.exp(_finite(x) - _finite(r)),),
    "log_sigmoid": (lambda g, r, x: g * np.exp(_finite(-x) - _finite(-r)),),
    "sqrt": (lambda g, r, x: g * (0.5 / r),),
    "rsqrt": (lambda g, r, x: g * (-0.5 * (r / x)),),
    "cbrt": (lambda g, r, x: g * (1 / 3 / (r * r)),),
    "exp": (lambda g, r, x: g * r,),
    "exp2": (lambda g, r, x: g * log(2) * r,),
    "expm1": (lambda g, r, x: g * (r + 1),),
    "log": (lambda g, r, x: g / x,),
    "log2": (lambda g, r, x: g / log(2) / x,),
    "log1p": (lambda g, r, x: g / (x + 1),),
    "logistic": (lambda g, r, x: g * (r * (1 - r)),),
    "sin": (lambda g, r, x: g * np.cos(x),),
    "cos": (lambda g, r, x: -g * np.sin(x),),
    "tan": (lambda g, r, x: g * (1 + r * r),),
    "sinh": (lambda g, r, x: g * np.cosh(x),),
    "cosh": (lambda g, r, x: g * np.sinh(x),),
    "tanh": (lambda g, r, x: g * (1 - r) + g * (1 - r) * r,),
    "asin": (lambda g, r, x: g * (1 / np.sqrt(1 - x * x)),),
    "acos": (lambda g, r, x: g * (-1 / np.sqrt(1 - x * x)),),
    "atan": (lambda g, r, x: g / (1 + x * x),),
    "asinh": (lambda g, r, x: g * (1 / np.sqrt(x * x + 1)),),
    "acosh": (lambda g, r, x: g * (1 / np.sqrt(x * x - 1)),),
    "atanh": (lambda g, r, x: g / (1 - x) * (1 / (1 + x)),),
    "erf": (lambda g, r, x: g * (2 / sqrt(pi)) * np.exp(-x * x),),
    "erfc": (lambda g, r, x: g * (-2 / sqrt(pi)) * np.exp(-x * x),),
}


class SampledRun:
    """One run of ``root``. ``shapes`` is false if each leaf is one number, whatever its type."""

    def __init__(self, root: Expr, leaves: Mapping[Expr, Array], shapes: bool) -> None:
        self._shapes, self._order = shapes, walk(root, stop=leaves.__contains__)
        self._count = len(next(iter(leaves.values())))
        self._steps = {leaf: _Applied(column) for leaf, column in leaves.items()}
        self._numbers: set[Expr] = set()  # Those parts that take the dtype of what they meet.
        for expr in self._order:
            if expr not in self._steps:
                step = self._run(expr)
                self._steps[expr] = step._replace(result=_flushed(step.result))
        self.result = self._spread(self._steps[root].result, self._shape(root))

    def slopes(self, leaves: Collection[Expr], cotangent: Array) -> list[Array]:
        """The slopes by some leaves, of the sum of the result times ``cotangent``."""
        moving = set(leaves)
        for expr in self._order:
            pairs = zip(expr.args, self._steps[expr].pulls, strict=False)
            moving.update([expr] if any(pull and arg in moving for arg, pull in pairs) else [])
        totals = {self._order[-1]: self._summed(cotangent, self._order[-1])}
        for expr in reversed(self._order):
            for arg, pull in zip(expr.args, self._steps[expr].pulls, strict=False):
                if pull and arg in moving and expr in totals:
                    part = self._summed(pull(_widened(totals[expr])), arg)
                    totals[arg] = _flushed(totals[arg] + part if arg in totals else part)
        return [totals.get(leaf, np.zeros_like(self._steps[leaf].result)) for leaf in leaves]

    def _shape(self, expr: Expr) -> Shape:
        return expr.shape if self._shapes else ()

    def _spread(self, array: Array, shape: Shape) -> Array:
        """An array, broadcast to a shape for each sample."""
        return np.broadcast_to(_aligned(array, len(shape)), (self._count, *shape))

    def _summed(self, cotangent: Array, expr: Expr) -> Array:
        """A cotangent in the shape and the dtype of the value that it belongs to."""
        shape = self._shape(expr)
        padded = (1,) * (cotangent.ndim - 1 - len(shape)) + shape
        cotangent = _aligned(cotangent, len(padded))
        axes = tuple(n for n, size in enumerate(padded, 1) if size < cotangent.shape[n])
        total = cotangent.sum(axes, keepdims=True) if axes else cotangent
        return self._spread(total, shape).astype(self._steps[expr].result.dtype)

    def _run(self, expr: Expr) -> _Applied:
        if expr.op == "number":
            self._numbers.add(expr)
            return _Applied(np.array([float(expr.param)]))  # type: ignore[arg-type]
        args = [self._steps[arg].result for arg in expr.args]
        floats = [arg for arg, x in zip(expr.args, args, strict=True) if is_float_dtype(x.dtype)]
        own = [self._steps[arg].result.dtype for arg in floats if arg not in self._numbers]
        dtype = expr.param if expr.op == "cast" else reduce(_promoted, own) if own else np.float64
        if floats and not own and expr.op != "cast":
            self._numbers.add(expr)
        wide = [_widened(x.astype(dtype)) if is_float_dtype(x.dtype) else x for x in args]  # type: ignore[arg-type]
        step = self._operator(expr, wide) or self._by_jax(expr, args)
        is_bool = step.result.dtype == bool and expr.op != "cast"
        keeps = is_bool or not floats and expr.op != "cast"
        return step if keeps else step._replace(result=step.result.astype(dtype))  # type: ignore[arg-type]

    def _operator(self, expr: Expr, args: list[Array]) -> _Applied | None:
        op = expr.op
        if op == "cast":
            return _Applied(args[0], [np.asarray] if is_float_dtype(args[0].dtype) else [])
        if op in _VALUES:
            args = [_aligned(x, len(self._shape(expr))) for x in args]
            result = _VALUES[op](*args)
            rules = _SLOPES.get(op, ())
            return _Applied(result, [rule and _pull(rule, result, args) for rule in rules])
        if op == "reshape":
            before, after = expr.parameter(Reshaping)
            result = self._spread(args[0], before).reshape(-1, *after)
            return _Applied(result, [lambda g: g.reshape(-1, *before)])
        if op in _ALONG:
            return _ALONG[op](self._spread(args[0], expr.axes.shape), expr.axes.axes)
        if op in ("move", "dot"):
            types = (atom.type for atom in expr.operation.inputs)
            operands = [self._spread(x, type_.shape) for x, type_ in zip(args, types, strict=True)]
            return _moved(expr, operands) if op == "move" else _product(expr, *operands)
        return None

    def _by_jax(self, expr: Expr, args: list[Array]) -> _Applied:
        places = [n for n, arg in enumerate(expr.args) if arg.op != "number"]
        columns = [self._spread(args[n], self._shape(expr.args[n])) for n in places]

        def one(*given: jax.Array) -> jax.Array:
            operands = {n: float(x.flat[0]) for n, x in enumerate(args)}
            operands.update(zip(places, given, strict=True))  # type: ignore[arg-type]
            return jnp.asarray(apply_operator(expr, list(operands.values())))

        lanes = MOST_ARRAY_SAMPLES if self._shapes else ELEMENTWISE_LANES
        padded = (_padded(column, lanes) for column in columns)
        result, pull = jax.vjp(jax.vmap(one) if self._shapes else one, *padded)

        def pulled(place: int, g: Array) -> Array:
            whole = _padded(self._spread(g, result.shape[1:]).astype(result.dtype), lanes)
            return np.asarray(pull(whole)[places.index(place)])[: self._count]

        pulls = [partial(pulled, n) if n in places else None for n in range(len(args))]
        return _Applied(np.asarray(result)[: self._count], pulls)


def _pull(rule: Callable[..., Array], result: Array, args: Sequence[Array]) -> Pull:
    return lambda g: rule(g, _flushed(result), *args)


def _padded(column: Array, lanes: int) -> Array:
    """With some samples repeated, so that JAX compiles few shapes."""
    return column[np.arange(-(-len(column) // lanes) * lanes) % len(column)]


def _aligned(array: Array, rank: int) -> Array:
    """With ones added or taken away after the first axis, to have this rank for each sample."""
    shape = (1,) * rank + array.shape[1:]
    return (
        array if array.ndim == rank + 1 else array.reshape(len(array), *shape[len(shape) - rank :])
    )


@cache
def _promoted(one: np.dtype, other: np.dtype) -> np.dtype:
    return np.dtype(jnp.promote_types(one, other))


def _widened(array: Array) -> Array:
    """XLA computes in float32 what it stores in half precision."""
    return array.astype(np.float32) if array.dtype.itemsize < 4 else array


def _flushed(array: Array) -> Array:
    """XLA takes a subnormal number for zero, except in float16."""
    if not is_float_dtype(array.dtype) or array.dtype == np.float16:
        return array
    small = np.abs(array) < precision_of(array.dtype).tiny
    return np.where(small, array * array.dtype.type(0), array) if small.any() else array


def _sum(x: Array, axes: tuple[int, ...], share: float = 1) -> _Applied:
    return _Applied(x.sum(axes, keepdims=True) * share, [lambda g: _like(g * share, x)])


def _like(g: Array, x: Array) -> Array:
    return np.broadcast_to(_aligned(g, x.ndim - 1), x.shape)


def _largest(x: Array, axes: tuple[int, ...]) -> _Applied:
    chosen = (x == (result := x.max(axes, keepdims=True))).astype(x.dtype)
    return _Applied(result, [lambda g: _like(g, x) / chosen.sum(axes, keepdims=True) * chosen])


def _exponentials(op: str, x: Array, axes: tuple[int, ...]) -> _Applied:
    """``logsumexp``, ``softmax`` and ``log_softmax``."""
    shift = x.max(axes, keepdims=True)
    shift = np.where(np.isfinite(shift), shift, 0) if op == "logsumexp" else shift
    terms = _flushed(np.exp(x - shift))
    total = terms.sum(axes, keepdims=True)
    weights = terms / total
    if op == "logsumexp":
        return _Applied(np.log(total) + shift, [lambda g: _like(g, x) * weights])
    if op == "softmax":
        return _Applied(weights, [lambda g: weights * (g - (g * weights).sum(axes, keepdims=True))])
    return _Applied(x - shift - np.log(total), [lambda g: g - g.sum(axes, keepdims=True) * weights])


_ALONG: dict[str, Callable[[Array, tuple[int, ...]], _Applied]] = {
    "sum": _sum,
    "mean": lambda x, axes: _sum(x, axes, 1 / prod(x.shape[axis] for axis in axes)),
    "amax": _largest,
    **{op: partial(_exponentials, op) for op in ("logsumexp", "softmax", "log_softmax")},
}


def _moved(expr: Expr, operands: list[Array]) -> _Applied | None:
    """None for a gather that reads outside its array. All samples have the same indices."""
    x, *indices = operands
    operation, firsts = expr.operation, [index[0] for index in indices]
    if operation.primitive == "gather":
        sources = gather_sources(operation, firsts[0])
    else:
        [sources] = move(operation, [np.arange(x[0].size).reshape(x.shape[1:]), *firsts])
    if (sources == OUTSIDE).any():
        return None

    def pull(g: Array) -> Array:
        total = np.zeros((len(x), x[0].size), g.dtype)
        np.add.at(total.T, sources.ravel(), g.reshape(len(x), -1).T)
        return total.reshape(x.shape)

    return _Applied(x.reshape(len(x), -1)[:, sources], [pull])


def _product(expr: Expr, left: Array, right: Array) -> _Applied:
    (summed, batch), letters = expr.operation.params["dimension_numbers"], iter(ascii_letters[1:])
    a, b = ([next(letters) for _ in x.shape[1:]] for x in (left, right))
    for first, second in (*zip(*summed, strict=True), *zip(*batch, strict=True)):
        b[second] = a[first]
    kept = [a[n] for n in batch[0]] + [x for x in a if x not in b] + [x for x in b if x not in a]
    one, other, out = ("a" + "".join(part) for part in (a, b, kept))
    result = np.einsum(f"{one},{other}->{out}", left, right)
    return _Applied(
        result,
        [
            lambda g: np.einsum(f"{out},{other}->{one}", _like(g, result), right),
            lambda g: np.einsum(f"{out},{one}->{other}", _like(g, result), left),
        ],
    )
