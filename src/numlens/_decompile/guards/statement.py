"""Writing the checks as one ``if`` statement."""

import textwrap
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from numlens._decompile.emit.comments import COLUMNS, GLUE
from numlens._decompile.emit.module import Module
from numlens._decompile.emit.signature import MainSignature
from numlens._decompile.syntax import Code, binary, expression, joined

_MOST_NAMED = 12  # In the message. The condition above it shows the rest.
_MESSAGE_WIDTH = COLUMNS - 20  # What the indent, the quotes and some escapes leave of a line.


class Check(NamedTuple):
    """``differs`` is true in a call that the source is not right for.

    The message says that ``subject`` was traced as ``traced``, such as ``: f32[8]`` or ``=None``.
    An ``optional`` argument is None if the call leaves it out, and is then not looked into.
    """

    differs: Code
    subject: Code
    traced: str
    optional: Code | None = None


def unless_left_out(check: Check, signature: MainSignature, position: int) -> Check:
    """The check, for use within the argument at ``position``."""
    optional = signature.default_of(position) == "None"
    return check._replace(optional=signature.roots[position]) if optional else check


def guard_lines(module: Module, checks: Sequence[Check]) -> list[str]:
    """The statement, or no lines if there is nothing to check."""
    if not checks:
        return []
    items = (module.text(check.subject) + check.traced for check in checks)
    named = [item.replace(" ", GLUE) for item in dict.fromkeys(items)]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED - 1 :] = ["and the other values in this condition"]
    message = f"traced with {', '.join(named)}"
    lines = textwrap.wrap(message, _MESSAGE_WIDTH, drop_whitespace=False, break_on_hyphens=False)
    pieces = [line.replace(GLUE, " ") for line in lines]
    conditions = []
    for optional, found in groupby(checks, lambda check: check.optional):
        own = [check.differs for check in found]
        if optional:
            own = [joined("and", [binary(optional, "is not", None), joined("or", own)])]
        conditions += own
    return [
        f"if {module.text(joined('or', conditions))}:",
        f"    raise ValueError({' '.join(module.text(expression(piece)) for piece in pieces)})",
    ]
