"""ND401, ND402: an order that is taken from a directory listing or from a set of strings."""

from collections.abc import Iterator

from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.semantic.dataflow import names_behind
from numlens._lint.semantic.operators import element
from numlens._lint.semantic.values import Built
from numlens._lint.semantic.views import CallSite, Expression, PlacedExpression
from numlens._source import Edit, Fix

_FUNCTIONS = ("os.listdir", "glob.glob", "glob.iglob", "os.scandir", "os.walk")
_PATH_METHODS = ("glob", "rglob", "iterdir")
_CURES = {
    "walk": "Sort the folders in place, and the files, at each step.",
    "scandir": "Sort the entries by name.",
}


def check(checker: Checker) -> Iterator[Violation]:
    for call, may_wrap in checker.project.ordered_listings():
        if _lists_a_folder(checker, call):
            yield _listing(checker, call, may_wrap)
    for use in checker.project.ordered_sets():
        yield from _set(checker, use)


def _lists_a_folder(checker: Checker, call: CallSite) -> bool:
    if targets := checker.model.targets(call):
        return any(target.name in _FUNCTIONS for target in targets)
    if call.receiver is None or call.word not in _PATH_METHODS:
        return False
    receiver = checker.model.value(call.receiver)
    return receiver.kind != "object" or any(isinstance(o, Built) for o in receiver.options)


def _listing(checker: Checker, call: CallSite, may_wrap: bool) -> Violation:
    word, at = call.word, call.location
    fix = Fix("Wrap it in sorted()", (Edit(at.before(), "sorted("), Edit(at.after(), ")")))
    is_safe = may_wrap and not any(map(checker.project.shadows, ("glob", "pathlib")))
    return Violation(
        call,
        "ND401",
        f"{word} gives files in the file system's order, which differs between machines and copies",
        _CURES.get(word, "Wrap it in sorted()."),
        op=word,
        fix=fix if is_safe else None,
    )


def _set(checker: Checker, use: PlacedExpression) -> Iterator[Violation]:
    value = checker.model.value(use.expression)
    if value.kind != "set" or (value.items is not None and len(value.items) < 2):
        return
    item = element(value)
    is_text = item.kind == "str" or any(part.kind == "str" for part in item.items or ())
    if is_text or (item.kind == "unknown" and _is_named_as_text(use.expression)):
        yield Violation(
            use,
            "ND402",
            "this takes its order from a set of strings, which has another in every run",
            "Use sorted(), or dict.fromkeys() to keep the order of first appearance.",
            op="set",
            doubts=() if is_text else ("only a name says that the items are strings",),
        )


def _is_named_as_text(collection: Expression) -> bool:
    guesses = map(conventions.holds_text, names_behind(collection))
    return next((guess for guess in guesses if guess is not None), False)
