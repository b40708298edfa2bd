"""The rules. Each file's ``check`` takes a ``Checker`` and gives the violations that it finds.

A rule only asks. It sees the source through ``semantic.views``, and changes nothing in the model.
"""

from numlens._lint.rules import (
    backend_flags,
    checkpoints,
    environment,
    jax,
    memory,
    operations,
    ordering,
    samplers,
    seeding,
    subscripts,
)
from numlens._lint.rules.check import Checker, Violation

__all__ = ["CHECKS", "Checker", "Violation"]

CHECKS = (
    operations.check,
    subscripts.check,
    memory.check,
    seeding.check,
    checkpoints.check,
    samplers.check,
    backend_flags.check,
    environment.check,
    ordering.check,
    jax.check,
)
