"""The rewrites that ``stabilize`` tries. Each file holds those for one kind of fault.

A rule only proposes. What it proposes is kept if it is more accurate on samples, and nowhere worse.
"""

from collections.abc import Iterator

from numlens._stabilize.algebra.expression import Expr
from numlens._stabilize.algebra.polynomial import TooLarge
from numlens._stabilize.rules import cancellation, log_space, masks, scaling, special, taylor
from numlens._stabilize.rules.rule import Rewrite, RewriteRule, RuleContext

__all__ = ["RULES", "Rewrite", "RuleContext", "proposals"]

RULES: tuple[RewriteRule, ...] = (
    masks.double_where,
    masks.zero_factor,
    masks.zero_slope,
    masks.quarantine,
    masks.empty_softmax,
    masks.empty_mean,
    masks.vanishing_pole,
    special.undo_inverse,
    special.undo_logit,
    special.log_of_growth,
    special.log_of_tanh_slope,
    special.normal_tail,
    special.log_beta,
    special.log_binomial,
    cancellation.near_one,
    cancellation.subtract_exactly,
    cancellation.cancel_factors,
    cancellation.centre,
    cancellation.subtract_first,
    log_space.in_log_space,
    log_space.as_power,
    log_space.weights_outside,
    taylor.guarded_series,
    scaling.rescale,
    scaling.accumulate_wider,
)


def proposals(expr: Expr, context: RuleContext) -> Iterator[Rewrite]:
    """What the rules propose for the outermost operator of ``expr``."""
    for rule in RULES:
        try:
            yield from (rewrite for rewrite in rule(expr, context) if rewrite.expr is not expr)
        # A rule need not foresee shapes that do not fit. It then loses only its own proposal.
        except (TooLarge, TypeError, ValueError):
            continue
