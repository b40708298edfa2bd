"""The module being written: what a spelling may ask of it, and what it has gathered."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from numlens._decompiler.emit import primitives
from numlens._decompiler.emit.constants import ARCHIVE, Constants
from numlens._decompiler.emit.layout import lay_out, width_of
from numlens._decompiler.emit.names import Names
from numlens._decompiler.emit.options import Options
from numlens._decompiler.emit.scope import Scope
from numlens._decompiler.emit.steps import Function, Parameter, Step, atoms_in, packed, values_in
from numlens._decompiler.idioms import Idioms
from numlens._decompiler.simplify import Simplifier
from numlens._decompiler.syntax import ARGUMENT, Code, Need, expression, identifier, named
from numlens._ir import Atom, Graph, Value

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
        self._simplifier = Simplifier()
        self._idioms = Idioms(self._simplifier)
        self._used: set[Atom] = set()

    def prepared(self, graph: Graph) -> Graph:
        """A graph as it is to be written. Graphs in a prepared graph's parameters are too."""
        return graph if self.options.literal else self._simplifier.simplify(graph)

    def is_used(self, value: Value) -> bool:
        """Whether anything needs this result of the operation being spelt."""
        return self.options.literal or value in self._used

    def laid_out(
        self, graph: Graph, name: str, parameters: Sequence[Parameter], result: Any
    ) -> Function:
        """A prepared graph as a function that returns ``result``: code, or atoms in tuples."""
        code = expression(result)
        returned = atoms_in(code)
        if self.options.literal:
            plan: Sequence[Any] = [(operation, None) for operation in graph.operations]
        else:
            plan = self._idioms.plan(graph, returned, self._used)
        steps = []
        for operation, idiom in plan:
            for step in primitives.spell(self, operation) if idiom is None else [idiom]:
                if type(step) is Code:
                    steps.append(Step(packed(operation.outputs), step, "", operation))
                else:
                    steps.append(step._replace(operation=operation))
        steps, code, used = lay_out(steps, code, self.options.literal, self.widths)
        return Function(name, parameters, steps, code, returned, used)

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
        own = graph.name if graph.name and not graph.library else None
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
        """A prepared graph as a module-level function of flat arguments, written once."""
        key = graph, *(decorator.parts for decorator in decorators)
        if key not in self.memo:
            function = self.flat(graph, operands)
            lines = self.render(function, "", decorators)
            text = function.name, *lines
            if text not in self.memo:
                self.memo[text] = name = self.names.claim(function.name)
                header = len(decorators)
                lines[header] = f"def {name}{lines[header].removeprefix('def ')}"
                self.definitions.append(lines)
            self.memo[key] = self.memo[text]
        return named(self.memo[key])

    def flat(self, graph: Graph, operands: Sequence[Atom]) -> Function:
        """A prepared graph as a function with a parameter for each input."""
        name = (graph.name or "").strip("_") or "inner"
        if graph.operations and graph.operations[-1].backward and graph.operations[0].backward:
            name += "_backward"
        parameters = [Parameter("", value) for value in graph.inputs]
        function = self.laid_out(graph, name, parameters, packed(graph.outputs))
        function.operands = dict(zip(graph.inputs, operands, strict=True))
        return function

    def render(self, function: Function, name: str, decorators: Sequence[Code] = ()) -> list[str]:
        """The lines of a module-level function."""
        earlier, self.needs = self.needs, set()
        scope = Scope(self, function)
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
