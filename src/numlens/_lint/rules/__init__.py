"""The rules. Each file's ``check`` takes a ``Checker`` and gives the violations that it finds.

A rule only asks. It sees the source through ``semantic.views``, and changes nothing in the model.
"""

from numlens._lint.rules import (
    backend_flags,
    environment,
    jax,
    memory,
    operations,
    ordering,
    samplers,
    seed_order,
    seed_sources,
    subscripts,
)
from numlens._lint.rules.check import Checker, Violation

__all__ = ["CHECKS", "Checker", "Violation"]

CHECKS = (
    operations.check,
    subscripts.check,
    memory.check,
    seed_order.check,
    seed_sources.check,
    samplers.check,
    backend_flags.check,
    environment.check,
    ordering.check,
    jax.check,
)
