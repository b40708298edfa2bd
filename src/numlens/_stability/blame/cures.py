"""What to do about each kind of fault."""

from math import isinf, isnan

from numlens._stability.blame.cause import Cause
from numlens._stability.faults import FaultKind as Kind

_EXP = (
    "stay in log space, or subtract the largest exponent first: jax.nn.softplus, sigmoid, "
    "softmax, log_softmax and logsumexp do so"
)
_SCALE = "divide by the largest magnitude first, and scale the result back"
_PRODUCT = "add logarithms, and do not multiply the numbers themselves"
_QUOTIENT = "if 0 / 0 has a limit here, use its series near 0, chosen with jnp.where"
_SQUARES = ("mul", "square", "integer_pow", "reduce_sum", "dot_general")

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
        None: _PRODUCT,
    },
    Kind.DOMAIN: {
        **dict.fromkeys(("log", "log2", "sqrt", "rsqrt"), "keep the operand from going below 0"),
        **dict.fromkeys(("acos", "asin", "atanh"), "keep the operand between -1 and 1"),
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


def cure(cause: Cause) -> str:
    point = cause.point
    operands = [operand.got for operand in point.scalars()]
    if cause.kind == Kind.DOMAIN and any(map(isinf, operands)):
        return (
            "every element here is masked with -inf: give a row that is all masked its own "
            "result with jnp.where"
        )
    if cause.kind == Kind.DOMAIN and not isnan(point.want):
        return "rounding has pushed the operand just out of the domain: clip it to the edge"
    if cause.kind == Kind.DIVISION_BY_ZERO and operands == [0, 0]:
        return _QUOTIENT
    if cause.kind == Kind.CANCELLATION and _accumulates(cause):
        return (
            "small terms are lost against a large total: accumulate in a wider dtype, or in parts"
        )
    cures = _CURES[cause.kind]
    return cures.get(cause.primitive, cures[None])


def _accumulates(cause: Cause) -> bool:
    point = cause.point
    if point.primitive not in ("add", "cumsum"):
        return False
    return all(abs(operand.got) <= abs(point.got) for operand in point.scalars())
