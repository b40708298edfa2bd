"""ND1xx: calls of the catalog's operations, by whatever name they are reached."""

from collections.abc import Iterator
from functools import cache

from numlens import _catalog
from numlens._linter.rules.check import Check, Site
from numlens._linter.rules.conditions import Use, names_a_layer
from numlens._linter.rules.verdicts import Place, site_for
from numlens._linter.semantic.arguments import Arguments
from numlens._linter.semantic.glance import may_hold
from numlens._linter.semantic.model import Target
from numlens._linter.semantic.names import canonical
from numlens._linter.semantic.project import Call, Project, Scope
from numlens._linter.semantic.values import Built, External, Instance, Option, Partial, Value
from numlens._linter.summary.terms import CALLS, EXTENDS, MENTIONS, last_word

# Tensor methods whose names other libraries and people's own classes use too.
_COMMON_WORDS = frozenset(
    "gather scatter put take cumsum median nanmedian bincount stft cummax cummin bmm".split()  # noqa: SIM905
)
# Layers whose input decides, so that they are judged where they are run.
_INPUT_NEEDS = {"rank-3"}


def check(check: Check) -> Iterator[Site]:
    seen = set()
    for call in _candidates(check):
        if (call.scope, call.span) not in seen:
            seen.add((call.scope, call.span))
            check.project.make_room()
            if site := _best(list(_call_sites(check, call))):
                yield site
    yield from _subclass_sites(check)


@cache
def _words() -> frozenset[str]:
    """The last words of the spellings of all that can vary."""
    return frozenset(
        name.removesuffix(".forward").rpartition(".")[2]
        for operation in _catalog.operations().values()
        if any(row.varies for row in operation.history) and operation.id != "uninitialised"
        for name in operation.calls
        if not name.endswith("__")  # ``rules.subscripts`` has those.
    )


@cache
def _judged_when_run() -> frozenset[str]:
    return frozenset(
        name.removesuffix(".forward")
        for operation in _catalog.operations().values()
        for name in operation.calls
        if name.endswith(".forward")
        or (_INPUT_NEEDS & {*operation.history[-1].needs} and names_a_layer(name))
    )


def _candidates(check: Check) -> Iterator[Call]:
    """Calls by a catalog name, and calls by any name that may hold such a function or layer."""
    project = check.project
    scopes = _holding_scopes(project)
    held = {name: value for scope in scopes for name, value in _held_operations(check, scope)}
    check.model.attributes_by_name.update(held)
    yield from project.calls_of({*_words(), *held, "aggr_module"})
    for call in (call for scope in scopes for call in scope.calls()):
        if may_hold(call.term[1], call.scope, _words()) or may_hold(
            call.term, call.scope, _words()
        ):
            yield call
    for cls in _subclasses(check):
        for member in (cls, *check.model.classes.descendants(cls)):
            yield from _builds(check, member)


def _holding_scopes(project: Project) -> list[Scope]:
    """The scopes that take an operation as a value, and those that can get it from them."""
    keys = [MENTIONS.format(word) for word in sorted(_words())]
    keys += [CALLS.format(name.rpartition(".")[2]) for name in sorted(_judged_when_run())]
    scopes = dict.fromkeys(scope for key in keys for scope in project.having(key))
    for scope in list(scopes):
        project.make_room()
        shared = [term for term in scope.body.variables.values() if term[0] == "var"]
        if any(may_hold(term, scope, _words()) for term in (*shared, *scope.body.returns)):
            scopes.update(dict.fromkeys(scope.module.all_scopes()))
    for module in project.modules:
        if "e3nn" in module.libraries:  # Its networks are known by their package, not by a word.
            scopes.update(dict.fromkeys(module.all_scopes()))
    return list(scopes)


def _held_operations(check: Check, scope: Scope) -> Iterator[tuple[str, Value]]:
    """The attributes and top-level names that hold an operation, for other code to call."""
    held = [(name, store[1]) for name, stores in scope.body.stores.items() for store in stores]
    if scope.kind != "function":
        held += scope.body.variables.items()
    for name, term in held:
        is_plain_import = term[0] == "name" and name == last_word(term)
        if not is_plain_import and may_hold(term, scope, _words()):
            value = check.model.value(term, scope)
            if any(_is_operation(check, option) for option in value.options):
                yield name, value


def _is_operation(check: Check, option: Option) -> bool:
    if isinstance(option, Partial):
        options = check.model.arguments(option.call).at(0).options
        return any(isinstance(inner, External) and _is_operation(check, inner) for inner in options)
    if isinstance(option, Built):
        return option.name in _judged_when_run()
    return isinstance(option, External) and canonical(option.name) in _catalog.by_call()


def _call_sites(check: Check, call: Call) -> Iterator[Site | None]:
    place = Place(call.scope, call.span, call.context)
    targets = check.model.targets(call)
    for target in targets:
        yield _target_site(check, call, target, place)
    word = last_word(call.term[1])
    name = f"torch.Tensor.{word}"
    if not targets and name in _catalog.by_call() and (method := check.model.receiver(call)):
        doubts = _doubts_of_receiver(call, word, *method)
        if doubts is not None:
            yield site_for(check, Use(name, method[1]), place, doubts)


def _best(found: list[Site | None]) -> Site | None:
    """One finding for a call that may reach several operations."""
    sites = [site for site in found if site is not None]
    if not sites:
        return None
    best = min(sites, key=lambda site: bool(site.doubts))
    if len(sites) < len(found) and not best.doubts:
        return best._replace(doubts=("the function that is called may also be another",))
    return best


def _target_site(check: Check, call: Call, target: Target, place: Place) -> Site | None:
    if target.name == "functools.partial":
        return _partial_site(check, call)
    layer = target.name.removesuffix(".forward")
    if layer != target.name and layer in _judged_when_run() and layer in _catalog.by_call():
        built = check.model.arguments(target.made) if target.made else None
        nothing = Arguments(check.model.value, [], {})
        return site_for(check, Use(layer, built or nothing, target.arguments), place)
    if target.name not in _catalog.by_call():
        return None
    is_inherited = target.cls is not None or last_word(call.term[1]) == "__init__"
    if is_inherited and not _has_conditions(check, target.name):
        return None  # The class that derives from it is reported.
    site = site_for(check, Use(target.name, target.arguments), place)
    if site and target.made is not None and last_word(target.made.term[1]) == "partial":
        bound = _partial_site(check, target.made)
        return None if bound is not None and bound.message == site.message else site
    return site


def _partial_site(check: Check, call: Call) -> Site | None:
    arguments = check.model.arguments(call)
    place = Place(call.scope, call.span, call.context)
    for option in arguments.at(0).options:
        if isinstance(option, External):
            use = Use(canonical(option.name), arguments.without_first(), incomplete=True)
            if site := site_for(check, use, place):
                return site
    return None


def _doubts_of_receiver(
    call: Call, word: str, receiver: Value, arguments: Arguments
) -> tuple[str, ...] | None:
    """Why the method may not be a tensor's; None if it is taken not to be."""
    if receiver.kind == "tensor":
        if receiver.guessed and word in _COMMON_WORDS:
            return ("only a convention says that this is a tensor",)
        return ()
    if receiver.kind not in ("unknown", "mixed") or any(
        isinstance(option, Instance | External) for option in receiver.options
    ):
        return None
    if word not in _COMMON_WORDS:
        return ()
    if not call.scope.module.uses_torch or {"axis", "root", "mode"} & {*arguments.keywords}:
        return None
    by_dim = word in ("gather", "scatter") and len(arguments.positional) > 2
    by_dim = by_dim and arguments.at(1).dtype == "int" and arguments.at(1).kind == "number"
    has_tensor = word in ("take", "bincount") and arguments.at(1, "weights").kind == "tensor"
    if by_dim or has_tensor or "dim" in arguments.keywords:
        return ("only its arguments say that this is a tensor's method",)
    return None


def _has_conditions(check: Check, name: str) -> bool:
    """Whether a layer's arguments decide, so that they are needed to judge it."""
    nothing = Use(name, Arguments(check.model.value, [], {}))
    rows = [operation.at(check.version) for operation in _catalog.by_call()[name]]
    return any(nothing.takes(key) for row in rows if row is not None for key in row.when)


def _subclasses(check: Check) -> Iterator[Scope]:
    for word in sorted(_words()):
        yield from check.project.having(EXTENDS.format(word))


def _builds(check: Check, cls: Scope) -> Iterator[Call]:
    yield from (call for call, _ in check.model.callers.of(cls))
    for scope in cls.module.having_in(CALLS.format("__init__"), cls):
        yield from (Call(scope, term) for term in scope.body.calls["__init__"])


def _replaces_forward(cls: Scope) -> bool:
    return "forward" in cls.body.variables and not cls.module.having_in(
        CALLS.format("forward"), cls
    )


def _subclass_sites(check: Check) -> Iterator[Site]:
    for cls in _subclasses(check):
        if _replaces_forward(cls):
            continue
        for term, span in cls.body.bases:
            for option in check.model.value(term, cls).options:
                name = canonical(option.name) if isinstance(option, External) else ""
                if name in _catalog.by_call() and not _has_conditions(check, name):
                    use = Use(name, Arguments(check.model.value, [], {}))
                    if site := site_for(check, use, Place(cls, span, (0, 0))):
                        yield site
