"""From a parsed jaxpr to a graph."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from numlens._errors import NumlensError
from numlens._ir import Atom, Constant, Graph, Operation, Origin, Span, Type, Value, subgraphs
from numlens._jax.open_calls import OPEN_CALL, open_call_parameters
from numlens._jax.printed import inference
from numlens._jax.printed.definitions import PrintedDefinitions
from numlens._jax.printed.dialects import modernise
from numlens._jax.printed.elided_constants import ELIDED, Nesting, pass_on
from numlens._jax.printed.equations import LITERAL_NAMES, is_name
from numlens._jax.printed.extract import SHOWN, Malformed, Position
from numlens._jax.printed.library import has_jax_rule, is_jax_function
from numlens._jax.printed.pending_equation import PendingEquation
from numlens._jax.printed.tree import Document, Equation, Lambda, Word
from numlens._jax.printed.types import TypeReader, literal
from numlens._jax.printed.underscores import Underscores, ambiguity
from numlens._jax.printed.untyped import UntypedInputs
from numlens._jax.printed.values import ParameterReader, Unreadable
from numlens._jax.printed.views import read_view
from numlens._jax.versions.parameters import normalise
from numlens._phrases import first_line


class Variables(dict[str | Word, Atom]):
    """Variables by name, and left-out constants by their word."""

    underscores: Underscores

    def define(self, word: Word, value: Value, doubtful: bool = False) -> None:
        if word.text == "_":
            self.underscores.define(value, doubtful)
        elif doubtful:
            raise ambiguity(word)
        elif word.text in self:
            raise Malformed(f"the variable {word.text[:SHOWN]} is defined twice.", word.place)
        elif word.text.isidentifier():
            self[word.text] = value
        elif word.text != "*":
            raise Malformed(f"expected a variable, but found `{word.text[:SHOWN]}`.", word.place)


_EFFECTFUL = frozenset(
    """addupdate check debug_callback debug_print empty_ref free_ref freeze get io_callback new_ref
    swap""".split()  # noqa: SIM905
)
_LONGEST_REASON = 200  # JAX may put a whole jaxpr on the first line of an error.
ADD_TYPES = "Print the jaxpr with its shapes, or write in the types, as in a:f32[8,4]."


@contextmanager
def reported_at(place: Position, primitive: str = "") -> Iterator[None]:
    """Give a place to whatever goes wrong. Any part of an equation may be missing or ill-formed."""
    try:
        yield
    except Malformed as error:
        error.place = error.place or place
        raise
    except NumlensError:
        raise
    except ModuleNotFoundError as error:
        raise Malformed(f"{primitive} needs {error.name}. Install it.", place) from error
    except KeyError as error:
        raise Malformed(f"{primitive} lacks the parameter {error}.", place) from error
    except Exception as error:
        reason = first_line(error)[:_LONGEST_REASON]
        problem = f"{primitive} cannot have these operands, parameters and results: {reason}."
        raise Malformed(problem, place) from error


class GraphBuilder:
    """Builds the graphs of one text. ``known`` has the left-out constants that were given."""

    def __init__(
        self, document: Document, path: str, nesting: Nesting, definitions: PrintedDefinitions
    ) -> None:
        types = TypeReader()
        self.left_open: dict[str, None] = {}  # The primitives that have no definition.
        self._main, self._definitions = document.main, definitions
        self.known: dict[Word, Constant] = {}
        self.losses: set[str] = set()
        self._path, self._backward = path, document.backward_lines
        self._types, self._parameter_reader, self._nesting = types, ParameterReader(types), nesting
        self._graphs: dict[Hashable, Graph] = {}
        self._effectful: set[Graph] = set()
        self._doubtful: set[tuple[Graph | None, int]] = (
            set()
        )  # The results that may be the wrong `_`.
        self._homonyms: Counter[Value] = Counter()
        self._typed_literals = False

    @cached_property
    def _untyped(self) -> UntypedInputs:
        return UntypedInputs(self._main, self._nesting, self._parameter_reader)

    def main(self) -> Graph:
        jaxpr = self._main
        if not all(word.type for word in (*jaxpr.constants, *jaxpr.inputs)):
            self.losses.add("types")
        elided = tuple(word for word in self._nesting.elided if word not in self.known)
        graph = self._graph(jaxpr, elided, [None] * len(jaxpr.inputs), [])
        # A variable with a name is used, so a lone use of `inf` is no literal.
        if not self._typed_literals and max(self._homonyms.values(), default=0) > 1:
            self.losses.add("homonym")
        return graph

    def declared(self, word: Word, otherwise: Type | None = None) -> Type:
        if not word.type and otherwise is not None:
            return otherwise
        with reported_at(word.place):
            if not word.type and word in self._main.constants:
                return self._types.read(self._untyped.type_text(self._main, word))
            if not word.type:
                raise Malformed(f"{word.text[:SHOWN]} has no type. {ADD_TYPES}")
            return self._types.read(word.type)

    def _graph(
        self,
        jaxpr: Lambda,
        elided: tuple[Word, ...],
        operands: Sequence[Type | None],
        results: Sequence[Type | None],
    ) -> Graph:
        """``operands`` and ``results`` are the caller's, and supply types that are not printed.

        An operand of None has a type that only its uses show.
        """
        scope = Variables({word: Value(self.declared(word)) for word in elided})
        scope.underscores = Underscores(jaxpr, results)
        inputs = [value for value in scope.values() if isinstance(value, Value)]
        for word in jaxpr.constants:
            scope[word.text] = self._elided_constant(word, scope)
        for place, word in enumerate(jaxpr.inputs):
            given = _at(operands, place)
            if given is None and not word.type and place < len(operands):
                with reported_at(word.place):
                    given = self._types.read(self._untyped.type_text(jaxpr, word))
            inputs.append(Value(self.declared(word, given)))
            scope.define(word, inputs[-1])
        operations = [self._operation(equation, scope) for equation in jaxpr.equations]
        graph = Graph(inputs, operations, [])
        for place, word in enumerate(jaxpr.outputs):
            wanted = _at(results, place)
            if word.text == "_":
                value, doubtful = scope.underscores.result(word, wanted)
                if doubtful:
                    self._doubtful.add((graph, place))
                graph.outputs.append(value)
            else:
                graph.outputs.append(self._atom(word, scope) or self._bare(word, [wanted]))
        if any(operation.effectful for operation in operations):
            self._effectful.add(graph)
        return graph

    def _elided_constant(self, word: Word, scope: Variables) -> Atom:
        return self.known.get(word) or scope[word]

    def _atom(self, word: Word, scope: Variables) -> Atom | None:
        """An operand, or None for a literal with no type."""
        if word.text == ELIDED:
            return self._elided_constant(word, scope)
        if word.text == "_" and not word.type:
            return scope.underscores.operand(word)
        if word.text in scope and not (word.type and word.text in LITERAL_NAMES):
            atom = scope[word.text]
            if word.text in LITERAL_NAMES and isinstance(atom, Value):
                self._homonyms[atom] += 1
            if word.type and self.declared(word) != atom.type:
                raise Malformed(f"{word.text} is already defined, as {atom.type}.", word.place)
            return atom
        if is_name(word):
            cure = "Is `=` missing after it?" if word.type else "Is a part of the jaxpr missing?"
            raise Malformed(f"the variable {word.text[:SHOWN]} is not defined. {cure}", word.place)
        if not word.type:
            return None
        self._typed_literals = True
        with reported_at(word.place):
            return literal(word.text, self.declared(word))

    def _bare(self, word: Word, candidates: Sequence[Type | None]) -> Constant:
        with reported_at(word.place):
            return literal(
                word.text, inference.literal_type(word.text, candidates, self._types.wide)
            )

    def _operation(self, equation: Equation, scope: Variables) -> Operation:
        with reported_at(equation.place, equation.primitive):
            pending = self._pending(equation, scope)
            modernise(pending)
            primitive, params = normalise(
                pending.primitive, pending.params, pending.inputs, pending.outputs
            )
            is_open = not self._definitions.knows(primitive)
            if is_open:
                self.left_open[primitive] = None
                primitive, params = (
                    OPEN_CALL,
                    open_call_parameters(primitive, _as_printed(equation, params)),
                )
            elif pending.has_guessed_types:
                guess = Operation(primitive, pending.inputs, pending.outputs, params, printed=True)
                for value, type_ in zip(
                    pending.outputs, self._definitions.result_types(guess), strict=True
                ):
                    value.type = type_
        for key, value in params.items():
            if isinstance(value, Unreadable):
                place = next((p.place for p in equation.parameters if p.key == key), equation.place)
                raise Malformed(
                    f"{equation.primitive} cannot take {key}={value.text[:SHOWN]}.", place
                )
        self.losses |= pending.losses
        if (graph := params.get("graph")) and "name" in pending.params:
            graph.library = is_jax_function(pending.params["name"])
        if graph and primitive in ("custom_jvp_call", "custom_vjp_call"):
            rule = next((p.text for p in equation.parameters if p.key == "jvp"), None)
            is_jitted = [op.primitive for op in graph.operations] == ["jit"]
            graph.library = primitive == "custom_jvp_call" and has_jax_rule(
                graph.name or "", rule, is_jitted
            )
        first_line = (equation.results[0] if equation.results else equation).place.line
        origin = Origin(self._path, _span(equation), printed=True)
        operation = Operation(
            primitive, pending.inputs, pending.outputs, params, origin, printed=True
        )
        operation.backward = first_line in self._backward
        operation.effectful = (
            primitive in _EFFECTFUL
            or is_open
            or primitive.endswith("_mpi")
            or not pending.outputs
            or any(inner in self._effectful for inner in subgraphs(operation))
            or (equation.primitive == "xla_pmap" and bool(self._effectful))
        )
        for position, word in enumerate(equation.results):
            scope.define(word, pending.outputs[position], (graph, position) in self._doubtful)
        return operation

    def _pending(self, equation: Equation, scope: Variables) -> PendingEquation:
        primitive = equation.primitive
        atoms = [self._atom(word, scope) for word in equation.operands]
        operands = [atom.type if atom else None for atom in atoms]
        results = [self.declared(word) if word.type else None for word in equation.results]
        params, needed = self._parameters(equation, operands, results)
        skipped = {key: len(elided) for key, elided in needed.items()}
        takers = [] if all(atoms) else inference.receivers(primitive, params, skipped)
        inputs = [
            atom
            or self._bare(
                word,
                [_at(takers, place)]
                if takers
                else inference.neighbours(primitive, place, operands, results),
            )
            for place, (atom, word) in enumerate(zip(atoms, equation.operands, strict=True))
        ]
        inferred: Sequence[Type | None] = []
        if None in results:
            inferred = inference.result_types(primitive, params, [a.type for a in inputs]) or []
        if is_guessed := None in results and not inferred and bool(inputs):
            inferred = [inputs[0].type] * len(results)  # An open call keeps this guess.
        outputs = [
            Value(self.declared(word, _at(inferred, place)))
            for place, word in enumerate(equation.results)
        ]
        pending = PendingEquation(primitive, params, inputs, outputs, has_guessed_types=is_guessed)
        if equation.view:
            read_view(pending, equation.view, lambda name: self._index(name, equation, scope))
        if any(needed.values()):
            pass_on(
                pending, {key: [scope[word] for word in elided] for key, elided in needed.items()}
            )
        return pending

    def _index(self, name: str, equation: Equation, scope: Variables) -> Atom:
        word = Word(name, "", equation.place)
        return self._atom(word, scope) or self._bare(word, [])

    def _parameters(
        self, equation: Equation, operands: list[Type | None], results: list[Type | None]
    ) -> tuple[dict[str, Any], dict[str, tuple[Word, ...]]]:
        """The parameters and, for each that holds jaxprs, the left-out constants that they need."""
        params: dict[str, Any] = {}
        needed: dict[str, tuple[Word, ...]] = {}
        name = next((p.text for p in equation.parameters if p.key == "name"), None)
        # Those that hold jaxprs come last, as the others say which operands a jaxpr takes.
        for parameter in sorted(equation.parameters, key=lambda x: x.place in self._nesting.held):
            key = parameter.key
            if key in params:
                raise Malformed(f"the parameter {key} is given twice.", parameter.place)
            jaxprs = self._nesting.held.get(parameter.place)
            if jaxprs is None:
                params[key] = self._parameter_reader.read(key, parameter.text)
                continue
            elided = tuple(word for word in self._nesting.needs(jaxprs) if word not in self.known)
            needed[key] = elided
            graphs = tuple(
                jaxpr
                and self._shared(
                    jaxpr, elided, name, _taken(equation, key, params, operands, jaxpr), results
                )
                for jaxpr in jaxprs
            )
            (params[key],) = [graphs] if key.endswith("s") else graphs
        return params, needed

    def _shared(
        self,
        jaxpr: Lambda,
        elided: tuple[Word, ...],
        name: str | None,
        operands: list[Type | None],
        results: list[Type | None],
    ) -> Graph:
        """One graph for all the uses of a hoisted jaxpr."""
        key = jaxpr, elided, name
        if key not in self._graphs:
            self._graphs[key] = self._graph(jaxpr, elided, operands, results)
        return self._graphs[key]


def _taken(
    equation: Equation, key: str, params: dict[str, Any], operands: list[Type | None], jaxpr: Lambda
) -> list[Type | None]:
    """The types of the inputs of the jaxpr in the parameter ``key``, as far as they are known."""
    passed = inference.passed(equation.primitive, key, params, operands, jaxpr)
    return [inference.without_axis(type_, axis) for type_, axis in passed]


def _as_printed(equation: Equation, params: dict[str, Any]) -> dict[str, object]:
    """The parameters, with its text in place of each that is no graph and no plain literal."""
    texts = {parameter.key: parameter.text for parameter in equation.parameters}

    def is_plain(value: object) -> bool:
        if type(value) is tuple:
            return all(map(is_plain, value))
        return value is None or isinstance(value, (int, float, str, np.dtype, Graph))

    return {key: x if is_plain(x) else texts.get(key, "") for key, x in params.items()}


def _span(equation: Equation) -> Span:
    """From the primitive to the last operand, or the primitive alone if they are on two lines."""
    line, column = equation.place
    end = column + (len(equation.view) or len(equation.primitive))
    if equation.operands and (last := equation.operands[-1]).place.line == line:
        end = max(end, last.place.column + len(":".join(filter(None, (last.text, last.type)))))
    return Span(line, line, column - 1, end - 1)


def _at(types: Sequence[Type | None], place: int) -> Type | None:
    return types[place] if place < len(types) else None
