"""``numlens.explain``: where a NaN, an infinity or lost accuracy is born."""

from collections.abc import Callable, Iterable, Sequence

from numlens._errors import NumlensError
from numlens._explain.diagnosis import FaultFinder, remarks_on
from numlens._explain.faults import Explanation, Fault, ResultTitle
from numlens._explain.jax_backend import allowing_nans, has_value
from numlens._jax.invocation import Function, Invocation
from numlens._jax.pytrees import leaf_name
from numlens._jax.trace.function import trace_function
from numlens._jax.trace.traced import Traced
from numlens._jax.transforms import Transform, peel


def explain(
    fn: Function,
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

    def explained(*args: object, **kwargs: object) -> Explanation:
        traced = trace_function(Invocation(fn, args, kwargs, static_argnums, static_argnames))
        with allowing_nans():
            fault_finder = fault_finder_of(fn, traced)
            diagnosis = fault_finder.diagnose()
            faults = diagnosis.faults or fault_finder.hidden_faults(diagnosis)
            explanation = explanation_of(traced, faults, remarks_on(diagnosis.symptoms.frame))
        diagnosis.symptoms.frame.release()
        return explanation

    return explained


def explanation_of(
    traced: Traced, faults: Iterable[Fault], remarks: Iterable[str] = ()
) -> Explanation:
    title = ResultTitle(traced.title) if traced.transformed else traced.title
    return Explanation(title=title, faults=tuple(faults), remarks=tuple(remarks))


def fault_finder_of(fn: Function, traced: Traced) -> FaultFinder:
    """A fault finder that names the inputs and outputs as the user would."""
    leaves = traced.leaves()
    if not all(map(has_value, leaves)):
        raise NumlensError(
            f"cannot run {traced.title}: an argument has no value. Pass actual arrays, and "
            "call numlens outside jit, grad and vmap."
        )
    transforms = [transform for transform in peel(fn)[0] if transform.name != "jit"]
    stem = _result_name(transforms, traced)
    paths = [(n, path) for n, each in enumerate(traced.arguments) for path, _ in each.inputs()]
    count = sum(not argument.keyword for argument in traced.arguments)
    chosen = {n + count if n < 0 else n for each in transforms for n in each.argnums}
    return FaultFinder(
        traced.title,
        traced.graph,
        leaves,
        inputs=[leaf_name(traced.arguments[n].name, path) for n, path in paths],
        outputs=[leaf_name(name or stem, path) for name, path in traced.outputs],
        differentiated=[place for place, (n, _) in enumerate(paths) if n in chosen],
    )


def _result_name(transforms: Sequence[Transform], traced: Traced) -> str:
    """A gradient is called after its argument, as in ``d_params``."""
    if [transform.name for transform in transforms] == ["grad"] and traced.arguments:
        options = transforms[0].options
        argnums = options.get("argnums", 0)
        if isinstance(argnums, int) and not options.get("has_aux"):
            return f"d_{traced.arguments[argnums].name}"
    return "result"
