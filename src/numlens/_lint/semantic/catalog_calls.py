"""Finding the calls that may reach an operation of the catalog, without evaluating the rest."""

from collections.abc import Iterator
from functools import cache

from numlens import _catalog
from numlens._lint.semantic import prefilter
from numlens._lint.semantic.classes import INHERITED_LAYERS
from numlens._lint.semantic.model import Model
from numlens._lint.semantic.names import canonical, is_layer
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import AbstractValue, Built, External, Option, Partial, any_item
from numlens._lint.semantic.views import CallSite
from numlens._lint.summary.terms import CALLS, EXTENDS, LOOKUPS, MENTIONS, Term, last_word

# An attribute that more scopes call has a common name, and is followed only in its own file.
_MOST_SCOPES = 200


@cache
def layers_judged_when_run() -> frozenset[str]:
    """The catalog's layers whose input decides, and not only the arguments that build them."""
    return frozenset(
        name.removesuffix(".forward")
        for entry in _catalog.operations().values()
        for name in entry.calls
        if name.endswith(".forward") or ("rank-3" in entry.history[-1].needs and is_layer(name))
    )


def _words_of(entry: _catalog.Entry) -> set[str]:
    names = (name for name in entry.calls if not name.endswith("__"))  # Those are subscripts.
    return {name.removesuffix(".forward").rpartition(".")[2] for name in names}


class CatalogCalls:
    """Made once, before any rule runs: it tells the model which attributes hold an operation."""

    def __init__(self, model: Model, devices: tuple[str, ...]) -> None:
        self._model = model
        self._project = model.project
        libraries = self._project.libraries | {"torch"}
        self._entries = [
            entry
            for entry in _catalog.operations().values()
            if any(row.varies for row in entry.history) and not entry.is_about_unwritten_memory
            if entry.library in libraries and (entry.devices != ("rocm",) or "rocm" in devices)
        ]
        self._words = frozenset(word for entry in self._entries for word in _words_of(entry))
        self._packages = tuple(f"{package}." for package in _catalog.packages())
        self._scopes = self._scopes_with_aliases()
        self._held = {s: held for s in self._scopes if (held := dict(self._held_operations(s)))}
        self._held_anywhere = {
            name: value
            for held in self._held.values()
            for name, value in held.items()
            if len(list(self._project.scopes_with(CALLS.format(name)))) <= _MOST_SCOPES
        }
        model.assume_attributes(self._held_anywhere)

    def calls(self) -> Iterator[CallSite]:
        """Each call by a catalog name, or by any name that may hold such a function or layer."""
        seen = set()
        for call in self._candidates():
            if (call.scope, call.span) not in seen:
                seen.add((call.scope, call.span))
                self._model.limit_memory()
                yield call

    def subclasses(self) -> Iterator[LexicalScope]:
        """The project's classes with a base that is named as a layer of the catalog is."""
        for word in sorted(self._words):
            yield from self._project.scopes_with(EXTENDS.format(word))

    def _candidates(self) -> Iterator[CallSite]:
        project = self._project
        yield from project.judged_calls_of({*self._words, *self._held_anywhere, *INHERITED_LAYERS})
        for scope, held in self._held.items():
            for name in held if project.is_judged(scope.module) else ():
                yield from scope.module.calls_of(name)
        for scope in self._scopes:
            for call in scope.calls() if project.is_judged(scope.module) else ():
                if self._may_hold(call.callee.term, scope) or self._may_hold(call.term, scope):
                    yield call
        for base in self.subclasses():
            for cls in (base, *self._model.classes.descendants(base)):
                yield from (call for call, _ in self._model.callers.of(cls))
                yield from cls.calls_in_class("__init__")
        for entry in self._entries if project.focus is not None else ():
            # Whether the judged file has the finding depends on the uses in other files.
            if entry.report_once and any(project.judged_calls_of(_words_of(entry))):
                yield from project.calls_of(_words_of(entry))

    def _may_hold(self, term: Term, scope: LexicalScope) -> bool:
        return prefilter.may_hold(term, scope, self._words, self._packages)

    def _scopes_with_aliases(self) -> list[LexicalScope]:
        """The scopes that take an operation as a value, and those that can get it from them."""
        keys = [MENTIONS.format(word) for word in sorted(self._words)]
        naming = [scope for key in (*keys, LOOKUPS) for scope in self._project.scopes_with(key)]
        layers = {name.rpartition(".")[2] for name in layers_judged_when_run()} & self._words
        building = [call.scope for call in self._project.calls_of(layers)]
        scopes = dict.fromkeys([*naming, *building])
        registries: set[str] = set()
        for scope in list(scopes):
            self._model.limit_memory()
            if names := list(self._handed_out(scope)):
                scopes.update(dict.fromkeys(scope.module.all_scopes()))
                registries.update(
                    name for name in names if name in scope.module.scope().body.variables
                )
        scopes.update(dict.fromkeys(self._users_of(registries)))
        libraries = {package.partition(".")[0] for package in self._packages}
        for module in self._project.modules:
            if module.libraries & libraries:  # No word in the index leads to a package's layers.
                scopes.update(dict.fromkeys(module.all_scopes()))
        return list(scopes)

    def _handed_out(self, scope: LexicalScope) -> Iterator[str]:
        """Its variables that give other scopes an operation, and its own name if it returns one."""
        given = [(name, term) for name, term in scope.body.variables.items() if term[0] == "var"]
        for name, term in (*given, *((scope.name, term) for term in scope.body.returns)):
            if self._may_hold(term, scope):
                value = self._model.evaluate(term, scope)
                options = (any_item(value) if value.is_container else value).options
                if any(map(self._is_operation, options)):
                    yield name

    def _users_of(self, registries: set[str]) -> Iterator[LexicalScope]:
        """The scopes of other files that may get an operation from a table or from a function."""
        self._words |= registries
        ends = tuple(f".{name}" for name in registries)
        for name in sorted(registries):
            yield from self._project.scopes_with(CALLS.format(name))
        for module in self._project.modules if registries else ():
            if any(name.endswith(ends) for name in module.summary.imports):
                yield from module.all_scopes()

    def _held_operations(self, scope: LexicalScope) -> Iterator[tuple[str, AbstractValue]]:
        """The attributes and top-level names that hold an operation, for other code to call."""
        held = [(store.name, store.value.term) for store in scope.stores()]
        if scope.kind != "function":
            held += scope.body.variables.items()
        for name, term in held:
            is_plain_import = term[0] == "name" and name == last_word(term)
            if not is_plain_import and self._may_hold(term, scope):
                value = self._model.evaluate(term, scope)
                if any(map(self._is_operation, value.options)):
                    yield name, value

    def _is_operation(self, option: Option) -> bool:
        if isinstance(option, Partial):
            wrapped = self._model.arguments(option.call).at(0).options
            return any(
                isinstance(inner, External) and self._is_operation(inner) for inner in wrapped
            )
        if isinstance(option, Built):
            return option.name in layers_judged_when_run()
        return isinstance(option, External) and canonical(option.name) in _catalog.by_call()
