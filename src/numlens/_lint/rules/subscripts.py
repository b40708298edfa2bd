"""ND102, ND103: ``x[index]``, ``x[index] = v`` and ``x[index] += v``, with index tensors."""

from collections.abc import Iterator

from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.conditions import Use, may_repeat
from numlens._lint.rules.verdicts import violation_of
from numlens._lint.semantic.dataflow import is_field_of_an_argument, is_read_at, outlives_the_call
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.refinements import INDEX
from numlens._lint.semantic.values import GRADIENT, LIKELY, UNSURE, AbstractValue
from numlens._lint.semantic.views import Expression, Indexing


def check(checker: Checker) -> Iterator[Violation]:
    for indexing in checker.model.indexings():
        if violation := _of_indexing(checker, indexing):
            yield violation


def _of_indexing(checker: Checker, at: Indexing) -> Violation | None:
    model, base, index, written = checker.model, at.base, at.index, at.written
    if _is_plain_table(checker, base):
        return None
    selector = model.value(index)
    is_open = selector.kind == "unknown" and (selector.dtype is None or selector.guessed)
    if is_open and is_field_of_an_argument(index) and _is_weight(checker, base):
        selector = INDEX._replace(guessed=True, unique=selector.unique, rank=selector.rank)
    indices = _index_tensors(selector)
    if not indices or not may_repeat(selector):
        return None
    tensor = model.value(base)
    if tensor.kind == "mixed" and tensor.gradient == GRADIENT:  # A parameter, on some paths.
        tensor = tensor._replace(kind="tensor", guessed=True)
    if tensor.kind not in ("tensor", "unknown"):
        return None
    doubts = []
    if not any(part.dtype == "int" and not part.guessed for part in indices):
        doubts.append("the index is taken to be a tensor of integers, by convention")
    if written is None:
        if not _may_learn(checker, at.scope, tensor, indices) or _is_geometry(checker, at, tensor):
            return None
        if tensor.gradient < LIKELY or tensor.guessed or tensor.kind == "unknown":
            doubts.append("it varies only if a gradient flows back through it")
        use = Use("torch.Tensor.__getitem__", model.as_arguments(base, index))
    elif _may_collide(tensor, indices, model.value(written)) and not is_read_at(written, index):
        use = Use("torch.Tensor.__setitem__", model.as_arguments(base, index, written))
    else:
        return None
    return violation_of(checker, use, at, tuple(doubts))


def _is_weight(checker: Checker, base: Expression) -> bool:
    """Whether it is a parameter of a module, which a field of a batch can only look up."""
    in_module = checker.model.classes.is_module(base.scope.owner)
    return in_module and checker.model.value(base).gradient == GRADIENT


def _is_plain_table(checker: Checker, base: Expression) -> bool:
    """A table that an ordinary object or a file keeps. Most are, and their keys need no tracing."""
    if not outlives_the_call(base) or checker.model.classes.is_module(base.scope.owner):
        return False
    return checker.model.value(base).kind != "tensor"


def _index_tensors(selector: AbstractValue) -> list[AbstractValue]:
    """The parts of an index that are, or may be, tensors of several integers."""
    parts = selector.items or () if selector.kind in ("tuple", "list") else (selector,)
    if any(part.kind == "str" for part in parts):
        return []
    tensors = [part for part in parts if part.kind == "tensor" or part.is_several_integers]
    return [part for part in tensors if part.dtype in ("int", None) and part.rank != 0]


def _may_learn(
    checker: Checker, scope: LexicalScope, tensor: AbstractValue, indices: list[AbstractValue]
) -> bool:
    """Whether there is reason to expect a gradient. Most tensors that are indexed are data."""
    is_integer = any(part.dtype == "int" for part in indices)
    if tensor.kind == "tensor" and tensor.gradient >= LIKELY:
        is_seen = tensor.gradient == GRADIENT or any(not part.guessed for part in indices)
        return is_integer or (is_seen and not scope.is_test)
    if tensor.dtype == "int":
        return False
    if tensor.gradient < UNSURE or scope.is_test or not _are_integer_tensors(indices):
        return False
    if scope.owner is not None:
        return checker.model.classes.is_module(scope.owner) and scope.name != "__init__"
    return tensor.kind == "tensor" or any(part.rank == 1 for part in indices)


def _is_geometry(checker: Checker, at: Indexing, tensor: AbstractValue) -> bool:
    """Whether it is the positions in a batch, of which no program takes a gradient."""
    is_point_cloud = tensor.guessed and conventions.holds_a_point_cloud(at.base.word)
    is_given = tensor.kind == "unknown" or is_point_cloud
    if not is_given or not conventions.holds_coordinates(at.base.word):
        return False
    programs = checker.programs
    return not programs.importing(at.scope.module) & programs.differentiating_inputs


def _are_integer_tensors(indices: list[AbstractValue]) -> bool:
    return any(part.kind == "tensor" and part.dtype == "int" for part in indices)


def _may_collide(
    tensor: AbstractValue, indices: list[AbstractValue], written: AbstractValue
) -> bool:
    if written.kind not in ("tensor", "unknown") or not _are_integer_tensors(indices):
        return False
    return tensor.kind == "tensor" or written.kind == "tensor"
