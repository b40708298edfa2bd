"""The rules. Each family is a function from a ``Check`` to the sites that it finds."""

from numlens._linter.rules import jax, memory, operations, ordering, seeding, settings, subscripts
from numlens._linter.rules.check import Check, Edit, Site

__all__ = ["FAMILIES", "Check", "Edit", "Site"]

FAMILIES = (
    operations.check,
    subscripts.check,
    memory.check,
    seeding.check,
    settings.check,
    ordering.check,
    jax.check,
)
