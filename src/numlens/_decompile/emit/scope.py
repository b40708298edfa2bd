"""Naming the values of one function, and rendering its statements as lines."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from typing import Protocol

from numlens._decompile.emit.comments import COLUMNS, Commentary
from numlens._decompile.emit.constants import Constants
from numlens._decompile.emit.identifiers import FOREVER, Names, anonymous, names_read_by
from numlens._decompile.emit.layers import Layers
from numlens._decompile.emit.naming import by_type, is_vague, label, part_of
from numlens._decompile.emit.options import Options
from numlens._decompile.emit.steps import (
    Decorated,
    Deferred,
    ForLoop,
    Function,
    Parameter,
    Pattern,
    Step,
    atoms_in,
    values_in,
)
from numlens._decompile.syntax import TUPLE, Code, ComprehensionVariable, FreeName, Slot, as_array
from numlens._ir import Atom, Constant, Operation, Value

INDENT = "    "


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line if line else "" for line in lines]


class ModuleState(Protocol):
    """What rendering a function reads from its module, and adds to it."""

    options: Options
    names: Names
    locals: set[str]
    constants: Constants
    free_names: set[FreeName]


class Scope:
    """One function being rendered."""

    def __init__(self, module: ModuleState, function: Function, outer: Scope | None = None) -> None:
        self.module = module
        self.function = function
        self.texts: dict[Atom, str] = {}
        self.labels: dict[Atom, str] = {}
        self.depth: int = outer.depth + 1 if outer else 1
        self._definitions: list[str] = []  # The nested defs that the current statement needs.
        self._defined: dict[Hashable, str] = {}  # The names of nested defs, by what they do.
        self._wholes: dict[Atom, Value] | None = None
        self._layers = Layers(function.operations)
        self._last_use = {
            atom: place
            for place, code in enumerate([*(step.code for step in function.steps), function.result])
            for atom in atoms_in(code)
        }
        for inner, atom in function.captured.items() if outer else ():
            assert outer is not None
            self.texts[inner] = outer.text(as_array(atom))
            self.labels[inner] = label(atom, outer.labels)
        for inner, atom in function.operands.items():
            nameless = isinstance(atom, Constant) and atom.is_scalar
            if (
                outer
                and not (inner.name or inner.primal or nameless)
                and (atom.name or not inner.hint)
            ):
                self.labels[inner] = label(atom, outer.labels)
        # A local name must hide nothing that the function reads from the enclosing ones.
        enclosing = {name for text in self.texts.values() for name in names_read_by(text)}
        self.names = Names(module.names, enclosing, record=module.locals)

    def definition(self, name: str) -> list[str]:
        """The lines of ``def name(...): ...``."""
        parameters, unpacking = self._parameters(self.function.parameters)
        return [f"def {name}({', '.join(parameters)}):", *indented(unpacking + self.body())]

    def body(self) -> list[str]:
        result = self.function.result
        commentary = Commentary(self.module.options, self.function.steps, self.depth * len(INDENT))
        lines = self._statements(commentary)
        if lines and result.parts == ("None",):
            return lines
        statement = f"return {_returned(self.text(result), result, self.depth * len(INDENT))}"
        returned = tuple(Value(atom.type) for atom in self.function.returned)
        last = Step(returned, result, operation=_latest_producer(self.function.returned))
        return lines + commentary.around(last, statement, self._take_definitions())

    def _statements(self, commentary: Commentary) -> list[str]:
        lines: list[str] = []
        for place, step in enumerate(self.function.steps):
            if type(loop := step.code.parts[0]) is ForLoop:
                header, body = self._for_loop(loop, Code(step.code.parts[1:]), place)
                lines += [*commentary.around(step._replace(target=None), header, []), *body]
                continue
            if type(first := step.code.parts[0]) is Decorated:
                decorator = f"@{self.text(Code(step.code.parts[1:]))}"
                lines += ["", *commentary.around(step, decorator, self._take_definitions())]
                lines += [*Scope(self.module, first.body, self).definition("_"), ""]
                continue
            value = self.text(step.code)
            target = self._target(step.target, place)
            statement = f"{target} = {value}" if target.strip("_,() ") else value
            if target != value:  # A loop's variable may already hold its first value.
                lines += commentary.around(step, statement, self._take_definitions())
        return lines

    def _for_loop(self, loop: ForLoop, sequence: Code, place: int) -> tuple[str, list[str]]:
        """The first line, and the others. The body shares this function's variables."""
        inner = Scope(self.module, loop.body, self)
        variables = {inner.texts[carry]: carry for carry, _ in loop.carries}
        inner.names = self.names.held_at(place, but=variables)
        for name, carry in variables.items():
            inner.names.claim(name, until=inner._last_use.get(carry, -1))
        for carry, following in reversed(loop.carries):
            inner.labels[following] = inner.texts[carry]
        targets = [inner._target(pattern, -1) for _, pattern in loop.body.parameters]
        header = f"for {', '.join(targets) or '_'} in {self.text(sequence)}:"
        indent = inner.depth * len(INDENT)
        lines = inner._statements(Commentary(self.module.options, loop.body.steps, indent))
        moves = {inner.texts[carry]: inner.text(as_array(atom)) for carry, atom in loop.carries}
        if moves := {name: text for name, text in moves.items() if name != text}:
            lines.append(f"{', '.join(moves)} = {', '.join(moves.values())}")
        return header, indented(lines)

    def text(self, code: Code) -> str:
        pieces = []
        for part in code.parts:
            if type(part) is str:
                pieces.append(part)
            elif type(part) is Slot:
                pieces.append(self.texts.get(part.atom) or self.module.constants.name(part.atom))
            elif type(part) is FreeName:
                self.module.free_names.add(part)
                pieces.append(part.text)
            elif type(part) is Deferred:
                pieces.append(part.write(self.labels))
            elif type(part) is ComprehensionVariable:
                pieces.append(self.names.unused(chain("ijk", (f"i{n}" for n in count(2)))))
            else:
                assert type(part) is Function
                pieces.append(self._nested(part))
        return "".join(pieces)

    def name(self, value: Value, place: int = -1, wanted: str | None = None) -> str:
        """Give ``value`` its variable, from statement ``place`` on."""
        name = self.labels[value] = wanted or self._label(value)
        if name.endswith("_term") and not wanted or not self.names.is_free(name, place):
            name = self._layers.qualified(value, name)
        self.texts[value] = self.names.claim(name, place, self._last_use.get(value, FOREVER))
        return self.texts[value]

    def _label(self, value: Value) -> str:
        """Where all that can be said is "product", also say what it is a part of."""
        own = self._layers.label(value, self.labels)
        if not is_vague(value, own):
            return own
        if self._wholes is None:
            self._wholes = _wholes(self.function.steps)
        whole = self._wholes.get(value)
        return part_of(label(whole, self.labels) if whole else None, own, value)

    def _parameters(self, parameters: Sequence[Parameter]) -> tuple[list[str], list[str]]:
        names, tuples = [], []
        for wanted, pattern in parameters:
            if isinstance(pattern, Value):
                described = pattern.name or pattern.primal or pattern.hint or pattern in self.labels
                known = label(pattern, self.labels) if described else wanted
                names.append(self.name(pattern, wanted=known or by_type(pattern.type)))
            elif any(value in self._last_use for value in values_in(pattern)):
                names.append(self.names.claim(wanted))
                tuples.append((names[-1], pattern))
            else:
                names.append("_" if "_" not in names else self.names.claim(wanted))
        return names, [f"{self._target(pattern, -1)} = {name}" for name, pattern in tuples]

    def _target(self, pattern: Pattern, place: int, nested: bool = False) -> str:
        if isinstance(pattern, Value):
            return self.name(pattern, place) if pattern in self._last_use else "_"
        if nested and not any(value in self._last_use for value in values_in(pattern)):
            return "_"
        parts = [self._target(part, place, nested=True) for part in pattern or ()]
        if len(parts) == 1:
            return f"({parts[0]},)"
        return f"({', '.join(parts)})" if nested else ", ".join(parts)

    def _nested(self, function: Function) -> str:
        scope = Scope(self.module, function, self)
        if function.lambda_width is not None:
            parameters, _ = scope._parameters(function.parameters)
            return f"lambda {', '.join(parameters)}".rstrip() + f": {scope.text(function.result)}"
        name = self.names.claim(function.name)
        lines = scope.definition(name)
        # JAX remembers a function's trace, so one that reads other values must be another object.
        key = anonymous(lines), *function.captured.values()
        if self._defined.setdefault(key, name) == name:
            self._definitions += ["", *lines, ""]
        return self._defined[key]

    def _take_definitions(self) -> list[str]:
        taken, self._definitions = self._definitions, []
        return taken


def _returned(text: str, code: Code, indent: int) -> str:
    """A tuple needs no parentheses on one line. A trailing comma sets a long one an item a line."""
    if code.precedence != TUPLE:
        return text
    return text[1:-1] if indent + len(f"return {text[1:-1]}") <= COLUMNS else f"{text[:-1]},)"


def _latest_producer(atoms: Sequence[Atom]) -> Operation | None:
    producers = (atom.producer for atom in reversed(atoms) if isinstance(atom, Value))
    return next(filter(None, producers), None)


def _wholes(steps: Sequence[Step]) -> dict[Atom, Value]:
    """For each value, the first one with a real name that it goes into within its own pass."""
    wholes: dict[Atom, Value] = {}
    for step in reversed(steps):
        target = step.target
        if isinstance(target, Value) and step.operation:
            whole = target if target.name or target.primal else wholes.get(target)
            for atom in atoms_in(step.code) if whole else ():
                source = atom.producer if isinstance(atom, Value) else None
                if whole and source and source.backward == step.operation.backward:
                    wholes[atom] = whole
    return wholes
