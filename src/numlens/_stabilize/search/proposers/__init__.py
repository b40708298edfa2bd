"""The kinds of proposal, one in each file. The driver asks them in the order of ``PROPOSERS``.

``rewriting`` searches among the rules, which see one formula at a time. Each of the others knows
one kind of fault whose cure lies in several formulas, and says at once if a fault is not of it.
"""

from collections.abc import Callable, Iterator

from numlens._stabilize.search.locate import LocatedFault
from numlens._stabilize.search.proposal import Proposal
from numlens._stabilize.search.proposers.epsilon import widened_epsilons
from numlens._stabilize.search.proposers.loops import rescaled_loops
from numlens._stabilize.search.proposers.missing import guarded_data
from numlens._stabilize.search.proposers.radial import radial_series
from numlens._stabilize.search.proposers.rewriting import region_rewrites
from numlens._stabilize.search.proposers.spectral import matrix_functions

PROPOSERS: tuple[Callable[[LocatedFault], Iterator[Proposal]], ...] = (
    guarded_data,
    widened_epsilons,
    radial_series,
    rescaled_loops,
    region_rewrites,
    matrix_functions,
)
