"""Naming a suspect call as the user knows it."""

from typing import NamedTuple

from numlens._report import wording
from numlens._runtime.sites import Site
from numlens._runtime.tracing import suspects
from numlens._runtime.tracing.judge import fused_attention_allowed
from numlens._runtime.tracing.suspects import Suspect
from numlens._runtime.watch.operators import Call, Operator, Origin
from numlens._runtime.watch.watcher import Watcher


class Charge(NamedTuple):
    """A suspect, for one call, with the name that the user knows it by."""

    suspect: Suspect
    origin: Origin
    name: str
    subject: str
    """The start of a sentence that the catalog's ``why`` ends."""


class Charges:
    """Finds the catalog's entries for calls."""

    def __init__(self, watcher: Watcher) -> None:
        self._locator = watcher.locator
        self._suspects: dict[Operator, tuple[Suspect, ...]] = {}
        self._known: dict[tuple[object, ...], list[Charge]] = {}
        self._unfused: set[Site] = set()

    def of(self, call: Call) -> list[Charge]:
        operator = call.operator
        if (candidates := self._suspects.get(operator)) is None:
            candidates = self._suspects[operator] = suspects.suspects_of(operator)
        if not candidates:
            return self._of_attention(call) if "softmax" in operator.name else []
        passing = (suspects.applies(candidate, call) for candidate in candidates)
        key = (operator, call.origin(), call.backward, *passing)
        if (charges := self._known.get(key)) is None:
            charges = self._known[key] = self._choose(candidates, call)
        return charges

    def _choose(self, candidates: tuple[Suspect, ...], call: Call) -> list[Charge]:
        operator, origin = call.operator, call.origin()
        text = self._locator.text(origin.stack.site)
        charges = []
        for suspect in suspects.choose(candidates, call, origin, text):
            name = suspects.spelling(suspect, origin, text)
            subject = wording.subject(name or origin.name)
            if name is None and call.backward and suspect.operation.phase == "forward":
                subject = f"the gradient of {subject} calls {operator.kernel}, which"
            charges.append(Charge(suspect, origin, name or origin.name, subject))
        return charges

    def _of_attention(self, call: Call) -> list[Charge]:
        """With dropout a CPU spells attention out, where CUDA would pick a fused kernel."""
        if call.operator.name == "_safe_softmax":
            if call.args[0].is_cpu and fused_attention_allowed(call.args[0].dtype):
                self._unfused.add(call.origin().stack.site)
        elif call.backward and self._unfused and call.operator.name == "_softmax_backward_data":
            origin, suspect = call.origin(), suspects.suspect("attention")
            if (
                suspect
                and origin.operator == "_safe_softmax"
                and origin.stack.site in self._unfused
            ):
                name = "scaled_dot_product_attention"
                return [Charge(suspect, origin, name, name)]
        return []
