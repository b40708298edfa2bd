"""From a parsed jaxpr to a graph."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numlens._decompiler.read.params import normalise
from numlens._decompiler.read.text import inference
from numlens._decompiler.read.text.blanks import Blanks, ambiguity
from numlens._decompiler.read.text.dialects import modernise
from numlens._decompiler.read.text.draft import Draft
from numlens._decompiler.read.text.equations import LITERAL_NAMES, is_name
from numlens._decompiler.read.text.holes import ELIDED, Structure, pass_on
from numlens._decompiler.read.text.library import is_jax_function
from numlens._decompiler.read.text.pasted import Malformed, Place
from numlens._decompiler.read.text.tree import Document, Equation, Lambda, Word
from numlens._decompiler.read.text.types import Types, literal
from numlens._decompiler.read.text.values import Unreadable, Values
from numlens._decompiler.read.text.views import read_view
from numlens._errors import NumlensError
from numlens._ir import Atom, Constant, Graph, Operation, Origin, Span, Type, Value, subgraphs


class Scope(dict[str | Word, Atom]):
    """Variables by name, and left-out constants by their word."""

    blanks: Blanks

    def define(self, word: Word, value: Value, doubtful: bool = False) -> None:
        if word.text == "_":
            self.blanks.define(value, doubtful)
        elif doubtful:
            raise ambiguity(word)
        elif word.text in self:
            raise Malformed(f"the variable {word.text[:40]} is defined twice.", word.place)
        elif word.text.isidentifier():
            self[word.text] = value
        elif word.text != "*":
            raise Malformed(f"expected a variable, but found `{word.text[:40]}`.", word.place)


_EFFECTFUL = frozenset(
    """addupdate check debug_callback debug_print empty_ref free_ref freeze get io_callback new_ref
    swap""".split()  # noqa: SIM905
)
_ASSUMED = Type(np.dtype("float32"), ())
ADD_TYPES = "Print the jaxpr with its shapes, or write in the types, as in a:f32[8,4]."


@contextmanager
def blaming(place: Place, primitive: str = "") -> Iterator[None]:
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
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        problem = f"{primitive} cannot have these operands, parameters and results: {reason}."
        raise Malformed(problem, place) from error


class Builder:
    """Builds the graphs of one text. ``known`` has the left-out constants that were given."""

    def __init__(self, document: Document, path: str, types: Types, structure: Structure) -> None:
        self.known: dict[Word, Constant] = {}
        self.losses: set[str] = set()
        self._path, self._backward = path, document.backward_lines
        self._types, self._values, self._structure = types, Values(types), structure
        self._graphs: dict[tuple[Any, ...], Graph] = {}
        self._effectful: set[Graph] = set()
        self._doubtful: set[tuple[Any, int]] = set()  # The results that may be the wrong `_`.
        self._homonyms: Counter[Value] = Counter()
        self._typed_literals = False

    def main(self, jaxpr: Lambda) -> Graph:
        untyped = [word for word in jaxpr.inputs if not word.type]
        self.losses.update(["types"] if untyped else [])
        holes = tuple(hole for hole in self._structure.holes if hole not in self.known)
        graph = self._graph(jaxpr, holes, [_ASSUMED] * len(jaxpr.inputs), [])
        # A variable with a name is used, so a lone use of `inf` is no literal.
        if not self._typed_literals and max(self._homonyms.values(), default=0) > 1:
            self.losses.add("homonym")
        return graph

    def declared(self, word: Word, otherwise: Type | None = None) -> Type:
        if not word.type and otherwise is not None:
            return otherwise
        with blaming(word.place):
            if not word.type:
                raise Malformed(f"{word.text[:40]} has no type. {ADD_TYPES}")
            return self._types.read(word.type)

    def _graph(
        self,
        jaxpr: Lambda,
        holes: tuple[Word, ...],
        operands: Sequence[Type | None],
        results: Sequence[Type | None],
    ) -> Graph:
        """``operands`` and ``results`` are the caller's, and supply types that are not printed."""
        scope = Scope({hole: Value(self.declared(hole)) for hole in holes})
        scope.blanks = Blanks(jaxpr, results)
        inputs = [value for value in scope.values() if isinstance(value, Value)]
        for word in jaxpr.constants:
            scope[word.text] = self._hole(word, scope)
        for place, word in enumerate(jaxpr.inputs):
            inputs.append(Value(self.declared(word, _at(operands, place))))
            scope.define(word, inputs[-1])
        operations = [self._operation(equation, scope) for equation in jaxpr.equations]
        graph = Graph(inputs, operations, [])
        for place, word in enumerate(jaxpr.outputs):
            wanted = _at(results, place)
            if word.text == "_":
                value, doubtful = scope.blanks.result(word, wanted)
                self._doubtful.update([(graph, place)] * doubtful)
                graph.outputs.append(value)
            else:
                graph.outputs.append(self._atom(word, scope) or self._bare(word, [wanted]))
        if any(operation.effectful for operation in operations):
            self._effectful.add(graph)
        return graph

    def _hole(self, word: Word, scope: Scope) -> Atom:
        return self.known.get(word) or scope[word]

    def _atom(self, word: Word, scope: Scope) -> Atom | None:
        """An operand, or None for a literal with no type."""
        if word.text == ELIDED:
            return self._hole(word, scope)
        if word.text == "_" and not word.type:
            return scope.blanks.operand(word)
        if word.text in scope and not (word.type and word.text in LITERAL_NAMES):
            atom = scope[word.text]
            if word.text in LITERAL_NAMES and isinstance(atom, Value):
                self._homonyms[atom] += 1
            if word.type and self.declared(word) != atom.type:
                raise Malformed(f"{word.text} is already defined, as {atom.type}.", word.place)
            return atom
        if is_name(word):
            cure = "Is `=` missing after it?" if word.type else "Is a part of the jaxpr missing?"
            raise Malformed(f"the variable {word.text[:40]} is not defined. {cure}", word.place)
        if not word.type:
            return None
        self._typed_literals = True
        with blaming(word.place):
            return literal(word.text, self.declared(word))

    def _bare(self, word: Word, candidates: Sequence[Type | None]) -> Constant:
        with blaming(word.place):
            return literal(
                word.text, inference.literal_type(word.text, candidates, self._types.wide)
            )

    def _operation(self, equation: Equation, scope: Scope) -> Operation:
        with blaming(equation.place, equation.primitive):
            draft = self._draft(equation, scope)
            modernise(draft)
            primitive, params = normalise(
                draft.primitive, draft.params, draft.inputs, draft.outputs
            )
        for key, value in params.items():
            if isinstance(value, Unreadable):
                place = next((p.place for p in equation.parameters if p.key == key), equation.place)
                raise Malformed(f"{equation.primitive} cannot take {key}={value.text[:40]}.", place)
        self.losses |= draft.losses
        if (graph := params.get("graph")) and "name" in draft.params:
            graph.library = is_jax_function(draft.params["name"])
        line, column = equation.place
        first_line = equation.results[0].place.line if equation.results else line
        origin = Origin(self._path, Span(line, line, column - 1))
        operation = Operation(primitive, draft.inputs, draft.outputs, params, origin)
        operation.backward = first_line in self._backward
        operation.effectful = (
            primitive in _EFFECTFUL
            or primitive.endswith("_mpi")
            or not draft.outputs
            or any(inner in self._effectful for inner in subgraphs(operation))
            or (equation.primitive == "xla_pmap" and bool(self._effectful))
        )
        for position, word in enumerate(equation.results):
            scope.define(word, draft.outputs[position], (graph, position) in self._doubtful)
        return operation

    def _draft(self, equation: Equation, scope: Scope) -> Draft:
        primitive = equation.primitive
        atoms = [self._atom(word, scope) for word in equation.operands]
        operands = [atom.type if atom else None for atom in atoms]
        results = [self.declared(word) if word.type else None for word in equation.results]
        params, needed = self._parameters(equation, operands, results)
        skipped = {key: len(holes) for key, holes in needed.items()}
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
        outputs = [
            Value(self.declared(word, _at(inferred, place)))
            for place, word in enumerate(equation.results)
        ]
        draft = Draft(primitive, params, inputs, outputs)
        if equation.view:
            read_view(draft, equation.view, lambda name: self._index(name, equation, scope))
        if any(needed.values()):
            pass_on(draft, {key: [scope[hole] for hole in holes] for key, holes in needed.items()})
        return draft

    def _index(self, name: str, equation: Equation, scope: Scope) -> Atom:
        word = Word(name, "", equation.place)
        return self._atom(word, scope) or self._bare(word, [])

    def _parameters(
        self, equation: Equation, operands: list[Type | None], results: list[Type | None]
    ) -> tuple[dict[str, Any], dict[str, tuple[Word, ...]]]:
        """The parameters and, for each that holds jaxprs, the left-out constants that they need."""
        params: dict[str, Any] = {}
        needed: dict[str, tuple[Word, ...]] = {}
        name = next((p.text for p in equation.parameters if p.key == "name"), None)
        if equation.primitive not in inference.DIRECT_CALLS:
            operands = []
        for parameter in equation.parameters:
            key = parameter.key
            if key in params:
                raise Malformed(f"the parameter {key} is given twice.", parameter.place)
            jaxprs = self._structure.held.get(parameter.place)
            if jaxprs is None:
                params[key] = self._values.read(key, parameter.text)
                continue
            holes = tuple(hole for hole in self._structure.needs(jaxprs) if hole not in self.known)
            needed[key] = holes
            graphs = tuple(j and self._shared(j, holes, name, operands, results) for j in jaxprs)
            (params[key],) = [graphs] if key.endswith("s") else graphs
        return params, needed

    def _shared(
        self,
        jaxpr: Lambda,
        holes: tuple[Word, ...],
        name: str | None,
        operands: list[Type | None],
        results: list[Type | None],
    ) -> Graph:
        """One graph for all the uses of a hoisted jaxpr."""
        key = jaxpr, holes, name
        if key not in self._graphs:
            self._graphs[key] = self._graph(jaxpr, holes, operands, results)
        return self._graphs[key]


def _at(types: Sequence[Type | None], place: int) -> Type | None:
    return types[place] if place < len(types) else None
