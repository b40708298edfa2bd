"""A region around the fault, rewritten by the rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from numlens._explain.faults import FaultKind, Repair
from numlens._explain.precision import precision_of
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Atom, Graph
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr, is_not_negative, leaves, substitutions, walk
from numlens._stabilize.search.beam import Candidate, Search
from numlens._stabilize.search.error_curve import error_curve
from numlens._stabilize.search.evaluation import RegionFunction
from numlens._stabilize.search.locate import LocatedFault, SuspectOperation
from numlens._stabilize.search.proposal import Patch, Proposal, Replacement
from numlens._stabilize.search.regions import Region, Regions
from numlens._stabilize.search.samples import seeds_of
from numlens._stabilize.search.scoring import Scorer
from numlens._stabilize.search.splicing import splice_patch

_ROOTS = ("sqrt", "cbrt", "acos", "asin", "acosh")


def region_rewrites(located: LocatedFault) -> Iterator[Proposal]:
    """The winner of each region's search. Those that solve their region come first."""
    if located.cause.kind in (FaultKind.LINEAR_ALGEBRA, FaultKind.INPUT):
        return
    put_off = []
    for rewrite in _winners(located):
        # At other arguments than the user's, no convention gives a slope to what has no value.
        is_extra = located.nearby and any(s.convention == "slope" for s in rewrite.winner.steps)
        if (
            is_extra or any(s.needs_mask for s in rewrite.winner.steps)
        ) and located.has_nan_value():
            continue
        if rewrite.solves and not rewrite.may_be_bettered:
            yield rewrite.proposal()
        else:
            put_off.append(rewrite)
    yield from (rewrite.proposal() for rewrite in sorted(put_off, key=lambda r: not r.solves))


@dataclass
class RegionRewrite:
    """A rewrite of a region that has won its search."""

    located: LocatedFault
    suspect: SuspectOperation
    region: Region
    search: Search
    winner: Candidate

    @property
    def solves(self) -> bool:
        return self.search.solves(self.winner)

    @property
    def may_be_bettered(self) -> bool:
        """Whether a larger region is likely to give a plainer repair.

        That may hold the mask itself, and so need no convention. Or it may hold all of a sum, where
        this one only has the rounding at its end.
        """
        if self.located.cause.kind == FaultKind.MASKED_BRANCH and self.winner.convention:
            return True
        return (
            self.suspect.operation.primitive == "convert_element_type" and self.region.elementwise
        )

    def proposal(self) -> Proposal:
        steps = self.winner.steps
        reasons = (f"by convention, {s.reason}" if s.convention else s.reason for s in steps)
        before, after = self.search.errors_at_seeds(self.winner)
        repair = Repair(
            fault=self.located.fault,
            rules=tuple(dict.fromkeys(step.rule for step in steps)),
            description="; ".join(dict.fromkeys(reasons)),
            convention=self.winner.convention,
            nearby=self.located.nearby,
            error_before=before,
            error_after=after,
        )
        chose_slope = any(step.convention == "slope" or step.claims_limit for step in steps)
        curve = partial(error_curve, self.search.scorer, self.winner.expr)
        # The slope of a norm at 0 is 0 by custom. That of any other root may hide a pole.
        roots = (part for part in walk(self.region.expr) if part.op in _ROOTS)
        is_plain = "zero-slope" not in repair.rules or all(
            is_not_negative(x.args[0]) for x in roots
        )
        positive = any(step.assumes for step in steps)
        return Proposal(
            repair,
            self._apply,
            chose_slope,
            self._patch(),
            curve,
            is_plain,
            assumes_positive=positive,
        )

    def _patch(self) -> Patch:
        expr = self.winner.expr
        names = {part: self.winner.names[part] for part in walk(expr) if part in self.winner.names}
        return Patch(self.suspect.body.graph, [Replacement(self.region.root, expr)], names)

    def _apply(self) -> None:
        """Rewrite the region, and the same formula wherever else its line was run."""
        blamed, winner = self.suspect.operation, self.winner
        others = self.located.operations(blamed.primitive)
        self._splice(self.suspect.body.graph, self.region, winner.expr, winner.names)
        signature, pattern = self.region.signature(), leaves(self.region.expr)
        for operation, body in others:
            if operation is blamed:
                continue
            regions = Regions(body.graph, operation, self.located.program)
            found = regions.each(self.search.kind == FaultKind.MASKED_BRANCH)
            for region in islice(found, thresholds.MOST_REPEATED_REGIONS):
                if region.signature() == signature:
                    bound = dict(zip(pattern, leaves(region.expr), strict=True))
                    became = substitutions(winner.expr, bound)
                    names = {became[e]: name for e, name in winner.names.items() if e in became}
                    self._splice(body.graph, region, became[winner.expr], names)
                    break

    def _splice(self, graph: Graph, region: Region, expr: Expr, names: Mapping[Expr, str]) -> None:
        """Compute the region's result as ``expr``, reusing the parts that the graph has."""
        patch = Patch(graph, [Replacement(region.root, expr)], names)
        splice_patch(self.located.program, patch, region.values)


def _winners(located: LocatedFault) -> Iterator[RegionRewrite]:
    """Search the regions around each suspect, smallest first."""
    kind = located.cause.kind
    is_missing_data = located.cause.root_kind == FaultKind.INPUT
    searches = thresholds.NEARBY_SEARCHES if located.nearby else thresholds.SEARCHES
    for suspect in located.suspects():
        operation, body, frame = suspect
        regions = Regions(body.graph, operation, located.program)
        for region in regions.each(kind == FaultKind.MASKED_BRANCH, partial(_is_spoilt, frame)):
            if not leaves(region.expr) or not (seeds := seeds_of(region, frame, is_missing_data)):
                continue
            located.budget.check()
            function = RegionFunction(region, body.active, located.budget)
            strict = kind == FaultKind.CANCELLATION
            scorer = Scorer(function, function.samples(seeds), len(seeds), strict)
            search = Search(scorer, kind, bool(located.active), located.conventions, located.budget)
            if winner := search.best():
                yield RegionRewrite(located, suspect, region, search, winner)
            searches -= bool(search.failing_seeds.size)
            if not searches:
                return


def _is_spoilt(frame: ShadowFrame, atom: Atom) -> bool:
    """Whether a value has overflowed, or has underflowed to zero."""
    if atom.type.family != "float":
        return False
    got, want = frame.views(atom)
    vanished = (got == 0) & (want != 0) & (np.abs(want) < precision_of(atom.type.dtype).tiny)
    return bool((vanished | ~np.isfinite(got) & np.isfinite(want)).any())
