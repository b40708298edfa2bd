"""What to do about each kind of fault."""

from math import inf, isfinite, isinf, isnan

from numlens._explain.blame.cause import Cause
from numlens._explain.blame.indices import bad_index
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.walk import PASSIVE, zero_trail
from numlens._explain.faults import FaultKind as Kind
from numlens._ir.functions import FUNCTIONS

_EXP = (
    "stay in log space, or subtract the largest exponent first: jax.nn.softplus, sigmoid, "
    "softmax, log_softmax and logsumexp do so"
)
_SCALE = "divide by the largest magnitude first, and scale the result back"
_PRODUCT = "add logarithms, and do not multiply the numbers themselves"
_LOOP_PRODUCT = (
    "if the loop accumulates a product, add logarithms, or divide the carry by its size at each "
    "step and sum the logarithms of those sizes"
)
_QUOTIENT = "if 0 / 0 has a limit here, use its series near 0, chosen with jnp.where"
_ALL_MASKED = (
    "every element here is masked with -inf: give a row that is all masked its own result with "
    "jnp.where"
)
_INFINITE = (
    "arithmetic on an infinity that you wrote has no value here: use a large finite number, or "
    "choose the result with jnp.where"
)
_INDEFINITE = (
    "rounding has made the matrix indefinite: make it symmetric after each update, with "
    "(P + P.T) / 2, or keep its Cholesky factor in its place"
)
_SLOPE_AT_POLE = (
    "the infinity may drop out of the value, but not out of its derivative: rearrange the formula "
    "so that it does not divide by this, or mask both the divisor and the result with jnp.where"
)
_EMPTY_MEAN = (
    "the divisor is a sum over nothing, as for a batch with no valid element: divide by "
    "jnp.maximum(count, 1), or skip such a batch"
)
_IGNORED_LABEL = -100  # PyTorch's mark for a label to leave out, which data sets often keep.
_IGNORED = (
    "-100 marks a label to ignore in PyTorch, but JAX reads it as an index: replace it with "
    "jnp.where(labels < 0, 0, labels), and mask that element's loss"
)
_LOG_OF = {
    "softmax": "take the logarithm in the same step, from the logits: jax.nn.log_softmax(logits)",
    "logistic": "take the logarithm in the same step, from the logits: jax.nn.log_sigmoid(z) for "
    "log(p), and jax.nn.log_sigmoid(-z) for log(1 - p)",
}
_SQUARES = ("mul", "square", "integer_pow", "reduce_sum", "dot_general")


def _stay_within(low: float, high: float) -> str:
    if isinf(high):
        return f"keep the operand from going below {low}"
    return f"keep the operand between {low} and {high}"


# By kind, then by primitive. None stands for any other.
_CURES: dict[Kind, dict[str | None, str]] = {
    Kind.OVERFLOW: {
        **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh"), _EXP),
        **dict.fromkeys(_SQUARES, _SCALE),
        **dict.fromkeys(("reduce_prod", "cumprod", "pow"), _PRODUCT),
        None: "rescale the operands, or compute this part in a wider dtype",
    },
    Kind.UNDERFLOW: {
        **dict.fromkeys(("exp", "exp2", "logistic", "div"), _EXP),
        **dict.fromkeys(_SQUARES, _SCALE),
        "convert_element_type": "keep this number in the wider dtype; if it is an epsilon, use one "
        "that the narrow dtype can hold",
        None: _PRODUCT,
    },
    Kind.DOMAIN: {
        **{
            name: _stay_within(*row.domain)
            for name, row in FUNCTIONS.items()
            if not isinf(row.domain[0])
        },
        "pow": "a negative base needs a whole exponent: take abs of it, or use jnp.cbrt",
        None: "keep the operands inside the function's domain",
    },
    Kind.DIVISION_BY_ZERO: {
        "log": "for x * log(x) use jax.scipy.special.xlogy; otherwise keep the operand above 0",
        None: "if this is a true pole, keep the input away from it",
    },
    Kind.SINGULAR_DERIVATIVE: {
        **dict.fromkeys(("div", "integer_pow"), _QUOTIENT),
        "atan2": "the angle of a zero vector is undefined: keep the input away from the origin",
        None: "keep the singular point away from the operation itself, as in "
        "jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1.0)), 0.0), if a slope of 0 is right there",
    },
    Kind.MASKED_BRANCH: {
        None: "zero times nan or inf is nan, so mask the operand as well as the result: "
        "jnp.where(ok, f(jnp.where(ok, x, 1.0)), other)",
    },
    Kind.CANCELLATION: {
        **dict.fromkeys(("log", "log2"), "use jnp.log1p, and do not add the 1 yourself"),
        "pow": "write (1 + x) ** n as jnp.exp(n * jnp.log1p(x))",
        None: "do not subtract nearly equal numbers: use expm1 or log1p, a conjugate, "
        "centred data or a series",
    },
    Kind.LINEAR_ALGEBRA: {
        **dict.fromkeys(
            ("eigh", "eig", "svd"),
            "differentiate only the values, use a matrix function such as "
            "jax.scipy.linalg.expm, or give the whole function a custom_jvp",
        ),
        None: "find out why the matrix is degenerate; if that is rounding, add a small multiple "
        "of the identity",
    },
    Kind.OUT_OF_BOUNDS: {
        None: 'correct the index or, if it is padding, say so: .at[i].get(mode="fill", '
        'fill_value=0) or mode="clip"',
    },
    Kind.INPUT: {None: "clean the data, or replace the element with jnp.where before any use"},
}


def cure(cause: Cause, kind: Kind) -> str:
    """The advice for a fault: by its operands where they say more, else by kind and primitive."""
    point = cause.point
    operands = [operand.got for operand in point.scalars()]
    if kind != Kind.MASKED_BRANCH and (found := logarithm_of_probability(cause)):
        return _LOG_OF[found[1]]
    if cause.root_kind == Kind.OUT_OF_BOUNDS and bad_index(point) == _IGNORED_LABEL:
        return _IGNORED
    if kind == Kind.INPUT and cause.leak:
        return _CURES[Kind.MASKED_BRANCH][None]
    if kind == Kind.DOMAIN and operands == [-inf, -inf] and point.primitive == "sub":
        return _ALL_MASKED
    if kind == Kind.DOMAIN and any(map(isinf, operands)):
        return _INFINITE
    if kind == Kind.DIVISION_BY_ZERO and point.primitive == "div" and _divides_by_a_count(point):
        return _EMPTY_MEAN
    if kind == Kind.DOMAIN and not isnan(point.want):
        return "rounding has pushed the operand just out of the domain: clip it to the edge"
    if kind == Kind.DIVISION_BY_ZERO and operands == [0, 0]:
        return _QUOTIENT
    if kind == Kind.DIVISION_BY_ZERO and point.primitive == "div" and _spoils_a_slope(cause):
        return _SLOPE_AT_POLE
    if kind == Kind.CANCELLATION and any(p.primitive == "cholesky" for p in cause.points):
        return _INDEFINITE
    if kind == Kind.CANCELLATION and _accumulates(cause):
        return (
            "small terms are lost against a large total: accumulate in a wider dtype, or in parts"
        )
    if kind == Kind.UNDERFLOW and cause.steps and point.primitive in ("mul", "dot_general"):
        return _LOOP_PRODUCT
    cures = _CURES[kind]
    return cures.get(cause.primitive, cures[None])


def logarithm_of_probability(cause: Cause) -> tuple[RunPoint, str] | None:
    """If a probability has rounded to 0 or to 1: its logarithm, and the function that gave it."""
    first_bad = next((point for point in cause.points if not isfinite(point.got)), None)
    is_of_zero = first_bad and first_bad is not cause.point and _is_logarithm(first_bad)
    logarithm = first_bad if is_of_zero else None
    rounded = (operand.unmoved() for operand in cause.point.scalars() if operand.got in (0, 1))
    for point in (cause.point, *rounded):
        names = {point.primitive, *(operation.callee for operation in point.callers())}
        if logarithm and (known := [name for name in _LOG_OF if name in names]):
            return logarithm, known[0]
    return None


def _is_logarithm(point: RunPoint) -> bool:
    """Whether the operation is a logarithm, or the division that is the slope of one."""
    if point.primitive != "div" or point.operation is None:
        return point.primitive == "log"
    origin = point.operation.origin
    return any(op.primitive == "log" and op.origin is origin for op in point.frame.graph.operations)


def _spoils_a_slope(cause: Cause) -> bool:
    """Whether an infinity first becomes a NaN in the backward pass."""
    first = next((point for point in cause.points if isnan(point.got)), None)
    return first is not None and any(operation.backward for operation in first.callers())


def _divides_by_a_count(quotient: RunPoint) -> bool:
    """Whether the divisor is a sum of a mask: of numbers that are given, or come from booleans."""
    trail = list(zero_trail(quotient.scalars()[1]))
    computed = {point.primitive for point in trail[:-1]} - PASSIVE
    is_mask = trail[-1].operation is None or trail[-1].atom.type.family == "bool"
    return computed == {"reduce_sum"} and is_mask


def _accumulates(cause: Cause) -> bool:
    """Whether digits are lost in a sum that grows, and not in one whose terms cancel."""
    point = cause.point
    if point.primitive not in ("add", "cumsum"):
        return False
    return all(abs(operand.got) <= abs(point.got) for operand in point.scalars())
