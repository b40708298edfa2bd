"""The module being written: what a spelling may ask of it, and what it has gathered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numlens._decompiler.emit import primitives
from numlens._decompiler.emit.constants import ARCHIVE, Constants
from numlens._decompiler.emit.describe import label
from numlens._decompiler.emit.layout import lay_out, width_of
from numlens._decompiler.emit.names import Names
from numlens._decompiler.emit.options import Options
from numlens._decompiler.emit.scope import Scope
from numlens._decompiler.emit.steps import (
    Deferred,
    Function,
    Parameter,
    Step,
    atoms_in,
    packed,
    values_in,
)
from numlens._decompiler.idioms import Idioms
from numlens._decompiler.simplify import Simplifier
from numlens._decompiler.syntax import ARGUMENT, Code, Need, as_array, expression, identifier
from numlens._ir import Atom, Constant, Graph, Value

_WIDEST_LAMBDA = 52


class Module:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.locals: set[str] = {ARCHIVE}  # Every name that any function has used so far.
        self.names = Names(self.locals)
        self.constants = Constants(self.names)
        self.needs: set[Need] = set()
        self.definitions: list[list[str]] = []
        # Whether a definition uses a size or a keyword parameter of the main function.
        self.definitions_are_local = False
        self.keywords: dict[str, Any] = {}  # Parameters that the Program fills in, with values.
        self.notes: list[str] = []  # Paragraphs for the docstring.
        self.memo: dict[Hashable, Any] = {}  # For spellings, which define each thing only once.
        self.widths: dict[Atom, int] = {}
        self._simplifier = Simplifier(literal=options.literal)
        self._idioms = Idioms(self._simplifier)
        self._needed: set[Atom] = set()

    def prepared(self, graph: Graph) -> Graph:
        """A graph as it is to be written. Graphs in a prepared graph's parameters are too."""
        return self._simplifier.simplify(graph)

    def is_used(self, value: Value) -> bool:
        """Whether anything needs this result of the operation being spelt."""
        return self.options.literal or value in self._needed

    def keep(self, value: Value) -> None:
        """Have the operation that makes ``value`` spelt, for the sake of another of its steps."""
        self._needed.add(value)

    def laid_out(
        self, graph: Graph, name: str, parameters: Sequence[Parameter], result: Any
    ) -> Function:
        """A prepared graph as a function that returns ``result``: code, or atoms in tuples."""
        code = expression(result)
        returned = atoms_in(code)
        outer, self._needed = self._needed, set(returned)
        try:
            steps = self._steps(graph, returned)
        finally:
            self._needed = outer
        steps, code, used = lay_out(steps, code, self.options.literal, self.widths)
        return Function(name, parameters, steps, code, returned, used)

    def _steps(self, graph: Graph, returned: Sequence[Atom]) -> list[Step]:
        """Go backwards, so that what an idiom or an unused result makes needless is never spelt."""
        needed, literal = self._needed, self.options.literal
        uses = Counter([atom for op in graph.operations for atom in op.inputs] + [*returned])
        steps = []
        for op in reversed(graph.operations):
            if not (literal or op.effectful) and needed.isdisjoint(op.outputs):
                continue
            idiom = None if literal else self._idioms.choose(op, needed, uses)
            spelt = [Step(packed(idiom[0]), idiom[1])] if idiom else primitives.spell(self, op)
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
        result: Any,
        captured: Mapping[Value, Atom] | None = None,
        operands: Mapping[Value, Atom] | None = None,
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
        width = width_of(function.result) + len("lambda: ") + 7 * len(parameters)
        if not (own or function.steps or unpacks or nests) and width <= _WIDEST_LAMBDA:
            function.lambda_width = width
        return Code((function,), ARGUMENT)

    def define(self, graph: Graph, operands: Sequence[Atom], decorators: Sequence[Code]) -> Code:
        """A prepared graph as a module-level function with a parameter for each input."""
        return self.reference(self.flat(graph, graph.outputs), operands, decorators)

    def reference(
        self, function: Function, operands: Sequence[Atom], decorators: Sequence[Code]
    ) -> Code:
        """The name of a module-level function, which is written when that name first is."""

        def write(labels: Mapping[Atom, str]) -> str:
            key = function, *(decorator.parts for decorator in decorators)
            if key not in self.memo:
                lines = self.render(function, "", decorators, borrowed(function, operands, labels))
                text = function.name, *lines
                if text not in self.memo:
                    self.memo[text] = name = self.names.claim(function.name)
                    header = len(decorators)
                    lines[header] = f"def {name}{lines[header].removeprefix('def ')}"
                    self.definitions.append(lines)
                self.memo[key] = self.memo[text]
            return str(self.memo[key])

        return Code((Deferred(function.name, write),))

    def flat(self, graph: Graph, results: Sequence[Atom], trimmed: bool = False) -> Function:
        """A prepared graph as a function of its inputs or, if ``trimmed``, of those it uses."""
        key = graph, trimmed, *results
        if key not in self.memo:
            parameters = [Parameter("", value) for value in graph.inputs]
            function = self.laid_out(
                graph,
                _name_of(graph, "inner"),
                parameters,
                packed([as_array(atom) for atom in results]),
            )
            if trimmed:
                function.parameters = [p for p in parameters if p.pattern in function.used]
            self.memo[key] = function
        found: Function = self.memo[key]
        return found

    def render(
        self,
        function: Function,
        name: str,
        decorators: Sequence[Code] = (),
        labels: Mapping[Atom, str] | None = None,
    ) -> list[str]:
        """The lines of a module-level function. ``labels`` are for parameters that have no name."""
        earlier, self.needs = self.needs, set()
        scope = Scope(self, function)
        scope.labels.update(labels or {})
        lines = [f"@{scope.text(decorator)}" for decorator in decorators] + scope.definition(name)
        self.definitions_are_local |= any(need.kind != "import" for need in self.needs)
        self.needs |= earlier
        return lines

    def text(self, code: Code) -> str:
        """Code that has no operands, as it reads at the module's top level."""
        return Scope(self, Function("", (), [], code, (), set())).text(code)

    def keyword(self, name: str, value: Any) -> Code:
        """A keyword parameter of the main function, for an object that has no source."""
        known = next((key for key, other in self.keywords.items() if other is value), None)
        key = known or self.names.claim(name)
        self.keywords[key] = value
        return Code((Need(key, "local"),))

    def imported(self, module: str, name: str | None = None) -> Code:
        """``name`` from another library's module, or that top-level module itself."""
        source = ".".join(map(identifier, module.split("."))) + (
            f":{identifier(name)}" if name else ""
        )
        if ("import", source) not in self.memo:
            alias = self.names.claim(name or module.rpartition(".")[2])
            self.memo["import", source] = Code((Need(alias, "import", source),))
        code: Code = self.memo["import", source]
        return code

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
        if not value.name and not (isinstance(atom, Constant) and atom.is_scalar)
    }


def _name_of(graph: Graph, default: str) -> str:
    name = (graph.name or "").strip("_")
    ends = graph.operations[:1] + graph.operations[-1:]
    return (
        f"{name}_backward" if name and ends and all(op.backward for op in ends) else name or default
    )
