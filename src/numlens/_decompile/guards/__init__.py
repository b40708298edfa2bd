"""The check at the top of a program, which refuses arguments that its source is not right for.

A trace fixes whatever Python could see of the arguments: sizes, the length of a list, a setting. A
graph does not say which of its numbers came from there: 0.125 may be a mean over eight rows. So the
function is traced again with one such thing changed. If that gives the same source, the source
does not depend on it. Everything else is checked, including what there was no time to try.
"""

from numlens._decompile.emit.signature import MainSignature
from numlens._decompile.guards.array_types import jaxpr_checks, type_checks
from numlens._decompile.guards.prober import Prober
from numlens._decompile.guards.settings import setting_checks
from numlens._decompile.guards.statement import Check, guard_lines
from numlens._decompile.guards.structure import structure_checks

__all__ = ["Check", "Prober", "function_checks", "guard_lines", "jaxpr_checks"]


def function_checks(prober: Prober, signature: MainSignature) -> list[Check]:
    """What to check of a traced function's arguments. The structure goes first, as the other
    checks reach into it."""
    types = type_checks(prober, signature)
    return [*structure_checks(prober, signature), *types, *setting_checks(prober, signature)]
