"""Running a region, and its rewrites, on samples: rounded as JAX rounds, and in the reference."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

import numpy as np

from numlens._explain.precision import precision_of
from numlens._explain.shadow.arithmetic import EXACT
from numlens._explain.shadow.budget import work
from numlens._ir import Atom, Type
from numlens._stabilize import thresholds
from numlens._stabilize.algebra.expression import Expr, leaves, walk
from numlens._stabilize.algebra.numeric import as_graph
from numlens._stabilize.algebra.sampled import SampledRun
from numlens._stabilize.search.budget import Budget
from numlens._stabilize.search.reference import Reference, Truth, Unavailable
from numlens._stabilize.search.regions import Region
from numlens._stabilize.search.samples import Row, free_places
from numlens._stabilize.search.wide import wide_system

Columns = Sequence[np.ndarray]  # For each leaf, its value in each sample, along the first axis.


@dataclass(frozen=True)
class Samples:
    """Inputs of a region. ``directions`` has a column for each leaf whose slope is measured."""

    columns: Columns
    directions: Columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __add__(self, other: Samples) -> Samples:
        return Samples(
            list(map(np.concatenate, zip(self.columns, other.columns, strict=True))),
            list(map(np.concatenate, zip(self.directions, other.directions, strict=True))),
        )

    def row(self, place: int) -> Row:
        return [column[place, ...] for column in self.columns]

    def take(self, places: np.ndarray) -> Samples:
        return Samples([c[places] for c in self.columns], [d[places] for d in self.directions])


class Slopes(NamedTuple):
    """For each sample and leaf: the slope in its direction, and the total size of its terms."""

    sums: np.ndarray
    sizes: np.ndarray


class RegionFunction:
    """A region as a function of its leaves. If it is elementwise, each leaf is one number.

    A slope is that of a fixed weighted sum of the result. ``needed`` says, for the value and then
    for each slope, whether the user's function depends on it.
    """

    def __init__(
        self, region: Region, active: Collection[Atom], budget: Budget | None = None
    ) -> None:
        """``active`` are the values that the user's function differentiates."""
        self._budget = budget or Budget(inf)
        self.original, self.leaves = region.expr, leaves(region.expr)
        self.elementwise = region.elementwise
        self.active = {leaf for leaf in self.leaves if leaf.atom in active}
        self.result = Type(region.root.type.dtype, () if self.elementwise else region.expr.shape)
        self.precision = precision_of(self.result.dtype)
        self._latest: tuple[Expr, Columns, SampledRun] | None = None
        self.free = free_places(self.leaves)
        active_first = sorted(self.free, key=lambda n: self.leaves[n].atom not in active)
        self.sloped = active_first[: thresholds.MOST_SLOPES]
        self.needed = np.array([True, *(self.leaves[n].atom in active for n in self.sloped)])
        size = prod(self.result.shape)
        self.weights = np.random.default_rng(0).uniform(0.5, 1, size) if size > 1 else np.ones(1)
        # How many samples a search takes, and how many a check of its winner may.
        self.count, self.lanes = thresholds.ELEMENTWISE_SAMPLES, thresholds.ELEMENTWISE_LANES
        if not self.elementwise:
            fitting = thresholds.ARRAY_ELEMENTS // max(prod(p.shape) for p in walk(region.expr))
            bounds = thresholds.FEWEST_ARRAY_SAMPLES, thresholds.MOST_ARRAY_SAMPLES
            self.count = self.lanes = int(np.clip(fitting, *bounds))

    def samples(self, rows: Sequence[Row], single_elements: bool = False) -> Samples:
        """The rows, each with a direction for each slope, in proportion to the input.

        With ``single_elements``, a direction moves one element, so that no larger slope hides it.
        """
        random, columns = np.random.default_rng(1), list(map(np.stack, zip(*rows, strict=True)))
        directions = []
        for place in self.sloped:
            size = np.abs(columns[place].astype(np.float64))
            size = np.where(np.isfinite(size), np.where(size > 0, size, 1), 0)
            if size.ndim > 1:
                size *= random.uniform(0.5, 1, size.shape) * random.choice([-1, 1], size.shape)
                if single_elements:
                    chosen = random.integers(size[0].size, size=(len(size), 1))
                    size *= (np.arange(size[0].size) == chosen).reshape(size.shape)
            directions.append(size)
        return Samples(columns, directions)

    def values(self, expr: Expr, columns: Columns) -> np.ndarray:
        """``expr`` in place of the region: a row of the result's elements for each sample."""
        result = self._run(expr, columns).result.astype(self.result.dtype)
        return self._whole(result).astype(np.float64).reshape(len(result), -1)

    def part(self, expr: Expr, columns: Columns) -> np.ndarray:
        """Any expression of the leaves, in its own shape, for each sample."""
        return self._run(expr, columns).result.astype(np.float64)

    def slopes(self, expr: Expr, samples: Samples) -> Slopes:
        """The slopes of ``expr``, as JAX's reverse mode gives them."""
        count, run = len(samples), self._run(expr, samples.columns)
        weights = self._whole(self.weights.reshape(1, *self.result.shape)).astype(self.result.dtype)
        cotangent = np.broadcast_to(weights, (count, *self.result.shape))
        gradients = run.slopes([self.leaves[n] for n in self.sloped], cotangent)
        sums, sizes = np.zeros((2, count, len(self.sloped)))
        for n, (gradient, direction) in enumerate(zip(gradients, samples.directions, strict=True)):
            terms = (gradient.astype(np.float64) * direction).reshape(count, -1)
            sums[:, n], sizes[:, n] = terms.sum(axis=1), np.abs(terms).sum(axis=1)
        return Slopes(sums, np.nan_to_num(sizes, posinf=0))

    def truths(self, samples: Samples) -> list[Truth]:
        """The right value and slopes of the region, for each sample."""
        found = []
        for n in range(len(samples)):
            self._budget.check()
            pairs = zip(self.sloped, samples.directions, strict=True)
            directions = {place: column[n, ...] for place, column in pairs}
            try:
                found.append(self._reference.at(samples.row(n), directions))
            except Unavailable:
                graph = self._reference.graph
                self._reference = Reference(graph, wide_system(graph), self.weights, self.free)
                found.append(self._reference.at(samples.row(n), directions))
        return found

    @property
    def exact(self) -> bool:
        """Whether the reference is mpmath, and not wide floats."""
        return self._reference.system is EXACT

    def agree(self, a: Expr, b: Expr, like: Row) -> bool:
        """Whether two expressions are equal in float64, at random inputs laid out like a row."""
        random = np.random.default_rng(2)
        row = [random.uniform(0.5, 2, x.shape) if n in self.free else x for n, x in enumerate(like)]
        columns = [x[None] for x in row]
        first, second = (self.part(expr, columns)[0] for expr in (a, b))
        allowed = thresholds.AGREEMENT_ROUNDINGS * self.precision.eps * np.abs(first).max()
        return bool(np.abs(first - second).max() <= allowed)

    @cached_property
    def _reference(self) -> Reference:
        types = {
            leaf: Type(leaf.atom.type.dtype, () if self.elementwise else leaf.shape)
            for leaf in self.leaves
        }
        graph = as_graph(self.original, types, self.result)
        system = EXACT if work(graph) <= thresholds.EXACT_REGION_WORK else wide_system(graph)
        return Reference(graph, system, self.weights, self.free)

    def _run(self, expr: Expr, columns: Columns) -> SampledRun:
        """The latest run is kept, since a candidate's slopes are asked for after its values."""
        if self._latest is None or self._latest[0] is not expr or self._latest[1] is not columns:
            given = dict(zip(self.leaves, columns, strict=True))
            self._latest = expr, columns, SampledRun(expr, given, not self.elementwise)
        return self._latest[2]

    def _whole(self, result: np.ndarray) -> np.ndarray:
        """A result for each sample, broadcast to the region's shape."""
        ones = (1,) * (len(self.result.shape) + 1 - result.ndim)
        aligned = result.reshape(len(result), *ones, *result.shape[1:])
        return np.broadcast_to(aligned, (len(result), *self.result.shape))
