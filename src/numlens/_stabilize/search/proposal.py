"""A change to the program that might remove one fault. The driver keeps it if it does."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from numlens._explain.faults import Repair
from numlens._ir import Atom, Graph, Operation
from numlens._stabilize.algebra.expression import Expr
from numlens._stabilize.search.error_curve import ErrorCurve
from numlens._stabilize.search.locate import site


class Replacement(NamedTuple):
    """The result of ``root`` becomes ``expr`` or, if one is given, its ``operand`` does."""

    root: Operation
    expr: Expr
    operand: Atom | None = None


def once_each(replacements: Iterable[Replacement]) -> list[Replacement]:
    """The first for each expression of the source, which may have run several times."""
    first: dict[Hashable, Replacement] = {}
    for each in replacements:
        places = tuple(n for n, atom in enumerate(each.root.inputs) if atom is each.operand)
        first.setdefault((site(each.root.origin), places), each)
    return list(first.values())


@dataclass(frozen=True)
class Patch:
    """A repair as formulas in ``graph``, which are in running order and belong together.

    ``names`` are for variables that hold their parts. The patch is written in the function that
    made ``anchor`` or, by default, the first root. The results of the ``altered`` operations
    become other numbers, which are right only for the users that are given with each.
    """

    graph: Graph
    replacements: Sequence[Replacement]
    names: Mapping[Expr, str]
    anchor: Operation | None = None
    altered: Mapping[Operation, Sequence[Operation]] = field(default_factory=dict)


class LoopPatch(NamedTuple):
    """A repair in which ``loop`` holds its only carry in another form.

    That is its logarithm, or the carry divided by its ``size``: its own magnitude, or the largest
    in its row or in the whole array. ``scaled_rank`` is that of a step's output, if that is divided
    too and is needed. ``undone_by`` is the logarithm or the quotient that takes the loop's result.
    """

    loop: Operation
    size: Literal["element", "row", "whole"] | None
    undone_by: Operation
    stacks_carry: bool  # Whether what the loop stacks depends on the carry, needed or not.
    scaled_rank: int | None = None


@dataclass(frozen=True)
class Proposal:
    """``apply`` makes the change that ``repair`` describes. It is None if only source can.

    One that ``needs_slope_check`` chose a slope at a singular point, which must be right for the
    whole function too. If that cannot be checked, it is used only if it ``is_plainly_right``. Only
    a single rewritten formula has an ``error_curve``. One that ``prepares`` mends nothing by
    itself, but lets the rules do so. Beside one that ``is_only_cure``, any other mends only a part.
    """

    repair: Repair
    apply: Callable[[], None] | None
    needs_slope_check: bool = False
    patch: Patch | LoopPatch | None = None
    error_curve: Callable[[], ErrorCurve] | None = None
    is_plainly_right: bool = True
    prepares: bool = False
    is_only_cure: bool = False
    assumes_positive: bool = False  # Whether it is right only for positive operands.
