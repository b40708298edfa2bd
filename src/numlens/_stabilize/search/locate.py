"""Finding a fault of the whole function in the inlined primal, where it is repaired."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from math import inf, isfinite, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numlens._explain.blame.cause import Cause
from numlens._explain.diagnosis import start
from numlens._explain.faults import Fault, Repair
from numlens._explain.shadow.frames import ShadowFrame
from numlens._explain.shadow.loops import Loop
from numlens._ir import Graph, Operation, Origin
from numlens._stabilize import thresholds
from numlens._stabilize.search.budget import Budget
from numlens._stabilize.search.inlined import InlinedProgram, NestedGraph
from numlens._stabilize.search.live import LiveGraph
from numlens._stabilize.search.regions import Regions


class SuspectOperation(NamedTuple):
    """An operation of the primal, the graph that holds it, and that graph's failing run."""

    operation: Operation
    body: NestedGraph
    frame: ShadowFrame


def site(origin: Origin | None) -> Hashable:
    """The same for one expression of the user's, in every trace of it."""
    return (origin.own.path, origin.own.span) if origin else None


@dataclass
class LocatedFault:
    """One fault, and the primal that has it when run on ``inputs``.

    ``active`` are the places of the inputs that are differentiated. A ``nearby`` fault showed only
    at related arguments. ``conventions`` says whether its repair may rest on one.
    """

    cause: Cause
    fault: Fault
    program: InlinedProgram
    inputs: Sequence[ArrayLike]
    active: Sequence[int] = ()
    nearby: bool = False
    conventions: bool = True
    budget: Budget = field(default_factory=lambda: Budget(inf))

    def repair(self, rule: str, description: str) -> Repair:
        """A repair of this fault whose errors are not measured yet."""
        before = inf if not isfinite(self.cause.symptom.got) else nan
        return Repair(
            fault=self.fault,
            rules=(rule,),
            description=description,
            nearby=self.nearby,
            error_before=before,
            error_after=nan,
        )

    def live(self, graph: Graph) -> LiveGraph:
        return LiveGraph(graph, self.program.skips_backward)

    def operations(
        self, primitive: str | None = None, origin: Origin | None = None
    ) -> list[tuple[Operation, NestedGraph]]:
        """All that the faulty source expression, or another, became each time it was traced."""
        active = [self.program.graph.inputs[place] for place in self.active]
        place = site(origin or self.cause.origin)
        return [
            (operation, body)
            for body in self.program.bodies(active)
            for operation in body.graph.operations
            if site(operation.origin) == place and primitive in (None, operation.primitive)
            if not (operation.backward and self.program.skips_backward)
        ]

    def executed(
        self, primitive: str | None = None, origin: Origin | None = None
    ) -> list[SuspectOperation]:
        """Those of ``operations`` that ran, with their run at the loop steps of the fault."""
        return [
            SuspectOperation(operation, body, frame)
            for operation, body in self.operations(primitive, origin)
            if (frame := _frame_of(body, self._run, self.cause.steps))
        ]

    def suspects(self) -> list[SuspectOperation]:
        """The operations that may be the faulty one, likeliest first.

        The likeliest has the blamed primitive and gave the same array. If one does, it is alone.
        """
        point = self.cause.primal or self.cause.point
        seen = point.frame.views(point.atom)[0]
        ranks: dict[SuspectOperation, tuple[bool, bool, int]] = {}
        for place, suspect in enumerate(self.executed()):
            operation = suspect.operation
            if operation.outputs and operation.type.family == "float":
                gave = suspect.frame.views(operation.outputs[0])[0]
                same = np.array_equal(gave, seen, equal_nan=True)
                other = operation.primitive != point.primitive
                ranks[suspect] = other, not same, place if same else -place
        ranked = sorted(ranks, key=ranks.__getitem__)
        usable = (s for s in ranked if Regions(s.body.graph, s.operation, self.program).downstream)
        found = list(islice(usable, thresholds.MOST_SUSPECTS))
        return found[:1] if found and not any(ranks[found[0]][:2]) else found

    def has_nan_value(self) -> bool:
        """Whether the primal itself gives a NaN, and not only its derivative."""
        live = self.live(self.program.graph)
        made = (value for operation in live.before_backward() for value in operation.outputs)
        ends = (x for x in made if x.type.family == "float" and live.is_end(x))
        return any(np.isnan(self._run.views(atom)[0]).any() for atom in ends)

    @cached_property
    def _run(self) -> ShadowFrame:
        return start(self.program.graph, self.inputs)


def _frame_of(body: NestedGraph, frame: ShadowFrame, steps: Sequence[int]) -> ShadowFrame | None:
    """The run of a body at the given steps of the loops around it. None if it did not run."""
    remaining = iter(steps)
    for operation, graph in body.path:
        inner = frame.inner.get(operation)
        if isinstance(inner, Loop):
            if not inner.length:
                return None
            inner = inner.frame(inner.row(min(next(remaining, 0), inner.length - 1)))
        if inner is None or inner.graph is not graph:
            return None
        frame = inner
    return frame
