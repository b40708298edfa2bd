"""One form of each function and attribute that JAX has moved or changed since 0.8."""

from collections.abc import Hashable, Mapping, Sequence

import jax
from jax.extend import core
from jax.sharding import PartitionSpec

# The argument of ``jax.ShapeDtypeStruct`` that says along which mesh axes a value varies.
MANUAL_AXES = "manual_axis_type" if hasattr(jax.sharding, "ManualAxisType") else "vma"


TRACING_FUNCTIONS = ("trace_to_jaxpr", "trace_to_jaxpr_dynamic")
"""The functions of JAX at which an equation's stack ends. JAX 0.8 keeps the frames around them too.
Those are of the first call, and wrong for each later one that takes the jaxpr from the cache."""

PMAP_NAMES = ("_fun", "call_wrapped")
"""The names of the ``jit`` that ``pmap`` is traced as."""

FAILURE_SPOILS_PMAP = jax.__version_info__ < (0, 9, 1)
"""Whether a trace that fails leaves ``pmap`` with a cache entry that raises at the next call."""

HAS_OWN_DS = hasattr(jax, "ds")
"""Whether a dynamic slice of a Ref has a name outside Pallas."""


def current_trace() -> object:
    """The innermost trace."""
    return (core if hasattr(core, "find_top_trace") else jax.core).find_top_trace(())


def inner_jaxprs(jaxpr: core.Jaxpr) -> list[core.Jaxpr | core.ClosedJaxpr]:
    """The jaxprs among the parameters of a jaxpr's equations."""
    values = (value for equation in jaxpr.eqns for value in equation.params.values())
    items = (item for value in values for item in (value if type(value) is tuple else [value]))
    return [item for item in items if isinstance(item, core.Jaxpr | core.ClosedJaxpr)]


def is_token(aval: jax.core.AbstractValue) -> bool:
    return type(aval).__name__ == "AbstractToken"


def partitions(spec: PartitionSpec) -> Sequence[Hashable]:
    """For each axis of an array, the mesh axes that it is split along."""
    return spec.partitions if hasattr(spec, "partitions") else tuple(spec)


def is_varying(placement: Mapping[str, object]) -> bool:
    """Whether a value inside a ``shard_map`` is known to differ between the devices."""
    axes = placement[MANUAL_AXES]
    return bool(getattr(axes, "varying", axes))


def bind_arguments(equation: core.JaxprEqn) -> tuple[Sequence[object], Mapping[str, object]]:
    """What ``bind`` takes before the operands, as functions once were, and by keyword."""
    found = equation.primitive.get_bind_params(equation.params)
    return found if isinstance(found, tuple) else ((), found)
