"""ND401 to ND403: an order that comes from a file system, a set, or the timing of workers."""

from collections.abc import Iterator

from numlens._lint.rules.check import Checker, Violation
from numlens._lint.semantic.dataflow import is_named_as_text
from numlens._lint.semantic.operators import element
from numlens._lint.semantic.values import AbstractValue, Built, Instance
from numlens._lint.semantic.views import CallSite, PlacedExpression
from numlens._source import Edit, Fix

_FUNCTIONS = ("os.listdir", "glob.glob", "glob.iglob", "os.scandir", "os.walk")
_PATH_METHODS = ("glob", "rglob", "iterdir")
_CURES = {
    "walk": "Sort the folders in place, and the files, at each step.",
    "scandir": "Sort the entries by name.",
}
# What gives results as they are finished, each with its cure.
_BY_COMPLETION = {
    "imap_unordered": "Use imap, which keeps the order of the inputs.",
    "as_completed": "Loop over the futures themselves, or sort the results.",
    "DataLoader": "Leave in_order at True.",
}
_SET_CURE = "Use sorted(), or dict.fromkeys() to keep the order of first appearance."


def check(checker: Checker) -> Iterator[Violation]:
    for call, may_wrap in checker.project.ordered_listings():
        if call.word in _BY_COMPLETION:
            if not any(target.function for target in checker.model.targets(call)):
                yield _by_completion(call)
        elif _lists_a_folder(checker, call) and not call.scope.is_test:
            yield _listing(checker, call, may_wrap)
    for call in checker.project.judged_calls_of(["DataLoader"]):
        yield from _loader(checker, call)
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


def _by_completion(call: CallSite) -> Violation:
    message = f"{call.word} gives results as they are finished, in another order in every run"
    return Violation(call, "ND403", message, _BY_COMPLETION[call.word], op=call.word)


def _loader(checker: Checker, call: CallSite) -> Iterator[Violation]:
    arguments = checker.model.arguments(call)
    in_order, workers = arguments.at(None, "in_order"), arguments.get(5, "num_workers")
    has_several = arguments.is_open if workers is None else workers.literal not in (0, 1)
    if has_several and any(constant.value is False for constant in in_order.constants):
        doubts = () if in_order.literal is False else ("in_order may also have another value",)
        yield _by_completion(call)._replace(doubts=doubts)


def _set(checker: Checker, use: PlacedExpression) -> Iterator[Violation]:
    value = checker.model.value(use.expression)
    if value.kind != "set" or (value.items is not None and len(value.items) < 2):
        return
    item = element(value)
    if _hashes_by_address(checker, item):
        yield Violation(
            use,
            "ND402",
            "this takes its order from a set of objects, which lie at other addresses in every run",
            "Keep them in a list, and use the set only to test for membership.",
            op="set",
        )
    elif item.has_text or (item.kind == "unknown" and is_named_as_text(use.expression)):
        yield Violation(
            use,
            "ND402",
            "this takes its order from a set of strings, which has another in every run",
            _SET_CURE,
            op="set",
            doubts=() if item.has_text else ("only a name says that the items are strings",),
        )


def _hashes_by_address(checker: Checker, item: AbstractValue) -> bool:
    """Tensors and modules do, and so do the project's plain classes."""
    if item.kind == "tensor":
        return not item.guessed and item.dtype not in ("int", "bool")
    classes = checker.model.classes
    for option in item.options:
        if isinstance(option, Built) and option.name.startswith("torch.nn."):
            return True
        if isinstance(option, Instance) and classes.member(option.cls, "__hash__") is None:
            is_plain = not classes.external_bases(option.cls) and not option.cls.is_decorated
            return is_plain or classes.is_module(option.cls)
    return False
