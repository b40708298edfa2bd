"""The deterministic mode in which a line surely runs."""

from collections.abc import Iterator
from typing import NamedTuple

from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.model import Model, Target
from numlens._lint.semantic.project import LexicalScope, SourceModule
from numlens._lint.semantic.values import Built
from numlens._lint.semantic.views import CallSite, Occurrence, Position

OFF, WARN, ON = range(3)

_NO_END = 1 << 30  # A line or a column after all others.
_END = (_NO_END, 0)
_MOST_SWITCHERS = 200  # Functions that switch by calling others. It bounds the search.
_TRAINERS = ("transformers.Trainer", "transformers.Seq2SeqTrainer")
# Each switch, with the position and name of the argument that decides, and that one's default.
_SWITCHES: dict[str, tuple[int | None, str, object]] = {
    "torch.use_deterministic_algorithms": (0, "mode", ...),
    "torch._C._set_deterministic_algorithms": (0, "mode", ...),
    "torch.set_deterministic": (0, "d", ...),
    "torch.set_deterministic_debug_mode": (0, "debug_mode", ...),
    "lightning.Trainer": (None, "deterministic", None),
    "transformers.set_seed": (1, "deterministic", None),
    "transformers.enable_full_determinism": (None, "", True),
    **dict.fromkeys(_TRAINERS, (None, "full_determinism", None)),  # Of their TrainingArguments.
    "accelerate.set_seed": (2, "deterministic", None),
    "monai.set_determinism": (1, "use_deterministic_algorithms", None),
    "mmengine.set_random_seed": (1, "deterministic", None),
}
_NEVER_SWITCH_OFF = ("transformers.", "accelerate.", "mmengine.")
_STATES: dict[object, int] = {True: ON, "error": ON, 2: ON, "warn": WARN}


class Switch(NamedTuple):
    """A call that sets deterministic mode."""

    call: CallSite
    state: int
    name: str  # Of the external function, or empty for one of the project's that switches.


class Modes:
    """A switch covers what surely runs after it. Callers are trusted within their own file only."""

    def __init__(self, model: Model, declared: int) -> None:
        self.model = model
        self.declared = declared
        self.switches = list(self._direct())
        self._events: dict[LexicalScope, list[Switch]] = {}
        self._entries: dict[LexicalScope, int] = {}
        for switch in self.switches:
            self._events.setdefault(switch.call.scope, []).append(switch)
        self._spread()

    def at(self, code: Occurrence) -> int:
        """The mode in which ``code`` runs."""
        return self._state(code.scope, code.end) if self._events else self.declared

    def after(self, code: Occurrence) -> int:
        """The mode at the end of its block, which is when a layer that it builds has run."""
        return self._state(code.scope, (code.branch_end, _NO_END) if code.branch_end else _END)

    def is_switched_only_by(self, name: str) -> bool:
        return not self.declared and {s.name for s in self.switches if s.state} == {name}

    def _direct(self) -> Iterator[Switch]:
        words = {name.rpartition(".")[2] for name in _SWITCHES}
        for call in self.model.project.calls_of(words):
            for target in self.model.targets(call):
                if target.name in _TRAINERS:
                    target = target._replace(arguments=self._training_arguments(target))
                if target.name in _SWITCHES and (state := _switched_to(target)) is not None:
                    yield Switch(call, state, target.name)

    def _training_arguments(self, trainer: Target) -> Arguments:
        match trainer.arguments.at(1, "args").options:
            case (Built(call=CallSite() as made),):
                return self.model.arguments(made)
        return self.model.as_arguments()

    def _spread(self) -> None:
        """A call of a function that leaves the mode switched is a switch itself."""
        waiting = list(self._events)
        seen: set[LexicalScope] = set()
        while waiting:
            scope = waiting.pop(0)
            state = self._left_by(scope)
            if state is None or scope in seen or len(seen) > _MOST_SWITCHERS:
                continue
            seen.add(scope)
            for call, _ in self.model.callers.of(scope) if scope.kind == "function" else ():
                self._events.setdefault(call.scope, []).append(Switch(call, state, ""))
                waiting.append(call.scope)

    def _left_by(self, scope: LexicalScope) -> int | None:
        """The mode that running a scope leaves, or None if it may leave it as it was."""
        sure, weakest = self._walk(scope, _END, whole=True)
        return weakest if sure or weakest < ON else None

    def _walk(self, scope: LexicalScope, position: Position, whole: bool) -> tuple[bool, int]:
        """Whether some switch surely ran before ``position``, and the weakest that may be last."""
        weakest = ON
        events = sorted(self._events.get(scope, ()), key=lambda switch: switch.call.end)
        for switch in reversed(events):
            call = switch.call
            if call.end <= position:
                weakest = min(weakest, switch.state)
                in_its_branch = not call.branch_end or position <= (call.branch_end, _NO_END)
                if in_its_branch and not (whole and call.follows_an_exit):
                    return True, weakest
        return False, weakest

    def _state(self, scope: LexicalScope, position: Position) -> int:
        sure, weakest = self._walk(scope, position, whole=False)
        if sure:
            return weakest
        if scope not in self._entries:
            self._entries[scope] = OFF
            self._entries[scope] = self._entry(scope) if self._events else OFF
        return min(weakest, max(self._entries[scope], self.declared))

    def _entry(self, scope: LexicalScope) -> int:
        parent = scope.parent
        if parent is None:
            return self._imported(scope.module)
        if scope.kind == "class":
            return self._state(parent, (scope.line, 0))
        outer = self._state(scope.module.scope() if scope.is_method else parent, _END)
        if not any(other.module is scope.module for other in self._events):
            return outer
        states = [self.at(call) for call in self._own_callers(scope)]
        if scope.owner is not None and scope.is_method:
            builds = self._own_callers(scope.owner)
            states += [self.after(call) for call in builds]
        return min(states, default=outer)

    def _own_callers(self, scope: LexicalScope) -> list[CallSite]:
        """Its callers, if they are all in its own file and no others can be expected."""
        callers = [call for call, _ in self.model.callers.of(scope) if call.scope is not scope]
        local = all(call.scope.module is scope.module for call in callers)
        passed_on = scope.kind == "function" and self.model.callers.is_passed_on(scope)
        return callers if local and not passed_on else []

    def _imported(self, module: SourceModule) -> int:
        tops = (other.scope() for other in self.model.project.imports(module))
        states = [state for top in tops if top in self._events and (state := self._left_by(top))]
        return min(states, default=OFF)


def _switched_to(target: Target) -> int | None:
    position, name, default = _SWITCHES[target.name]
    given = target.arguments.get(position, name)
    value = default if given is None else given.literal
    if value is None or (target.name.startswith(_NEVER_SWITCH_OFF) and not value):
        return None
    if value == 1 and target.name.endswith("debug_mode"):
        return WARN
    warn_only = target.arguments.get(1, "warn_only") if name in ("mode", "") else None
    state = _STATES.get(value, OFF)
    return WARN if state and warn_only is not None and warn_only.literal is not False else state
