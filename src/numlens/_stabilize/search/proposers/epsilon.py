"""An epsilon that half precision rounds to zero: the formula around it is computed in float32.

The graph holds only the zero, so this repair can be made in the source alone.
"""

from collections.abc import Iterator

import numpy as np

from numlens._explain.blame.underlying import lost_epsilon
from numlens._explain.shadow.frames import ShadowFrame
from numlens._ir import Atom, Operation
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr, is_float, leaf, leaves, substitute
from numlens._stabilize.algebra.sampled import SampledRun
from numlens._stabilize.rules.scaling import widened
from numlens._stabilize.search.lifting import NamedNumber
from numlens._stabilize.search.locate import LocatedFault
from numlens._stabilize.search.proposal import Patch, Proposal, Replacement
from numlens._stabilize.search.regions import Region, Regions
from numlens._stabilize.search.samples import columns_of


def widened_epsilons(located: LocatedFault) -> Iterator[Proposal]:
    """For each region around the epsilon whose result fits the dtype again, smallest first."""
    if (guard := lost_epsilon(located.cause)) is None:
        return
    for operation, body, frame in located.executed(guard.primitive, guard.origin)[:1]:
        dtype = operation.type.dtype
        reason = (
            f"this part is computed in float32, which holds the epsilon, and rounded to {dtype}"
        )
        epsilons = [x for x in operation.inputs if isinstance(x, NamedNumber) and x.data == 0]
        regions = Regions(body.graph, operation, located.program)
        for region in regions.each(masks_first=False) if epsilons else ():
            wide = widened(_outside_reductions(region, operation))
            if _fits(wide, epsilons[0], frame, region.root.type.dtype):
                patch = Patch(body.graph, [Replacement(region.root, wide)], {})
                yield Proposal(located.repair("float32", reason), None, patch=patch)


def _outside_reductions(region: Region, guard: Operation) -> Expr:
    """The formula from the guard on, if it would begin inside a sum that JAX takes in float32."""
    inputs = leaves(region.expr)
    if all(x.atom.type.dtype == guard.type.dtype or not is_float(x) for x in inputs):
        return region.expr
    operands = (pair for pair in region.values.items() if pair[1] in guard.inputs and pair[0].args)
    return substitute(region.expr, {part: leaf(atom, len(inputs)) for part, atom in operands})


def _fits(expr: Expr, epsilon: Atom, frame: ShadowFrame, dtype: np.dtype) -> bool:
    """Whether rounding the result to ``dtype`` neither overflows nor loses the epsilon again."""
    columns = columns_of(expr, frame)
    places = [x for x in columns if x.atom is epsilon]
    one, other = (
        SampledRun(
            expr, columns | dict.fromkeys(places, np.array([value], np.float32)), True
        ).result
        for value in thresholds.STAND_IN_EPSILONS
    )
    rounded = one.astype(dtype).astype(np.float32)
    is_lost = (one != other) & (rounded == 0)
    return bool(places and np.isfinite(rounded).all() and not is_lost.any())
