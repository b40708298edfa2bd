"""A change to the program that might remove one fault. The driver keeps it if it does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from numlens._explain.faults import Repair
from numlens._ir import Graph, Operation
from numlens._stabilize.algebra.expression import Expr
from numlens._stabilize.search.error_curve import ErrorCurve


@dataclass(frozen=True)
class Patch:
    """A repair as a formula: the result of ``root``, in ``graph``, becomes ``expr``.

    ``names`` are for variables that hold parts of ``expr``.
    """

    graph: Graph
    root: Operation
    expr: Expr
    names: Mapping[Expr, str]


@dataclass(frozen=True)
class Proposal:
    """``apply`` makes the change that ``repair`` describes.

    One that ``needs_slope_check`` chose a slope at a singular point, which must be right for the
    whole function too. If that cannot be checked, it is used only if it ``is_plainly_right``. Only
    a rewritten formula has a ``patch`` and an ``error_curve``.
    """

    repair: Repair
    apply: Callable[[], None]
    needs_slope_check: bool
    patch: Patch | None = None
    error_curve: Callable[[], ErrorCurve] | None = None
    is_plainly_right: bool = True
