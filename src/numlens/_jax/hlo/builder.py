"""From a parsed module to a graph: trace it, then give each operation its place and its names."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np

from numlens._errors import NumlensError, Unsupported
from numlens._ir import Graph, Operation, Type, While, subgraphs
from numlens._jax import internals
from numlens._jax.hlo.data import Datum
from numlens._jax.hlo.evaluation import (
    SCOPE,
    Evaluator,
    Untranslatable,
)
from numlens._jax.hlo.locations import Locations
from numlens._jax.hlo.recognition import PublicFunctions
from numlens._jax.hlo.scans import as_scan
from numlens._jax.hlo.signature import MainParameters
from numlens._jax.hlo.sources import ModuleSource
from numlens._jax.hlo.tree import Node
from numlens._jax.hlo.unknown import open_call
from numlens._jax.open_calls import OPEN_CALL
from numlens._jax.printed.library import is_jax_function
from numlens._jax.trace.custom_derivatives import Trace
from numlens._jax.trace.variables import Naming
from numlens._phrases import first_line

_LONGEST_REASON = 200


class ModuleBuilder:
    """Builds the graph of a module's main function. ``trace`` reads a function into a graph."""

    def __init__(self, source: ModuleSource, parameters: MainParameters, trace: Trace) -> None:
        self.left_open: dict[str, None] = {}  # The operations that have no definition.
        self._source, self._parameters, self._trace = source, parameters, trace
        recogniser = PublicFunctions(source.module, source.dialect, trace)
        self._evaluator = Evaluator(source.module, recogniser)
        self._locations = Locations(source.name, source.path, source.text, source.lines)
        self._naming, self._visited = Naming(), set[Graph]()
        self._origin = self._locations.in_text(1)  # Stands for any operation that has none.

    def graph(self, types: Sequence[Type], consts: Sequence[np.ndarray]) -> Graph:
        """``types`` are those of the constants that have no value, and then of the arguments."""
        parameters, evaluator = self._parameters, self._evaluator

        def main(*inputs: jax.Array) -> list[Datum]:
            given: list[jax.Array | np.ndarray] = [*consts, *inputs]
            evaluator.given = dict(zip(parameters.elided, given, strict=False))
            args = parameters.arguments(given[len(parameters.elided) :])
            return parameters.results(evaluator.arrays(parameters.body, {}, *args))

        try:
            with warnings.catch_warnings(action="ignore"):
                graph = self._trace(main, types)
        except Untranslatable as error:
            raise self._refusal(error.node, error.__cause__) from error.__cause__
        except RecursionError:
            raise NumlensError(
                f"cannot read {self._source.path}: its calls nest too deeply, or never end."
            ) from None
        self._place(graph, backward=False)
        graph.name, graph.library = None, False
        return graph

    def _refusal(self, node: Node, cause: BaseException | None) -> NumlensError:
        origin = self._locations.read(node.location).origin
        place, name = (
            origin.own if origin else None,
            node.attributes.get("call_target_name", node.name),
        )
        reason = first_line(cause)[:_LONGEST_REASON].rstrip(".") if cause else ""
        where = f"at {place}" if place else f"in {self._source.path}"
        return Unsupported(
            f"cannot write `{name}` {where}: {reason}.",
            name,
            place.path if place else None,
            place.line if place else None,
        )

    def _place(self, graph: Graph, backward: bool, is_named: bool = True) -> None:
        """Give the operations what their locations say. The graph is new, so this is in place."""
        if graph in self._visited:
            return
        self._visited.add(graph)
        for value in graph.inputs:
            value.name = value.hint = None
        used = {atom for op in graph.operations for atom in op.inputs} | set(graph.outputs)
        for place, op in enumerate(graph.operations):
            self._place_operation(op, backward)
            if op.primitive == "while" and (scan := as_scan(While(op), used.__contains__)):
                graph.operations[place] = scan
        if is_named:
            self._naming.name_values(graph)

    def _place_operation(self, op: Operation, backward: bool) -> None:
        scopes = (x for x in internals.scope_names(op.equation) if x.startswith(SCOPE))
        if number := next(scopes, "").removeprefix(SCOPE):
            origin, is_backward = self._locations.read(self._evaluator.nodes[int(number)].location)
            self._origin, backward = origin or self._origin, backward or is_backward
        op.origin, op.callee, op.backward, op.printed = self._origin, None, backward, True
        if op.equation and op.equation.primitive is open_call:
            given = op.equation.params
            op.primitive, op.params = OPEN_CALL, {key: given[key] for key in ("name", "settings")}
            op.effectful, self.left_open[given["name"]] = True, None
        for inner in subgraphs(op):
            if op.primitive in ("while", "cond", "reduce", "reduce_window"):
                inner.name, inner.library = None, False
            if not inner.library:
                # All calls share one of JAX's functions, which has the locations of the first.
                is_jax_own = op.primitive == "jit" and is_jax_function(inner.name or "")
                self._place(inner, backward, is_named=not is_jax_own)
                inner.library = is_jax_own
            op.effectful |= any(each.effectful for each in inner.operations)
