"""The module being written: what a spelling may ask of it, and what it has gathered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar, cast

from numlens._decompile.emit.constants import ARCHIVE, Constants
from numlens._decompile.emit.identifiers import Names, anonymous
from numlens._decompile.emit.inline import lay_out, width_of
from numlens._decompile.emit.naming import label
from numlens._decompile.emit.options import Options
from numlens._decompile.emit.scope import Scope
from numlens._decompile.emit.steps import (
    Deferred,
    Function,
    Parameter,
    Step,
    atoms_in,
    packed,
    values_in,
)
from numlens._decompile.idioms import Idioms
from numlens._decompile.simplify import Simplifier
from numlens._decompile.syntax import (
    ARGUMENT,
    Code,
    FreeName,
    as_array,
    expression,
    identifier,
    named,
)
from numlens._ir import Atom, Constant, Graph, Operation, Value

T = TypeVar("T")
# Gives the plain spelling of an operation: code for all its results, or steps.
Speller = Callable[["Module", Operation], Sequence[Code | Step]]

_WIDEST_LAMBDA = 52  # About half a line, which leaves room for the call that takes it.
_PARAMETER_WIDTH = 7  # A guess at a parameter's name and its comma, before names are chosen.


class Module:
    """The definitions, constants, names and imports of one module, gathered as it is written."""

    def __init__(self, options: Options, spell: Speller) -> None:
        self.options = options
        self.locals: set[str] = {ARCHIVE}  # Every name that any function has used so far.
        self.names = Names(self.locals)
        self.constants = Constants(self.names)
        self.free_names: set[FreeName] = set()
        self.definitions: list[list[str]] = []
        # Whether a definition uses a size or a keyword parameter of the main function.
        self.definitions_are_local = False
        self.is_in_kernel = False  # Whether the operations being spelt are a Pallas kernel's.
        self.keywords: dict[str, object] = {}  # Parameters that the Program fills in, with values.
        self.notes: list[str] = []  # Paragraphs for the docstring.
        self.widths: dict[Atom, int] = {}
        self.simplifier = Simplifier(literal=options.literal)
        self._idioms = Idioms(self.simplifier)
        self._needed: set[Atom] = set()
        self._spell = spell
        self._made: dict[Hashable, object] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What ``make`` gave the first time that ``key`` was asked for.

        A key begins with a word for its kind, so that one key always has one type of result.
        """
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    def defined(
        self, key: Hashable, wanted: str, write: Callable[[str], Sequence[list[str]]]
    ) -> Code:
        """The name of a definition that is added once. ``write`` gives its lines for a name."""

        def define() -> Code:
            name = self.names.claim(wanted)
            self.definitions.extend(write(name))
            return named(name)

        return self.once(key, define)

    def prepared(self, graph: Graph) -> Graph:
        """A graph as it is to be written. Graphs in a prepared graph's parameters are too."""
        return self.simplifier.simplify(graph)

    def is_used(self, value: Value) -> bool:
        """Whether anything needs this result of the operation being spelt."""
        return self.options.literal or value in self._needed

    def keep(self, value: Value) -> None:
        """Have the operation that makes ``value`` spelt, for the sake of another of its steps."""
        self._needed.add(value)

    def laid_out(
        self,
        graph: Graph,
        name: str,
        parameters: Sequence[Parameter],
        result: object,
        last: Sequence[Step] = (),
    ) -> Function:
        """A prepared graph as a function that returns ``result``: code, or atoms in tuples.

        The steps in ``last`` come after those of the graph.
        """
        code = expression(result)
        returned = atoms_in(code)
        wanted = returned + [atom for step in last for atom in atoms_in(step.code)]
        outer, self._needed = self._needed, set(wanted)
        try:
            steps = [*self._steps(graph, wanted), *last]
        finally:
            self._needed = outer
        steps, code, used = lay_out(steps, code, self.options.literal, self.widths)
        return Function(name, parameters, steps, code, returned, used, graph.operations)

    def _steps(self, graph: Graph, returned: Sequence[Atom]) -> list[Step]:
        """Go backwards, so that what an idiom or an unused result makes needless is never spelt."""
        needed, literal = self._needed, self.options.literal
        uses = Counter([atom for op in graph.operations for atom in op.inputs] + [*returned])
        steps = []
        for op in reversed(graph.operations):
            if not (literal or op.effectful) and needed.isdisjoint(op.outputs):
                continue
            idiom = None if literal else self._idioms.choose(op, needed, uses)
            spelt = [Step(packed(idiom[0]), idiom[1])] if idiom else self._spell(self, op)
            for step in reversed(spelt):
                step = step if isinstance(step, Step) else Step(packed(op.outputs), step)
                steps.append(Step(*step[:3], op))
                needed.update(atoms_in(step.code))
        return steps[::-1]

    def nested(
        self,
        graph: Graph,
        name: str,
        parameters: Sequence[Parameter],
        result: object,
        captured: Mapping[Value, Atom] | None = None,
        operands: Mapping[Value, Atom] | None = None,
        widest: int = _WIDEST_LAMBDA,
    ) -> Code:
        """A function to pass as an argument. It has the user's name for it, or else ``name``."""
        own = None if graph.library else _name_of(graph, "")
        function = self.laid_out(graph, own or name, parameters, result)
        function.captured = {k: v for k, v in (captured or {}).items() if k in function.used}
        function.operands = operands or {}
        unpacks = any(
            not function.used.isdisjoint(values_in(pattern))
            for _, pattern in parameters
            if isinstance(pattern, tuple)
        )
        nests = any(type(part) is Function for part in function.result.parts)
        width = width_of(function.result) + len("lambda: ") + _PARAMETER_WIDTH * len(parameters)
        if not (own or function.steps or unpacks or nests) and width <= widest:
            function.lambda_width = width
        return Code((function,), ARGUMENT)

    def define(self, graph: Graph, operands: Sequence[Atom], decorators: Sequence[Code]) -> Code:
        """A prepared graph as a module-level function with a parameter for each input."""
        return self.reference(self.flat(graph, graph.outputs), operands, decorators)

    def reference(
        self, function: Function, operands: Sequence[Atom], decorators: Sequence[Code]
    ) -> Code:
        """The name of a module-level function, which is written when that name first is."""

        def add(lines: list[str]) -> str:
            name, header = self.names.claim(function.name), len(decorators)
            lines[header] = f"def {name}{lines[header].removeprefix('def ')}"
            self.definitions.append(lines)
            return name

        def render(labels: Mapping[Atom, str]) -> str:
            lines = self.render(function, "", decorators, borrowed(function, operands, labels))
            return self.once(("text", function.name, anonymous(lines)), lambda: add(lines))

        key = "function", function, *(decorator.parts for decorator in decorators)
        name = Deferred(function.name, lambda labels: self.once(key, lambda: render(labels)))
        return Code((name,))

    def flat(self, graph: Graph, results: Sequence[Atom], trimmed: bool = False) -> Function:
        """A prepared graph as a function of its inputs or, if ``trimmed``, of those it uses."""

        def make() -> Function:
            parameters = [Parameter("", value) for value in graph.inputs]
            result = packed([as_array(atom) for atom in results])
            function = self.laid_out(graph, _name_of(graph, "inner"), parameters, result)
            if trimmed:
                function.parameters = [p for p in parameters if p.pattern in function.used]
            return function

        return self.once(("flat", graph, trimmed, *results), make)

    def render(
        self,
        function: Function,
        name: str,
        decorators: Sequence[Code] = (),
        labels: Mapping[Atom, str] | None = None,
    ) -> list[str]:
        """The lines of a module-level function. ``labels`` are for parameters that have no name."""
        earlier, self.free_names = self.free_names, set()
        scope = Scope(self, function)
        scope.labels.update(labels or {})
        lines = [f"@{scope.text(decorator)}" for decorator in decorators] + scope.definition(name)
        self.definitions_are_local |= any(name.kind != "import" for name in self.free_names)
        self.free_names |= earlier
        return lines

    def text(self, code: Code) -> str:
        """Code that has no operands, as it reads at the module's top level."""
        return Scope(self, Function("", (), [], code, (), set())).text(code)

    def keyword(self, name: str, value: object) -> Code:
        """A keyword parameter of the main function, for an object that has no source."""
        known = next((key for key, other in self.keywords.items() if other is value), None)
        key = known or self.names.claim(name)
        self.keywords[key] = value
        return Code((FreeName(key, "local"),))

    def imported(self, module: str, name: str | None = None, alias: str | None = None) -> Code:
        """``name`` from another library's module, or that top-level module itself."""
        source = ".".join(map(identifier, module.split("."))) + (
            f":{identifier(name)}" if name else ""
        )
        wanted = alias or name or module.rpartition(".")[2]
        chosen = self.once(("import", source), lambda: self.names.claim(wanted))
        return Code((FreeName(chosen, "import", source),))

    def note(self, text: str) -> None:
        """Add a paragraph to the docstring."""
        if text not in self.notes:
            self.notes.append(text)


def borrowed(
    function: Function, operands: Sequence[Atom], labels: Mapping[Atom, str]
) -> dict[Atom, str]:
    """Labels for a function's unnamed parameters, from the operands of a call."""
    return {
        value: label(atom, labels)
        for (_, value), atom in zip(function.parameters, operands, strict=True)
        if isinstance(value, Value)
        and not value.name
        and not (isinstance(atom, Constant) and atom.is_scalar)
    }


def _name_of(graph: Graph, default: str) -> str:
    name = (graph.name or "").strip("_")
    ends = graph.operations[:1] + graph.operations[-1:]
    is_backward = name and ends and all(op.backward for op in ends)
    return f"{name.removesuffix('_backward')}_backward" if is_backward else name or default
