"""Finding the calls that seed a generator, draw from a global one, or bring their own."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import NamedTuple

from numlens._catalog import Signature
from numlens._catalog.model import Test
from numlens._catalog.randomness import GeneratorName, RandomCall, random_calls
from numlens._lint import conventions
from numlens._lint.rules.check import Checker
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.programs import ProgramSet
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.tensors import device_of
from numlens._lint.semantic.values import Built, Instance, constant
from numlens._lint.semantic.views import CallSite, Expression

TORCH: GeneratorName = "torch"
TITLES = {TORCH: "PyTorch's", "numpy": "NumPy's", "random": "the random module's"}
SEED_CALLS: dict[GeneratorName, str] = {
    TORCH: "torch.manual_seed",
    "numpy": "numpy.random.seed",
    "random": "random.seed",
}


class KnownCall(NamedTuple):
    """A call that one of the catalog's facts about random numbers describes."""

    call: CallSite
    fact: RandomCall
    name: str
    arguments: Arguments
    signature: Signature

    @property
    def applies(self) -> bool:
        """Whether its arguments pass the fact's tests."""
        return all(self._passes(name, test) for name, test in self.fact.when.items())

    @property
    def seed(self) -> Expression | None:
        """The argument for its first parameter."""
        names = self.signature.positional
        return self.arguments.find(0, names[0]) if names else None

    @property
    def is_seedless(self) -> bool:
        """Whether it needs a seed, and is given none."""
        names = self.signature.positional
        if not names or self.signature.defaults.get(names[0]) is not None:
            return False
        return is_seedless(self.arguments)

    def _passes(self, name: str, test: Test) -> bool:
        if name not in self.signature.defaults:
            return True
        value = self.arguments.named(name, self.signature.positional)
        if value is None and test == "absent" and "**" in self.arguments.keywords:
            return False
        value = value or constant(self.signature.defaults[name])
        if isinstance(test, bool):
            return any(bool(each.value) is test for each in value.constants)
        return (value.literal is None) is (test == "absent")


class Event(NamedTuple):
    """A call that seeds a generator or draws from it, and the name to report it by."""

    call: CallSite
    generator: GeneratorName
    name: str
    is_layer: bool = False
    runs_later: bool = False
    doubt: str = ""


class Randomness:
    """All the seeds of a project, and the draws of any scope that is asked about."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._draws: dict[LexicalScope, list[Event]] = {}
        libraries = checker.project.libraries
        self._facts: dict[tuple[str, str], list[tuple[str, RandomCall]]] = {}
        for fact in random_calls():
            spellings = [name for name in fact.calls if name.partition(".")[0] in libraries]
            for name in (*spellings, *fact.methods):
                word = name.rpartition(".")[2]
                self._facts.setdefault((fact.role, "*" if "*" in word else word), []).append(
                    (name, fact)
                )

    def words(self, role: str) -> frozenset[str]:
        """The last words of the calls that may have this role."""
        return frozenset(word for own, word in self._facts if own == role)

    def known(self, call: CallSite, role: str) -> Iterator[KnownCall]:
        """The facts with this role that describe a call, whatever its arguments are."""
        model = self._checker.model
        targets = model.targets(call)
        facts = [*self._facts.get((role, call.word), ()), *self._facts.get((role, "*"), ())]
        for name, fact in facts:
            if name in fact.calls:
                for target in targets:
                    if target.name == name or ("*" in name and fnmatchcase(target.name, name)):
                        yield KnownCall(call, fact, target.name, target.arguments, fact.calls[name])
            elif not targets and call.receiver and self._is_of(call.receiver, fact.of):
                yield KnownCall(call, fact, name, model.arguments(call), fact.methods[name])

    @cached_property
    def seeds(self) -> list[Event]:
        project = self._checker.project
        guessed = set(filter(conventions.seeds_everything, project.called_words()))
        found = []
        for call in project.calls_of(self.words("seeds") | guessed):
            seeders = list(self.known(call, "seeds"))
            for each in (seeder for seeder in seeders if not seeder.is_seedless):
                found += [Event(call, name, each.name) for name in each.fact.generators]
            if call.word in guessed and not seeders and self._is_out_of_view(call):
                found += [Event(call, name, call.word) for name in SEED_CALLS]
        return found

    def draws_in(self, scope: LexicalScope) -> list[Event]:
        if scope not in self._draws:
            self._draws[scope] = list(self._find_draws(scope))
        return self._draws[scope]

    def scopes_that_may_draw(self) -> list[LexicalScope]:
        """Among those that are judged."""
        project = self._checker.project
        scopes = project.judged_scopes_calling(self._draw_words)
        modules = [m for m in project.judged_modules if m.libraries & self._patterned]
        return list(dict.fromkeys([*scopes, *(s for m in modules for s in m.all_scopes())]))

    @cached_property
    def _draw_words(self) -> frozenset[str]:
        return self.words("draws")

    @cached_property
    def _patterned(self) -> set[str]:
        """The libraries in which a call may draw, whatever its last word is."""
        return {name.partition(".")[0] for name, _ in self._facts.get(("draws", "*"), ())}

    def _find_draws(self, scope: LexicalScope) -> Iterator[Event]:
        has_patterns = bool(scope.module.libraries & self._patterned)
        for word in scope.called_words():
            for call in scope.calls_of(word) if has_patterns or word in self._draw_words else ():
                if word not in self._draw_words and not call.calls_an_import:
                    continue
                draw = next((each for each in self.known(call, "draws") if each.applies), None)
                if draw is not None and not self._is_seeded_on_cuda(draw):
                    fact = draw.fact
                    if scope.name == "__init__" and draw.name.startswith("torch.rand"):
                        fact = fact._replace(
                            builds=self._checker.model.classes.is_module(scope.owner)
                        )
                    for name in fact.generators:
                        yield Event(call, name, draw.name, fact.builds, fact.runs_later, fact.doubt)

    def _is_seeded_on_cuda(self, draw: KnownCall) -> bool:
        if device_of(draw.arguments.at(None, "device")) != "cuda":
            return False
        return not self._checker.programs.responsible(draw.call) & ~self._cuda_seeders

    @cached_property
    def _cuda_seeders(self) -> ProgramSet:
        checker, programs = self._checker, 0
        for call in checker.project.calls_of(["manual_seed", "manual_seed_all"]):
            if any(target.name.startswith("torch.cuda.") for target in checker.model.targets(call)):
                programs |= checker.programs.running(call)
        return programs

    def _is_out_of_view(self, call: CallSite) -> bool:
        names = [target.name for target in self._checker.model.targets(call)]
        return call.calls_an_import and not any(not n or n.startswith("torch.") for n in names)

    def _is_of(self, receiver: Expression, pattern: str) -> bool:
        """Whether the pattern fits an object's variable, its class or its library."""
        model = self._checker.model
        value, names = model.value(receiver), [receiver.word]
        if value.kind == "foreign":
            names += receiver.scope.module.libraries
        for option in value.options:
            if isinstance(option, Built):
                names.append(option.name)
            elif isinstance(option, Instance):
                names += model.classes.external_bases(option.cls)
        return any(map(_compiled(pattern).fullmatch, names))


_compiled = cache(re.compile)


def is_seedless(arguments: Arguments) -> bool:
    """Whether a call whose first parameter is a seed is given none."""
    if arguments.is_open:
        return False
    return arguments.first is None or arguments.value(arguments.first).literal is None
