"""ND106: a tensor that is read before anything is written to it."""

from collections.abc import Iterator

from numlens import _catalog
from numlens._linter.rules.check import Check, Site
from numlens._linter.semantic.arguments import Arguments
from numlens._linter.semantic.project import Call
from numlens._linter.summary.terms import USES, last_word


def check(check: Check) -> Iterator[Site]:
    operation = _catalog.operations()["uninitialised"]
    behaviour = operation.at(max(check.version, _catalog.VERIFIED_FROM))
    for scope in check.project.having(USES):
        for sort, term, span, line in scope.body.uses:
            if sort != "memory" or not _allocates(check, Call(scope, term), operation.calls):
                continue
            word = last_word(term[1])
            read = (scope.module.note(line, "it is read here"),) if line > span[2] else ()
            is_attribute = scope.name == "__init__"
            yield Site(
                scope,
                span,
                operation.code,
                f"{word} {operation.why}, and nothing fills it",
                operation.cure,
                op=word,
                doubts=("other code may fill it, as by loading weights",) if is_attribute else (),
                devices=tuple(name for name in operation.devices if name in check.devices),
                phase=operation.phase,
                mode="unaffected" if behaviour is None else behaviour.mode,
                notes=read,
            )


def _allocates(check: Check, call: Call, names: tuple[str, ...]) -> bool:
    if last_word(call.term[1]) == "new_empty":
        return _has_elements(check.model.arguments(call))
    for target in check.model.targets(call):
        if target.name in names:
            by_size = all(value.kind == "number" for value in target.arguments.values())
            by_size = by_size or (len(target.arguments.positional) > 1)
            return _has_elements(target.arguments) and (by_size or "Tensor" not in target.name)
    return False


def _has_elements(arguments: Arguments) -> bool:
    sizes = [size for value in arguments.values() for size in value.items or (value,)]
    return bool(sizes or arguments.keywords.get("size")) and all(s.literal != 0 for s in sizes)
