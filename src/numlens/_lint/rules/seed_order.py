"""ND201, ND202: a draw from a global generator with no seed, or before the seed."""

from collections.abc import Iterator
from functools import cached_property

from numlens._catalog.finding import Note
from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation, notes_at
from numlens._lint.rules.generators import SEED_CALLS, TITLES, TORCH, Event, Randomness
from numlens._lint.rules.seed_coverage import SeedCoverage
from numlens._lint.semantic.dataflow import is_passed_to
from numlens._lint.semantic.programs import EntryPoint, ProgramSet, members
from numlens._lint.semantic.project import LexicalScope, SourceModule
from numlens._lint.semantic.views import CallSite

_DEEPEST_DRAW = 3  # How many calls are followed, to see whether a function draws.
_LOADERS = ("load_state_dict", "load_from_checkpoint")

_SeedsByProgram = dict[ProgramSet, list[Event]]


def check(checker: Checker, randomness: Randomness) -> Iterator[Violation]:
    scopes = sorted(randomness.scopes_that_may_draw(), key=lambda s: (s.module.path, s.line))
    for generator in SEED_CALLS:
        order = _SeedOrder(checker, SeedCoverage(checker, randomness, generator))
        yield from order.late_seeds()
        yield from order.missing_seeds(scopes)


class _SeedOrder:
    """Judges the draws from one generator."""

    def __init__(self, checker: Checker, coverage: SeedCoverage) -> None:
        self.checker = checker
        self.programs = checker.programs
        self.coverage = coverage
        self.generator = coverage.generator
        self._reaches_a_draw: dict[LexicalScope, bool] = {}

    def late_seeds(self) -> Iterator[Violation]:
        for scope in self.coverage.seeds:
            if self.checker.project.is_judged(scope.module) and not scope.is_test:
                yield from self._late(scope)

    def missing_seeds(self, scopes: list[LexicalScope]) -> Iterator[Violation]:
        """One for each function, but for PyTorch's generator only one for each file."""
        reported: set[SourceModule] = set()
        for scope in scopes:
            if scope in self.coverage.seeds or scope.is_test or scope.module in reported:
                continue
            if violation := self._unseeded(self.coverage.draws_in(scope)):
                reported |= {scope.module} if self.generator == TORCH else set()
                yield violation
        for program, entry in self.programs.entry_points().items():
            module = entry.scope.module
            is_open = module not in reported and self.checker.project.is_judged(module)
            if self.generator == TORCH and is_open and not entry.scope.is_test:
                yield from self._unseeded_model(program, module)

    def _unseeded(self, draws: list[Event]) -> Violation | None:
        if not draws:
            return None
        module = draws[0].call.scope.module
        lacking = {draw.call: self._lacking(draw) for draw in draws}
        draws = sorted(
            (d for d in draws if lacking[d.call]), key=lambda d: (d.call.start, d.call.end)
        )
        if not draws:
            return None
        first, programs = draws[0], lacking[draws[0].call]
        own = programs & self.programs.starting_in(module)
        program = next(members(own or programs & ~self.programs.libraries or programs))
        entries = self.programs.entry_points(program)
        doubts = [first.doubt] if first.doubt else []
        running = self.programs.responsible(first.call)
        if own and running & ~programs and not programs & self.programs.training:
            doubts.append("other scripts seed it, so it matters only where this file is run")
        elif not own:
            path = entries[program].scope.module.path if entries else ""
            doubts.append(
                f"it matters only if {path} runs this line"
                if entries
                else "a program that uses this code may seed it"
            )
        notes = notes_at([draw.call for draw in draws[1:]], "it is drawn from here too")
        return self._missing(first, program, entries.get(program), tuple(doubts), notes)

    def _lacking(self, draw: Event) -> ProgramSet:
        """The programs that are at fault for a draw."""
        module = draw.call.scope.module
        programs = self.coverage.unseeded(draw.call)
        in_file = programs & self.programs.starting_in(module)
        if draw.is_layer:  # Those of other files are reported where the script builds them.
            is_meant = module.is_script and not self._only_loads_weights(in_file, module)
            return in_file if is_meant or in_file & self.programs.training else 0
        # A library leaves seeding to its user, unless it seeds other generators itself.
        libraries = programs & self.programs.libraries
        scripts = programs & ~libraries & self.programs.running(draw.call)
        return in_file | scripts | libraries & self._seeding_others

    def _unseeded_model(self, program: ProgramSet, module: SourceModule) -> Iterator[Violation]:
        """A script that trains a model whose layers are in another file."""
        if not program & self.programs.training or self.coverage.seeds_generally(program):
            return
        entry = self.programs.entry_points(program)[program]
        for scope in module.all_scopes():
            if self.programs.running_scope(scope) & program and scope not in self.coverage.seeds:
                for draw in self._drawing_calls(scope):
                    if self.coverage.unseeded(draw.call) & program:
                        yield self._missing(draw, program, entry, (), ())
                        return

    def _missing(
        self,
        draw: Event,
        program: ProgramSet,
        entry: EntryPoint | None,
        doubts: tuple[str, ...],
        notes: tuple[Note, ...],
    ) -> Violation:
        where = "the program"
        if entry is not None and entry.spawned_at is not None:
            where = entry.scope.name
            notes = (entry.spawned_at.note("a spawned worker does not inherit seeds"), *notes)
        return Violation(
            draw.call,
            "ND201",
            f"{_subject(draw)}, which nothing has seeded",
            f"Call {SEED_CALLS[self.generator]}(seed) at the start of {where}.",
            op=draw.name.rpartition(".")[2],
            doubts=doubts,
            notes=(*self._near_misses(draw.call.scope.module, program), *notes),
        )

    @cached_property
    def _seeding_others(self) -> ProgramSet:
        return self.coverage.running_any(self.coverage.others)

    def _only_loads_weights(self, programs: ProgramSet, module: SourceModule) -> bool:
        return any(map(module.calls_of, _LOADERS)) and not programs & self.programs.training

    def _near_misses(self, module: SourceModule, program: ProgramSet) -> Iterator[Note]:
        """The seeds of the same program that a reader may take to cover it."""
        other, local = self._misleading_seeds
        if seeds := other.get(program):
            seed = min(seeds, key=lambda seed: seed.call.scope.module is not module)
            yield seed.call.note(f"this seeds only {TITLES[seed.generator]} generator")
        for seed in local.get(program, [])[:1]:
            yield seed.call.note(
                f"this seed covers only what follows it in {seed.call.scope.title}"
            )

    @cached_property
    def _misleading_seeds(self) -> tuple[_SeedsByProgram, _SeedsByProgram]:
        """Those of other generators, and the local ones of this."""
        coverage = self.coverage
        local = [own[0] for scope, own in coverage.direct.items() if scope not in coverage.general]
        return self._by_program(coverage.others), self._by_program(local)

    def _by_program(self, seeds: list[Event]) -> _SeedsByProgram:
        grouped: _SeedsByProgram = {}
        for seed in seeds:
            for program in members(self.coverage.running(seed)):
                grouped.setdefault(program, []).append(seed)
        return grouped

    def _late(self, scope: LexicalScope) -> Iterator[Violation]:
        """The draws before a scope's first seed, unless that seed only starts things over."""
        coverage, seed = self.coverage, self.coverage.first_seed(scope)
        programs = self.programs.responsible(seed.call)
        is_program = scope.kind == "module" or bool(self.programs.started_by(scope.module))
        elsewhere = (
            other
            for other in coverage.general
            if scope not in (other, *coverage.calling(other))
            and coverage.running_any(coverage.direct[other]) & programs
        )
        if not is_program and any(elsewhere):
            return
        draws = [*self._draws_at_once(scope), *self._drawing_calls(scope, seed.call)]
        early = [d for d in draws if d.call.end <= seed.call.start and not _prepares(d, seed)]
        if not early or not programs & ~coverage.seeded_on_entry(scope):
            return
        doubt = "" if is_program else "a program that uses this code may seed it earlier"
        for draw in early:
            yield Violation(
                draw.call,
                "ND202",
                f"{_subject(draw)} before it is seeded",
                f"Call {SEED_CALLS[self.generator]}(seed) above this line."
                if seed.name.endswith("Trainer")
                else "Move the seed above this line.",
                op=draw.name.rpartition(".")[2],
                doubts=tuple(filter(None, (draw.doubt, doubt))),
                notes=(seed.call.note("the seed comes only here"),),
            )

    def _drawing_calls(
        self, scope: LexicalScope, before: CallSite | None = None
    ) -> Iterator[Event]:
        """Its calls of the project's functions and classes that draw, in the source's order."""
        calls = (call for call in scope.calls() if before is None or call.end <= before.start)
        for call in sorted(calls, key=lambda call: call.end):
            for target in self.checker.model.targets(call)[:1]:
                if target.function is not None and self._may_draw(target.function, 0):
                    name = target.cls.name if target.cls else target.function.name
                    yield Event(call, self.generator, name, is_layer=target.cls is not None)

    def _draws_at_once(self, scope: LexicalScope) -> list[Event]:
        return [draw for draw in self.coverage.draws_in(scope) if not draw.runs_later]

    def _may_draw(self, function: LexicalScope, depth: int) -> bool:
        if function in self.coverage.seeds or depth > _DEEPEST_DRAW:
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


def _prepares(draw: Event, seed: Event) -> bool:
    """Whether the draw makes the seed, as where the user gave none, or is seeded by a loop."""
    makes_the_seed = not draw.is_layer and is_passed_to(draw.call, seed.call)
    return makes_the_seed or (draw.call.in_loop and seed.call.in_loop)


def _subject(draw: Event) -> str:
    word = draw.name.rpartition(".")[2]
    subject = f"building {word}" if draw.is_layer and conventions.is_class(word) else word
    return f"{subject} draws from {TITLES[draw.generator]} global generator"
