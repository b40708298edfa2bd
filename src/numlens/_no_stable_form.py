"""The error of ``stabilize``. It stands outside that package, so it can be caught without JAX."""

from typing import TYPE_CHECKING

from numlens._errors import NumlensError

if TYPE_CHECKING:
    from numlens._explain.faults import Explanation


class NoStableForm(NumlensError):
    """No rewrite makes the function right at the given input. ``explanation`` holds the faults."""

    def __init__(self, message: str, explanation: "Explanation | None" = None) -> None:
        super().__init__(message)
        self.explanation = explanation
