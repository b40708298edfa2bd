"""The value of any term, worked out on demand and remembered."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numlens import _catalog
from numlens._linter.semantic import conventions, externals, operators, tensors
from numlens._linter.semantic.arguments import Argument, Arguments
from numlens._linter.semantic.callers import Callers
from numlens._linter.semantic.classes import Classes
from numlens._linter.semantic.memo import Memo
from numlens._linter.semantic.names import canonical, is_exported
from numlens._linter.semantic.project import Call, Module, Project, Scope
from numlens._linter.semantic.values import (
    FOREIGN,
    NO_GRADIENT,
    NOTHING,
    NUMBER,
    UNKNOWN,
    Built,
    Defined,
    External,
    Instance,
    Option,
    Partial,
    Value,
    constant,
    join,
    only,
    set_at,
)
from numlens._linter.summary.terms import CALLS, NO_GRAD, OTHER_DEVICE, Term, last_word

_MOVES = ("to", "cuda", "cpu", "float", "double", "half", "train", "eval", "requires_grad_")
_ANY_MODULE = "torch.nn.Module"
# Annotations that leave open what callers pass. Any other external class is taken at its word.
_OPEN_TYPES = re.compile(r"^(typing|collections|builtins)|\.(dtype|device|_size\w*|typing\..*)$")
_STRANGER = Value()
_DEVICE_SETTERS = ("set_default_device", "set_default_tensor_type")


class Target(NamedTuple):
    """One thing that a call may call."""

    arguments: Arguments
    name: str = ""  # External, in its canonical spelling. A call of an object ends in .forward.
    function: Scope | None = None
    cls: Scope | None = None  # The project's class that it builds.
    made: Call | None = None  # The call that built the object, or the partial, that is called.


class Model:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.classes = Classes(self)
        self.callers = Callers(self)
        self.attributes_by_name: dict[str, Value] = {}  # Taken for any unknown object's.
        self.memo = Memo()
        self._imported: dict[tuple[str, str], Value] = {}
        self._default_is_cpu = not any(
            project.modules_having(CALLS.format(word)) for word in _DEVICE_SETTERS
        )

    def value(self, term: Term, scope: Scope) -> Value:
        return _EVALUATORS[term[0]](self, term, scope)

    def arguments(self, call: Call) -> Arguments:
        return Arguments.of(self.value, call)

    def receiver(self, call: Call) -> tuple[Value, Arguments] | None:
        """Of a method's call: its object, and the arguments with that object first."""
        callee = call.term[1]
        if callee[0] != "attr":
            return None
        first = Arguments(self.value, [Argument(callee[1], call)], {})
        return self.value(callee[1], call.scope), self.arguments(call).after(first)

    def targets(self, call: Call) -> list[Target]:
        """All that the call is known to reach. A tensor's methods are not among them."""
        options = self.value(call.term[1], call.scope).options
        return [t for option in options for t in self.reach(option, self.arguments(call))]

    def reach(self, option: Option, arguments: Arguments, depth: int = 0) -> Iterator[Target]:
        """What is called when ``option`` is called with ``arguments``."""
        match option:
            case External(name=name):
                yield Target(arguments, canonical(name))
            case Built(name=name, call=made, method=method):
                suffix = "" if method == "__init__" else f".{method or 'forward'}"
                yield Target(arguments, name + suffix, made=made)
            case Defined(scope=scope) if scope.kind == "class":
                start = self.classes.attribute(Instance(scope, True), "__init__").options
                reached = [t for option in start for t in self.reach(option, arguments)]
                yield (reached[0] if reached else Target(arguments))._replace(cls=scope)
            case Defined(scope=scope, bound=bound) if scope.kind == "function":
                plain = {"staticmethod", "classmethod"} & {*scope.body.decorators}
                with_self = scope.is_method and not bound and not plain
                yield Target(arguments.without_first() if with_self else arguments, function=scope)
            case Instance() if depth < 3:
                for name in ("__call__", "forward"):
                    for inner in self.classes.attribute(option, name).options:
                        yield from self.reach(inner, arguments, depth + 1)
            case Partial(call=made) if depth < 3:
                earlier = self.arguments(made)
                for inner in earlier.at(0).options:
                    joined = arguments.after(earlier.without_first())
                    yield from (t._replace(made=made) for t in self.reach(inner, joined, depth + 1))

    def returned(self, function: Scope) -> Value:
        def work() -> Value:
            return join(self.value(term, function) for term in function.body.returns)

        value = self.memo.hop(lambda: self.memo.once(function, "returned", work, NOTHING))
        return UNKNOWN if value is NOTHING else value

    def _variable(self, term: Term, scope: Scope) -> Value:
        def work() -> Value:
            _, name, line, assigned, hint = term
            value = set_at(self.value(assigned, scope), scope, line)
            return conventions.by_name(conventions.by_hint(value, hint) if hint else value, name)

        return self.memo.once(scope, term, work)

    def _either(self, term: Term, scope: Scope) -> Value:
        return self.memo.once(
            scope, term, lambda: join(self.value(part, scope) for part in term[1:])
        )

    def _loop(self, term: Term, scope: Scope) -> Value:
        def work() -> Value:
            entry = self.value(term[1], scope)
            self.memo.assume(scope, term, entry)
            return join([entry, self.value(term[2], scope)])

        return self.memo.once(scope, term, work)

    def _free(self, term: Term, scope: Scope) -> Value:
        owner = scope.module.scope(term[1])
        return self.value(owner.body.variables[term[2]], owner)

    def _typed(self, term: Term, scope: Scope) -> Value:
        _, annotation, inner = term
        stated = conventions.by_annotation(annotation)
        is_parameter = inner[0] == "param"
        if stated.kind == "unknown" and is_parameter:
            stated = self._instance_named(annotation, scope.module)
        if stated is _STRANGER or stated.kind in ("array", "foreign", "jax", "slice", "object"):
            return stated
        if is_parameter and (
            stated.kind in ("dict", "set") or (stated.kind == "list" and stated.element)
        ):
            return stated
        value = conventions.declared(stated, self.value(inner, scope))
        if value.kind in ("unknown", "nothing") and stated.kind == "unknown":
            named = self._instance_named(annotation, scope.module)
            return value if named is UNKNOWN else named
        return value

    def _instance_named(self, annotation: Term, module: Module) -> Value:
        dotted = annotation[0]
        if dotted.endswith(("Optional", "Union")) and len(annotation) > 1:
            others = [part for part in annotation[1:] if part != ("None",)]
            return self._instance_named(others[0], module) if len(others) == 1 else UNKNOWN
        named = self._member(module, dotted, 0) if dotted.isidentifier() else None
        match (named or (self._import(dotted, module) if "." in dotted else UNKNOWN)).options:
            case (Defined(scope=cls),) if cls.kind == "class":
                return only(Instance(cls, False))
            case (External(name=name),) if name.startswith("torch.nn.") and name != _ANY_MODULE:
                return only(Built(canonical(name), None))
            case (External(name=name),) if not _OPEN_TYPES.search(name):
                return _STRANGER
        return UNKNOWN

    def _import(self, dotted: str, module: Module) -> Value:
        key = (module.folder, dotted)
        if key not in self._imported:
            self._imported[key] = UNKNOWN
            found = self.project.find(module.folder, dotted)
            if found is None or canonical(dotted) in _catalog.by_call():
                value = UNKNOWN if dotted.startswith(".") else only(External(dotted))
                if dotted.partition(".")[0] in conventions.FOREIGN_LIBRARIES:
                    value = value._replace(kind="foreign")
            else:
                value = only(Defined(found[0].scope()))
                for name in found[1]:
                    value = self.attribute(value, name)
                value = self._namesake(found[0], found[1]) or value
            self._imported[key] = value
        return self._imported[key]

    def _namesake(self, module: Module, attributes: list[str]) -> Value | None:
        """``from package import name``, where both a file and what it defines have that name."""
        name = os.path.basename(module.stem)
        package = None if attributes else self.project.find(module.folder, ".")
        if package is None or package[0] is module:
            return None
        term = package[0].scope().body.variables.get(name)
        exported = term is not None and term[0] == "name" and term[1].endswith(f"{name}.{name}")
        return self._member(module, name, 0) if exported else None

    def _member(self, module: Module, name: str, depth: int) -> Value | None:
        """A name of a module's top level, its own or brought by a star import."""
        top = module.scope()
        if name in top.body.variables:
            return self.value(top.body.variables[name], top)
        for star in reversed(module.summary.stars) if depth < 4 else ():
            found = self.project.find(module.folder, star)
            if found is None and is_exported(star, name):
                return only(External(f"{star}.{name}"))
            if found is not None and (value := self._member(found[0], name, depth + 1)):
                return value
        return None

    def attribute(self, owner: Value, name: str) -> Value:
        if owner.kind == "tensor":
            value = tensors.attribute(owner, name)
            return conventions.of_field(name) if value is UNKNOWN and owner.guessed else value
        if owner.kind == "tuple" and owner.items and name in ("values", "indices"):
            return owner.items[-(name == "indices")]
        parts = [self._attribute_of(option, name) for option in owner.options]
        if found := [part for part in parts if part is not None]:
            return conventions.by_name(join(found), name)
        if owner.kind in ("foreign", "array", "jax"):
            return Value("tuple", element=NUMBER) if name == "shape" else Value(owner.kind)
        if name in ("shape", "ndim"):
            return tensors.attribute(owner, name)
        if owner.kind == "unknown" and name in self.attributes_by_name:
            return self.attributes_by_name[name]._replace(closed=False)
        return conventions.of_field(name)

    def _attribute_of(self, option: Option, name: str) -> Value | None:
        match option:
            case External(name=dotted):
                foreign = dotted.partition(".")[0] in conventions.FOREIGN_LIBRARIES
                return (FOREIGN if foreign else UNKNOWN)._replace(
                    options=(External(f"{dotted}.{name}"),), closed=True
                )
            case Instance():
                return self.classes.attribute(option, name)
            case Defined(scope=scope) if scope.kind == "class":
                return self.classes.member(scope, name)
            case Defined(scope=scope) if scope.kind == "module":
                return self._member(scope.module, name, 0)
            case Built(name=cls) if cls.startswith("torch.nn.") and name == "weight":
                return conventions.ACTIVATION._replace(guessed=False, dtype="float")
            case Built(method="") if name in ("forward", "propagate", "seed"):
                return only(option._replace(method=name))
        return None

    def _item(self, term: Term, scope: Scope) -> Value:
        index = self.value(term[2], scope)
        value = operators.subscript(self.value(term[1], scope), index)
        if isinstance(index.literal, str):
            return conventions.of_field(index.literal, value)
        word = last_word(term[2])  # A constant that is out of view: keys.EDGE_INDEX_KEY.
        return (
            conventions.of_field(word.removesuffix("_KEY").lower(), value)
            if word.isupper()
            else value
        )

    def _call(self, term: Term, scope: Scope) -> Value:
        def work() -> Value:
            value = self._result(Call(scope, term))
            if value.kind != "tensor":
                return value
            flags = term[5][1]
            if value.device == "default" and (flags & OTHER_DEVICE or not self._default_is_cpu):
                value = value._replace(device=None)
            return value._replace(gradient=NO_GRADIENT) if flags & NO_GRAD else value

        return self.memo.once(scope, term, work)

    def _result(self, call: Call) -> Value:
        callee, word = call.term[1], last_word(call.term[1])
        if callee == ("name", "builtins.super") and call.scope.owner is not None:
            return only(Instance(call.scope.owner, False, above=True))
        if callee == ("name", "builtins.getattr") and len(call.term[2]) > 1:
            owner, name, *default = self.arguments(call).values()
            if isinstance(name.literal, str):
                return join([self.attribute(owner, name.literal), *default])
        receiver, with_receiver = self.receiver(call) or (UNKNOWN, None)
        if receiver.kind == "object" and word in _MOVES:
            return receiver
        if targets := self.targets(call):
            return join(self._target_result(target, call) for target in targets)
        is_own = any(isinstance(option, Instance) for option in receiver.options)
        if is_own and self.classes.is_module(call.scope.owner):
            return conventions.ACTIVATION
        if with_receiver is not None and receiver.kind != "object":
            return externals.method_result(receiver, word, with_receiver)
        if with_receiver is None and self._is_layer(call, word):
            return conventions.ACTIVATION
        return UNKNOWN

    def _is_layer(self, call: Call, word: str) -> bool:
        """Whether a variable that is called, and is not known, is likely to hold a module."""
        if not call.scope.module.uses_torch or call.term[1][0] in ("name", "global"):
            return False
        return word.endswith(("model", "net", "encoder")) or self.classes.is_module(
            call.scope.owner
        )

    def _target_result(self, target: Target, call: Call) -> Value:
        if target.cls is not None:
            return only(Instance(target.cls, True))
        if target.function is not None:
            value = self.returned(target.function)
            if value.kind == "unknown" and target.function.name == "forward":
                return conventions.ACTIVATION
            return value
        if not target.name.endswith((".forward", ".propagate")):
            return externals.function_result(target.name, target.arguments, call)
        if target.name.partition(".")[0] in conventions.FOREIGN_LIBRARIES:
            return FOREIGN
        return externals.layer_result(target.name.rpartition(".")[0], target.arguments)

    def _all(self, terms: list[Term], scope: Scope) -> tuple[Value, ...]:
        return tuple([self.value(term, scope) for term in terms])

    def _sequence(self, term: Term, scope: Scope) -> Value:
        items = self._all(term[2], scope)
        if any(part[0] == "star" for part in term[2]):
            return Value(term[1], element=join(items))
        return Value(term[1], items=items)

    def _not(self, term: Term, scope: Scope) -> Value:
        value = self.value(term[1], scope).literal
        return NUMBER if value is ... else constant(not value)


_EVALUATORS: dict[str, Callable[[Model, Any, Scope], Value]] = {
    "var": Model._variable,
    "either": Model._either,
    "loop": Model._loop,
    "free": Model._free,
    "typed": Model._typed,
    "item": Model._item,
    "call": Model._call,
    "seq": Model._sequence,
    "not": Model._not,
    "const": lambda m, t, s: constant(t[1]),
    "kind": lambda m, t, s: NOTHING if t[1] == "nothing" else Value(t[1]),
    "slice": lambda m, t, s: Value("slice"),
    "name": lambda m, t, s: m._import(t[1], s.module),
    "global": lambda m, t, s: m._member(s.module, t[1], 0) or UNKNOWN,
    "def": lambda m, t, s: only(Defined(s.module.scope(t[1]))),
    "param": lambda m, t, s: m.callers.parameter(s, t[1]),
    "attr": lambda m, t, s: m.attribute(m.value(t[1], s), t[2]),
    "each": lambda m, t, s: Value(t[1], element=m.value(t[2], s)),
    "dict": lambda m, t, s: Value("dict", keys=m._all(t[1], s), items=m._all(t[2], s)),
    "element": lambda m, t, s: operators.element(m.value(t[1], s)),
    "detached": lambda m, t, s: m.value(t[1], s)._replace(gradient=NO_GRADIENT),
    "star": lambda m, t, s: operators.element(m.value(t[1], s)),
    "unpack": lambda m, t, s: operators.unpacked(m.value(t[1], s), t[2]),
    "math": lambda m, t, s: operators.arithmetic(t[1], m._all(t[2], s)),
    "compare": lambda m, t, s: operators.comparison(m._all(t[1], s)),
    "changed": lambda m, t, s: operators.changed(m.value(t[1], s), m.value(t[2], s)),
}
