"""In which programs a global generator is seeded, where some code runs.

A seed is *general* if it is there for the whole program. It is *local* if its function seeds that
one generator for draws of its own, as before one shuffle; it then covers only what follows it.
"""

from functools import cached_property

from numlens._catalog.randomness import GeneratorName
from numlens._lint import conventions
from numlens._lint.rules.check import Checker
from numlens._lint.rules.generators import TORCH, Event, Randomness
from numlens._lint.semantic.programs import ProgramSet
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.views import CallSite

# How many calls each search follows. A seed is looked for furthest, since to miss one is noise.
_DEEPEST_SEED = 4
_DEEPEST_FETCH = 3
_FETCHERS = ("__getitem__", "__iter__", "__call__", "get")

Events = dict[LexicalScope, list[Event]]


class SeedCoverage:
    """The seeds of one generator, by scope."""

    def __init__(self, checker: Checker, randomness: Randomness, generator: GeneratorName) -> None:
        self._checker = checker
        self._programs = checker.programs
        self._randomness = randomness
        self.generator = generator
        self.others = [seed for seed in randomness.seeds if seed.generator != generator]
        self._seeding_others = {seed.call.scope for seed in self.others}
        self.direct: Events = {}
        for seed in randomness.seeds:
            if seed.generator == generator:
                self.direct.setdefault(seed.call.scope, []).append(seed)
        self.general = dict.fromkeys(filter(self._is_general, self.direct))
        self.seeds = self._with_helpers()
        """Those of each scope, counting its calls of functions that seed."""
        self._on_entry: dict[LexicalScope, ProgramSet] = {}

    def draws_in(self, scope: LexicalScope) -> list[Event]:
        return [d for d in self._randomness.draws_in(scope) if d.generator == self.generator]

    def first_seed(self, scope: LexicalScope) -> Event:
        return min(self.seeds[scope], key=lambda seed: seed.call.end)

    def unseeded(self, call: CallSite) -> ProgramSet:
        """The programs that answer for a draw, and do not seed it."""
        programs = self._programs.responsible(call) & ~self._generally_seeded
        if programs and self.seeds:
            programs &= ~self.seeded_on_entry(call.scope)
        if programs & self._seeded_by_loaders and self._makes_samples(call.scope):
            programs &= ~self._seeded_by_loaders
        return programs

    def seeds_generally(self, program: ProgramSet) -> bool:
        return bool(program & self._generally_seeded)

    def running(self, seed: Event) -> ProgramSet:
        """A library's user is trusted to call the function that the library has for seeding."""
        programs, call = self._programs, seed.call
        in_library = 0 if call.scope.is_test or call.in_main_guard else programs.libraries
        return programs.running(call) | programs.importing(call.scope.module) & in_library

    def seeded_on_entry(self, scope: LexicalScope, depth: int = 0) -> ProgramSet:
        """The programs in which a seed comes before some call of it."""
        if scope not in self._on_entry and depth <= _DEEPEST_SEED:
            self._on_entry[scope] = 0
            self._on_entry[scope] = self._find_seeds_on_entry(scope, depth)
        return self._on_entry.get(scope, 0)

    def calling(self, scope: LexicalScope) -> list[LexicalScope]:
        callers = self._checker.model.callers.of(scope) if scope.kind == "function" else ()
        return [call.scope for call, _ in callers]

    @cached_property
    def _generally_seeded(self) -> ProgramSet:
        return self.running_any([seed for scope in self.general for seed in self.direct[scope]])

    @cached_property
    def _seeded_by_loaders(self) -> ProgramSet:
        """Those whose every DataLoader has workers, each of which seeds all from PyTorch's seed."""
        checker, with_workers, without = self._checker, 0, 0
        seeded = self.running_any([seed for seed in self.others if seed.generator == TORCH])
        for call in checker.project.calls_of(["DataLoader"]) if seeded else ():
            count = checker.model.arguments(call).get(5, "num_workers")
            if (count is None and "**" not in call.keywords) or (count and count.literal == 0):
                without |= self._programs.running(call)
            else:
                with_workers |= self._programs.importing(call.scope.module)
        return seeded & with_workers & ~without

    def running_any(self, seeds: list[Event]) -> ProgramSet:
        programs = 0
        for seed in seeds:
            programs |= self.running(seed)
        return programs

    def _makes_samples(self, scope: LexicalScope, depth: int = 0) -> bool:
        """Whether it runs where a DataLoader fetches: in a dataset, a transform or a collation."""
        if scope.is_method and scope.name in _FETCHERS or conventions.collates_samples(scope.name):
            return True
        callers = self.calling(scope) if depth < _DEEPEST_FETCH else []
        return bool(callers) and all(self._makes_samples(each, depth + 1) for each in callers)

    def _is_general(self, scope: LexicalScope) -> bool:
        if scope.kind == "module" or conventions.is_entry_point(scope.name):
            return True
        if self._programs.is_entry_point(scope):
            return True
        if scope.is_test or conventions.seeds_a_loaders_worker(scope.name) or is_isolated(scope):
            return False
        return scope in self._seeding_others or not self.draws_in(scope) or self._trains(scope)

    def _trains(self, scope: LexicalScope) -> bool:
        """Whether it builds or trains a model, and so seeds for more than a draw of its own."""
        builds = any(draw.is_layer for draw in self.draws_in(scope))
        return builds or any(map(scope.calls_of, conventions.TRAINING_CALLS))

    def _with_helpers(self) -> Events:
        events = {scope: list(seeds) for scope, seeds in self.direct.items()}
        level = [scope for scope in self.general if scope.kind == "function"]
        for _ in range(_DEEPEST_SEED):
            found = [(call, f) for f in level for call, _ in self._checker.model.callers.of(f)]
            level = list(dict.fromkeys(call.scope for call, _ in found if call.scope not in events))
            for call, function in found:
                seed = Event(call, self.generator, function.title)
                events.setdefault(call.scope, []).append(seed)
            level = [scope for scope in level if scope.kind == "function"]
        return events

    def _find_seeds_on_entry(self, scope: LexicalScope, depth: int) -> ProgramSet:
        if scope.parent is None:
            tops = [module.scope() for module in self._checker.project.imports(scope.module)]
            return self.running_any([seed for top in tops for seed in self.direct.get(top, ())])
        callers = [call for call, _ in self._checker.model.callers.of(scope)]
        if not callers:
            outer = scope.parent if scope.parent.kind != "class" else scope.module.scope()
            own = self.running_any(self.seeds.get(outer, []))
            return own | self.seeded_on_entry(outer, depth + 1)
        programs = 0
        for call in callers:
            if (
                call.scope in self.seeds
                and (seed := self.first_seed(call.scope)).call.end < call.end
            ):
                programs |= self.running(seed)
            else:
                programs |= self.seeded_on_entry(call.scope, depth + 1)
        return programs


def is_isolated(scope: LexicalScope) -> bool:
    """Whether it puts the generators back as they were, which undoes any seed of its own."""
    return any(map(scope.calls_of, ("fork_rng", "isolate_rng")))
