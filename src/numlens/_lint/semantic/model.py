"""The value of any term, worked out on demand and remembered."""

import gc
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from numlens._lint import conventions
from numlens._lint.semantic import externals, lookups, refinements, tensors
from numlens._lint.semantic.arguments import Arguments
from numlens._lint.semantic.callers import Callers
from numlens._lint.semantic.classes import Classes
from numlens._lint.semantic.evaluation import EVALUATORS
from numlens._lint.semantic.imports import Imports
from numlens._lint.semantic.memo import Memo
from numlens._lint.semantic.names import FOREIGN_LIBRARIES, canonical
from numlens._lint.semantic.project import LexicalScope, Project
from numlens._lint.semantic.values import (
    FOREIGN,
    NOTHING,
    NUMBER,
    TEXT,
    UNKNOWN,
    AbstractValue,
    Built,
    Definition,
    External,
    Instance,
    Option,
    Partial,
    join,
    only,
)
from numlens._lint.semantic.views import CallSite, Expression, Indexing
from numlens._lint.summary.terms import CALLS, SUBSCRIPTS, Term, last_word

_MOVES = ("to", "cuda", "cpu", "float", "double", "half", "train", "eval", "requires_grad_")
_MOST_WRAPPERS = 3  # Partials and callable objects around one function. They may form a circle.
_MOST_UNPACKED = 32 << 20  # Bytes of packed scopes. Unpacked, they take about eight times as much.
_DEVICE_SETTERS = ("set_default_device", "set_default_tensor_type")


class Target(NamedTuple):
    """One thing that a call may call."""

    arguments: Arguments
    name: str = ""  # External, in its canonical spelling. A call of an object ends in .forward.
    function: LexicalScope | None = None
    cls: LexicalScope | None = None  # The project's class that it builds.
    made: CallSite | None = None  # The call that built the object, or the partial, that is called.


class Model:
    """Answers what an expression holds, and what a call reaches."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.classes = Classes(self)
        self.callers = Callers(self)
        self.imports = Imports(self)
        self.memo = Memo()
        self._attributes_by_name: Mapping[str, AbstractValue] = {}
        self.default_is_cpu = not any(
            project.modules_with(CALLS.format(word)) for word in _DEVICE_SETTERS
        )

    def value(self, expression: Expression) -> AbstractValue:
        return self.evaluate(expression.term, expression.scope)

    def arguments(self, call: CallSite) -> Arguments:
        return Arguments(self.evaluate, call.positional, call.keywords)

    def as_arguments(self, *positional: Expression) -> Arguments:
        """The arguments of a call that is not written as one, such as a subscript."""
        return Arguments(self.evaluate, list(positional), {})

    def receiver(self, call: CallSite) -> tuple[AbstractValue, Arguments] | None:
        """Of a method's call: its object, and the arguments with that object first."""
        if (owner := call.receiver) is None:
            return None
        return self.value(owner), Arguments(self.evaluate, [owner, *call.positional], call.keywords)

    def builders_of_receiver(self, method: CallSite) -> tuple[list[CallSite], bool]:
        """The calls that may have built a method's object, and whether those are all."""
        receiver = UNKNOWN if method.receiver is None else self.value(method.receiver)
        built = [option for option in receiver.options if isinstance(option, Built)]
        calls = [option.call for option in built if option.call is not None]
        return calls, bool(calls) and receiver.closed

    def targets(self, call: CallSite) -> list[Target]:
        """All that the call is known to reach. A tensor's methods are not among them."""
        _, callee, _, _, _, _ = call.term
        options = self.evaluate(callee, call.scope).options
        return [t for option in options for t in self.reach(option, self.arguments(call))]

    def indexings(self) -> Iterator[Indexing]:
        """The subscripts that may be of a tensor by a tensor, in code that uses PyTorch."""
        for scope in self.project.judged_scopes_with(SUBSCRIPTS):
            if scope.module.uses_torch or self.classes.is_module(scope.owner):
                self.limit_memory()
                yield from scope.indexings()

    def evaluate(self, term: Term, scope: LexicalScope) -> AbstractValue:
        return EVALUATORS[term[0]](self, term, scope)

    def assume_attributes(self, by_name: Mapping[str, AbstractValue]) -> None:
        """Take these values for the attributes of any object that is not known."""
        self._attributes_by_name = by_name

    def limit_memory(self) -> None:
        """Between questions, forget what was unpacked and worked out, if that is much."""
        if self.project.unpacked_bytes > _MOST_UNPACKED:
            self.project.forget_bodies()
            self.memo.clear()
            self.callers.clear()
            gc.collect(0)

    def reach(self, option: Option, arguments: Arguments, depth: int = 0) -> Iterator[Target]:
        """What is called when ``option`` is called with ``arguments``."""
        match option:
            case External(name=name):
                yield Target(arguments, canonical(name))
            case Built(name=name, call=made, method=method):
                suffix = "" if method == "__init__" else f".{method or 'forward'}"
                yield Target(arguments, name + suffix, made=made)
            case Definition(scope=scope) if scope.kind == "class":
                start = self.classes.attribute(Instance(scope, True), "__init__").options
                reached = [t for option in start for t in self.reach(option, arguments)]
                yield (reached[0] if reached else Target(arguments))._replace(cls=scope)
            case Definition(scope=scope, bound=bound) if scope.kind == "function":
                plain = {"staticmethod", "classmethod"} & {*scope.body.decorators}
                with_self = scope.is_method and not bound and not plain
                yield Target(arguments.without_first() if with_self else arguments, function=scope)
            case Instance() if depth < _MOST_WRAPPERS:
                for name in ("__call__", "forward"):
                    for inner in self.classes.attribute(option, name).options:
                        yield from self.reach(inner, arguments, depth + 1)
            case Partial(call=made) if depth < _MOST_WRAPPERS:
                earlier = self.arguments(made)
                for inner in earlier.at(0).options:
                    joined = arguments.after(earlier.without_first())
                    yield from (t._replace(made=made) for t in self.reach(inner, joined, depth + 1))

    def returned(self, function: LexicalScope) -> AbstractValue:
        """What a function of the project returns, to any of its callers."""

        def work() -> AbstractValue:
            return join(self.evaluate(term, function) for term in function.body.returns)

        value = self.memo.hop(lambda: self.memo.once((function, "returned"), work, NOTHING))
        return UNKNOWN if value is NOTHING else value

    def attribute(self, owner: AbstractValue, name: str) -> AbstractValue:
        if owner.kind == "tensor":
            value = tensors.attribute(owner, name)
            return refinements.of_field(name) if value is UNKNOWN and owner.guessed else value
        if owner.kind == "tuple" and owner.items and name in ("values", "indices"):
            return owner.items[-(name == "indices")]
        parts = [self._attribute_of(option, name) for option in owner.options]
        if found := [part for part in parts if part is not None]:
            return refinements.by_name(join(found), name)
        if name in ("stem", "suffix") or (name == "name" and owner.kind == "foreign"):
            return TEXT
        if owner.kind in ("foreign", "array", "jax"):
            return (
                AbstractValue("tuple", element=NUMBER)
                if name == "shape"
                else AbstractValue(owner.kind)
            )
        if name in ("shape", "ndim"):
            return tensors.attribute(owner, name)
        if owner.kind == "unknown" and name in self._attributes_by_name:
            return self._attributes_by_name[name]._replace(closed=False)
        return refinements.of_field(name)

    def _attribute_of(self, option: Option, name: str) -> AbstractValue | None:
        match option:
            case External(name=dotted):
                foreign = dotted.partition(".")[0] in FOREIGN_LIBRARIES
                return (FOREIGN if foreign else UNKNOWN)._replace(
                    options=(External(f"{dotted}.{name}"),), closed=True
                )
            case Instance():
                return self.classes.attribute(option, name)
            case Definition(scope=scope) if scope.kind == "class":
                return self.classes.member(scope, name)
            case Definition(scope=scope) if scope.kind == "module":
                return self.imports.member(scope.module, name)
            case Built(name=cls) if cls.startswith("torch.nn.") and name == "weight":
                return refinements.ACTIVATION._replace(guessed=False, dtype="float")
            case Built(method="") if name in ("forward", "propagate", "seed"):
                return only(option._replace(method=name))
        return None

    def result(self, call: CallSite) -> AbstractValue:
        """What a call gives, whatever context managers it stands in."""
        _, callee, arguments, _, _, _ = call.term
        word = last_word(callee)
        if callee == ("name", "builtins.super") and call.scope.owner is not None:
            return only(Instance(call.scope.owner, False, above=True))
        if callee == ("name", "builtins.getattr") and len(arguments) > 1:
            return lookups.result(self, call)
        if conventions.picks_distinct_items(word):
            return refinements.INDEX._replace(unique=True)
        receiver, with_receiver = self.receiver(call) or (UNKNOWN, None)
        if receiver.kind == "object" and word in _MOVES:
            return receiver
        if targets := self.targets(call):
            return join(self._target_result(target, call) for target in targets)
        if with_receiver is not None and word in externals.ON_ANY_OBJECT:
            return externals.ON_ANY_OBJECT[word]
        is_own = any(isinstance(option, Instance) for option in receiver.options)
        if is_own and self.classes.is_module(call.scope.owner):
            return refinements.ACTIVATION
        if with_receiver is not None and receiver.kind != "object":
            return externals.method_result(receiver, word, with_receiver)
        if with_receiver is None and self._is_layer(call, word):
            return refinements.ACTIVATION
        return UNKNOWN

    def _is_layer(self, call: CallSite, word: str) -> bool:
        """Whether a variable that is called, and is not known, is likely to hold a module."""
        if not call.scope.module.uses_torch or call.calls_an_import:
            return False
        return conventions.holds_a_network(word) or self.classes.is_module(call.scope.owner)

    def _target_result(self, target: Target, call: CallSite) -> AbstractValue:
        if target.cls is not None:
            return only(Instance(target.cls, True))
        if target.function is not None:
            value = self.returned(target.function)
            if value.kind == "unknown" and target.function.name == "forward":
                return refinements.ACTIVATION
            return value
        if not target.name.endswith((".forward", ".propagate")):
            return externals.function_result(target.name, target.arguments, call)
        if target.name.partition(".")[0] in FOREIGN_LIBRARIES:
            return FOREIGN
        return externals.layer_result(target.name.rpartition(".")[0], target.arguments)
