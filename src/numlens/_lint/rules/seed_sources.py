"""ND203, ND204, ND404: a generator with no seed, and a seed or a hash that differs in every run."""

import re
from collections.abc import Iterator

from numlens._catalog.randomness import RandomCall
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.generators import KnownCall, Randomness, is_seedless
from numlens._lint.semantic.dataflow import calls_behind, is_named_as_text
from numlens._lint.semantic.programs import ProgramSet
from numlens._lint.semantic.project import LexicalScope, SourceModule
from numlens._lint.semantic.views import CallSite, Expression

_RESEEDERS = (
    "numpy.random.seed",
    "random.seed",
    "torch.seed",
    "torch.cuda.seed",
    "torch.Generator.seed",
)
_OTHER_SEEDERS = (
    *("torch.cuda.manual_seed", "torch.cuda.manual_seed_all"),
    *("jax.random.PRNGKey", "jax.random.key"),
)
_SEED_PARAMETERS = ("seed", "entropy", "x", "a")
_SOURCES = {
    **dict.fromkeys(["time.time", "time.time_ns", "time.monotonic"], "the clock"),
    **dict.fromkeys(["time.perf_counter", "time.perf_counter_ns"], "the clock"),
    **dict.fromkeys(["datetime.datetime.now", "datetime.datetime.utcnow"], "the clock"),
    **dict.fromkeys(
        ["os.urandom", "secrets.randbits", "secrets.randbelow"], "the system's entropy"
    ),
    **dict.fromkeys(["uuid.uuid4", "uuid.uuid1"], "the system's entropy"),
    "datetime.datetime.today": "the clock",
    "os.getpid": "the process's number",
    "builtins.id": "an object's address",
}


def check(checker: Checker, randomness: Randomness) -> Iterator[Violation]:
    words = {name.rpartition(".")[2] for name in (*_OTHER_SEEDERS, *_RESEEDERS)}
    words |= randomness.words("seeds") | randomness.words("own")
    in_seeds: set[tuple[LexicalScope, CallSite]] = set()
    later = _LaterSeeds(checker)
    for call in sorted(checker.project.judged_calls_of(words), key=lambda call: call.start):
        own = list(randomness.known(call, "own"))
        if violation := _discarded(checker, call) or _seedless(checker, own, later):
            yield violation
        elif seed := _seed_of(checker, call, [*own, *randomness.known(call, "seeds")]):
            yield from _varying(checker, call, seed, in_seeds)
    reported = {source for _, source in in_seeds}
    for call in checker.project.computed_hashes():
        if call not in reported and _what_varies(checker, call):
            yield Violation(
                call,
                "ND404",
                "the hash of a string is another in every run, and so is what is computed from it",
                "Use zlib.crc32(text.encode()), or hashlib.",
                op="hash",
            )


def _discarded(checker: Checker, call: CallSite) -> Violation | None:
    for target in checker.model.targets(call)[:1]:
        if target.name in _RESEEDERS and is_seedless(target.arguments):
            cure = "Call manual_seed with a seed." if "torch" in target.name else "Pass it a seed."
            message = "seed() without a seed starts afresh in every run, and discards the seed"
            doubts = ("it matters only where this branch runs",) if call.branch_end else ()
            return Violation(call, "ND203", message, cure, op="seed", doubts=doubts)
    return None


def _seedless(checker: Checker, own: list[KnownCall], later: "_LaterSeeds") -> Violation | None:
    for known in own:
        is_given_more = known.arguments.is_open and bool(known.fact.when)
        is_open = known.applies and not is_given_more
        if is_open and not _is_built_with_a_seed(checker, known.call) and not later.cover(known):
            call, fact = known.call, known.fact
            return Violation(
                call,
                "ND203",
                f"{call.word}() without a seed starts afresh in every run, and ignores every "
                "global seed",
                fact.cure,
                op=call.word,
                doubts=(fact.doubt,) if fact.doubt else (),
            )
    return None


class _LaterSeeds:
    """The seeds that objects get from their own methods, as in ``space.seed(0)``."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._by_fact: dict[int, tuple[set[CallSite | SourceModule], ProgramSet]] = {}

    def cover(self, known: KnownCall) -> bool:
        call, fact = known.call, known.fact
        if id(fact) not in self._by_fact:
            self._by_fact[id(fact)] = self._find(fact)
        places, programs = self._by_fact[id(fact)]
        if call in places or call.scope.module in places:
            return True
        return not self._checker.programs.responsible(call) & ~programs

    def _find(self, fact: RandomCall) -> tuple[set[CallSite | SourceModule], ProgramSet]:
        """The calls whose objects are seeded, and the files and programs that seed one by name."""
        model, by_name = self._checker.model, []
        places: set[CallSite | SourceModule] = set()
        for word, signature in fact.seeded_by.items():
            (name,) = (*signature.positional, *signature.keyword_only)
            position = 0 if signature.positional else None
            for later in self._checker.project.calls_of([word]):
                if later.receiver is not None and model.arguments(later).find(position, name):
                    places.update(model.builders_of_receiver(later)[0])
                    if fact.seeded_on and re.fullmatch(fact.seeded_on, later.receiver.word):
                        by_name.append(later)
        places.update(later.scope.module for later in by_name)
        return places, self._checker.programs.running_any(by_name)


def _is_built_with_a_seed(checker: Checker, call: CallSite) -> bool:
    """Whether a method's object is, or else a like call that it is passed to decides."""
    if any(other.encloses(call) for other in call.scope.calls_of(call.word) if other != call):
        return True
    return any("seed" in made.keywords for made in checker.model.builders_of_receiver(call)[0])


def _seed_of(checker: Checker, call: CallSite, facts: list[KnownCall]) -> Expression | None:
    for known in facts:
        if set(known.signature.positional[:1]) & {*_SEED_PARAMETERS}:
            return known.seed
    names = [target.name for target in checker.model.targets(call)]
    is_of_a_generator = not names and call.word == "manual_seed"
    if is_of_a_generator or any(name in _OTHER_SEEDERS for name in names):
        return checker.model.arguments(call).first
    return None


def _varying(
    checker: Checker, call: CallSite, seed: Expression, sources: set[tuple[LexicalScope, CallSite]]
) -> Iterator[Violation]:
    """The violation, if the seed varies: once for each scope and source in ``sources``."""
    for source, is_sure in calls_behind(checker.model, seed):
        if what := _what_varies(checker, source):
            if (call.scope, source) in sources:
                return
            sources.add((call.scope, source))
            is_apart = source.scope is not call.scope or source.line < call.line
            yield Violation(
                call,
                "ND204",
                f"this seed comes from {what}, so it differs in every run",
                "Take the seed from the run's configuration, and record it.",
                op=call.word,
                doubts=() if is_sure else ("on other paths, the seed comes from elsewhere",),
                notes=(source.note(f"{what} is read here"),) if is_apart else (),
            )
            return


def _what_varies(checker: Checker, call: CallSite) -> str | None:
    """What the call reads that is different in every run, if anything."""
    for target in checker.model.targets(call):
        if target.name in _SOURCES:
            return _SOURCES[target.name]
        if target.name == "builtins.hash" and (hashed := target.arguments.first):
            value = target.arguments.at(0)
            if value.has_text or (value.kind == "unknown" and is_named_as_text(hashed)):
                return "a string's hash"
    return None
