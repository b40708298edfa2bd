"""ND101 to ND106, ND305: calls of the catalog's operations, by whatever name they are reached."""

from collections.abc import Iterator

from numlens import _catalog
from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.conditions import Use
from numlens._lint.rules.verdicts import violation_of
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.catalog_calls import layers_judged_when_run
from numlens._lint.semantic.model import Target
from numlens._lint.semantic.names import canonical
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import AbstractValue, Built, External, Instance
from numlens._lint.semantic.views import CallSite


def check(checker: Checker) -> Iterator[Violation]:
    for call in checker.catalog_calls.calls():
        if violation := _surest(list(_of_call(checker, call))):
            yield violation
    for cls in checker.catalog_calls.subclasses():
        if not cls.defines("forward") or cls.calls_in_class("forward"):  # The base's still runs.
            yield from _of_bases(checker, cls)


def _of_call(checker: Checker, call: CallSite) -> Iterator[Violation | None]:
    """For each thing that the call may reach, its violation or None."""
    targets = checker.model.targets(call)
    for target in targets:
        yield _of_target(checker, call, target)
    name = f"torch.Tensor.{call.word}"
    if not targets and name in _catalog.by_call() and (method := checker.model.receiver(call)):
        receiver, arguments = method
        if (doubts := _doubts_of_receiver(call, receiver, arguments)) is not None:
            yield violation_of(checker, Use(name, arguments), call, doubts)
    elif not targets and (name := _other_method(checker, call)):
        yield violation_of(checker, Use(name, checker.model.arguments(call)), call)


def _other_method(checker: Checker, call: CallSite) -> str:
    """The catalog's name for a method of a graph or of a module, or else nothing."""
    if call.receiver is None:
        return ""
    name = f"dgl.DGLGraph.{call.word}"
    if name in _catalog.by_call():
        return name
    if call.word != "compile" or call.positional or not call.scope.module.uses_torch:
        return ""
    options = checker.model.value(call.receiver).options
    is_module = any(
        checker.model.classes.is_module(option.cls)
        if isinstance(option, Instance)
        else isinstance(option, Built) and conventions.is_module_class(option.name)
        for option in options
    )
    is_named_so = not options and conventions.holds_a_network(call.receiver.word)
    is_of_keras = bool({"optimizer", "loss"} & {*call.keywords})
    return "torch.nn.Module.compile" if (is_module or is_named_so) and not is_of_keras else ""


def _surest(outcomes: list[Violation | None]) -> Violation | None:
    """One violation for a call that may reach several operations."""
    found = [violation for violation in outcomes if violation is not None]
    if not found:
        return None
    best = min(found, key=lambda violation: bool(violation.doubts))
    if len(found) < len(outcomes) and not best.doubts:
        return best._replace(doubts=("the function that is called may also be another",))
    return best


def _of_target(checker: Checker, call: CallSite, target: Target) -> Violation | None:
    model = checker.model
    if target.name == "functools.partial":
        return _of_partial(checker, call)
    layer = target.name.removesuffix(".forward")
    is_listed = target.name in _catalog.by_call()
    if not is_listed and layer in layers_judged_when_run() and layer in _catalog.by_call():
        built = model.arguments(target.made) if target.made else model.as_arguments()
        return violation_of(checker, Use(layer, built, target.arguments), call)
    if not is_listed:
        return None
    is_inherited = target.cls is not None or call.word == "__init__"
    if is_inherited and not _has_conditions(checker, target.name):
        return None  # The class that derives from it is reported.
    violation = violation_of(checker, Use(target.name, target.arguments), call)
    if violation and target.made is not None and target.made.word == "partial":
        bound = _of_partial(checker, target.made)
        if bound is not None and _have_one_cause(bound, violation):
            return None  # It is reported where its arguments are bound.
    return violation


def _have_one_cause(a: Violation, b: Violation) -> bool:
    return a.entry is b.entry and a.op == b.op and a.options == b.options


def _of_partial(checker: Checker, call: CallSite) -> Violation | None:
    arguments = checker.model.arguments(call)
    for option in arguments.at(0).options:
        if isinstance(option, External):
            use = Use(canonical(option.name), arguments.without_first(), incomplete=True)
            if violation := violation_of(checker, use, call):
                return violation
    return None


def _doubts_of_receiver(
    call: CallSite, receiver: AbstractValue, arguments: Arguments
) -> tuple[str, ...] | None:
    """Why the method may not be a tensor's; None if it is taken not to be."""
    word = call.word
    is_common = conventions.is_common_method(word)
    if receiver.kind == "tensor":
        is_unsure = receiver.guessed and is_common
        return ("only a convention says that this is a tensor",) if is_unsure else ()
    if receiver.kind not in ("unknown", "mixed") or any(
        isinstance(option, Instance | External) for option in receiver.options
    ):
        return None
    if not is_common:
        return ()
    if not call.scope.module.uses_torch or {"axis", "root", "mode"} & {*arguments.keywords}:
        return None
    by_dim = word in ("gather", "scatter") and len(arguments.positional) > 2
    by_dim = by_dim and arguments.at(1).dtype == "int" and arguments.at(1).kind == "number"
    has_tensor = word in ("take", "bincount") and arguments.at(1, "weights").kind == "tensor"
    if by_dim or has_tensor or "dim" in arguments.keywords:
        return ("only its arguments say that this is a tensor's method",)
    return None


def _has_conditions(checker: Checker, name: str) -> bool:
    """Whether a layer's arguments decide, so that they are needed to judge it."""
    use = Use(name, checker.model.as_arguments())
    rows = [entry.at(checker.version) for entry in _catalog.by_call()[name]]
    return any(use.takes(key) for row in rows if row is not None for key in row.when)


def _of_bases(checker: Checker, cls: LexicalScope) -> Iterator[Violation]:
    for base in cls.bases():
        for option in checker.model.value(base.expression).options:
            name = canonical(option.name) if isinstance(option, External) else ""
            if name in _catalog.by_call() and not _has_conditions(checker, name):
                use = Use(name, checker.model.as_arguments())
                if violation := violation_of(checker, use, base):
                    yield violation
