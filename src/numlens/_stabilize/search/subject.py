"""What the driver repairs: a function that takes proposals, and can be explained again."""

from collections.abc import Callable, Sequence
from typing import Protocol

from numpy.typing import ArrayLike

from numlens._explain.diagnosis import Diagnosis, FaultFinder
from numlens._ir import Graph
from numlens._stabilize.search.inlined import InlinedProgram
from numlens._stabilize.search.primal import RepairTarget
from numlens._stabilize.search.proposal import Proposal
from numlens._stabilize.search.slopes import slope_error


class Subject(Protocol):
    """``program`` is the primal of ``whole``, and ``active`` are its differentiated inputs."""

    target: RepairTarget
    whole: Graph
    program: InlinedProgram
    active: list[int]

    def diagnose(self, leaves: Sequence[ArrayLike] | None = None) -> Diagnosis:
        """The faults of the whole function as it is now. By default, at the user's arguments."""

    def apply(self, proposal: Proposal) -> Callable[[], None] | None:
        """Make a change, and give a function that undoes it. None if it cannot be made."""

    def slope_error(self, proposal: Proposal, inputs: Sequence[ArrayLike]) -> float:
        """As ``slopes.slope_error``, for a proposal that has just been applied."""


class GraphSubject:
    """Changes the primal's graph, and applies the user's transformations to that again."""

    def __init__(self, target: RepairTarget, fault_finder: FaultFinder) -> None:
        self.target, self.whole, self.active = target, target.whole.graph, target.active()
        self.program = InlinedProgram(target.primal.graph)
        self._fault_finder = fault_finder

    def diagnose(self, leaves: Sequence[ArrayLike] | None = None) -> Diagnosis:
        return self._fault_finder.diagnose(self.whole, leaves)

    def apply(self, proposal: Proposal) -> Callable[[], None] | None:
        if proposal.apply is None:
            return None
        undo_splices, before = self.program.checkpoint(), self.whole

        def undo() -> None:
            undo_splices()
            self.whole = before

        proposal.apply()
        self.whole = self.target.rebuilt(self.program.graph)
        return undo

    def slope_error(self, proposal: Proposal, inputs: Sequence[ArrayLike]) -> float:
        repaired = self.target.runnable(self.program.graph)
        return slope_error(self.target.primal.graph, repaired, inputs, self.active)
