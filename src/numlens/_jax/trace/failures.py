"""Saying why a function could not be traced, at the user's line."""

import traceback

import jax

from numlens._errors import NumlensError
from numlens._jax.trace.origins import is_users
from numlens._phrases import first_line

_CONCRETE = "Make the argument static, or compute it with jax.numpy."
_CURES = (
    (
        jax.errors.TracerBoolConversionError,
        "Python control flow depends on a traced value",
        "Use jnp.where, lax.cond or lax.while_loop there, or make the argument static.",
    ),
    (
        jax.errors.TracerArrayConversionError,
        "a traced value is passed to NumPy, or indexes a NumPy array",
        "Use jax.numpy there.",
    ),
    (jax.errors.TracerIntegerConversionError, "a traced value is used as a Python int", _CONCRETE),
    (jax.errors.ConcretizationTypeError, "a traced value is used as a Python number", _CONCRETE),
    (
        jax.errors.NonConcreteBooleanIndexError,
        "a traced mask is used as an index, so the result has no fixed shape",
        "Use jnp.where there.",
    ),
)


def tracing_failure(error: Exception, title: str) -> NumlensError:
    """The error to raise when tracing the function called ``title`` raised ``error``."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users(f.filename)]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    cause, cure = _cause_and_cure(error)
    excerpt = f"\n    {frames[-1].line}" if frames and frames[-1].line else ""
    return NumlensError(f"cannot trace {title}{place}: {cause}. {cure}{excerpt}")


def _cause_and_cure(error: Exception) -> tuple[str, str]:
    if type(error).__name__ == "TraceContextError":  # Flax's, which need not be installed.
        return (
            "it changes an NNX object that is not among its arguments, or those of a "
            "transformation inside it",
            "Pass the object as an argument, and not through a closure or self.",
        )
    for kind, cause, cure in _CURES:
        if isinstance(error, kind):
            return cause, cure
    cause = f"{type(error).__name__}: {first_line(error)}"
    return cause, "It must run under jax.jit with these arguments."
