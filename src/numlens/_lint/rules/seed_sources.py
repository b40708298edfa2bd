"""ND203, ND204: a generator that is given no seed, or one that differs in every run."""

from collections.abc import Iterator

from numlens._lint.rules import generators
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.semantic.dataflow import calls_behind
from numlens._lint.semantic.model import Target
from numlens._lint.semantic.views import CallSite

_OWN_GENERATORS = (
    *[f"numpy.random.{name}" for name in ("default_rng", "RandomState", "SeedSequence")],
    *[f"numpy.random.{name}" for name in ("PCG64", "MT19937", "Philox", "SFC64")],
    "random.Random",
)
_RESEEDERS = (
    "numpy.random.seed",
    "random.seed",
    "torch.seed",
    "torch.cuda.seed",
    "torch.Generator.seed",
)
_OTHER_SEEDERS = ("torch.cuda.manual_seed", "torch.cuda.manual_seed_all", "jax.random.PRNGKey")
_SEED_TAKERS = (*_OWN_GENERATORS, *generators.SEEDERS, *_OTHER_SEEDERS, "jax.random.key")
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


def check(checker: Checker) -> Iterator[Violation]:
    words = {name.rpartition(".")[2] for name in (*_SEED_TAKERS, *_RESEEDERS)}
    for call in checker.project.calls_of(words):
        targets = checker.model.targets(call)
        if not targets and call.word == "manual_seed":  # Of a generator.
            targets = [Target(checker.model.arguments(call), generators.SEED_CALLS["torch"])]
        for target in targets[:1]:
            if violation := _seedless(checker, call, target) or _varying(checker, call, target):
                yield violation


def _seedless(checker: Checker, call: CallSite, target: Target) -> Violation | None:
    if target.name not in (*_OWN_GENERATORS, *_RESEEDERS) or not generators.is_seedless(target):
        return None
    for later in call.scope.module.calls_of("seed"):
        if later.positional and call in checker.model.builders_of_receiver(later)[0]:
            return None
    word = target.name.rpartition(".")[2]
    effect = "ignores every global seed" if target.name in _OWN_GENERATORS else "discards the seed"
    cure = "Call manual_seed with a seed." if "torch" in target.name else "Pass it a seed."
    message = f"{word}() without a seed starts afresh in every run, and {effect}"
    return Violation(call, "ND203", message, cure, op=word)


def _varying(checker: Checker, call: CallSite, target: Target) -> Violation | None:
    if target.name not in _SEED_TAKERS or (seed := target.arguments.first) is None:
        return None
    for source, is_sure in calls_behind(checker.model, seed):
        if what := _what_varies(checker, source):
            is_apart = source.scope is not call.scope or source.line < call.line
            return Violation(
                call,
                "ND204",
                f"this seed comes from {what}, so it differs in every run",
                "Take the seed from the run's configuration, and record it.",
                op=call.word,
                doubts=() if is_sure else ("on other paths, the seed comes from elsewhere",),
                notes=(source.note(f"{what} is read here"),) if is_apart else (),
            )
    return None


def _what_varies(checker: Checker, call: CallSite) -> str | None:
    """What the call reads that is different in every run, if anything."""
    for target in checker.model.targets(call):
        if target.name in _SOURCES:
            return _SOURCES[target.name]
        if target.name == "builtins.hash" and target.arguments.at(0).kind == "str":
            return "a string's hash"
    return None
