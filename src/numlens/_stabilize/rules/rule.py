"""What a rule is: a function from an expression to other ways of writing it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from numlens._explain.faults import FaultKind
from numlens._explain.precision import Precision
from numlens._stabilize.algebra.expression import Expr, walk


@dataclass(frozen=True)
class Rewrite:
    """Another way to write an expression. It is the same function wherever that has a value."""

    expr: Expr
    rule: str
    reason: str
    # Holds where the rewrite is needed, for the case that it is worse than the original elsewhere.
    when: Expr | None = None
    # Holds wherever the formula has its usual meaning. The rewrite is not judged elsewhere.
    assumes: Expr | None = None
    # What the rewrite defines at points where mathematics does not.
    convention: Literal["value", "slope"] | None = None
    # Whether it gives a value at a singular point, which is right only if the reference agrees.
    claims_limit: bool = False
    # Whether it drops the slope of a NaN, which is right only if a mask drops the NaN too.
    needs_mask: bool = False
    # Whether the search should rewrite it further only while a failing input of the run is left.
    final: bool = False
    names: Mapping[Expr, str] = field(default_factory=dict)  # For the variables that hold parts.


class RuleContext(Protocol):
    """What a rule may know beside the expression."""

    precision: Precision
    kind: FaultKind
    differentiated: bool
    given: Expr  # The expression as the user wrote it.
    whole: Expr  # The same, as rewritten so far. The rule is shown a part of this.

    def failing(self, expr: Expr) -> np.ndarray:
        """The values of a part at the inputs that go wrong."""

    def goes_wrong(self, expr: Expr) -> bool:
        """Whether a part may be what goes wrong there. Costly rules ask this first."""

    def is_fixed(self, expr: Expr) -> bool:
        """Whether the user's function takes no slope by any input of a part."""

    def agree(self, a: Expr, b: Expr) -> bool:
        """Whether two expressions are equal, to many digits, at random inputs."""


RewriteRule = Callable[[Expr, RuleContext], Iterator[Rewrite]]


def new_parts(before: Expr, after: Expr) -> list[Expr]:
    """The parts of ``after`` that ``before`` lacks, operands first."""
    old = set(walk(before))
    return [part for part in walk(after) if part not in old]
