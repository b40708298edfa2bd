"""The plain spelling of each primitive, which is always exact. Each file holds a family."""

import inspect
from functools import cache, partial

from numlens._decompile.emit.module import Module
from numlens._decompile.emit.primitives import (  # noqa: F401 - importing registers them
    callbacks,
    calls,
    checks,
    collectives,
    control,
    custom_rules,
    elementwise,
    indexing,
    linear_algebra,
    mpi,
    pallas,
    random,
    reductions,
    refs,
    rolled,
    shapes,
    sharding,
    sparse,
    third_party,
    windows,
)
from numlens._decompile.emit.primitives.registry import (
    SPELLINGS,
    Spelling,
    refusal,
    unknown_parameter,
)
from numlens._decompile.emit.primitives.unsupported import UNKNOWN, reason_for
from numlens._decompile.emit.steps import Step
from numlens._decompile.syntax import Code, NoLiteral
from numlens._ir import Operation
from numlens._jax.versions.parameters import sharding_keys


def spell(module: Module, op: Operation) -> list[Code | Step]:
    try:
        for key in sharding_keys(op.primitive, op.params):
            return sharding.with_out_sharding(module, op, key, partial(_spell, module))
        return _spell(module, op, op.params)
    except NoLiteral as error:
        reason = f"it holds {error}, which has no source form. Decompile the code around it."
        raise refusal(op, reason) from None


def _spell(module: Module, op: Operation, params: dict[str, object]) -> list[Code | Step]:
    spelling = SPELLINGS.get(op.primitive)
    if spelling is None:
        raise refusal(op, reason_for(op.primitive) or UNKNOWN)
    accepted = _accepted(spelling)
    if accepted is not None and (unknown := sorted(params.keys() - accepted)):
        raise unknown_parameter(op, unknown[0])
    spelt = spelling(module, op, **params)
    return [*spelt] if isinstance(spelt, list) else [spelt]


@cache
def _accepted(spelling: Spelling) -> set[str] | None:
    """The parameters that a spelling takes, or None if it checks them itself."""
    parameters = inspect.signature(spelling).parameters.values()
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {parameter.name for parameter in parameters}
