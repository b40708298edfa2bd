"""Retracing an idiom, and comparing its operations with those that it is meant to replace."""

import warnings
from collections.abc import Hashable, Sequence

import jax

from numlens._decompile.simplify import Simplifier
from numlens._decompile.syntax import Code, FreeName, Part, Slot
from numlens._ir import Atom, Constant, Graph, Operation, Type, Value, fingerprint, frozen
from numlens._jax.trace.live import read_function
from numlens._jax.trace.rule_equality import differentiate_alike

# Rules are compared apart, weak types are compared on the results, and sortedness is only a hint
# to the compiler.
_IGNORED = frozenset({"rule", "weak_type", "indices_are_sorted"})


class Retracer:
    """Traces each idiom once for each signature that it is proposed with."""

    def __init__(self, simplifier: Simplifier) -> None:
        self._simplifier = simplifier
        self._templates: dict[Hashable, Graph | None] = {}
        self._graph_numbers: dict[Graph, int] = {}
        self._fingerprints: dict[Hashable, int] = {}

    def confirm(self, code: Code, results: Sequence[Value]) -> set[Operation] | None:
        """The operations that ``code`` stands for, if it gives exactly these results."""
        operands: dict[Atom, int] = {}
        form = tuple([
            operands.setdefault(part.atom, len(operands)) if type(part) is Slot else part
            for part in code.parts
        ])  # fmt: skip
        types = tuple([atom.type.unplaced for atom in operands])
        key = form, types
        if key not in self._templates:
            self._templates[key] = self._trace(form, [Type(*type_) for type_ in types])
        template = self._templates[key]
        return None if template is None else self._match(template, list(operands), results)

    def _trace(self, form: tuple[Part | int, ...], types: list[Type]) -> Graph | None:
        """All of ``form`` came through the checked constructors, so running it is safe."""
        namespace = {part.text: part.value() for part in form if type(part) is FreeName}
        body = "".join(f"_{p}" if type(p) is int else str(getattr(p, "text", p)) for p in form)
        function = eval(
            f"lambda {', '.join(f'_{n}' for n in range(len(types)))}: {body}", namespace
        )
        try:
            with warnings.catch_warnings(action="error"):
                graph = read_function(lambda *args: _unpackable(function(*args)), types)
                return self._simplifier.simplify(graph)
        except Exception:  # noqa: BLE001 - a guess that JAX rejects, in whatever way, is just wrong
            return None

    def _match(
        self, template: Graph, operands: list[Atom], results: Sequence[Value]
    ) -> set[Operation] | None:
        if [atom.type.dtype_shape_weak for atom in template.outputs] != [
            value.type.dtype_shape_weak for value in results
        ]:
            return None
        bound: dict[Atom, Atom] = {}
        covered: set[Operation] = set()
        pending: list[tuple[Atom, Atom]] = list(zip(template.outputs, results, strict=True))
        while pending:
            wanted, found = pending.pop()
            if isinstance(wanted, Constant):
                if not isinstance(found, Constant) or frozen(wanted) != frozen(found):
                    return None
            elif wanted in bound:
                if bound[wanted] is not found:
                    return None
            else:
                bound[wanted] = found
                if (model := wanted.producer) is None:
                    continue
                if not isinstance(found, Value) or not self._alike(wanted, found):
                    return None
                assert found.producer is not None
                covered.add(found.producer)
                pending += zip(model.inputs, found.producer.inputs, strict=True)
        pairs = zip(template.inputs, operands, strict=True)
        complete = all(bound.get(value) is atom for value, atom in pairs)
        return covered if complete and results[0].producer in covered else None

    def _alike(self, wanted: Value, found: Value) -> bool:
        first, second = wanted.producer, found.producer
        return (
            first is not None
            and second is not None
            and first.primitive == second.primitive
            and len(first.inputs) == len(second.inputs)
            and wanted.type.dtype_shape == found.type.dtype_shape
            and first.outputs.index(wanted) == second.outputs.index(found)
            and self._settings(first) == self._settings(second)
            and differentiate_alike(first, second)
        )

    def _settings(self, operation: Operation) -> Hashable:
        params = operation.params
        if not params:
            return None
        kept = {key: value for key, value in params.items() if key not in _IGNORED}
        return frozen(kept, self._number)

    def _number(self, graph: Graph) -> int:
        if graph not in self._graph_numbers:
            numbers = self._fingerprints
            self._graph_numbers[graph] = numbers.setdefault(fingerprint(graph), len(numbers))
        return self._graph_numbers[graph]


def _unpackable(result: object) -> Sequence[object]:
    """One result must be bare and several flat, as that is how they will be assigned."""
    parts = result if isinstance(result, (tuple, list)) and len(result) > 1 else [result]
    if not all(isinstance(part, jax.Array) for part in parts):
        raise TypeError("the idiom gives its results in another structure")
    return parts
