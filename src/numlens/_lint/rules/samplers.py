"""ND205: a ``DistributedSampler`` that shuffles every epoch in the same way."""

from collections.abc import Iterator

from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.programs import ProgramSet
from numlens._lint.semantic.views import CallSite

_SAMPLER = "torch.utils.data.DistributedSampler"
# These call set_epoch themselves.
_TRAINERS = {"lightning", "pytorch_lightning", "accelerate", "ignite", "mmengine"}


def check(checker: Checker) -> Iterator[Violation]:
    told, told_unseen = _told_the_epoch(checker)
    for call in checker.project.judged_calls_of(["DistributedSampler"]):
        module = call.scope.module
        may_be_told = call in told or checker.programs.responsible(call) & told_unseen
        if module.libraries & _TRAINERS or may_be_told:
            continue
        for target in checker.model.targets(call):
            if target.name == _SAMPLER and (doubts := _shuffles(target.arguments)) is not None:
                if not module.calls_of("DataLoader"):
                    doubts += ("code that is out of view may call it",)
                yield Violation(
                    call,
                    "ND205",
                    "set_epoch is never called on this sampler, so every epoch has the same order",
                    "Call sampler.set_epoch(epoch) at the start of each epoch.",
                    op="DistributedSampler",
                    doubts=doubts,
                )


def _shuffles(arguments: Arguments) -> tuple[str, ...] | None:
    """Why the sampler may not shuffle data that is learned from; None if it does not."""
    dataset = arguments.find(0, "dataset")
    if dataset is not None and conventions.holds_evaluation_data(dataset.word):
        return None
    given = arguments.get(3, "shuffle")
    if given is None or given.literal is True:
        return ()
    return None if given.literal is False else ("shuffle is not known here",)


def _told_the_epoch(checker: Checker) -> tuple[set[CallSite], ProgramSet]:
    """The samplers whose ``set_epoch`` is called, and the programs that call it on others."""
    samplers: set[CallSite] = set()
    programs = 0
    for method in checker.project.calls_of(["set_epoch"]):
        builders, are_all = checker.model.builders_of_receiver(method)
        samplers.update(builders)
        programs |= 0 if are_all else checker.programs.importing(method.scope.module)
    return samplers, programs
