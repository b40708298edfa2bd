"""ND201 and ND202: whether each draw from a global generator comes after a seed.

A seed is *general* if it is there for the whole program. It is *local* if its function seeds that
one generator for draws of its own, as before one shuffle; it then covers only what follows it.
"""

from collections.abc import Iterator
from functools import cached_property

from numlens._linter.rules import generators
from numlens._linter.rules.check import Check, Site, some
from numlens._linter.rules.generators import SEED_CALLS, TITLES, TORCH, Event
from numlens._linter.semantic.project import Call, Module, Scope
from numlens._linter.summary.terms import IN_LOOP
from numlens._report import Note

_DEEPEST = 4
_LONGEST_LOOK = 30
_FETCHERS = ("__getitem__", "__iter__", "__call__")

Events = dict[Scope, list[Event]]


def check(check: Check) -> Iterator[Site]:
    seeds = list(generators.seeds(check))
    scripts = [module for module in check.project.modules if module.summary.is_script]
    draws = list(generators.draws(check))
    for generator in SEED_CALLS:
        own = [draw for draw in draws if draw.generator == generator]
        yield from _Order(check, generator, seeds, own, scripts).sites()


class _Order:
    def __init__(
        self,
        check: Check,
        generator: str,
        seeds: list[Event],
        draws: list[Event],
        scripts: list[Module],
    ) -> None:
        self.check = check
        self.generator = generator
        self.scripts = scripts
        self.others = [seed for seed in seeds if seed.generator != generator]
        self.seeding_others = _by_scope(self.others)
        self.draws = _by_scope(draws)
        self.direct = _by_scope([seed for seed in seeds if seed.generator == generator])
        self.general = dict.fromkeys(filter(self._is_general, self.direct))
        self.seeds = self._with_helpers()
        self._reach: dict[Module, set[Module]] = {}
        self._seeded_on_entry: dict[Scope, bool] = {}

    def sites(self) -> Iterator[Site]:
        late = [site for scope in self.seeds for site in self._late(scope)]
        yield from late
        reported: set[Module] = set()
        for scope, draws in self.draws.items():
            if scope in self.seeds or scope.is_test or self._is_covered(scope):
                continue
            if self.generator == TORCH and scope.module in reported:
                continue
            if self._workers_seed and self._makes_samples(scope):
                continue
            if site := self._unseeded(scope, draws):
                reported.add(scope.module)
                yield site

    @cached_property
    def _workers_seed(self) -> bool:
        is_torch_seeded = any(seed.generator == TORCH for seed in self.others)
        return is_torch_seeded and generators.loads_in_workers(self.check)

    def _makes_samples(self, scope: Scope, depth: int = 0) -> bool:
        """Whether it runs where a DataLoader fetches: in a dataset, a transform or a collation."""
        if (scope.is_method and scope.name in _FETCHERS) or "collate" in scope.name:
            return True
        callers = self._calling(scope) if depth < 2 else []
        return bool(callers) and all(self._makes_samples(c, depth + 1) for c in callers)

    def _is_general(self, scope: Scope) -> bool:
        if scope.kind == "module" or scope.name == "main":
            return True
        if scope.is_test or "worker" in scope.name:
            return False
        if scope.module.summary.is_script and not scope.is_method and self._is_unused(scope):
            return False
        return scope not in self.draws or scope in self.seeding_others

    def _is_unused(self, function: Scope) -> bool:
        callers = self.check.model.callers
        is_named = callers.of(function) or callers.is_passed_on(function)
        return not is_named and not function.body.decorators and function.module.summary.is_script

    def _with_helpers(self) -> Events:
        """The seeds of each scope, counting its calls of functions that seed."""
        events = {scope: list(seeds) for scope, seeds in self.direct.items()}
        level = [scope for scope in self.general if scope.kind == "function"]
        for _ in range(_DEEPEST):
            found = [(call, f) for f in level for call, _ in self.check.model.callers.of(f)]
            level = list(dict.fromkeys(call.scope for call, _ in found if call.scope not in events))
            for call, function in found:
                events.setdefault(call.scope, []).append(
                    Event(call, self.generator, function.title)
                )
            level = [scope for scope in level if scope.kind == "function"]
        return events

    def _first_seed(self, scope: Scope) -> Event:
        return min(self.seeds[scope], key=lambda seed: seed.call.span[2:])

    def _is_seeded_on_entry(self, scope: Scope, depth: int = 0) -> bool:
        """Whether a seed comes before some call of it, or before its module's functions run."""
        if scope not in self._seeded_on_entry and depth <= _DEEPEST:
            self._seeded_on_entry[scope] = False
            self._seeded_on_entry[scope] = self._find_seed_on_entry(scope, depth)
        return self._seeded_on_entry.get(scope, False)

    def _find_seed_on_entry(self, scope: Scope, depth: int) -> bool:
        if scope.parent is None:
            imported = self.check.project.imports(scope.module)
            return any(module.scope() in self.direct for module in imported)
        callers = [call for call, _ in self.check.model.callers.of(scope)]
        if not callers:
            outer = scope.parent if scope.parent.kind != "class" else scope.module.scope()
            return outer in self.seeds or self._is_seeded_on_entry(outer, depth + 1)
        return any(
            self._follows_a_seed(call) or self._is_seeded_on_entry(call.scope, depth + 1)
            for call in callers
        )

    def _follows_a_seed(self, call: Call) -> bool:
        return (
            call.scope in self.seeds and self._first_seed(call.scope).call.span[2:] < call.span[2:]
        )

    def _is_covered(self, scope: Scope) -> bool:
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

    def _is_program(self, module: Module) -> bool:
        """Whether it is run, and not just imported. A script may lack the usual guard."""
        top = module.scope()
        acts = top in self.draws or top in self.seeding_others
        return module.summary.is_script or (acts and not self.check.project.is_packaged(module))

    def _reached(self, module: Module) -> set[Module]:
        if module not in self._reach:
            self._reach[module] = self.check.project.reached_from([module])
        return self._reach[module]

    def _unseeded(self, scope: Scope, draws: list[Event]) -> Site | None:
        module = scope.module
        is_program = self._is_program(module)
        if not is_program:  # A library leaves seeding to its user, unless it seeds others itself.
            draws = [draw for draw in draws if not draw.is_layer]
            is_used = any(module in self._reached(script) for script in self.scripts[:20])
            if not self.others and not is_used:
                return None
        elif not module.summary.is_script and all(draw.is_layer for draw in draws):
            return None
        if not draws:
            return None
        first, *rest = sorted(draws, key=lambda draw: draw.call.span)
        notes = [module.note(draw.call.span[0], "it is drawn from here too") for draw in rest]
        return Site(
            scope,
            first.call.span,
            "ND201",
            f"{_subject(first)}, which nothing has seeded",
            f"Call {SEED_CALLS[self.generator]}(seed) at the start of the program.",
            op=first.name.rpartition(".")[2],
            doubts=() if is_program else ("a program that uses this code may seed it",),
            notes=(*self._near_misses(module), *some(notes)),
        )

    def _near_misses(self, module: Module) -> Iterator[Note]:
        """The seeds that a reader may take to cover it."""
        if self.others:
            seed = min(self.others, key=lambda seed: seed.call.scope.module is not module)
            message = f"this seeds only {TITLES[seed.generator]} generator"
            yield seed.call.scope.module.note(seed.call.span[0], message)
        for scope in [scope for scope in self.direct if scope not in self.general][:1]:
            message = f"this seed covers only what follows it in {scope.title}"
            yield scope.module.note(self.direct[scope][0].call.span[0], message)

    def _late(self, scope: Scope) -> Iterator[Site]:
        """The draws before a scope's first seed, unless that seed only starts things over."""
        seed = self._first_seed(scope)
        is_program = scope.kind == "module" or scope.module.summary.is_script
        elsewhere = (other for other in self.general if scope not in (other, *self._calling(other)))
        if scope.is_test or (not is_program and any(elsewhere)):
            return
        early = [draw for draw in self._draws_before(seed) if not _prepares(draw.call, seed.call)]
        for draw in early if early and not self._is_seeded_on_entry(scope) else ():
            yield Site(
                scope,
                draw.call.span,
                "ND202",
                f"{_subject(draw)} before it is seeded",
                "Move the seed above this line.",
                op=draw.name.rpartition(".")[2],
                doubts=() if is_program else ("a program that uses this code may seed it earlier",),
                notes=(scope.module.note(seed.call.span[0], "the seed comes only here"),),
            )

    def _calling(self, scope: Scope) -> list[Scope]:
        callers = self.check.model.callers.of(scope) if scope.kind == "function" else ()
        return [call.scope for call, _ in callers]

    def _draws_before(self, seed: Event) -> Iterator[Event]:
        """The scope's own draws, and its calls of functions and classes that draw."""
        scope, start = seed.call.scope, seed.call.span[:2]
        yield from (draw for draw in self._draws_at_once(scope) if draw.call.span[2:] <= start)
        for call in scope.calls():
            for target in self.check.model.targets(call)[:1] if call.span[2:] <= start else ():
                if target.function is not None and self._may_draw(target.function, 0):
                    name = target.cls.name if target.cls else target.function.name
                    yield Event(call, self.generator, name, is_layer=target.cls is not None)
                elif self.generator == TORCH and generators.builds_a_model(target):
                    yield Event(call, TORCH, target.name, is_layer=True)

    def _draws_at_once(self, scope: Scope) -> list[Event]:
        """A loader or a sampler draws only when it is looped over."""
        return [d for d in self.draws.get(scope, ()) if not d.name.endswith(("Loader", "Sampler"))]

    def _may_draw(self, function: Scope, depth: int) -> bool:
        if function in self.seeds or depth > 2:
            return False
        if self._draws_at_once(function):
            return True
        key = ("draws", self.generator)
        if key not in function.known:
            function.known[key] = False
            function.known[key] = any(
                target.function is not None and self._may_draw(target.function, depth + 1)
                for call in function.calls()
                if call.term[1][0] != "attr"
                for target in self.check.model.targets(call)
            )
        return bool(function.known[key])


def _prepares(draw: Call, seed: Call) -> bool:
    """Whether the draw makes the seed, as where the user gave none, or is seeded by a loop."""
    if draw.context[1] & seed.context[1] & IN_LOOP:
        return True
    waiting = list(seed.term[2])
    for _ in range(_LONGEST_LOOK):
        match waiting.pop() if waiting else None:
            case ["var", _, _, inner, _] | ["typed", _, inner]:
                waiting.append(inner)
            case ["either", *parts]:
                waiting += parts
            case ["call", _, parts, *_] as term:
                if term is draw.term:
                    return True
                waiting += parts
    return False


def _by_scope(events: list[Event]) -> Events:
    grouped: Events = {}
    for event in events:
        grouped.setdefault(event.call.scope, []).append(event)
    return grouped


def _subject(draw: Event) -> str:
    word = draw.name.rpartition(".")[2]
    subject = f"building {word}" if draw.is_layer else word
    return f"{subject} draws from {TITLES[draw.generator]} global generator"
