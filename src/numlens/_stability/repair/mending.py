"""Finding the rewrites that might remove one fault, and putting one into the program."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from numlens._ir import Atom, Graph, Operation, Origin, Value
from numlens._stability.algebra.expression import Expr, leaves, substitute, walk
from numlens._stability.algebra.numeric import as_graph
from numlens._stability.blame.cause import Cause
from numlens._stability.faults import FaultKind
from numlens._stability.precision import precision_of
from numlens._stability.repair.flat import Body, Flat
from numlens._stability.repair.regions import Region, Regions
from numlens._stability.repair.search import Candidate, Search
from numlens._stability.repair.spectral import Spectral, matrix_functions
from numlens._stability.repair.trial import Trial
from numlens._stability.run.frames import Frame, start
from numlens._stability.run.loops import Loop

_MOST_SUSPECTS = 3


@dataclass
class Mend:
    """A rewrite of a region that has won its search."""

    body: Body
    blamed: Operation
    region: Region
    search: Search
    candidate: Candidate


def site(origin: Origin | None) -> Hashable:
    """The same for one expression of the user's, in every trace of it."""
    return (origin.own.path, origin.own.span) if origin else None


class Mender:
    """Works on the opened primal, of which the inputs at ``active`` are differentiated."""

    def __init__(self, flat: Flat, active: Sequence[int]) -> None:
        self.flat, self._active = flat, [flat.graph.inputs[place] for place in active]

    def mends(
        self, cause: Cause, leaves: Sequence[Any], conventions: bool, searches: int
    ) -> Iterator[Mend]:
        """Those that solve their region come first. ``leaves`` are the primal's inputs."""
        doubted = []
        for mend in self._searched(cause, start(self.flat.graph, leaves), conventions, searches):
            doubtful = cause.kind == FaultKind.MASKED_BRANCH and mend.candidate.convention
            if mend.search.solves(mend.candidate) and not doubtful:
                yield mend
            else:
                doubted.append(mend)
        yield from sorted(doubted, key=lambda mend: not mend.search.solves(mend.candidate))

    def apply(self, mend: Mend) -> None:
        """Rewrite the region, and the same lines wherever else they were run."""
        signature, pattern = mend.region.signature(), leaves(mend.region.expr)
        others = self._at(mend.blamed.origin, mend.blamed.primitive)
        self._splice(mend.body.graph, mend.region, mend.candidate.expr)
        for body, operation in others:
            if operation is mend.blamed:
                continue
            regions = Regions(body.graph, operation, self.flat.repaired)
            for region in islice(regions.each(mend.search.kind == FaultKind.MASKED_BRANCH), 12):
                if region.signature() == signature:
                    bound = dict(zip(pattern, leaves(region.expr), strict=True))
                    self._splice(body.graph, region, substitute(mend.candidate.expr, bound))
                    break

    def matrix_functions(self, cause: Cause, leaves: Sequence[Any]) -> Iterator[Callable[[], None]]:
        """Ways to give a function of a matrix, written with ``eigh``, a derivative of its own."""
        run = start(self.flat.graph, leaves)
        for body, eigh in self._at(cause.origin, "eigh"):
            frame = _frame_of(body, run, cause.steps)
            if found := list(matrix_functions(body.graph, eigh, frame)) if frame else []:
                yield partial(self._splice_all, body.graph, found)

    def _splice_all(self, graph: Graph, found: list[Spectral]) -> None:
        for spectral in found:
            self.flat.splice(graph, spectral.root, partial(_as_found, spectral))

    def _searched(
        self, cause: Cause, run: Frame, conventions: bool, searches: int
    ) -> Iterator[Mend]:
        for body, operation, frame in self._suspects(cause, run):
            regions = Regions(body.graph, operation, self.flat.repaired)
            masked = cause.kind == FaultKind.MASKED_BRANCH
            for region in regions.each(masked, partial(_is_spoilt, frame)):
                trial = Trial(region, frame, body.active, cause.kind == FaultKind.CANCELLATION)
                if not trial.seeds:
                    continue
                search = Search(trial, cause.kind, bool(self._active), conventions)
                if candidate := search.best():
                    yield Mend(body, operation, region, search, candidate)
                searches -= len(trial.rows) > trial.seeds
                if not searches:
                    return

    def _at(self, origin: Origin | None, primitive: str | None) -> list[tuple[Body, Operation]]:
        return [
            (body, operation)
            for body in self.flat.bodies(self._active)
            for operation in body.graph.operations
            if site(operation.origin) == site(origin) and primitive in (None, operation.primitive)
        ]

    def _suspects(self, cause: Cause, run: Frame) -> list[tuple[Body, Operation, Frame]]:
        """Where in the primal the fault may be. The likeliest operation gave the same array."""
        point = cause.primal or cause.point
        seen = point.frame.views(point.atom)[0]
        ranked = []
        for place, (body, operation) in enumerate(self._at(cause.origin, None)):
            frame = _frame_of(body, run, cause.steps)
            if frame and operation.outputs and operation.type.family == "float":
                same = np.array_equal(frame.views(operation.outputs[0])[0], seen, equal_nan=True)
                rank = operation.primitive != point.primitive, not same, place if same else -place
                ranked.append((rank, body, operation, frame))
        ranked.sort(key=lambda entry: entry[0])
        found = list(
            islice((e for e in ranked if Regions(e[1].graph, e[2], ()).downstream), _MOST_SUSPECTS)
        )
        certain = found and not any(found[0][0][:2])
        return [entry[1:] for entry in found[: 1 if certain else None]]

    def _splice(self, graph: Graph, region: Region, expr: Expr) -> None:
        def make(old: Value) -> tuple[Graph, list[Atom]]:
            [result] = region.root.outputs
            held = {part: old if atom is result else atom for part, atom in region.values.items()}
            held |= {leaf: leaf.param.atom for leaf in leaves(expr)}
            used = [part for part in walk(expr, stop=held.__contains__) if part in held]
            types = {part: held[part].type for part in used}
            return as_graph(expr, types, result.type), [held[part] for part in used]

        self.flat.splice(graph, region.root, make)


def _as_found(spectral: Spectral, old: Value) -> tuple[Graph, list[Atom]]:
    return spectral.graph, spectral.args


def _is_spoilt(frame: Frame, atom: Atom) -> bool:
    """Whether a value has overflowed, or has underflowed to zero."""
    if atom.type.family != "float":
        return False
    got, want = frame.views(atom)
    vanished = (got == 0) & (want != 0) & (np.abs(want) < precision_of(atom.type.dtype).tiny)
    return bool((vanished | ~np.isfinite(got) & np.isfinite(want)).any())


def _frame_of(body: Body, frame: Frame, steps: Sequence[int]) -> Frame | None:
    """The run of a body at the steps where the fault was. None if it did not run."""
    rows = iter(steps)
    for operation, graph in body.path:
        inner = frame.inner.get(operation)
        if isinstance(inner, Loop):
            inner = (
                inner.frame(inner.row(min(next(rows, 0), inner.length - 1)))
                if inner.length
                else None
            )
        if inner is None or inner.graph is not graph:
            return None
        frame = inner
    return frame
