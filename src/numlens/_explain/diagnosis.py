"""Running a graph at its arguments, and finding the faults that reach its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from numlens._errors import NumlensError
from numlens._explain import jax_backend
from numlens._explain.blame.cause import Cause
from numlens._explain.blame.formulas import name_of
from numlens._explain.blame.points import RunPoint
from numlens._explain.blame.symptoms import Symptoms
from numlens._explain.blame.wording import describe, located
from numlens._explain.faults import Fault, FaultKind
from numlens._explain.shadow.backend import Backend
from numlens._explain.shadow.budget import require_room, system_for
from numlens._explain.shadow.frames import ShadowFrame, given, paired
from numlens._explain.shadow.fusing import FusingBackend
from numlens._explain.shadow.primitives import OPAQUE
from numlens._explain.zeroed_slopes import zeroed_slopes
from numlens._ir import Graph, all_operations, subgraphs
from numlens._phrases import few

_FUSED = (
    "under jit, a product goes into the next sum without being rounded, so numbers that should "
    "cancel do not: subtract before you scale, or clip the difference to the range it must lie in"
)
_COMPILED = (
    "the compiler rounds or orders some operations otherwise. Put jax.jit on smaller parts of the "
    "function, to see which part makes it"
)


def start(graph: Graph, args: Sequence[ArrayLike], backend: Backend = jax_backend) -> ShadowFrame:
    """Run a whole program with JAX. Call this, and use the frame, inside ``allowing_nans()``."""
    system = system_for(graph)
    inputs = zip(args, graph.inputs, strict=True)
    pairs = [paired(system, given(arg, value), value) for arg, value in inputs]
    return ShadowFrame(backend, system, graph, pairs)


@dataclass
class Diagnosis:
    """A run's faults, with what ``stabilize`` needs to repair them: the cause of each."""

    symptoms: Symptoms
    causes: list[Cause]
    faults: list[Fault]


@dataclass(frozen=True)
class FaultFinder:
    """Diagnoses one call, and rewritten graphs of it. Use it inside ``allowing_nans()``.

    ``inputs`` and ``outputs`` name those of the graph. If the function is a derivative,
    ``differentiated`` has the places of the inputs that it is taken by. With ``blames_masks``, an
    infinity that the user wrote is a fault if it reaches the result.
    """

    title: str
    graph: Graph
    leaves: Sequence[ArrayLike]
    inputs: Sequence[str]
    outputs: Sequence[str]
    differentiated: Sequence[int] = ()
    blames_masks: bool = False

    def diagnose(
        self,
        graph: Graph | None = None,
        leaves: Sequence[ArrayLike] | None = None,
        backend: Backend = jax_backend,
    ) -> Diagnosis:
        """The faults that show in a run by single operations. The defaults are the call's own."""
        graph = graph or self.graph
        require_room(graph, self.title)
        with jax_backend.reporting_failure(self.title):
            frame = start(graph, self.leaves if leaves is None else leaves, backend)
        symptoms = Symptoms(frame, self.outputs, self.blames_masks)
        inputs = dict(zip(graph.inputs, self.inputs, strict=True))
        found = [(cause, describe(cause, inputs)) for cause in symptoms.causes()]
        # Weights that diverge overflow in many places, and one report says it all.
        repeats = [pair for pair in found if pair[1].kind == FaultKind.DIVERGENCE][1:]
        found = [pair for pair in found if not any(pair is repeat for repeat in repeats)]
        return Diagnosis(symptoms, [cause for cause, _ in found], [fault for _, fault in found])

    def hidden_faults(self, diagnosis: Diagnosis) -> list[Fault]:
        """For a run that shows no fault: those that only compiling, or a nearby point, reveals."""
        frame = diagnosis.symptoms.frame
        for _, loop in frame.endless:
            place = f" at {loop.origin.own}" if loop.origin else ""
            raise NumlensError(
                f"cannot explain {self.title}: the loop{place} never ends. Its state stops "
                "changing before its test is met. Loosen the test, or limit the number of steps."
            )
        return self.compiled_faults(diagnosis.symptoms) or zeroed_slopes(
            diagnosis.symptoms, self.differentiated
        )

    def compiled_faults(self, symptoms: Symptoms) -> list[Fault]:
        """The faults of the compiled function, if that is not finite where the plain run is."""
        frame = symptoms.frame
        with jax_backend.reporting_failure(self.title):
            args = [frame.pair(value).actual for value in self.graph.inputs]
            compiled = jax_backend.compiled_results(self.graph, args)
        for result in symptoms.results:
            array = result.actual if compiled is None else compiled[result.number]
            if np.isfinite(array).all():
                continue
            # A long loop is compiled in the plain run too, and its NaN then has no cause.
            bad = ~np.isfinite(array) & np.isfinite(result.actual)
            for place in np.flatnonzero(bad | np.isnan(array) & symptoms.has_dead_end)[:1]:
                point = RunPoint(frame, result.atom, int(place))
                name = symptoms.label(result.number, point.place)
                return self._fused_faults() or [_unplaced(point, name, array.flat[place])]
        return []

    def _fused_faults(self) -> list[Fault]:
        faults = self.diagnose(backend=FusingBackend(jax_backend)).faults
        return [
            replace(
                fault,
                kind=FaultKind.COMPILATION,
                message=f"only when compiled, {fault.message}",
                help=_FUSED,
            )
            for fault in faults
            if not np.isfinite(fault.value)
        ]


def _unplaced(point: RunPoint, name: str, value: complex) -> Fault:
    """The fault of a compiled function whose operation is not known. It is put at the call."""
    fault = Fault(
        kind=FaultKind.COMPILATION,
        primitive=point.primitive,
        message="the result is not finite only when compiled, and numlens cannot see where",
        help=_COMPILED,
        dtype=str(point.atom.type.dtype),
        output=name,
        value=float(abs(value) if np.iscomplexobj(value) else value.real),
    )
    return located(fault, point.origin or point.made().origin)


def remarks_on(frame: ShadowFrame, accuracy: bool = True) -> Iterator[str]:
    """What a run could not see, in sentences. ``accuracy`` is whether that was asked about."""
    places: dict[str, None] = {}
    for operation in all_operations(frame.graph):
        looked_into = operation.primitive == "shard_map" and frame.expansions.get(operation, True)
        origin = operation.origin
        is_users = origin is not None and not origin.installed
        if operation.primitive in OPAQUE and operation.outputs and is_users and not looked_into:
            places[f"{name_of(operation.primitive)} at {origin}"] = None
    for place in places:
        yield f"not seen: the inside of {place}. Only its results were checked."
    for _, loop in frame.endless:
        at = f" at {loop.origin.own}" if loop.origin else ""
        yield f"the loop{at} would never end, so numlens left it."
    products = filter(None, map(frame.backend.product_precision, all_operations(frame.graph)))
    for precision in dict.fromkeys(products) if accuracy else ():
        yield (
            f"float32 products run in {precision.name} here, so what follows from them may be off "
            f"by {precision.tolerance:.0%}. To judge it as float32, set "
            "JAX_DEFAULT_MATMUL_PRECISION=highest."
        )
    if accuracy and (unchecked := _no_more_precise(frame)):
        yield (
            f"not seen: lost accuracy in {unchecked}. There the shadow is only float64, as the "
            "values are, so only NaNs and infinities were checked."
        )
    if accuracy and np.isfinite(largest := frame.system.largest):
        yield (
            f"not seen: lost accuracy in arrays of more than {largest:,} elements. They were "
            "checked only for NaNs and infinities."
        )


def _no_more_precise(frame: ShadowFrame) -> str:
    """The first few of the operations whose shadow is no more precise than their values."""
    return few(
        ("the loop" if any(subgraphs(operation)) else name_of(operation.primitive))
        + (f" at {operation.origin.own}" if operation.origin else "")
        for operation in frame.no_more_precise
        if operation.primitive not in OPAQUE
    )
