"""The parts of a graph, around a faulty operation, in which a rewrite is looked for.

A region ends at a root, which is the faulty operation or one that depends on it. Small regions
come first, since their rewrites are the easiest to read.
"""

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass

from numlens._decompiler.simplify.dead_code import live_operations
from numlens._ir import Atom, Graph, Operation, Value, frozen
from numlens._stability.algebra.expression import (
    Expr,
    is_not_negative,
    leaf,
    leaves,
    substitute,
    walk,
)
from numlens._stability.repair.lifting import Lifting, is_elementwise, is_layout, operator_of

_MOST_ROOTS = 8
_MOST_DOWNSTREAM = 40
_LONGEST_EXTENSION = 8
# How far a region reaches upstream: without, and with, reductions and moves.
_NEAR, _FAR = 7, 12
_REDUCTION_COST = 3


@dataclass
class Region:
    """An expression that gives the result of ``root``."""

    root: Operation
    expr: Expr
    values: dict[Expr, Atom]  # The value of the graph that holds each part, where one does.

    def signature(self) -> Hashable:
        """Equal for regions that differ only in which values their leaves are."""
        parts = walk(self.expr)
        return self.root.type[:2], *(
            (part.op, tuple(map(parts.index, part.args)), _parameter(part)) for part in parts
        )


def _parameter(expr: Expr) -> Hashable:
    if expr.op == "leaf":
        return expr.param.atom.type[:2], expr.param.not_negative
    return (
        (expr.param.primitive, frozen(expr.param.params))
        if expr.op in ("move", "dot")
        else expr.param
    )


class Regions:
    """The regions around one operation. ``barriers`` are values that small regions stop at."""

    def __init__(self, graph: Graph, blamed: Operation, barriers: Collection[Atom]) -> None:
        self.graph, self.blamed, self.barriers = graph, blamed, barriers
        live = live_operations(graph.operations, graph.outputs)
        self.producers: dict[Atom, Operation] = {v: op for op in live for v in op.outputs}
        self.first = _first_of_equals(live)
        self.downstream: list[Operation] = []
        if blamed in live and operator_of(blamed):
            self._follow(live)

    def _follow(self, live: list[Operation]) -> None:
        """Find the blamed operation, its twins as in ``exp(x) / sum(exp(x))``, and their users."""
        blamed = self.blamed
        reached: set[Atom] = set()
        for operation in live:
            same_line = (
                operation.origin is blamed.origin and operation.primitive == blamed.primitive
            )
            next_round = (
                same_line and not is_layout(blamed) and blamed.primitive not in ("mul", "add")
            )
            uses = not reached.isdisjoint(operation.inputs) and operator_of(operation)
            twin = [self.first[v] for v in operation.outputs] == [
                self.first[v] for v in blamed.outputs
            ]
            if uses and not next_round or twin:
                self.downstream.append(operation)
                reached.update(operation.outputs)
            if len(self.downstream) == _MOST_DOWNSTREAM:
                return

    def each(
        self, masks_first: bool, spoilt: Callable[[Atom], bool] = lambda atom: False
    ) -> Iterator[Region]:
        """A small region is passed over if a leaf is ``spoilt``: nothing in it can mend that."""
        floats = [op for op in self.downstream if op.type.family == "float"]
        ends = [op for op in floats if op.primitive != "broadcast_in_dim"]
        extended = list(dict.fromkeys(map(self._extended, ends)))[:_MOST_ROOTS]
        masks = (
            [op for op in floats if op.primitive in ("select_n", "max", "min")][:3]
            if masks_first
            else []
        )
        seen: set[Expr] = set()
        for root in dict.fromkeys([*masks, *extended, *ends[:3]]):
            near = self._region(root, far=False)
            small = [
                r
                for r in (self._trimmed(near), near)
                if not any(spoilt(x.param.atom) for x in leaves(r.expr))
            ]
            for region in (*small, self._region(root, far=True)):
                if region.expr not in seen and region.expr.args:
                    seen.add(region.expr)
                    yield region

    def _extended(self, root: Operation) -> Operation:
        """The last operation that takes the root further and brings in no other variable.

        So ``1 - cos(x)`` is repaired together with the ``/ x ** 2`` that follows it.
        """
        variables = set(leaves(self._region(root, far=False).expr))
        reached: set[Atom] = set(root.outputs)
        steps = 0
        for operation in self.downstream[self.downstream.index(root) + 1 :]:
            if reached.isdisjoint(operation.inputs) or operation.type.family != "float":
                continue
            if not is_elementwise(operation) or steps == _LONGEST_EXTENSION:
                continue
            if variables.issuperset(leaves(self._region(operation, far=False).expr)):
                reached.update(operation.outputs)
                steps += 1
                root = root if operation.primitive == "broadcast_in_dim" else operation
        return root

    def _region(self, root: Operation, far: bool) -> Region:
        full = _FAR if far else _NEAR
        budgets = {root: full}
        pending = [root]
        while pending:
            operation = pending.pop()
            for atom in operation.inputs:
                producer = self.producers.get(atom)
                if producer is None or not operator_of(producer):
                    continue
                if producer in self.downstream:
                    left = full
                elif not far and (atom in self.barriers or not is_elementwise(producer)):
                    continue
                else:
                    cost = (
                        0
                        if is_layout(producer)
                        else 1
                        if is_elementwise(producer)
                        else _REDUCTION_COST
                    )
                    left = budgets[operation] - cost
                if left > budgets.get(producer, -1):
                    budgets[producer] = left
                    pending.append(producer)
        lifting = Lifting(self.graph, budgets, self.producers, self.first)
        return Region(root, lifting.of(root.outputs[0]), lifting.values)

    def _trimmed(self, region: Region) -> Region:
        """The region, with a leaf for each stretch of arithmetic that only feeds the formula."""
        parts = walk(region.expr)
        downstream = {value for operation in self.downstream for value in operation.outputs}
        blamed = next((p.op for p in parts if region.values.get(p) in self.blamed.outputs), None)
        cuts: dict[Expr, Expr] = {}
        for part in parts[:-1]:
            if part not in region.values or not part.args or not _is_feeder(part, blamed):
                continue
            cone = walk(part)
            others = walk(region.expr, stop=lambda expr, part=part: expr is part)  # type: ignore[misc]
            private = set(others).isdisjoint(leaves(part))
            if private and downstream.isdisjoint(region.values.get(inner) for inner in cone):
                cuts[part] = leaf(region.values[part], is_not_negative(part))
        if not cuts:
            return region
        values = {substitute(part, cuts): atom for part, atom in region.values.items()}
        return Region(region.root, substitute(region.expr, cuts), values)


def _first_of_equals(operations: list[Operation]) -> dict[Atom, Atom]:
    """For each value, the first that is computed in the same way: ``norm(x)`` written twice."""
    first: dict[Atom, Atom] = {}
    seen: dict[Hashable, Operation] = {}
    for operation in operations:
        inputs = tuple(
            first.get(x, x) if isinstance(x, Value) or not x.is_scalar else frozen(x)
            for x in operation.inputs
        )
        key = (
            (operation.primitive, inputs, frozen(operation.params))
            if operator_of(operation)
            else operation
        )
        first.update(zip(operation.outputs, seen.setdefault(key, operation).outputs, strict=True))
    return first


def _is_feeder(part: Expr, blamed: str | None) -> bool:
    if part.op not in ("add", "sub", "mul", "div") or len(leaves(part)) < 2:
        return False
    shifted = part.op == "sub" and part.args[0].shape != part.args[1].shape
    if shifted or any(arg.op == "number" for arg in part.args):
        return False
    return all(
        inner.op != blamed and inner.op not in ("exp", "sqrt", "pow") for inner in walk(part)
    )
