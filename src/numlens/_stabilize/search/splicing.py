"""Putting the formulas of a repair into the graph."""

from collections.abc import Mapping
from functools import partial

from numlens._ir import Atom, Graph, Value
from numlens._stabilize.algebra.expression import Expr, leaves, walk
from numlens._stabilize.algebra.numeric import as_graph
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.proposal import Patch


def splice_patch(program: InlinedProgram, patch: Patch, values: Mapping[Expr, Atom]) -> None:
    """Compute each replacement, reusing the ``values`` of the graph that hold its parts."""
    graph = patch.graph
    for root, expr, operand in patch.replacements:
        place = next(n for n, op in enumerate(graph.operations) if op.outputs == root.outputs)
        current, later = graph.operations[place], graph.operations[place + 1 :]
        not_yet = {value for operation in later for value in operation.outputs}
        known = {part: atom for part, atom in values.items() if atom not in not_yet}
        target = current if operand is None else program.copy_operand(graph, current, operand)
        make = partial(_graph_for, expr, known, patch.names, target.outputs[0])
        program.splice(graph, target, make)


def _graph_for(
    expr: Expr, values: Mapping[Expr, Atom], names: Mapping[Expr, str], result: Value, old: Value
) -> tuple[Graph, list[Atom]]:
    """A graph that computes ``result`` as ``expr``, and its arguments. ``old`` is what it was."""
    held = {part: old if atom is result else atom for part, atom in values.items()}
    held |= {leaf: leaf.atom for leaf in leaves(expr)}
    used = [part for part in walk(expr, stop=held.__contains__) if part in held]
    types = {part: held[part].type for part in used}
    return as_graph(expr, types, result.type, names), [held[part] for part in used]
