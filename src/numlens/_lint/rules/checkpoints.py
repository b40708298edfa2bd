"""ND207: a checkpoint to resume from, without the state of the generators."""

from collections.abc import Iterator
from functools import cache

from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.semantic.dataflow import words_in_table

_STATE_READERS = ("get_rng_state", "get_rng_state_all", "get_state", "getstate")


def check(checker: Checker) -> Iterator[Violation]:
    project, programs = checker.project, checker.programs
    reading = cache(lambda: programs.running_any(project.calls_of(_STATE_READERS)))
    for call in project.judged_calls_of(["save"]):
        saved = checker.model.arguments(call).find(0, "obj")
        if saved is None or call.scope.is_test or not call.calls_an_import:
            continue
        words = list(words_in_table(saved))
        if not any(map(conventions.holds_an_optimizer, words)):
            continue
        is_torch = any(target.name == "torch.save" for target in checker.model.targets(call))
        if not is_torch or any(map(conventions.holds_a_generators_state, words)):
            continue
        is_read_nearby = any(map(call.scope.module.calls_of, _STATE_READERS))
        if programs.responsible(call) & ~reading() and not is_read_nearby:
            yield Violation(
                call,
                "ND207",
                "this checkpoint has the optimizer's state but not the generators', so a resumed "
                "run draws other numbers",
                "Save and restore torch.get_rng_state(), and that of each other generator in use.",
                op="save",
                doubts=(
                    "it matters only if a resumed run is to agree with one that never stopped",
                ),
            )
