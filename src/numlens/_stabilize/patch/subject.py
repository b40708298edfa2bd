"""Repairing a function by changing its source, and tracing it again after each change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numlens._errors import NumlensError
from numlens._explain.blame.cause import Cause
from numlens._explain.blame.underlying import lost_epsilon
from numlens._explain.diagnosis import Diagnosis, FaultFinder
from numlens._explain.faults import Repair
from numlens._explain.shadow.frames import given
from numlens._ir import Graph, all_operations
from numlens._stabilize import thresholds
from numlens._stabilize.patch import loading, overlay, trial
from numlens._stabilize.patch.changes import Changes
from numlens._stabilize.patch.files import SourceFile
from numlens._stabilize.patch.loops import loop_patched
from numlens._stabilize.patch.writing import OtherPlace, OutOfReach, patched
from numlens._stabilize.patch.written import Files, mark_named_numbers
from numlens._stabilize.search.inlined import InlinedProgram, differentiates
from numlens._stabilize.search.primal import RepairTarget
from numlens._stabilize.search.proposal import LoopPatch, Proposal
from numlens._stabilize.search.slopes import slope_error


class Unwritten(NamedTuple):
    """A repair that no patch was found for. ``other`` is a second function's place in it."""

    repair: Repair
    other: OtherPlace | None = None


def written(proposal: Proposal, files: Files, must_be_tried: bool) -> SourceFile | Unwritten:
    """A proposal as a patch, unless its text fails the trial, or must have one and cannot."""
    if proposal.patch is None:
        return Unwritten(proposal.repair)
    try:
        if isinstance(proposal.patch, LoopPatch):  # It spells no formula anew, so needs no trial.
            return loop_patched(proposal.patch, files)
        result = patched(proposal.patch, files)
    except OutOfReach as error:
        return Unwritten(proposal.repair, error.other)
    verdict = trial.agrees(result, signed=not proposal.assumes_positive)
    passes = not must_be_tried if verdict is None else verdict
    return result.file if passes else Unwritten(proposal.repair)


def needs_source(graph: Graph, causes: Iterable[Cause]) -> bool:
    """Whether a repair must be made in the source, and traced from that.

    Only the source has the function inside a step's own gradient, or an epsilon that was lost.
    """
    is_mapped = any(operation.primitive == "shard_map" for operation in all_operations(graph))
    return differentiates(graph) or is_mapped or any(map(lost_epsilon, causes))


def opened(graph: Graph, files: Files) -> InlinedProgram:
    """A program in which to look for rewrites that will be written as source."""
    program = InlinedProgram(graph, for_source=True)
    mark_named_numbers(all_operations(program.graph), files)
    return program


def float_inputs(graph: Graph) -> list[int]:
    return [n for n, value in enumerate(graph.inputs) if value.type.family == "float"]


class SourceSubject:
    """Implements ``search.subject.Subject``. ``changes`` has the patched files."""

    def __init__(self, target: RepairTarget, fault_finder: FaultFinder) -> None:
        self.changes = Changes()
        self.unwritten: list[Unwritten] = []
        self._first, self._fault_finder = target, fault_finder
        self._takes_signs = True  # Whether the patches so far are right for negative inputs too.
        self._use(target)

    def _use(self, target: RepairTarget) -> None:
        self.target, self.whole = target, target.whole.graph
        self.program = opened(target.primal.graph, self.changes.current)
        # Which inputs a gradient inside is taken by does not show, so any may be.
        is_inside = self.program.skips_backward
        self.active = float_inputs(target.primal.graph) if is_inside else target.active()

    def diagnose(self, leaves: Sequence[ArrayLike] | None = None) -> Diagnosis:
        with overlay.shown(self.changes.versions()):
            return self._fault_finder.diagnose(self.whole, leaves)

    def apply(self, proposal: Proposal) -> Callable[[], None] | None:
        changes, before = self.changes, (self.target, dict(self.changes.changed))

        def undo() -> None:
            changes.changed = before[1]
            self._use(before[0])

        result = written(proposal, changes.current, must_be_tried=False)
        if isinstance(result, Unwritten):
            self.unwritten.append(result)
            return None
        changes.changed[result.path] = result
        signed = self._takes_signs and not proposal.assumes_positive
        with suppress(NumlensError):
            with loading.running(changes.pairs()), overlay.shown(changes.versions()):
                self._use(RepairTarget(self._first.call))
            if self._agrees_at_ordinary_inputs(signed):
                self._takes_signs = signed
                return undo
        undo()
        self.unwritten.append(Unwritten(proposal.repair))
        return None

    def slope_error(self, proposal: Proposal, inputs: Sequence[ArrayLike]) -> float:
        if self.program.skips_backward:
            return np.nan if proposal.is_plainly_right else np.inf
        repaired = self.target.runnable(self.target.primal.graph)
        return slope_error(self._first.primal.graph, repaired, inputs, self.active)

    def _agrees_at_ordinary_inputs(self, signed: bool) -> bool:
        """Whether the patched function gives what the original should, in the same types."""
        first = self._first.whole.graph
        sides = [[x.type.dtype_shape for x in (*g.inputs, *g.outputs)] for g in (first, self.whole)]
        if sides[0] != sides[1]:
            return False
        for leaves in self._ordinary_inputs(signed):
            old, new = self._fault_finder.diagnose(first, leaves), self.diagnose(leaves)
            for right, result in zip(old.symptoms.results, new.symptoms.results, strict=True):
                was_right = np.isfinite(right.got) & np.isfinite(right.want) & ~right.inaccurate
                allowed = thresholds.PATCH_TOLERANCES * right.precision.tolerance * right.scale
                if not (np.abs(result.got - right.want) <= allowed + right.precision.floor)[
                    was_right
                ].all():
                    return False
        return True

    def _ordinary_inputs(self, signed: bool) -> Iterator[list[np.ndarray]]:
        """The arguments with everyday floats."""
        random, inputs = np.random.default_rng(0), self.whole.inputs
        leaves = list(map(given, self._fault_finder.leaves, inputs))
        for low in trial.lower_bounds(signed):
            yield [
                random.uniform(low, 1, leaf.shape).astype(leaf.dtype)
                if value.type.family == "float"
                else leaf
                for leaf, value in zip(leaves, inputs, strict=True)
            ]
