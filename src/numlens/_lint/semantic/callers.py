"""Who calls a function of the project, and so what its parameters hold."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from numlens._lint import conventions
from numlens._lint.semantic import refinements
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.externals import widen_for_public
from numlens._lint.semantic.project import LexicalScope, SourceModule
from numlens._lint.semantic.values import (
    LIKELY,
    NOTHING,
    UNKNOWN,
    UNSURE,
    AbstractValue,
    Definition,
    Instance,
    join,
    only,
    set_at,
)
from numlens._lint.semantic.views import CallSite
from numlens._lint.summary.terms import CALLS, origin

if TYPE_CHECKING:
    from numlens._lint.semantic.model import Model

Caller = tuple[CallSite, Arguments]

# A name that is called in more files than this is a common word; only its own file is searched.
_MOST_FILES = 60
_MOST_CALLERS = 24  # Whose arguments are evaluated. With more, a parameter may be anything.


class Callers:
    """Searches for callers when first asked, and remembers them."""

    def __init__(self, model: "Model") -> None:
        self.model = model
        self._of: dict[LexicalScope, list[Caller]] = {}
        self._by_word: dict[tuple[SourceModule, str], dict[LexicalScope, list[Caller]]] = {}
        self._lines: dict[tuple[LexicalScope, LexicalScope], list[CallSite]] = {}

    def clear(self) -> None:
        self._lines.clear()
        self._of.clear()
        self._by_word.clear()

    def of(self, function: LexicalScope) -> list[Caller]:
        """The calls of a function or class, with their arguments, less any ``self``."""
        if function not in self._of:
            self._of[function] = []
            self._of[function] = list(self._search(function))
        return self._of[function]

    def one_per_line(self, function: LexicalScope, outside: LexicalScope) -> list[CallSite]:
        """One call of a function or class for each line that has any, but for those in a scope."""
        if (function, outside) not in self._lines:
            calls = [call for call, _ in self.of(function) if call.scope is not outside]
            lines = {(call.scope.module, call.line): call for call in calls}
            self._lines[function, outside] = list(lines.values())
        return self._lines[function, outside]

    def is_passed_on(self, function: LexicalScope) -> bool:
        """Whether it is also used as a value, and so may be called from anywhere."""
        return self.model.project.is_mentioned(function.name)

    def _search(self, function: LexicalScope) -> Iterator[Caller]:
        owner = function.owner if function.is_method else None
        places = {function.name: self._modules(function.name, function)}
        if owner is not None and function.name == "__init__":
            family = [owner, *self.model.classes.descendants(owner)]
            places = {cls.name: self._modules(cls.name, cls) for cls in family}
            for cls in family:
                match cls.body.variables.get("__init__"):
                    case ("def", number, _):
                        calls = cls.module.scope(number).calls_of("__init__")
                        yield from self._resolved(calls).get(function, ())
        elif owner is not None and function.name == "forward":
            places = dict.fromkeys(self._holders(owner), [function.module])
        for word, modules in places.items():
            for module in modules:
                yield from self._calls_by_word(module, word).get(function, ())

    def _calls_by_word(self, module: SourceModule, word: str) -> dict[LexicalScope, list[Caller]]:
        """A file's calls of one name, by what each of them reaches."""
        key = (module, word)
        if key not in self._by_word:
            self._by_word[key] = {}
            self._by_word[key] = self._resolved(module.calls_of(word))
        return self._by_word[key]

    def _resolved(self, calls: Iterable[CallSite]) -> dict[LexicalScope, list[Caller]]:
        found: dict[LexicalScope, list[Caller]] = {}
        for call in calls:
            for target in () if _is_on_a_passed_object(call) else self.model.targets(call):
                for scope in filter(None, (target.function, target.cls)):
                    found.setdefault(scope, []).append((call, target.arguments))
        return found

    def _modules(self, word: str, function: LexicalScope) -> list[SourceModule]:
        modules = self.model.project.modules_with(CALLS.format(word))
        nested = function.parent is not None and function.parent.kind == "function"
        return [function.module] if nested or len(modules) > _MOST_FILES else modules

    def _holders(self, cls: LexicalScope) -> list[str]:
        """The names under which its own file keeps objects of a module class."""
        names = ["forward"]
        for scope in cls.module.scopes_with(CALLS.format(cls.name)):
            made = {id(term) for term in scope.body.calls[cls.name]}
            for name, stores in scope.body.stores.items():
                names += [name for _, value, _, _, _ in stores if id(value) in made]
            names += [
                word for word, (first, *_) in scope.body.calls.items() if first[1][0] == "var"
            ]
        return names

    def parameter(self, function: LexicalScope, name: str) -> AbstractValue:
        """What a parameter holds, by its default, its callers and the conventions."""
        parameters = function.body.parameters
        position = [own for own, _, _, _ in parameters].index(name)
        _, sort, default, line = parameters[position]
        owner, decorators = function.owner, function.body.decorators
        takes_self = function.is_method and "staticmethod" not in decorators
        if owner is not None and takes_self and position == 0 and sort == "positional":
            return only(
                Definition(owner) if "classmethod" in decorators else Instance(owner, False)
            )
        if sort in ("*", "**"):
            return AbstractValue("tuple" if sort == "*" else "dict")
        own = NOTHING if default is None else self.model.evaluate(default, function)
        own = set_at(own, function, line)
        place = position - takes_self if sort == "positional" else None
        passed = self.model.memo.hop(lambda: self._passed(function, name, place, own))
        value = join([passed, NOTHING if function.is_private and passed is not UNKNOWN else own])
        if value.kind in ("none", "nothing"):
            value = join([value, UNKNOWN])
        return self._by_convention(value, function, name)

    def _passed(
        self, function: LexicalScope, name: str, position: int | None, default: AbstractValue
    ) -> AbstractValue:
        callers = self.of(function)
        given = [arguments.get(position, name) for _, arguments in callers[:_MOST_CALLERS]]
        values = [default if value is None else value for value in given or [None]]
        values += [UNKNOWN] * (len(callers) > _MOST_CALLERS)
        if function.name == "forward" and any(call.receiver is None for call, _ in callers):
            # A model in a variable is often only tried out, on made-up tensors.
            values = [value.repeating()._replace(uniform=False) for value in values]
        return join(values if function.is_private else map(widen_for_public, values))

    def _by_convention(
        self, value: AbstractValue, function: LexicalScope, name: str
    ) -> AbstractValue:
        is_forward = conventions.is_forward_pass(function.name)
        if not (is_forward and function.is_method and self.model.classes.is_module(function.owner)):
            return value
        if value.kind == "unknown":
            return refinements.of_forward_argument(name)._replace(options=value.options)
        if value.kind == "tensor" and value.dtype not in ("int", "bool"):
            return value._replace(gradient=LIKELY if value.gradient <= UNSURE else value.gradient)
        return value


def _is_on_a_passed_object(call: CallSite) -> bool:
    """Whether it is a method of an object that was handed in. To trace those all is too slow."""
    if (receiver := call.receiver) is None:
        return False
    owner = origin(receiver.term)
    if owner[0] == "attr":
        _, outer, _ = owner
        owner = origin(outer)
    if owner[0] == "param":
        return owner not in (("param", "self"), ("param", "cls"))
    return owner[0] not in ("call", "typed", "free", "def", "name", "either")
