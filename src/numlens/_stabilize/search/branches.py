"""Inputs at which a formula changes its case, and which random samples never hit.

A rewrite adds cases: ``where``, the ties of ``max`` and ``abs``, a divisor of zero. The original
has some too, at the ends of its functions' domains. Each is a boundary ``left == right``. It is
found by moving one leaf of a known sample until ``left - right`` changes sign, and is then sampled
on it and on both sides.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from math import isfinite
from typing import NamedTuple

import numpy as np

from numlens._explain.precision import precision_of
from numlens._ir.functions import FUNCTIONS
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import (
    COMPARISONS,
    ZERO,
    Expr,
    is_float,
    leaves,
    number,
    walk,
)
from numlens._stabilize.search.evaluation import RegionFunction
from numlens._stabilize.search.samples import Row, changed, fitted, ordinary, representable

_BETWEEN_OPERANDS = COMPARISONS | {"max", "min", "logaddexp"}
# The operand at whose zero each of these changes its case.
_AT_ZERO = dict.fromkeys(("abs", "sign", "relu", "softplus", "xlogy", "pow", "atan2"), 0)
_AT_ZERO["div"] = 1


class Boundary(NamedTuple):
    left: Expr
    right: Expr


class _Line(NamedTuple):
    """The samples that are ``base``, but for ``t * pattern`` in the leaf at ``place``."""

    base: Row
    place: int
    pattern: np.ndarray

    def at(self, t: float) -> Row:
        return changed(self.base, [self.place], lambda x: t * self.pattern)


def boundaries(*formulas: Expr) -> list[Boundary]:
    """Where the formulas change their cases, the outermost of the first formula first."""
    parts = chain.from_iterable(reversed(walk(formula)) for formula in formulas)
    found = dict.fromkeys(chain.from_iterable(map(_boundaries_of, parts)))
    return [b for b in found if is_float(b.left) and (leaves(b.left) or leaves(b.right))]


def _boundaries_of(expr: Expr) -> Iterator[Boundary]:
    if expr.op in _BETWEEN_OPERANDS:
        yield Boundary(*expr.args)
    if expr.op in _AT_ZERO:
        yield Boundary(expr.args[_AT_ZERO[expr.op]], ZERO)
    if row := FUNCTIONS.get(expr.op):
        ends = (*filter(isfinite, row.domain), *row.vertical)
        yield from (Boundary(expr.args[0], number(end)) for end in ends)


def critical_rows(function: RegionFunction, rewritten: Expr, seed: Row) -> list[Row]:
    """Samples on which to check a rewrite, the most telling first. ``seed`` is one that failed."""
    if not function.free:
        return []
    fresh = ordinary(function.leaves, seed, thresholds.FRESH_SAMPLES if function.elementwise else 2)
    bases = [fresh[0], seed, fresh[1]]
    found = boundaries(rewritten, function.original)
    if not function.elementwise:
        # Ties and zeros of arrays are among the patterns. Only thresholds need solving.
        small = function.count == thresholds.MOST_ARRAY_SAMPLES
        found = [boundary for boundary in found if small and boundary.right.value]
    groups = [
        list(_crossings(function, boundary, bases))
        for boundary in found[: thresholds.MOST_BOUNDARIES]
    ]
    on = [[line.at(t) for line, t in group] for group in groups]
    beside = [[row for line, t in group for row in _beside(line, t)] for group in groups]
    patterns = [list(_patterns(function.free, base)) for base in bases]
    rows = chain(_in_turn(on), _in_turn([*beside, *patterns, fresh[2:]]))
    most = function.lanes * (1 if function.elementwise else 3)
    distinct = {
        b"".join(x.tobytes() for x in row): row
        for row in representable(function.leaves, islice(rows, most))
        if not any(_is_nearly_subnormal(row[place]) for place in function.free)
    }
    return list(distinct.values())


def _is_nearly_subnormal(x: np.ndarray) -> bool:
    """XLA takes a subnormal result for zero, so no formula is right at such an input."""
    precision, size = precision_of(x.dtype), np.abs(x.astype(np.float64))
    return bool(((size > 0) & (size < precision.tiny / precision.eps)).any())


def _in_turn(groups: Sequence[Sequence[Row]]) -> Iterator[Row]:
    """The first row of each group, then the second of each, and so on."""
    return (row for rows in zip_longest(*groups) for row in rows if row is not None)


def _patterns(free: list[int], base: Row) -> Iterator[Row]:
    """A sample with other signs, with zeros, with ties and with whole numbers."""

    def first_times(factor: float, x: np.ndarray) -> np.ndarray:
        return np.where(np.arange(x.size).reshape(x.shape) == 0, factor * x, x)

    for place in free[: thresholds.MOST_BOUNDARY_LEAVES]:
        yield changed(base, [place], lambda x: first_times(-1, x))
        yield changed(base, [place], lambda x: first_times(0, x))
        if base[place].ndim:
            yield changed(base, [place], lambda x: np.full_like(x, x.max()))
            yield changed(base, [place], np.zeros_like)
    first = base[free[0]]
    yield changed(base, free, lambda x: first if x.shape == first.shape else x)
    yield changed(base, free, np.negative)
    yield changed(base, free, np.round)


def _beside(line: _Line, t: float) -> list[Row]:
    step = abs(t) * precision_of(line.base[line.place].dtype).eps or thresholds.BESIDE_ZERO
    return [line.at(t - step), line.at(t + step)]


def _crossings(
    function: RegionFunction, boundary: Boundary, bases: Sequence[Row]
) -> Iterator[tuple[_Line, float]]:
    """The points at which lines through the bases meet the boundary."""
    used = {*leaves(boundary.left), *leaves(boundary.right)}
    places = [n for n in function.free if function.leaves[n] in used]
    lines = [
        _Line(base, place, _pattern(base[place]))
        for base in (bases if function.elementwise else bases[:1])
        for place in places[: thresholds.MOST_BOUNDARY_LEAVES]
    ]
    if not lines:
        return
    grids = [_grid(function, line) for line in lines]
    brackets: list[tuple[_Line, float, float]] = []
    for line, grid, signs in zip(
        lines, grids, _signs(function, boundary, lines, grids), strict=True
    ):
        # A zero beside a sign is a crossing too, and so is one that is only touched.
        changes = np.flatnonzero(np.abs(np.diff(signs)) > 0)
        ends = (
            (n, n + 1) if signs[n] * signs[n + 1] else (n + abs(int(signs[n])),) * 2
            for n in changes[np.argsort(np.abs(grid[changes]), kind="stable")]
        )
        for low, high in islice(dict.fromkeys(ends), thresholds.MOST_CROSSINGS):
            brackets.append((line, grid[low], grid[high]))
    yield from _refined(function, boundary, brackets)


def _pattern(x: np.ndarray) -> np.ndarray:
    values = x.astype(np.float64)
    return np.asarray(values / np.abs(values).max()) if x.ndim else np.ones(())


def _grid(function: RegionFunction, line: _Line) -> np.ndarray:
    """Values for a line's leaf: of all sizes, and those at which it equals another leaf."""
    others = [float(line.base[n]) for n in function.free if not line.base[n].ndim]
    sizes = np.abs([0, *10.0 ** np.array(thresholds.GRID_DECADES), *filter(isfinite, others)])
    grid = fitted(function.leaves[line.place], np.concatenate([-sizes, sizes]))
    return np.unique(grid.astype(np.float64)) + 0.0  # Adding makes -0.0 a plain zero.


def _signs(
    function: RegionFunction,
    boundary: Boundary,
    lines: Sequence[_Line],
    grids: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """The sign of ``left - right`` along each line. For arrays, that of the first element."""

    def column(place: int, line: _Line, grid: np.ndarray) -> np.ndarray:
        if place == line.place:
            return fitted(function.leaves[place], np.multiply.outer(grid, line.pattern))
        return np.repeat(line.base[place][None], len(grid), axis=0)

    columns = [
        np.concatenate([column(place, *pair) for pair in zip(lines, grids, strict=True)])
        for place in range(len(function.leaves))
    ]
    left, right = (
        float(side.value)
        if side.value is not None
        else function.part(side, columns).reshape(len(columns[0]), -1)[:, 0]
        for side in boundary
    )
    return np.split(np.sign(np.subtract(left, right)), np.cumsum(list(map(len, grids)))[:-1])


def _refined(
    function: RegionFunction, boundary: Boundary, brackets: list[tuple[_Line, float, float]]
) -> Iterator[tuple[_Line, float]]:
    """Narrow each interval that holds a change of sign, until its ends are neighbouring floats."""
    for _ in range(thresholds.MOST_REFINEMENTS):
        count = max(3, function.lanes // max(len(brackets), 1))
        lines, grids = [], []
        for line, low, high in brackets:
            inner = fitted(function.leaves[line.place], np.linspace(low, high, count))
            grid = np.unique(inner.astype(np.float64))
            if len(grid) > 2:
                lines.append(line)
                grids.append(grid)
            else:
                yield line, high
        if not lines:
            return
        brackets = []
        for line, grid, signs in zip(
            lines, grids, _signs(function, boundary, lines, grids), strict=True
        ):
            first = max(int(np.argmax(signs != signs[0])), 1)
            brackets.append((line, grid[first - 1], grid[first]))
