"""``numlens.explain``: where a NaN, an infinity or lost accuracy is born."""

from collections.abc import Callable, Iterable
from typing import Any

from numlens._decompiler.read.function import Traced, trace_function
from numlens._stability.diagnosis import Examiner
from numlens._stability.faults import Explanation
from numlens._stability.run.frames import undisturbed
from numlens._stability.transforms import peel


def explain(
    fn: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[..., Explanation]:
    """Make a function that runs ``fn`` and says which faults reach its result.

    >>> import jax, jax.numpy as jnp, numlens
    >>> softplus = lambda x: jnp.log(1 + jnp.exp(x))
    >>> numlens.explain(jax.grad(softplus))(100.0).faults[0].message
    'exp(100.0) overflows float32'

    The static arguments are as for ``jax.jit``.
    """

    def explained(*args: Any, **kwargs: Any) -> Explanation:
        traced = trace_function(fn, args, kwargs, static_argnums, static_argnames)
        with undisturbed():
            examiner = examiner_of(fn, traced)
            return examiner.explanation(examiner.examine().faults)

    return explained


def examiner_of(fn: Callable[..., Any], traced: Traced) -> Examiner:
    """An examiner that calls a gradient after its argument, as in ``d_params["w"]``."""
    transforms = [transform for transform in peel(fn)[0] if transform.name != "jit"]
    if [transform.name for transform in transforms] == ["grad"] and traced.arguments:
        options = transforms[0].options
        argnums = options.get("argnums", 0)
        if isinstance(argnums, int) and not options.get("has_aux"):
            return Examiner(traced, f"d_{traced.arguments[argnums].name}")
    return Examiner(traced)
