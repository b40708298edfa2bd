"""ND102 and ND103: ``x[index]``, ``x[index] = v`` and ``x[index] += v``, with index tensors."""

from collections.abc import Iterator

from numlens._linter.rules.check import Check, Site
from numlens._linter.rules.conditions import Use, may_repeat
from numlens._linter.rules.verdicts import Place, site_for
from numlens._linter.semantic.arguments import Argument, Arguments
from numlens._linter.semantic.project import Call, Scope
from numlens._linter.semantic.values import LIKELY, UNSURE, Value
from numlens._linter.summary.terms import SUBSCRIPTS, Term, origin


def check(check: Check) -> Iterator[Site]:
    for scope in check.project.having(SUBSCRIPTS):
        if not scope.module.uses_torch and not check.model.classes.is_module(scope.owner):
            continue
        check.project.make_room()
        for base, index, written, span, context in scope.body.subscripts:
            if site := _site(check, Place(scope, span, context), base, index, written):
                yield site


def _site(check: Check, at: Place, base: Term, index: Term, written: Term | None) -> Site | None:
    scope = at.scope
    if _is_bookkeeping(check, scope, base):
        return None
    selector = check.model.value(index, scope)
    indices = _index_tensors(selector)
    if not indices or not may_repeat(selector):
        return None
    tensor = check.model.value(base, scope)
    if tensor.kind not in ("tensor", "unknown"):
        return None
    doubts = []
    if not any(part.dtype == "int" and not part.guessed for part in indices):
        doubts.append("the index is taken to be a tensor of integers, by convention")
    if written is None:
        if not _may_learn(check, scope, tensor, indices):
            return None
        if tensor.gradient < LIKELY or tensor.guessed or tensor.kind == "unknown":
            doubts.append("it varies only if a gradient flows back through it")
    elif not _may_collide(tensor, indices, check.model.value(written, scope)):
        return None
    call = Call(scope, ("call", base, [], {}, at.span, at.context))
    terms = [base, index] if written is None else [base, index, written]
    arguments = Arguments(check.model.value, [Argument(term, call) for term in terms], {})
    name = "torch.Tensor.__getitem__" if written is None else "torch.Tensor.__setitem__"
    return site_for(check, Use(name, arguments), at, tuple(doubts))


def _is_bookkeeping(check: Check, scope: Scope, base: Term) -> bool:
    """A table that an ordinary object or a file keeps. Most are, and their keys need no tracing."""
    root = origin(base)
    while root[0] in ("attr", "item"):
        root = origin(root[1])
    is_kept = root[0] in ("free", "name") or (root[0] == "param" and root[1] in ("self", "cls"))
    if not is_kept or check.model.classes.is_module(scope.owner):
        return False
    return check.model.value(base, scope).kind != "tensor"


def _index_tensors(selector: Value) -> list[Value]:
    """The parts of an index that are, or may be, tensors of several integers."""
    parts = selector.items or () if selector.kind in ("tuple", "list") else (selector,)
    if any(part.kind == "str" for part in parts):
        return []
    tensors = [part for part in parts if part.kind == "tensor" or part.is_several_integers]
    return [part for part in tensors if part.dtype in ("int", None) and part.rank != 0]


def _may_learn(check: Check, scope: Scope, tensor: Value, indices: list[Value]) -> bool:
    """Whether there is reason to expect a gradient. Most tensors that are indexed are data."""
    is_integer = any(part.dtype == "int" for part in indices)
    if tensor.kind == "tensor" and tensor.gradient >= LIKELY:
        return is_integer or (not scope.is_test and any(not part.guessed for part in indices))
    if tensor.gradient < UNSURE or scope.is_test or not _are_integer_tensors(indices):
        return False
    if scope.owner is not None:
        return check.model.classes.is_module(scope.owner) and scope.name != "__init__"
    return tensor.kind == "tensor" or any(part.rank == 1 for part in indices)


def _are_integer_tensors(indices: list[Value]) -> bool:
    return any(part.kind == "tensor" and part.dtype == "int" for part in indices)


def _may_collide(tensor: Value, indices: list[Value], written: Value) -> bool:
    if written.kind not in ("tensor", "unknown") or not _are_integer_tensors(indices):
        return False
    return tensor.kind == "tensor" or written.kind == "tensor"
