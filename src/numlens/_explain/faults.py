"""The public records: faults, their kinds, the explanation that holds them, and repairs."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from numlens._report import Report, render
from numlens._terminal import one_line


class FaultKind(StrEnum):
    """Why a result is wrong. The values are those of the JSON output."""

    OVERFLOW = "overflow"
    """A finite result is too large for its dtype, and became infinite."""
    UNDERFLOW = "underflow"
    """A result that is not zero is too small for its dtype, and lost its digits."""
    DOMAIN = "domain"
    """An operation has no value for its operands, as ``sqrt(-1)`` or ``inf - inf``."""
    DIVISION_BY_ZERO = "division-by-zero"
    """An exact zero is a divisor, or the operand of ``log``."""
    SINGULAR_DERIVATIVE = "singular-derivative"
    """The value is finite but its derivative is not, as for ``sqrt`` at 0."""
    MASKED_BRANCH = "masked-branch"
    """A NaN or an infinity that ``where`` or a mask should discard leaks out as ``0 * inf``."""
    CANCELLATION = "cancellation"
    """The result is finite, but rounding has taken its digits."""
    LINEAR_ALGEBRA = "linear-algebra"
    """A matrix is singular or indefinite, or its eigenvalues repeat."""
    OUT_OF_BOUNDS = "out-of-bounds"
    """An index lies outside its array."""
    INPUT = "input"
    """An argument, or an array that the function closes over, already holds a NaN or an inf."""
    ROUNDING = "rounding"
    """One rounding, as in a cast, moves a number too far for what is done with it next."""
    GUARDED_DERIVATIVE = "guarded-derivative"
    """A guard gives the right value at one point, and a finite but wrong derivative."""
    COMPILATION = "compilation"
    """Only the compiled function is wrong, as it rounds otherwise than single operations do."""
    DIVERGENCE = "divergence"
    """No formula is wrong: the weights grew, step after step, until something overflowed."""
    UNSEEN = "unseen"
    """A NaN or an infinity comes out of code that numlens cannot look into."""


RANGE_FAULTS = (FaultKind.OVERFLOW, FaultKind.UNDERFLOW)


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One operation that spoils a result.

    ``path``, ``line`` and the columns (characters, from 1) give the user's expression, and
    ``source`` its line; each is None if unknown. ``element`` is the index in the operation's own
    result, and ``steps`` the step of each loop around it, outermost first, from 0. ``chain`` goes
    from the cause to the symptom. ``output`` names the spoilt element of the result, which is
    ``value``; ``expected`` is what higher precision gives there, if that is a finite number.

    ``device`` is the shard of a ``shard_map`` or ``pmap``, from 0. A fault of a watched program
    also has the training ``step`` from 0, the ``rank`` of its process, and what it has ``spoilt``.
    """

    kind: FaultKind
    primitive: str
    message: str
    help: str
    path: str | None = None
    line: int | None = None
    column: int | None = None
    end_column: int | None = None
    source: str | None = None
    phase: Literal["forward", "backward"] = "forward"
    dtype: str = ""
    element: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    chain: tuple[str, ...] = ()
    output: str = ""
    value: float = float("nan")
    expected: float | None = None
    digits_lost: int | None = None
    device: int | None = None
    step: int | None = None
    rank: int | None = None
    spoilt: tuple[str, ...] = ()


class ResultTitle(str):
    """A title that names a result, as ``gradient of f`` does, and not a function."""


class RunTitle(str):
    """A title that names a watched program. ``extent`` says how much of it ran: ``50 steps``."""

    extent = ""


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    """The faults that reach a function's result, root cause first. There are none if it is right.

    It prints as the report of ``numlens explain``, and shows as HTML in a notebook. ``remarks``
    say what could not be seen.
    """

    title: str
    faults: tuple[Fault, ...] = ()
    remarks: tuple[str, ...] = ()

    def to_json(self) -> str:
        """The output of ``numlens explain --format json``."""
        return self._report().to_json()

    def __repr__(self) -> str:
        notes = "".join(f"note: {one_line(remark)}\n" for remark in self.remarks)
        return (render(self._report()) + notes).rstrip("\n")

    def _repr_html_(self) -> str:
        from numlens._report.as_html import fragment

        return fragment(self._report())

    def _report(self) -> Report:
        from numlens._explain.report import report_of

        return report_of(self)


@dataclass(frozen=True, kw_only=True)
class Repair:
    """One change, made by the named ``rules`` to remove ``fault``.

    The errors are the largest relative ones of the rewritten part, in its value or in a slope
    that is needed, where it failed; ``inf`` stands for a result that was not finite. A
    ``convention`` gives an answer where mathematics has none. A fault that is ``nearby`` did not
    show at the given arguments, but at others such as ``-x``, ``10 * x`` or ``1 - x``.
    """

    fault: Fault
    rules: tuple[str, ...]
    description: str
    convention: bool = False
    nearby: bool = False
    error_before: float
    error_after: float
