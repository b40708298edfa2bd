"""What a rule is: a function from an expression to other ways of writing it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from numlens._stability.algebra.expression import Expr
from numlens._stability.faults import FaultKind
from numlens._stability.precision import Precision
from numlens._stability.run.arithmetic import Array


@dataclass(frozen=True)
class Rewrite:
    """One proposal. It is the same function as the original, wherever that has a value.

    ``when`` holds where the proposal is needed, for the case that it is worse elsewhere. A
    ``convention`` also gives a value, or a slope, where mathematics has none. What
    ``claims_limit`` is right at a singular point only if the reference agrees.
    """

    expr: Expr
    rule: str
    reason: str
    when: Expr | None = None
    convention: Literal["value", "slope"] | None = None
    claims_limit: bool = False


class Setting(Protocol):
    """What a rule may know beside the expression."""

    precision: Precision
    kind: FaultKind
    differentiated: bool
    given: Expr  # The expression as the user wrote it.
    whole: Expr  # The same, as rewritten so far. The rule is shown a part of this.

    def failing(self, expr: Expr) -> Array:
        """The values of a part at the inputs that go wrong."""

    def goes_wrong(self, expr: Expr) -> bool:
        """Whether a part may be what goes wrong there. Costly rules ask this first."""

    def agree(self, a: Expr, b: Expr) -> bool:
        """Whether two expressions are equal, to many digits, at random inputs."""


Rule = Callable[[Expr, Setting], Iterator[Rewrite]]
