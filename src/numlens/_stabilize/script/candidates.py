"""The patches that may mend the faults of one call in a script. Only a rerun can tell."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from numlens._explain.diagnosis import FaultFinder
from numlens._explain.faults import Repair
from numlens._explain.report import line_of
from numlens._stabilize import thresholds
from numlens._stabilize.patch.changes import Changes
from numlens._stabilize.patch.overlay import Versions
from numlens._stabilize.patch.subject import Unwritten, float_inputs, opened, written
from numlens._stabilize.search.budget import Budget, OutOfTime
from numlens._stabilize.search.driver import proposals_for
from numlens._stabilize.search.locate import LocatedFault
from numlens._watch.session import CausedFault


class ScriptPatch(NamedTuple):
    """``data`` is the file at ``path`` with the repair made. ``prepares`` is the proposal's."""

    repair: Repair
    path: str
    data: bytes
    prepares: bool


@dataclass
class Candidates:
    """``patches`` are best first. With ``timed_out``, the search was cut short."""

    patches: list[ScriptPatch] = field(default_factory=list)
    unwritten: list[Unwritten] = field(default_factory=list)
    timed_out: bool = False


def candidates_for(
    finder: FaultFinder, faults: Sequence[CausedFault], versions: Versions, budget: Budget
) -> Candidates:
    """For the first of the faults that has any. ``versions`` are the files as they were run."""
    found, files = Candidates(), Changes(versions).current
    program = opened(finder.graph, files)
    active = float_inputs(finder.graph) if program.skips_backward else []

    def patches(located: LocatedFault) -> Iterator[ScriptPatch]:
        seen = set()
        for proposal in proposals_for(located):
            if proposal.needs_slope_check and not proposal.is_plainly_right:
                continue
            result = written(proposal, files, must_be_tried=True)
            if isinstance(result, Unwritten):
                found.unwritten.append(result)
                if result.other and proposal.is_only_cure:
                    return
            elif result.data not in seen:
                seen.add(result.data)
                yield ScriptPatch(proposal.repair, result.path, result.data, proposal.prepares)

    with suppress(OutOfTime):
        for cause, fault in faults:
            budget.task = f"searching for a repair at {line_of(fault)}"
            located = LocatedFault(cause, fault, program, finder.leaves, active, budget=budget)
            for patch in islice(patches(located), thresholds.MOST_SCRIPT_PATCHES):
                found.patches.append(patch)
                budget.end_within(thresholds.SPARE_PATCH_SECONDS)
            if found.patches:
                break
    found.timed_out = budget.is_spent and not found.patches
    return found
