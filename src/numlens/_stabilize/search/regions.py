"""The parts of a graph, around a faulty operation, in which a rewrite is looked for.

A region ends at a root, which is the faulty operation or one that depends on it. Small regions
come first, since their rewrites are the easiest to read.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import is_

from numlens._ir import Atom, Graph, Operation, frozen
from numlens._ir.rewrite import dependents
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    Expr,
    Leaf,
    is_not_negative,
    leaf,
    leaves,
    substitute,
    walk,
)
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.lifting import is_elementwise, is_layout, operator_of
from numlens._stabilize.search.live import LiveGraph


@dataclass
class Region:
    """An expression that gives the result of ``root``."""

    root: Operation
    expr: Expr
    values: dict[Expr, Atom]  # The value of the graph that holds each part, where one does.

    @property
    def elementwise(self) -> bool:
        return all(part.elementwise for part in walk(self.expr))

    def signature(self) -> Hashable:
        """Equal for regions that differ only in which values their leaves are."""
        parts = walk(self.expr)
        return self.root.type.dtype_shape, *(
            (part.op, tuple(map(parts.index, part.args)), _parameter(part)) for part in parts
        )


def _parameter(expr: Expr) -> Hashable:
    if expr.op == "leaf":
        return expr.atom.type.dtype_shape, is_not_negative(expr)
    if isinstance(expr.param, Operation):
        return expr.param.primitive, frozen(expr.param.params)
    return expr.param


class Regions:
    """The regions around one operation. Small ones stop at the values that are repaired already."""

    def __init__(self, graph: Graph, blamed: Operation, program: InlinedProgram) -> None:
        self.blamed, self.barriers = blamed, program.repaired
        self._live = live = LiveGraph(graph, program.skips_backward)
        self.producers = live.producers
        liftable = blamed in live.operations and operator_of(blamed)
        self.downstream = self._downstream(live.operations) if liftable else []

    def _downstream(self, live: list[Operation]) -> list[Operation]:
        """The blamed operation, its twins as in ``exp(x) / sum(exp(x))``, and their users."""
        blamed = self.blamed
        twins = self._live.twins(blamed)
        repeats = not is_layout(blamed) and blamed.primitive not in ("mul", "add")

        def follows(operation: Operation) -> bool:
            """The next round of an unrolled loop is another formula."""
            again = operation.origin is blamed.origin and operation.primitive == blamed.primitive
            return operator_of(operation) is not None and not (again and repeats)

        results = [twin.outputs[0] for twin in twins]
        users = islice(dependents(live, results, follows), thresholds.MOST_DOWNSTREAM)
        chosen = {*users, *twins}
        return [operation for operation in live if operation in chosen][
            : thresholds.MOST_DOWNSTREAM
        ]

    def each(
        self, masks_first: bool, spoilt: Callable[[Atom], bool] = lambda atom: False
    ) -> Iterator[Region]:
        """For each root: a trimmed region, a small one and a large one, each unless it is a repeat.

        A small region is passed over if a leaf is ``spoilt``, as nothing in it can mend that.
        """
        floats = [op for op in self.downstream if op.type.family == "float"]
        ends = [op for op in floats if op.primitive != "broadcast_in_dim"]
        extended = list(dict.fromkeys(map(self._extended, ends)))[: thresholds.MOST_ROOTS]
        masks = [op for op in floats if masks_first and op.primitive in ("select_n", "max", "min")]
        few = thresholds.MOST_SHORT_ROOTS
        seen: set[Expr] = set()
        for root in dict.fromkeys([*masks[:few], *extended, *ends[:few]]):
            near = self._region(root, far=False)
            small = [
                region
                for region in (self._trimmed(near), near)
                if not any(spoilt(x.atom) for x in leaves(region.expr))
            ]
            for region in (*small, self._region(root, far=True)):
                if region.expr not in seen and region.expr.args:
                    seen.add(region.expr)
                    yield region

    def _extended(self, root: Operation) -> Operation:
        """The last operation that takes the root further and brings in no other variable.

        So ``1 - cos(x)`` is repaired together with the ``/ x ** 2`` that follows it in the
        same function.
        """

        def variables(operation: Operation) -> set[Atom]:
            return {x.atom for x in leaves(self._region(operation, far=False).expr)}

        def continues(operation: Operation) -> bool:
            plain = operation.type.family == "float" and is_elementwise(operation)
            return plain and _function(operation) == _function(root) and variables(operation) <= own

        own = variables(root)
        chain = dependents(self.downstream, root.outputs, continues)
        steps = [root, *islice(chain, thresholds.LONGEST_EXTENSION)]
        return next(op for op in reversed(steps) if op.primitive != "broadcast_in_dim")

    def _region(self, root: Operation, far: bool) -> Region:
        """The root with all that leads to it from the fault, and what lies within reach of that."""
        full = thresholds.FAR_REACH if far else thresholds.NEAR_REACH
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
                elif not far and (atom in self.barriers or not self._is_near(producer)):
                    continue
                else:
                    left = budgets[operation] - _cost(producer)
                if left > budgets.get(producer, -1):
                    budgets[producer] = left
                    pending.append(producer)
        lifting = self._live.lifting(budgets)
        return Region(root, lifting.of(root.outputs[0]), lifting.values)

    def _is_near(self, producer: Operation) -> bool:
        """A small region is elementwise, and does not reach from the user's code into a library."""
        is_foreign, is_in_library = (
            bool(each.origin and each.origin.installed) for each in (producer, self.blamed)
        )
        return is_elementwise(producer) and (is_in_library or not is_foreign)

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
            others = walk(region.expr, stop=partial(is_, part))
            private = set(others).isdisjoint(leaves(part))
            if private and downstream.isdisjoint(region.values.get(inner) for inner in cone):
                position = leaves(part)[0].parameter(Leaf).position
                cuts[part] = leaf(region.values[part], position, is_not_negative(part))
        if not cuts:
            return region
        values = {substitute(part, cuts): atom for part, atom in region.values.items()}
        return Region(region.root, substitute(region.expr, cuts), values)


def _function(operation: Operation) -> Hashable:
    """The same for the operations of one function of the user's."""
    return operation.origin and (operation.origin.own.path, operation.origin.own.function)


def _cost(operation: Operation) -> int:
    """How much of a region's reach an operation uses up."""
    if is_layout(operation):
        return 0
    return 1 if is_elementwise(operation) else thresholds.REDUCTION_COST


def _is_feeder(part: Expr, blamed: str | None) -> bool:
    """Whether it is plain arithmetic on several variables, which no rule needs to see into."""
    if part.op not in ("add", "sub", "mul", "div") or len(leaves(part)) < 2:
        return False
    shifted = part.op == "sub" and part.args[0].shape != part.args[1].shape
    if shifted or any(arg.op == "number" for arg in part.args):
        return False
    return all(
        inner.op != blamed and inner.op not in ("exp", "sqrt", "pow") for inner in walk(part)
    )
