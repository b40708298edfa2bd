"""Whether a line surely runs without recording gradients."""

from numlens._lint import conventions
from numlens._lint.semantic.model import Model
from numlens._lint.semantic.programs import Programs
from numlens._lint.semantic.project import LexicalScope
from numlens._lint.semantic.views import CallSite, Occurrence
from numlens._lint.summary.terms import CALLS

_DEEPEST_CALLERS = 3  # How many functions a ``no_grad`` is followed into.
_MOST_CALLERS = 12  # Scopes that call a function by its name. Of more, some will train.
_DIFFERENTIATORS = ("backward", "grad")


class Gradients:
    """A function has none if all its calls have none, and no other calls can be expected."""

    def __init__(self, model: Model, programs: Programs) -> None:
        self._model = model
        self._programs = programs

    def are_off(self, code: Occurrence, depth: int = 0) -> bool:
        if code.in_no_grad or code.in_enable_grad:
            return code.in_no_grad
        scope = code.scope
        if scope.kind != "function" or depth > _DEEPEST_CALLERS:
            return False
        if any(map(scope.calls_of, _DIFFERENTIATORS)):
            return False
        if scope.name == "forward":
            bases = self._model.classes.external_bases(scope.owner) if scope.owner else []
            return any(base.endswith("autograd.Function") for base in bases)
        if scope.is_method and conventions.runs_without_gradients(scope.name):
            return True
        callers = self._all_callers(scope)
        return bool(callers) and all(self.are_off(call, depth + 1) for call in callers)

    def _all_callers(self, function: LexicalScope) -> list[CallSite]:
        """The calls that may reach it; none if it may also be called from out of view."""
        model, programs = self._model, self._programs
        is_run = programs.importing(function.module) & ~programs.libraries & ~programs.tests
        name = function.name
        is_hook = conventions.is_forward_pass(name) or name.endswith("__")
        is_hook |= (
            function.is_method and not function.is_private and conventions.is_model_hook(name)
        )
        if is_hook or not (function.is_private or is_run) or model.callers.is_passed_on(function):
            return []
        scopes = list(model.project.scopes_with(CALLS.format(function.name)))
        if len(scopes) > _MOST_CALLERS:
            return [call for call, _ in model.callers.of(function)] if function.is_private else []
        calls = [call for s in scopes if s is not function for call in s.calls_of(function.name)]
        return [call for call in calls if not call.scope.is_test or function.is_test]
