"""A product or a recurrence that a loop accumulates, until it underflows or overflows.

If the step is linear, the carry is divided by its size after each step, and the logarithms of those
sizes are summed, as in the scaled forward algorithm. Signs and zeros need no care then. Any other
carry that cannot be negative is held as its logarithm. Either way the loop's result is then an
exponential, which the rules take into the logarithm or the quotient that follows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from numlens._decompile.execute import Operand, Runner, equations_of
from numlens._explain.faults import RANGE_FAULTS
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Graph, Operation, Scan, control_of
from numlens._ir.rewrite import dependents
from numlens._jax.trace.live import read_function
from numlens._stabilize.algebra.expression import call, is_not_negative, leaves, substitute
from numlens._stabilize.search.homogeneity import random_factors, scaled_values
from numlens._stabilize.search.lifting import is_layout, operator_of
from numlens._stabilize.search.live import LiveGraph
from numlens._stabilize.search.locate import LocatedFault, SuspectOperation
from numlens._stabilize.search.proposal import LoopPatch, Proposal

_RESCALED = (
    "the loop divides its carry by its size after each step, and sums the logarithms of those"
)
_LOGARITHM = "the loop carries the logarithm of its total"
_UNDOING = ("log", "log1p", "log2", "div")


class _Plan(NamedTuple):
    """A loop in ``parent``, and the places of the carries that change their form.

    They share one scale, which is their largest magnitude along ``axes``, and the stacked outputs
    at ``outputs`` have it too. If ``axes`` is None, they are held as logarithms.
    """

    scan: Scan
    parent: Graph
    carries: list[int]
    undone_by: Operation
    axes: tuple[int, ...] | None = None
    outputs: Sequence[int] = ()


def rescaled_loops(located: LocatedFault) -> Iterator[Proposal]:
    """One proposal for all the times that the loop around the fault was run."""
    if located.cause.root_kind not in RANGE_FAULTS:
        return
    plans = (_plan(located, suspect) for suspect in located.executed())
    if not (found := list({plan.scan.operation: plan for plan in plans if plan}.values())):
        return

    def apply() -> None:
        for plan in found:
            loop, run = plan.scan.operation, _in_logarithms if plan.axes is None else _rescaled
            graph = read_function(partial(run, plan), [atom.type for atom in loop.inputs])
            located.program.replace(plan.parent, loop, graph)

    is_logarithm = found[0].axes is None
    repair = located.repair("log-space", _LOGARITHM if is_logarithm else _RESCALED)
    yield Proposal(repair, apply, patch=_patch(found[0]), prepares=is_logarithm)


def _plan(located: LocatedFault, suspect: SuspectOperation) -> _Plan | None:
    """None unless the fault reaches a carry, and something after the loop undoes an exponential."""
    path = suspect.body.path
    if not path or not isinstance(scan := control_of(path[-1][0]), Scan):
        return None
    parent = located.live(path[-2][1] if len(path) > 1 else located.program.graph)
    body, results = scan.body, list(zip(scan.operation.outputs, scan.body.outputs, strict=True))
    carried, stacked = scan.split_results(results)
    # What only a backward pass reads is computed again once the source is changed.
    used = [pair for pair in stacked if parent.users[pair[0]] or pair[0] in parent.graph.outputs]
    live = LiveGraph(Graph(body.inputs, body.operations, [atom for _, atom in carried + used]))
    spoilt = live.following(suspect.operation.outputs)
    carries = [n for n, (_, atom) in enumerate(carried) if atom in spoilt]
    shapes = {carried[n][1].type.shape for n in carries}
    if len(shapes) != 1 or any(carried[n][1].type.family != "float" for n in carries):
        return None
    later = dependents(parent.operations, [value for value, _ in carried + used])
    if (undone_by := next((each for each in later if each.primitive in _UNDOING), None)) is None:
        return None
    [shape], plan = shapes, _Plan(scan, parent.graph, carries, undone_by)
    # There are as many scales as the step keeps apart, but only one for what is summed at once.
    sums = (each for each in parent.users[carried[carries[0]][0]] if each.primitive == "reduce_sum")
    apart = min((min(each.params["axes"], default=len(shape)) for each in sums), default=len(shape))
    for kept in reversed(range(apart + 1)):
        factors = shape[:kept] + (1,) * (len(shape) - kept) if kept else ()
        if (outputs := _scaled_outputs(scan, live, suspect.frame, carries, factors)) is not None:
            outputs = [n for n in outputs if stacked[n] in used]
            return plan._replace(axes=tuple(range(kept, len(shape))), outputs=outputs)
    return plan if len(carries) == 1 and _stays_positive(scan, live, parent, carries[0]) else None


def _stays_positive(scan: Scan, live: LiveGraph, parent: LiveGraph, carry: int) -> bool:
    """Whether the forms of the start and of the step show that a carry is never negative."""
    start = parent.lifting(filter(is_layout, parent.operations)).of(scan.carries[carry])
    lifting = live.lifting(filter(operator_of, live.operations))
    before = lifting.of(scan.body_carries[carry])
    after = substitute(lifting.of(scan.body.outputs[carry]), {before: call("exp", before)})
    return is_not_negative(start) and is_not_negative(after) and before in leaves(after)


def _scaled_outputs(
    scan: Scan, live: LiveGraph, frame: ShadowFrame, carries: list[int], shape: tuple[int, ...]
) -> list[int] | None:
    """The stacked outputs that take on a factor of the carries. None unless those keep it."""
    factor = random_factors(shape)
    runs = scaled_values(live, frame, {scan.body_carries[n]: factor for n in carries})
    if runs is None:
        return None
    carried, stacked = scan.split_results(scan.body.outputs)
    scaled = [atom for atom in live.graph.outputs if atom in runs]
    fit = all(atom.type.shape == carried[carries[0]].type.shape or not shape for atom in scaled)
    if not fit or [n for n, atom in enumerate(carried) if atom in runs] != carries:
        return None
    if not all(runs[atom].differ_by(factor) for atom in scaled):
        return None
    return [n for n, atom in enumerate(stacked) if atom in runs]


def _rescaled(plan: _Plan, *args: Array) -> list[Operand]:
    """The results of the loop, computed with rescaled carries."""
    scan, (consts, initial, xs) = plan.scan, plan.scan.split_operands(args)
    is_single = len(plan.axes or ()) == initial[plan.carries[0]].ndim

    def size_of(carries: Sequence[Operand]) -> Array:
        size = reduce(jnp.maximum, (jnp.abs(carries[n]) for n in plan.carries))
        return size.max(plan.axes, keepdims=not is_single) if plan.axes else size

    def step(
        state: tuple[list[Operand], Array], row: list[Array]
    ) -> tuple[tuple[list[Operand], Array], tuple[list[Operand], Array]]:
        carries, log_scale = state
        carries, ys = _step(scan, [*consts, *carries, *row])
        size = lax.stop_gradient(size_of(carries))
        scale = jnp.where(size > 0, size, 1)
        carries = [x / scale if n in plan.carries else x for n, x in enumerate(carries)]
        return (carries, log_scale + jnp.log(scale)), (ys, log_scale)

    start: tuple[list[Operand], Array] = list(initial), jnp.zeros_like(size_of(initial))
    (final, log_scale), (ys, logs) = lax.scan(step, start, xs, scan.length, scan.reverse)
    for n in plan.carries:
        final[n] = final[n] * jnp.exp(log_scale)
    for n in plan.outputs:
        ys[n] = ys[n] * jnp.exp(jnp.expand_dims(logs, range(logs.ndim, ys[n].ndim)))
    return [*final, *ys]


def _in_logarithms(plan: _Plan, *args: Array) -> list[Operand]:
    """The results of the loop, computed with the logarithm of a carry."""
    scan, (consts, initial, xs) = plan.scan, plan.scan.split_operands(args)

    def mapped(function: Callable[[Operand], Array], carries: Sequence[Operand]) -> list[Operand]:
        return [function(x) if n in plan.carries else x for n, x in enumerate(carries)]

    def step(carries: list[Operand], row: list[Array]) -> tuple[list[Operand], list[Operand]]:
        carries, ys = _step(scan, [*consts, *mapped(jnp.exp, carries), *row])
        return mapped(jnp.log, carries), ys

    final, ys = lax.scan(step, mapped(jnp.log, initial), xs, scan.length, scan.reverse)
    return [*mapped(jnp.exp, final), *ys]


def _step(scan: Scan, args: list[Operand]) -> tuple[list[Operand], list[Operand]]:
    """The carries and the outputs of one step, whose operations keep the user's lines."""
    return scan.split_results(Runner(equations_of(scan.body)).run(scan.body, args))


def _patch(plan: _Plan) -> LoopPatch | None:
    """None for a carry of several arrays, as its source does not say which is which."""
    scan, axes = plan.scan, plan.axes
    floats = [atom for atom in scan.carries if atom.type.inexact]
    if len(floats) > 1:
        return None
    scaled = LiveGraph(scan.body).following(scan.body_carries[n] for n in plan.carries)
    stacked = scan.split_results(scan.body.outputs)[1]
    stacks_carry = not scaled.isdisjoint(stacked)
    patch = LoopPatch(scan.operation, None, plan.undone_by, stacks_carry)
    if axes is None:
        return patch
    is_whole = len(axes) == len(floats[0].type.shape)
    if is_whole and len(plan.outputs) == 1:
        patch = patch._replace(scaled_rank=len(stacked[plan.outputs[0]].type.shape))
    if not axes:
        return patch._replace(size="element")
    return (
        patch._replace(size="whole" if is_whole else "row") if is_whole or len(axes) == 1 else None
    )
