"""A quick look at where a term comes from within its file, which spares working out its value."""

from collections.abc import Container

from numlens._lint.semantic.project import LexicalScope
from numlens._lint.summary.terms import Term, last_word

_MOST_STEPS = 60  # Bounds the work for each call. An alias is nearly always a few steps away.
_PASS_THROUGH = ("to", "cuda", "get")  # Methods that give their object, or one of its items.
_GETATTR = ("name", "builtins.getattr")
_WRAPPERS = ("partial", "ModuleList")


def may_hold(
    term: Term, scope: LexicalScope, words: Container[str], packages: tuple[str, ...]
) -> bool:
    """Whether it may be an import, or an object of one, with one of these ends or beginnings."""
    waiting = [(term, scope)]
    for _ in range(_MOST_STEPS):
        if not waiting:
            break
        term, scope = waiting.pop()
        if term[0] == "name" or term[0] == "global":
            _, dotted = term
            if last_word(term) in words or dotted.startswith(packages):
                return True
        elif term[0] == "call" and term[1] == _GETATTR and term[2] and term[2][0][0] == "name":
            return True
        else:
            waiting += _sources(term, scope)
    return False


def _sources(term: Term, scope: LexicalScope) -> list[tuple[Term, LexicalScope]]:
    """The terms that may give ``term`` a function or an object, one step back."""
    match term:
        case ("var", _, _, inner, _) | ("typed", _, inner) | ("item" | "unpack", inner, _):
            parts = [inner]
        case ("call", ("attr", inner, method), _, _, _, _) if method in _PASS_THROUGH:
            parts = [inner]
        case ("call", ("def", number, _), _, _, _, _):
            function = scope.module.scope(number)
            return [(part, function) for part in function.body.returns]
        case ("call", callee, arguments, _, _, _):
            parts = arguments[:1] if last_word(callee) in _WRAPPERS else [callee]
        case ("either", parts) | ("seq" | "dict", _, parts):
            pass
        case ("element", inner) | ("each" | "changed", _, inner):
            parts = [inner]
        case ("free", number, name):
            owner = scope.module.scope(number)
            return [(owner.body.variables[name], owner)]
        case ("param", name):
            parameters = scope.body.parameters
            parts = [default for own, _, default, _ in parameters if own == name and default]
        case _:
            parts = []
    return [(part, scope) for part in parts]
