"""Following an expression back to what it is computed from."""

from collections.abc import Iterator

from numlens._lint.semantic.model import Model
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.views import CallSite, Expression
from numlens._lint.summary.terms import STORES, Term, last_word, origin

# How many terms each walk visits. Generated code can have chains of any length.
_MOST_ACROSS_SCOPES = 200
_MOST_WITHIN_A_SCOPE = 30
_MOST_NAMES = 6  # A name that is further back says little of the value.


def calls_behind(model: Model, number: Expression) -> Iterator[tuple[CallSite, bool]]:
    """The calls that go into a number, in any function, and whether each does so on every path."""
    waiting = [(number.term, number.scope, True)]
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_ACROSS_SCOPES:
        term, scope, is_sure = waiting.pop()
        if id(term) in seen:
            continue
        seen.add(id(term))
        if term[0] == "call":
            yield CallSite(scope, term), is_sure
        parts = list(_inputs(model, term, scope))
        choices = len(parts) - (term[0] == "attr")  # An attribute's owner is no alternative.
        is_sure = is_sure and (term[0] in ("math", "call") or choices <= 1)
        waiting += [(part, owner, is_sure) for part, owner in parts]


def _inputs(model: Model, term: Term, scope: LexicalScope) -> Iterator[tuple[Term, LexicalScope]]:
    """The terms from which a number is computed, one step back."""
    if term[0] == "call":
        _, callee, arguments, _, _, _ = term
        yield from ((part, scope) for part in (callee, *arguments))
        for target in model.targets(CallSite(scope, term)):
            if target.function is not None:
                yield from ((part, target.function) for part in target.function.body.returns)
        return
    match term:
        case ("attr", inner, name):
            yield inner, scope
            if last_word(inner) == "self":
                for method in scope.module.scopes_with_in(STORES.format(name), scope.owner):
                    yield from ((store.value.term, method) for store in method.stores_of(name))
        case ("var", _, _, inner, _) | ("typed", _, inner) | ("item", inner, _):
            yield inner, scope
        case ("either", parts) | ("math", _, parts):
            yield from ((part, scope) for part in parts)
        case ("free", number, name):
            owner = scope.module.scope(number)
            yield owner.body.variables[name], owner
        case ("param", name):
            names = [own for own, _, _, _ in scope.body.parameters][scope.is_method :]
            for call, passed in model.callers.of(scope) if name in names else ():
                if given := passed.find(names.index(name), name):
                    yield given.term, call.scope


def is_passed_to(source: CallSite, call: CallSite) -> bool:
    """Whether the result of ``source`` goes into a positional argument of ``call``."""
    waiting = [argument.term for argument in call.positional]
    for _ in range(_MOST_WITHIN_A_SCOPE):
        if not waiting:
            break
        term = waiting.pop()
        if term is source.term:
            return True
        match term:
            case ("var", _, _, inner, _) | ("typed", _, inner):
                waiting.append(inner)
            case ("either", parts) | ("call", _, parts, _, _, _):
                waiting += parts
    return False


def names_behind(collection: Expression) -> Iterator[str]:
    """The names and keys that a collection and its items go by, nearest first."""
    term = collection.term
    for _ in range(_MOST_NAMES):
        match term:
            case ("const", key):
                yield str(key)
            case _:
                yield last_word(term)
        match term:
            case ("call", ("name", _), [first, *_], _, _, _) | ("math", _, [first, *_]):
                term = first
            case ("call", inner, _, _, _, _) | ("element", inner) | ("attr", inner, _):
                term = inner
            case ("var", _, _, inner, _) | ("each" | "item" | "changed", _, inner):
                term = inner
            case _:
                return


def outlives_the_call(container: Expression) -> bool:
    """Whether it is kept by ``self``, an outer scope or an import, at any depth of attributes."""
    root = origin(container.term)
    while root[0] == "attr" or root[0] == "item":
        _, owner, _ = root
        root = origin(owner)
    return root[0] in ("free", "name") or root in (("param", "self"), ("param", "cls"))
