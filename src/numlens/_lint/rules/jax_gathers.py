"""ND503: reading an array at repeated indices, in a JAX function that is differentiated."""

from collections.abc import Iterator
from functools import cache, cached_property

from numlens._lint import conventions
from numlens._lint.rules.check import Checker, Violation
from numlens._lint.rules.conditions import may_repeat
from numlens._lint.semantic.dataflow import is_argument, names_passed_to, outlives_the_call
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.values import AbstractValue
from numlens._lint.semantic.views import Expression, Occurrence

CURE = "Set XLA_FLAGS=--xla_gpu_deterministic_ops=true before JAX first computes."

_LIBRARIES = frozenset(["jax", "flax", "equinox", "haiku", "jraph"])
_DIFFERENTIATORS = (
    *("grad", "value_and_grad", "vjp", "jacrev", "jacobian", "hessian"),
    *("filter_grad", "filter_value_and_grad"),
)
_TABLES = ("flax.linen.Embed", "flax.nnx.Embed", "haiku.Embed")
_MOST_CALLERS = 40  # That are looked at, to find one that is differentiated.


def check(checker: Checker) -> Iterator[Violation]:
    if not checker.project.libraries & _LIBRARIES:
        return
    gathers = _Gathers(checker)
    for module in checker.project.judged_modules:
        for scope in module.all_scopes() if module.libraries & _LIBRARIES else ():
            yield from gathers.in_scope(scope)


class _Gathers:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._model = checker.model
        self._doubts_about = cache(self._is_differentiated)

    def in_scope(self, scope: LexicalScope) -> Iterator[Violation]:
        for at in scope.indexings():
            if at.written is None and at.base.word != "at":
                yield from self._gather(at, "__getitem__", at.base, at.index)
        for call in (*scope.calls_of("take"), *scope.calls_of("take_along_axis")):
            for target in self._model.targets(call):
                array, index = target.arguments.find(0, "a"), target.arguments.find(1, "indices")
                is_unique = target.arguments.at(None, "unique_indices").literal is True
                # Along a later axis, the index nearly always picks distinct items of each row.
                is_by_row = call.word != "take" and target.arguments.at(2, "axis").literal != 0
                may_vary = target.name.startswith("jax.") and not is_unique and not is_by_row
                if may_vary and array and index:
                    yield from self._gather(call, call.word, array, index, is_array=True)
        for call in scope.calls_of("Embed"):
            if any(target.name in _TABLES for target in self._model.targets(call)):
                yield _violation(call, "Embed", ("it varies only if the table is trained",))

    def _gather(
        self, at: Occurrence, op: str, array: Expression, index: Expression, is_array: bool = False
    ) -> Iterator[Violation]:
        if (doubts := self._doubts_about(at.scope)) is None:
            return
        selector = self._model.value(index)
        is_input = is_argument(index) and at.scope.name in self._differentiated
        is_input = (
            is_input and not conventions.is_not_a_tensor(index.word) and selector.dtype is None
        )
        indices = [
            part for part in selector.index_parts if _is_index_array(part, is_array or is_input)
        ]
        if not indices or not may_repeat(selector):
            return
        values = self._model.value(array)
        is_constant = outlives_the_call(array) and at.scope.owner is None
        is_constant = is_constant or conventions.role_of(array.word) is not None  # Integers.
        if values.dtype in ("int", "bool") or values.kind not in ("jax", "unknown") or is_constant:
            return
        if not is_array and not any(part.kind == "jax" for part in indices):
            doubts += ("the index is taken to be an array of integers, by convention",)
        yield _violation(at, op, doubts)

    def _is_differentiated(self, scope: LexicalScope) -> tuple[str, ...] | None:
        """Why a function may not be differentiated; None if nothing suggests that it is."""
        waiting, seen = [scope], {scope}
        while waiting and len(seen) < _MOST_CALLERS:
            function = waiting.pop()
            if function.kind != "function":
                continue
            if function.name in self._differentiated or function.has_decorator(_DIFFERENTIATORS):
                return ()
            if function.is_method and function.name == "__call__":
                return ("it varies only if a gradient flows back through it",)
            users = {call.scope for call, _ in self._model.callers.of(function)}
            users |= {function.parent} if function.parent else set()
            waiting += sorted(users - seen, key=lambda user: (user.module.path, user.line))
            seen |= users
        return None

    @cached_property
    def _differentiated(self) -> set[str]:
        calls = self._checker.project.calls_of(_DIFFERENTIATORS)
        in_jax = [call for call in calls if call.scope.module.libraries & _LIBRARIES]
        return {name for call in in_jax for name in names_passed_to(call)}


def _is_index_array(part: AbstractValue, is_array: bool) -> bool:
    if part.dtype in ("bool", "float") or part.rank == 0:
        return False
    is_named_so = part.is_several_integers or (part.kind == "tensor" and part.guessed)
    return part.kind in ("jax", "array") or is_named_so or (is_array and part.kind == "unknown")


def _violation(at: Occurrence, op: str, doubts: tuple[str, ...]) -> Violation:
    subject = "indexing by an array" if op == "__getitem__" else op
    return Violation(
        at,
        "ND503",
        f"the gradient of {subject} adds the values for a repeated index in no fixed order",
        CURE,
        op=op,
        doubts=doubts,
        phase="backward",
    )
