"""One array of a run's result beside its shadow, and how accurate it can be expected to be."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from numlens._explain import thresholds
from numlens._explain.precision import Precision, precision_of
from numlens._explain.shadow.backend import Backend
from numlens._explain.shadow.frames import ShadowFrame
from numlens._explain.shadow.moves import MOVES
from numlens._ir import Atom, Call, Graph, all_operations, control_of, subgraphs

_LISTED = 10_000


class ResultArray:
    """One array of floats in the result. ``precision`` is the coarsest that it went through.

    Whatever takes a copy of the array is computed only when it is asked for.
    """

    def __init__(self, frame: ShadowFrame, number: int, precision: Precision | None) -> None:
        self.frame, self.number = frame, number
        self.atom = frame.graph.outputs[number]
        self.precision = _coarsest([precision_of(self.atom.type.dtype), precision])
        self.actual, shadow = frame.pair(self.atom)
        self.has_shadow = shadow is not self.actual

    @cached_property
    def _views(self) -> tuple[np.ndarray, np.ndarray]:
        return self.frame.views(self.atom)

    @property
    def got(self) -> np.ndarray:
        return self._views[0]

    @property
    def want(self) -> np.ndarray:
        return self._views[1]

    @cached_property
    def gap(self) -> np.ndarray:
        """Each element's absolute error, or 0 where it or its shadow is not finite."""
        gap = np.abs(self.got - self.want)
        return np.where(np.isfinite(gap), gap, 0)

    @cached_property
    def scale(self) -> float:
        comparable = np.isfinite(self.got) & np.isfinite(self.want)
        return float(np.abs(self.want).max(initial=0, where=comparable))

    @cached_property
    def inaccurate(self) -> np.ndarray:
        allowed = self.precision.tolerance * np.abs(self.want) + self.precision.floor
        wrong: np.ndarray = self.gap > allowed
        return wrong

    def not_finite(self) -> Iterator[int]:
        """A few of the NaNs, of the infinities, and of the elements whose shadow is NaN."""
        if not np.isfinite(self.actual).all():
            yield from a_few(np.isnan(self.actual))
            yield from a_few(np.isinf(self.actual))
        if self.has_shadow:
            yield from a_few(np.isfinite(self.got) & np.isnan(self.want))

    def worst(self) -> list[int]:
        """The inaccurate elements with the largest absolute and relative errors."""
        found = np.flatnonzero(self.inaccurate)
        relative = self.gap[found] / (np.abs(self.want[found]) + self.precision.floor)
        ranks = (
            np.argsort(-size, kind="stable")[: thresholds.WORST_FOLLOWED]
            for size in (self.gap[found], relative)
        )
        return list(dict.fromkeys(int(found[n]) for rank in ranks for n in rank))


def a_few(which: np.ndarray) -> list[int]:
    """The flat positions of a few of the chosen elements, from first to last."""
    which = np.ravel(which)
    # Listing millions would take long, and then a sample of the array has enough of them.
    stride = max(int(np.count_nonzero(which)) // _LISTED, 1) | 1
    found = (
        np.flatnonzero(which[::stride]) * stride if which[::stride].any() else np.flatnonzero(which)
    )
    spread = np.linspace(0, len(found) - 1, min(len(found), thresholds.NON_FINITE_FOLLOWED))
    return [int(found[round(n)]) for n in spread]


def coarsest_precisions(
    backend: Backend, graph: Graph, given: Sequence[Precision | None] = ()
) -> list[Precision | None]:
    """For each output, the coarsest format that any number on the way to it was rounded to.

    ``given`` says the same of the inputs. Within a loop or a choice, every operation counts.
    """
    known: dict[Atom, Precision | None] = dict(zip(graph.inputs, given, strict=False))
    for operation in graph.operations:
        operands = [known.get(atom) for atom in operation.inputs]
        if isinstance(call := control_of(operation), Call):
            results = coarsest_precisions(backend, call.body, call.arguments(operands))
        else:
            inner = [op for graph in subgraphs(operation) for op in all_operations(graph)]
            made = (
                v for op in (operation, *inner) if op.primitive not in MOVES for v in op.outputs
            )
            formats = [precision_of(value.type.dtype) for value in made if value.type.inexact]
            every = [*operands, *formats, *map(backend.product_precision, (operation, *inner))]
            results = [_coarsest(every) if any(every) else None] * len(operation.outputs)
        pairs = zip(operation.outputs, results, strict=True)
        known.update((value, result) for value, result in pairs if value.type.inexact)
    return [known.get(atom) for atom in graph.outputs]


def _coarsest(precisions: Sequence[Precision | None]) -> Precision:
    return max(filter(None, precisions), key=lambda precision: precision.eps)
