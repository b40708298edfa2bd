"""What a run needs from the framework whose program it is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from numlens._explain.precision import Precision
from numlens._explain.shadow.arithmetic import Arithmetic
from numlens._ir import Operation, Scan, While


class Pair(NamedTuple):
    """A value as the program computes it, and its shadow.

    What is not a float is its own shadow, unless an overflow or an underflow decided it, or it has
    wrapped around. So is an array of floats that is too large for the number system. A value that
    NumPy cannot hold, such as a random key, is the framework's own object in both places.
    """

    actual: np.ndarray
    shadow: np.ndarray


class CompiledLoop(Protocol):
    """One loop. ``args`` are always the operands of the loop's operation."""

    def whole(self, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The loop's results."""

    def advance(
        self, first: int, last: int, carries: Sequence[np.ndarray], args: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The carries with which step ``last`` begins, from those of step ``first``."""

    def count_steps(self, args: Sequence[np.ndarray]) -> tuple[int, bool]:
        """How many steps a ``while`` runs, and whether it was then left for never ending."""


class Backend(Protocol):
    """Computes operations on NumPy arrays. ``_explain/jax_backend`` is one."""

    def apply(self, operation: Operation, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results as the program itself computes them."""

    def in_float64(
        self, system: Arithmetic, operation: Operation, args: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The results, computed in float64. Floats come and go as numbers of ``system``."""

    def product_precision(self, operation: Operation) -> Precision | None:
        """The format of a product's operands, if they are rounded to less than their dtype."""

    def stack(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """The rows as one array, with a new first axis."""

    def compiled_loop(self, loop: Scan | While, wide: bool) -> CompiledLoop:
        """A quick way to run many steps of a loop; in float64 and int64 if ``wide``."""
