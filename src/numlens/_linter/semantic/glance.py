"""A quick look at where a term comes from within its file, which spares working out its value."""

from collections.abc import Container

from numlens._linter.semantic.project import Scope
from numlens._linter.summary.terms import Term, last_word

_LONGEST_LOOK = 60


def may_hold(term: Term, scope: Scope, words: Container[str]) -> bool:
    """Whether it may be an import that ends in one of ``words``, or an object of one."""
    waiting = [(term, scope)]
    for _ in range(_LONGEST_LOOK):
        if not waiting:
            break
        term, scope = waiting.pop()
        if term[0] == "name" or term[0] == "global":
            if last_word(term) in words or term[1].startswith("e3nn.nn.models."):
                return True
        else:
            waiting += _holdings(term, scope)
    return False


def _holdings(term: Term, scope: Scope) -> list[tuple[Term, Scope]]:
    match term:
        case ["var", _, _, inner, _] | ["typed", _, inner] | ["item" | "unpack", inner, _]:
            parts = [inner]
        case ["either", *parts] | ["seq", _, parts] | ["dict", _, parts]:
            pass
        case ["element", inner] | ["each", _, inner] | ["changed", _, inner]:
            parts = [inner]
        case ["call", ["attr", inner, "to" | "cuda" | "get"], *_]:
            parts = [inner]
        case ["call", ["def", number, _], *_]:
            function = scope.module.scope(number)
            return [(part, function) for part in function.body.returns]
        case ["call", callee, arguments, *_]:
            parts = arguments[:1] if last_word(callee) in ("partial", "ModuleList") else [callee]
        case ["free", number, name]:
            owner = scope.module.scope(number)
            return [(owner.body.variables[name], owner)]
        case ["param", name]:
            parts = [
                default for own, _, default, _ in scope.body.parameters if own == name and default
            ]
        case _:
            parts = []
    return [(part, scope) for part in parts]
