"""ND106: a tensor that is read before anything is written to it."""

from collections.abc import Iterator

from numlens import _catalog
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.views import CallSite


def check(checker: Checker) -> Iterator[Violation]:
    entries = [e for e in _catalog.operations().values() if e.is_about_unwritten_memory]
    for call, line in checker.project.unwritten_allocations():
        for entry in entries:
            if _allocates(checker, call, entry.calls):
                yield _violation(checker, call, entry, line)


def _violation(checker: Checker, call: CallSite, entry: _catalog.Entry, read_at: int) -> Violation:
    behaviour = entry.at(max(checker.version, _catalog.VERIFIED_FROM))
    read = call.scope.module.note(read_at, "it is read here")
    is_attribute = call.scope.name == "__init__"
    return Violation(
        call,
        entry.code,
        f"{call.word} {entry.why}, and nothing fills it",
        entry.cure,
        op=call.word,
        doubts=("other code may fill it, as by loading weights",) if is_attribute else (),
        devices=tuple(name for name in entry.devices if name in checker.devices),
        phase=entry.phase,
        mode="unaffected" if behaviour is None else behaviour.mode,
        notes=(read,) if read_at > call.end_line else (),
    )


def _allocates(checker: Checker, call: CallSite, names: tuple[str, ...]) -> bool:
    """Whether it is a call of one of ``names`` that takes sizes, none of which is 0."""
    if f"torch.Tensor.{call.word}" in names:
        return _has_elements(checker.model.arguments(call))
    for target in checker.model.targets(call):
        if target.name in names:
            by_size = all(value.kind == "number" for value in target.arguments.values())
            by_size = by_size or (len(target.arguments.positional) > 1)
            return _has_elements(target.arguments) and (by_size or "Tensor" not in target.name)
    return False


def _has_elements(arguments: Arguments) -> bool:
    sizes = [size for value in arguments.values() for size in value.items or (value,)]
    return bool(sizes or arguments.keywords.get("size")) and all(s.literal != 0 for s in sizes)
