"""Following an expression back to what it is computed from."""

from collections.abc import Iterator

from numlens._lint import conventions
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
    for term, scope, is_sure in _terms_behind(model, number):
        if term[0] == "call":
            yield CallSite(scope, term), is_sure


def words_behind(model: Model, number: Expression) -> Iterator[str]:
    """The names and keys of all that goes into a number, in any function."""
    for term, _, _ in _terms_behind(model, number):
        yield str(term[1]) if term[0] == "const" else last_word(term)
        if term[0] == "item" and term[2][0] == "const":
            yield str(term[2][1])


def _terms_behind(model: Model, number: Expression) -> Iterator[tuple[Term, LexicalScope, bool]]:
    waiting = [(number.term, number.scope, True)]
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_ACROSS_SCOPES:
        term, scope, is_sure = waiting.pop()
        if id(term) in seen:
            continue
        seen.add(id(term))
        yield term, scope, is_sure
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
    """Whether the result of ``source`` goes into an argument of ``call``, or into its seed."""
    waiting = [argument.term for argument in (*call.positional, *call.keywords.values())]
    waiting += [s.value.term for s in call.scope.stores() if conventions.holds_a_seed(s.name)]
    for _ in range(_MOST_WITHIN_A_SCOPE):
        if not waiting:
            break
        term = waiting.pop()
        if term is source.term:
            return True
        match term:
            case ("var", _, _, inner, _) | ("typed", _, inner) | ("item", inner, _):
                waiting.append(inner)
            case ("changed", before, written):
                waiting += (before, written)
            case ("call", ("attr", inner, "item"), _, _, _, _):
                waiting.append(inner)
            case ("either", parts) | ("call", _, parts, _, _, _) | ("math", _, parts):
                waiting += parts
    return False


def words_in_table(table: Expression) -> Iterator[str]:
    """The keys of a dict, a list or a tuple that its scope builds, and its items' names."""
    waiting = [table.term]
    for _ in range(_MOST_ACROSS_SCOPES):
        if not waiting:
            break
        match waiting.pop():
            case ("const", str(key)):
                yield key
            case ("call", ("attr", owner, "state_dict"), _, _, _, _):
                yield last_word(owner)
            case ("call", callee, _, keywords, _, _):
                yield from (last_word(callee), *keywords)
            case ("var", _, _, inner, _) | ("typed", _, inner):
                waiting.append(inner)
            case ("changed", before, written):
                waiting += (before, written)
            case ("dict", keys, values):
                waiting += (*keys, *values)
            case ("either", parts) | ("seq", _, parts):
                waiting += parts


def is_read_at(written: Expression, index: Expression) -> bool:
    """Whether it is as in ``a[i] = b[i] + 1``, where an index that repeats has one value."""
    term = origin(written.term)
    term = term[1] if term[0] == "detached" else term
    match term:
        case ("item", _, own):
            return _is_same(own, index.term)
        case ("math", _, parts):
            parts = [part for part in parts if part[0] != "const"]
            return all(is_read_at(Expression(index.scope, p, index.line), index) for p in parts)
        case ("call", ("attr", inner, "clone" | "detach" | "to" | "float"), _, _, _, _):
            return is_read_at(Expression(index.scope, inner, index.line), index)
    return False


def _is_same(a: Term, b: Term) -> bool:
    if a is b:
        return True
    match a, b:
        case ("seq", _, first), ("seq", _, second):
            return len(first) == len(second) and all(map(_is_same, first, second))
        case ("attr", first_owner, first_name), ("attr", second_owner, second_name):
            return first_name == second_name and _is_same(first_owner, second_owner)
    return a[0] == b[0] and a[0] in ("const", "slice") and a == b


def is_named_as_text(value: Expression) -> bool:
    """Whether the nearest name that says anything says that it holds strings."""
    guesses = map(conventions.holds_text, names_behind(value))
    return next((guess for guess in guesses if guess is not None), False)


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
            case ("either", [first, *_]):
                term = first
            case _:
                return


def is_argument(value: Expression) -> bool:
    """Whether it is a parameter of its function, other than ``self``."""
    term = origin(value.term)
    term = term[2] if term[0] == "typed" else term
    return term[0] == "param" and term[1] != "self"


def is_field_of_an_argument(value: Expression) -> bool:
    """Whether it is as ``batch.z`` or ``batch["z"]``."""
    match origin(value.term):
        case ("attr", owner, _) | ("item", owner, ("const", str())):
            return is_argument(Expression(value.scope, owner, value.line))
    return False


def is_handed_on(call: CallSite) -> bool:
    """Whether its result is at once returned, or passed to another function."""
    body = call.scope.body
    passed = [part for terms in body.calls.values() for term in terms for part in term[2]]
    return any(part is call.term for part in (*body.returns, *passed))


def outlives_the_call(container: Expression) -> bool:
    """Whether it is kept by ``self``, an outer scope or an import, at any depth of attributes."""
    root = origin(container.term)
    while root[0] == "attr" or root[0] == "item":
        _, owner, _ = root
        root = origin(owner)
    return root[0] in ("free", "name") or root in (("param", "self"), ("param", "cls"))


def names_passed_to(call: CallSite) -> Iterator[str]:
    """The names of the functions in its first argument, as in ``grad(jit(partial(loss, x)))``."""
    waiting = [argument.term for argument in call.positional[:1]]
    for _ in range(_MOST_WITHIN_A_SCOPE):
        if not waiting:
            break
        term = origin(waiting.pop())
        if term[0] == "call":
            waiting += term[2][:1]
        elif term[0] == "def" and term[2] == "<lambda>":
            yield from call.scope.module.scope(term[1]).called_words()
        else:
            yield last_word(term)
