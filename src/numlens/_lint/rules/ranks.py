"""ND206: one seed on every rank of a distributed run."""

from collections.abc import Iterator
from functools import partial

from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.generators import TORCH, Randomness
from numlens._lint.rules.seed_coverage import is_isolated
from numlens._lint.semantic.dataflow import words_behind
from numlens._lint.semantic.programs import ProgramSet, members
from numlens._lint.semantic.views import CallSite

_JOINERS = ("init_process_group", "DistributedDataParallel")
# Draws that are meant to differ from sample to sample.
_NOISE = (
    *("Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "dropout"),
    *("rand", "randn", "randint", "rand_like", "randn_like", "bernoulli", "multinomial"),
    *("RandomCrop", "RandomResizedCrop", "RandomHorizontalFlip"),
)


def check(checker: Checker, randomness: Randomness) -> Iterator[Violation]:
    project, programs = checker.project, checker.programs
    alike = programs.running_any(project.calls_of(_JOINERS)) & ~programs.libraries
    if not alike:
        return
    seeds = [seed.call for seed in randomness.seeds if seed.generator == TORCH]
    seeds = [call for call in seeds if not call.scope.is_test and not is_isolated(call.scope)]
    alike &= ~programs.running_any(call for call in seeds if _depends_on_the_rank(checker, call))
    noises: dict[ProgramSet, CallSite] = {}
    for call in filter(partial(_is_noise, checker), project.calls_of(_NOISE) if alike else ()):
        for program in members(programs.running(call) & alike):
            noises.setdefault(program, call)
    for call in seeds:
        if noisy := [each for each in members(programs.running(call)) if each in noises]:
            noise, *_ = [noises.pop(program) for program in noisy]
            yield Violation(
                call,
                "ND206",
                "every rank gets this same seed, so all of them draw the same noise",
                "Once the model is built, seed again with the seed plus the rank.",
                op=call.word,
                doubts=("it matters only for draws that should differ between ranks",),
                notes=(noise.note("such as this one"),),
            )


def _depends_on_the_rank(checker: Checker, seed: CallSite) -> bool:
    arguments = [*seed.positional, *seed.keywords.values()]
    words = [word for each in arguments for word in words_behind(checker.model, each)]
    return any(map(conventions.tells_processes_apart, [*seed.keywords, *words]))


def _is_noise(checker: Checker, call: CallSite) -> bool:
    is_weight = call.scope.name == "__init__" and not conventions.is_class(call.word)
    if is_weight or "generator" in call.keywords:
        return False
    return any(target.name.startswith("torch") for target in checker.model.targets(call))
