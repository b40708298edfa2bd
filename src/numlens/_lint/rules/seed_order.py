"""ND201, ND202: whether each draw from a global generator comes after a seed.

A seed is *general* if it is there for the whole program. It is *local* if its function seeds that
one generator for draws of its own, as before one shuffle; it then covers only what follows it.
"""

from collections.abc import Iterator
from functools import cached_property

from numlens._catalog.finding import Note
from numlens._lint import conventions
from numlens._lint.rules import generators
from numlens._lint.rules.check import Checker, Violation, notes_at
from numlens._lint.rules.generators import SEED_CALLS, TITLES, TORCH, Event
from numlens._lint.semantic.dataflow import is_passed_to
from numlens._lint.semantic.project import LexicalScope, SourceModule
from numlens._lint.semantic.views import CallSite

# How many calls each search follows. A seed is looked for furthest, since to miss one is noise.
_DEEPEST_SEED = 4
_DEEPEST_DRAW = 2
_MOST_SCRIPTS = 20  # Whose imports are followed, to see whether any uses a library.
_FETCHERS = ("__getitem__", "__iter__", "__call__")

Events = dict[LexicalScope, list[Event]]


def check(checker: Checker) -> Iterator[Violation]:
    seeds = list(generators.seeds(checker))
    scripts = [module for module in checker.project.modules if module.is_script]
    draws = list(generators.draws(checker))
    for generator in SEED_CALLS:
        own = [draw for draw in draws if draw.generator == generator]
        yield from _SeedOrder(checker, generator, seeds, own, scripts).violations()


class _SeedOrder:
    """The seeds of one generator and the draws from it, by scope."""

    def __init__(
        self,
        checker: Checker,
        generator: str,
        seeds: list[Event],
        draws: list[Event],
        scripts: list[SourceModule],
    ) -> None:
        self.checker = checker
        self.generator = generator
        self.scripts = scripts
        self.others = [seed for seed in seeds if seed.generator != generator]
        self.seeding_others = _by_scope(self.others)
        self.draws = _by_scope(draws)
        self.direct = _by_scope([seed for seed in seeds if seed.generator == generator])
        self.general = dict.fromkeys(filter(self._is_general, self.direct))
        self.seeds = self._with_helpers()
        self._reach: dict[SourceModule, set[SourceModule]] = {}
        self._reaches_a_draw: dict[LexicalScope, bool] = {}
        self._seeded_on_entry: dict[LexicalScope, bool] = {}

    def violations(self) -> Iterator[Violation]:
        for scope in self.seeds:
            yield from self._late(scope)
        reported: set[SourceModule] = set()
        for scope, draws in self.draws.items():
            if scope in self.seeds or scope.is_test or self._is_covered(scope):
                continue
            if self.generator == TORCH and scope.module in reported:
                continue
            if self._workers_seed and self._makes_samples(scope):
                continue
            if violation := self._unseeded(scope, draws):
                reported.add(scope.module)
                yield violation

    @cached_property
    def _workers_seed(self) -> bool:
        is_torch_seeded = any(seed.generator == TORCH for seed in self.others)
        return is_torch_seeded and generators.loads_in_workers(self.checker)

    def _makes_samples(self, scope: LexicalScope, depth: int = 0) -> bool:
        """Whether it runs where a DataLoader fetches: in a dataset, a transform or a collation."""
        if (scope.is_method and scope.name in _FETCHERS) or conventions.collates_samples(
            scope.name
        ):
            return True
        callers = self._calling(scope) if depth < _DEEPEST_DRAW else []
        return bool(callers) and all(self._makes_samples(c, depth + 1) for c in callers)

    def _is_general(self, scope: LexicalScope) -> bool:
        if scope.kind == "module" or conventions.is_entry_point(scope.name):
            return True
        if scope.is_test or conventions.starts_a_worker(scope.name):
            return False
        if scope.module.is_script and not scope.is_method and self._is_unused(scope):
            return False
        return scope not in self.draws or scope in self.seeding_others

    def _is_unused(self, function: LexicalScope) -> bool:
        callers = self.checker.model.callers
        is_named = callers.of(function) or callers.is_passed_on(function)
        return not is_named and not function.is_decorated and function.module.is_script

    def _with_helpers(self) -> Events:
        """The seeds of each scope, counting its calls of functions that seed."""
        events = {scope: list(seeds) for scope, seeds in self.direct.items()}
        level = [scope for scope in self.general if scope.kind == "function"]
        for _ in range(_DEEPEST_SEED):
            found = [(call, f) for f in level for call, _ in self.checker.model.callers.of(f)]
            level = list(dict.fromkeys(call.scope for call, _ in found if call.scope not in events))
            for call, function in found:
                events.setdefault(call.scope, []).append(
                    Event(call, self.generator, function.title)
                )
            level = [scope for scope in level if scope.kind == "function"]
        return events

    def _first_seed(self, scope: LexicalScope) -> Event:
        return min(self.seeds[scope], key=lambda seed: seed.call.end)

    def _is_seeded_on_entry(self, scope: LexicalScope, depth: int = 0) -> bool:
        """Whether a seed comes before some call of it, or before its module's functions run."""
        if scope not in self._seeded_on_entry and depth <= _DEEPEST_SEED:
            self._seeded_on_entry[scope] = False
            self._seeded_on_entry[scope] = self._find_seed_on_entry(scope, depth)
        return self._seeded_on_entry.get(scope, False)

    def _find_seed_on_entry(self, scope: LexicalScope, depth: int) -> bool:
        if scope.parent is None:
            imported = self.checker.project.imports(scope.module)
            return any(module.scope() in self.direct for module in imported)
        callers = [call for call, _ in self.checker.model.callers.of(scope)]
        if not callers:
            outer = scope.parent if scope.parent.kind != "class" else scope.module.scope()
            return outer in self.seeds or self._is_seeded_on_entry(outer, depth + 1)
        return any(
            self._follows_a_seed(call) or self._is_seeded_on_entry(call.scope, depth + 1)
            for call in callers
        )

    def _follows_a_seed(self, call: CallSite) -> bool:
        return call.scope in self.seeds and self._first_seed(call.scope).call.end < call.end

    def _is_covered(self, scope: LexicalScope) -> bool:
        """Whether the program that it belongs to seeds the generator."""
        module = scope.module
        if not self._is_program(module):
            return bool(self.general) or (bool(self.seeds) and self._is_seeded_on_entry(scope))
        for seeder in self.seeds:
            if seeder in self.direct and seeder not in self.general:
                continue
            if seeder.module is module or module in self._reached(seeder.module):
                return True
            if seeder.kind == "module" and seeder.module in self._reached(module):
                return True
        return bool(self.seeds) and self._is_seeded_on_entry(scope)

    def _is_program(self, module: SourceModule) -> bool:
        """Whether it is run, and not just imported. A script may lack the usual guard."""
        top = module.scope()
        acts = top in self.draws or top in self.seeding_others
        return module.is_script or (acts and not self.checker.project.is_packaged(module))

    def _reached(self, module: SourceModule) -> set[SourceModule]:
        if module not in self._reach:
            self._reach[module] = self.checker.project.reached_from([module])
        return self._reach[module]

    def _unseeded(self, scope: LexicalScope, draws: list[Event]) -> Violation | None:
        module = scope.module
        is_program = self._is_program(module)
        if not is_program:  # A library leaves seeding to its user, unless it seeds others itself.
            draws = [draw for draw in draws if not draw.is_layer]
            is_used = any(
                module in self._reached(script) for script in self.scripts[:_MOST_SCRIPTS]
            )
            if not self.others and not is_used:
                return None
        elif not module.is_script and all(draw.is_layer for draw in draws):
            return None
        if not draws:
            return None
        first, *rest = sorted(draws, key=lambda draw: (draw.call.start, draw.call.end))
        notes = notes_at([draw.call for draw in rest], "it is drawn from here too")
        return Violation(
            first.call,
            "ND201",
            f"{_subject(first)}, which nothing has seeded",
            f"Call {SEED_CALLS[self.generator]}(seed) at the start of the program.",
            op=first.name.rpartition(".")[2],
            doubts=() if is_program else ("a program that uses this code may seed it",),
            notes=(*self._near_misses(module), *notes),
        )

    def _near_misses(self, module: SourceModule) -> Iterator[Note]:
        """The seeds that a reader may take to cover it."""
        if self.others:
            seed = min(self.others, key=lambda seed: seed.call.scope.module is not module)
            message = f"this seeds only {TITLES[seed.generator]} generator"
            yield seed.call.note(message)
        for scope in [scope for scope in self.direct if scope not in self.general][:1]:
            message = f"this seed covers only what follows it in {scope.title}"
            yield self.direct[scope][0].call.note(message)

    def _late(self, scope: LexicalScope) -> Iterator[Violation]:
        """The draws before a scope's first seed, unless that seed only starts things over."""
        seed = self._first_seed(scope)
        is_program = scope.kind == "module" or scope.module.is_script
        elsewhere = (other for other in self.general if scope not in (other, *self._calling(other)))
        if scope.is_test or (not is_program and any(elsewhere)):
            return
        early = [draw for draw in self._draws_before(seed) if not _prepares(draw.call, seed.call)]
        for draw in early if early and not self._is_seeded_on_entry(scope) else ():
            yield Violation(
                draw.call,
                "ND202",
                f"{_subject(draw)} before it is seeded",
                "Move the seed above this line.",
                op=draw.name.rpartition(".")[2],
                doubts=() if is_program else ("a program that uses this code may seed it earlier",),
                notes=(seed.call.note("the seed comes only here"),),
            )

    def _calling(self, scope: LexicalScope) -> list[LexicalScope]:
        callers = self.checker.model.callers.of(scope) if scope.kind == "function" else ()
        return [call.scope for call, _ in callers]

    def _draws_before(self, seed: Event) -> Iterator[Event]:
        """The scope's own draws, and its calls of functions and classes that draw."""
        scope, start = seed.call.scope, seed.call.start
        yield from (draw for draw in self._draws_at_once(scope) if draw.call.end <= start)
        for call in scope.calls():
            for target in self.checker.model.targets(call)[:1] if call.end <= start else ():
                if target.function is not None and self._may_draw(target.function, 0):
                    name = target.cls.name if target.cls else target.function.name
                    yield Event(call, self.generator, name, is_layer=target.cls is not None)
                elif self.generator == TORCH and generators.builds_a_model(target):
                    yield Event(call, TORCH, target.name, is_layer=True)

    def _draws_at_once(self, scope: LexicalScope) -> list[Event]:
        """A loader or a sampler draws only when it is looped over."""
        return [d for d in self.draws.get(scope, ()) if not d.name.endswith(("Loader", "Sampler"))]

    def _may_draw(self, function: LexicalScope, depth: int) -> bool:
        if function in self.seeds or depth > _DEEPEST_DRAW:
            return False
        if self._draws_at_once(function):
            return True
        if function not in self._reaches_a_draw:
            self._reaches_a_draw[function] = False
            self._reaches_a_draw[function] = any(
                target.function is not None and self._may_draw(target.function, depth + 1)
                for call in function.calls()
                if call.receiver is None
                for target in self.checker.model.targets(call)
            )
        return self._reaches_a_draw[function]


def _prepares(draw: CallSite, seed: CallSite) -> bool:
    """Whether the draw makes the seed, as where the user gave none, or is seeded by a loop."""
    return (draw.in_loop and seed.in_loop) or is_passed_to(draw, seed)


def _by_scope(events: list[Event]) -> Events:
    grouped: Events = {}
    for event in events:
        grouped.setdefault(event.call.scope, []).append(event)
    return grouped


def _subject(draw: Event) -> str:
    word = draw.name.rpartition(".")[2]
    subject = f"building {word}" if draw.is_layer else word
    return f"{subject} draws from {TITLES[draw.generator]} global generator"
