"""The rewrites that ``stabilize`` tries. Each file holds those for one kind of fault.

A rule only proposes. What it proposes is kept if it is more accurate on samples, and nowhere worse.
"""

from collections.abc import Iterator

from numlens._stability.algebra.expression import Expr
from numlens._stability.algebra.polynomial import TooLarge
from numlens._stability.rules import cancellation, log_space, masks, scaling, taylor
from numlens._stability.rules.rule import Rewrite, Rule, Setting

__all__ = ["RULES", "Rewrite", "Setting", "proposals"]

RULES: tuple[Rule, ...] = (
    masks.double_where,
    masks.zero_factor,
    masks.zero_slope,
    masks.quarantine,
    masks.empty_softmax,
    cancellation.near_one,
    cancellation.subtract_exactly,
    cancellation.cancel_factors,
    cancellation.centre,
    cancellation.subtract_first,
    log_space.in_log_space,
    log_space.as_power,
    taylor.guarded_series,
    scaling.rescale,
    scaling.accumulate_wider,
)


def proposals(expr: Expr, setting: Setting) -> Iterator[Rewrite]:
    """What the rules propose for the outermost operator of ``expr``."""
    for rule in RULES:
        try:
            yield from (rewrite for rewrite in rule(expr, setting) if rewrite.expr is not expr)
        except TooLarge:
            continue
