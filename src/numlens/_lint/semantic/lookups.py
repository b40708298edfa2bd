"""What ``getattr`` gives, also where only a part of the name is known."""

import re
from typing import TYPE_CHECKING

from numlens import _catalog
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import UNKNOWN, AbstractValue, External, join
from numlens._lint.semantic.views import CallSite
from numlens._lint.summary.terms import Term, origin

if TYPE_CHECKING:
    from numlens._lint.semantic.model import Model

_PLACEHOLDER = re.compile(r"%[a-z]|\{\w*\}")
_SHORTEST_KNOWN_PART = 4  # Less would match much of the catalog.


def result(model: "Model", call: CallSite) -> AbstractValue:
    """Of ``getattr(nn, f"MaxPool{n}d")``: each of the catalog's names that fits, or another."""
    owner, name, *default = model.arguments(call).values()
    names = [str(constant.value) for constant in name.constants if type(constant.value) is str]
    found = [model.attribute(owner, each) for each in names]
    if name.closed and names:
        return join([*found, *default])
    pieces = _known_pieces(model, origin(call.positional[1].term), call.scope)
    if sum(map(len, pieces)) >= _SHORTEST_KNOWN_PART:
        for option in owner.options:
            if isinstance(option, External):
                prefix = f"{option.name}."
                pattern = re.compile(re.escape(prefix) + r"\w*".join(map(re.escape, pieces)))
                fitting = filter(pattern.fullmatch, _catalog.by_call())
                found += [model.attribute(owner, each.removeprefix(prefix)) for each in fitting]
    return join([*found, UNKNOWN])


def _known_pieces(model: "Model", term: Term, scope: LexicalScope) -> list[str]:
    """The text of a formatted string, cut wherever something unknown is put in."""
    match term:
        case ("math", "quotient", [("const", str(template)), *_]):
            return _PLACEHOLDER.split(template)
        case ("call", ("attr", ("const", str(template)), "format"), _, _, _, _):
            return _PLACEHOLDER.split(template)
        case ("math", "text" | "add", parts):
            pieces = [""]
            for part in parts:
                literal = model.evaluate(part, scope).literal
                if isinstance(literal, str | int):
                    pieces[-1] += str(literal)
                elif pieces[-1] or len(pieces) == 1:
                    pieces.append("")
            return pieces
    return []
