"""Who calls a function of the project, and so what its parameters hold."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from numlens._linter.semantic import conventions
from numlens._linter.semantic.arguments import Arguments
from numlens._linter.semantic.externals import lent
from numlens._linter.semantic.project import Call, Module, Scope
from numlens._linter.semantic.values import (
    LIKELY,
    NOTHING,
    UNKNOWN,
    UNSURE,
    Defined,
    Instance,
    Value,
    join,
    only,
    set_at,
)
from numlens._linter.summary.terms import CALLS, MENTIONS, Term, origin

if TYPE_CHECKING:
    from numlens._linter.semantic.model import Model

Caller = tuple[Call, Arguments]

# A name that is called in more files than this is a common word; only its own file is searched.
_MOST_FILES = 60
_MOST_CALLERS = 24
_FORWARDS = ("forward", "__call__", "message", "aggregate", "edge_update")


class Callers:
    def __init__(self, model: "Model") -> None:
        self.model = model

    def of(self, function: Scope) -> list[Caller]:
        """The calls of a function or class, with their arguments, less any ``self``."""
        if "callers" not in function.known:
            function.known["callers"] = []
            function.known["callers"] = list(self._search(function))
        callers: list[Caller] = function.known["callers"]
        return callers

    def is_passed_on(self, function: Scope) -> bool:
        """Whether it is also used as a value, and so may be called from anywhere."""
        return bool(self.model.project.modules_having(MENTIONS.format(function.name)))

    def _search(self, function: Scope) -> Iterator[Caller]:
        owner = function.owner if function.is_method else None
        places = {function.name: self._modules(function.name, function)}
        if owner is not None and function.name == "__init__":
            family = [owner, *self.model.classes.descendants(owner)]
            places = {cls.name: self._modules(cls.name, cls) for cls in family}
            for cls in family:
                if (start := cls.body.variables.get("__init__", ("",)))[0] == "def":
                    calls = cls.module.scope(start[1]).body.calls.get("__init__", [])
                    found = self._resolved(Call(cls.module.scope(start[1]), t) for t in calls)
                    yield from found.get(function, ())
        elif owner is not None and function.name == "forward":
            places = dict.fromkeys(self._holders(owner), [function.module])
        for word, modules in places.items():
            for module in modules:
                yield from self._calls_by_word(module, word).get(function, ())

    def _calls_by_word(self, module: Module, word: str) -> dict[Scope, list[Caller]]:
        """A file's calls of one name, by what each of them reaches."""
        key, known = CALLS.format(word), module.scope().known
        if key not in known:
            known[key] = {}
            scopes = module.having(key)
            known[key] = self._resolved(
                Call(s, term) for s in scopes for term in s.body.calls[word]
            )
        found: dict[Scope, list[Caller]] = known[key]
        return found

    def _resolved(self, calls: Iterable[Call]) -> dict[Scope, list[Caller]]:
        found: dict[Scope, list[Caller]] = {}
        for call in calls:
            for target in () if _is_on_a_stranger(call.term[1]) else self.model.targets(call):
                for scope in filter(None, (target.function, target.cls)):
                    found.setdefault(scope, []).append((call, target.arguments))
        return found

    def _modules(self, word: str, function: Scope) -> list[Module]:
        modules = self.model.project.modules_having(CALLS.format(word))
        nested = function.parent is not None and function.parent.kind == "function"
        return [function.module] if nested or len(modules) > _MOST_FILES else modules

    def _holders(self, cls: Scope) -> list[str]:
        """The names under which its own file keeps objects of a module class."""
        names = ["forward"]
        for scope in cls.module.having(CALLS.format(cls.name)):
            made = {id(term) for term in scope.body.calls[cls.name]}
            for name, stores in scope.body.stores.items():
                names += [name for store in stores if id(store[1]) in made]
        return names

    def parameter(self, function: Scope, name: str) -> Value:
        parameters = function.body.parameters
        position = next(n for n, parameter in enumerate(parameters) if parameter[0] == name)
        _, sort, default, line = parameters[position]
        owner, decorators = function.owner, function.body.decorators
        takes_self = function.is_method and "staticmethod" not in decorators
        if owner is not None and takes_self and position == 0 and sort == "positional":
            return only(Defined(owner) if "classmethod" in decorators else Instance(owner, False))
        if sort in ("*", "**"):
            return Value("tuple" if sort == "*" else "dict")
        own = NOTHING if default is None else self.model.value(default, function)
        own = set_at(own, function, line)
        place = position - takes_self if sort == "positional" else None
        passed = self.model.memo.hop(lambda: self._passed(function, name, place, own))
        value = join([passed, NOTHING if function.is_private and passed is not UNKNOWN else own])
        if value.kind in ("none", "nothing"):
            value = join([value, UNKNOWN])
        return self._by_convention(value, function, name)

    def _passed(self, function: Scope, name: str, position: int | None, default: Value) -> Value:
        callers = self.of(function)
        given = [arguments.get(position, name) for _, arguments in callers[:_MOST_CALLERS]]
        values = [default if value is None else value for value in given or [None]]
        values += [UNKNOWN] * (len(callers) > _MOST_CALLERS)
        return join(values if function.is_private else map(lent, values))

    def _by_convention(self, value: Value, function: Scope, name: str) -> Value:
        is_forward = function.name in _FORWARDS or function.name.lstrip("_").startswith("forward")
        if not (is_forward and function.is_method and self.model.classes.is_module(function.owner)):
            return value
        if value.kind == "unknown":
            return conventions.of_forward_argument(name)._replace(options=value.options)
        if value.kind == "tensor" and value.dtype not in ("int", "bool"):
            return value._replace(gradient=LIKELY if value.gradient <= UNSURE else value.gradient)
        return value


def _is_on_a_stranger(callee: Term) -> bool:
    """A method of an object that was handed in. To trace every such object would take too long."""
    if callee[0] != "attr":
        return False
    owner = origin(callee[1])
    if owner[0] == "attr":
        owner = origin(owner[1])
    if owner[0] == "param":
        return owner[1] not in ("self", "cls")
    return owner[0] not in ("call", "typed", "free", "def", "name", "either")
